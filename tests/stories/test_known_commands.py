import os
import shlex
import time

import pytest

from runner.alerts.markup import inert
from runner.commands.known import prune
from tests.support.shop import AMOUNT

WHY = ("--reason", "Because")


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_the_life_of_a_snapshot(shop, aws, place, monkeypatch):
    if place == "bucket":
        shop.state = f"s3://{aws.bucket()}/qc"
        shop.config()
    monkeypatch.setenv("GITHUB_ACTOR", "ci-bot")

    def known(*words, env="prod"):
        return shop.run("known", *words, env=env)

    def ids(*words, env="prod"):
        return [int(row["key"]["id"]) for row in known("show", AMOUNT, *words, env=env).json["rows"]]

    shop.failing(1, 2, 3, 4, 5)
    shop.exceptions({"entity_column": "id", "entity_key": 5})
    assert known("accept", "--all", "--dry-run", *WHY).json["changes"][0]["added"] == 4
    assert known("list").json["snapshots"] == []
    shop.accept(AMOUNT, "--key", "id=1")
    assert known("accept", AMOUNT, "--exclude-key", "id=44", *WHY).problems == ["unknown_key"]
    shop.accept("--select", "orders", "--exclude-key", '{"id": 4}', "--by", "finance")
    assert shop.accept(AMOUNT, "--exclude-key", "id=4").json["changes"] == []
    assert ids() == [1, 2, 3]

    assert known("revoke", AMOUNT, "--key", "id=1", "--key", "id=4", *WHY).problems == ["unknown_key"]
    known("revoke", AMOUNT, "--keys-file", shop.write("keys.csv", "ID;note\r\n1;x\r\n2.0;y\r\n"), *WHY)
    changed = known("diff", AMOUNT, 2, 3).json
    assert ([row["key"]["id"] for row in changed["removed"]], changed["added"]) == (["1", "2"], [])
    known("restore", AMOUNT, "--version", 2, *WHY)
    versions = known("show", AMOUNT).json["versions"]
    assert [(v["operation"], v["by"], v["keys"]) for v in versions] == [
        ("accept", "ci-bot", 1),
        ("accept", "finance", 3),
        ("revoke", "ci-bot", 1),
        ("restore", "ci-bot", 3),
    ]

    copy = ("copy", "--from", "prod", "--to", "ci")
    assert [len(known(*copy, env=None).json["changes"]) for _ in range(2)] == [1, 0]
    assert shop.run(env="ci").rows() == {"excepted": 1, "known": 3, "new": 1}
    assert known("copy", "--from", "ci", "--to", "prod", env=None).problems == ["usage"]
    assert known("copy", "--from", "prd", "--to", "ci", env=None).problems == ["unknown_environment"]

    assert known("prune", "--keep", 1).json["deleted"] == []
    tomorrow = prune.now() + prune._YOUNGEST_PRUNED
    monkeypatch.setattr(prune, "now", lambda: tomorrow)
    shop.amount_test(meta={"known_failures": {"pin": {"prod": 1}}})
    assert known("prune", "--keep", 1).json["deleted"] == [{"test": AMOUNT, "versions": [2, 3]}]
    assert (ids(), ids("--version", 4)) == ([1], [1, 2, 3])


def test_accept_takes_what_was_seen_and_dates_it_from_when_it_began_to_fail(shop):
    shop.singular("under_threshold", "select 1 as id", warn_if=">5", error_if=">5")
    runs = []
    for ids in ((1, 2), (2,), (1, 2), (1, 2, 3)):
        shop.failing(*ids)
        runs.append(shop.run().json["run_id"])
    accepted = shop.accept("--all", "--run", runs[2])
    assert ([change["test"] for change in accepted.json["changes"]], shop.known_ids()) == ([AMOUNT], {1, 2})
    started = shop.history("test_run")["started_at"]
    first_seen = [row["first_seen"] for row in shop.run("known", "show", AMOUNT).json["rows"]]
    assert first_seen == [started[2].isoformat(), started[0].isoformat()]
    assert shop.run("known", "accept", AMOUNT, "--run", "../x", *WHY).problems == ["unknown_run"]
    assert shop.run("known", "accept", AMOUNT, "--reason", " ").problems == ["usage"]
    assert shop.run("known", "accept", AMOUNT, "--reason", "WHY").notices == ["no_reason"]
    assert "Did you mean" in shop.run("known", "accept", AMOUNT[:-1], *WHY).message("unknown_test")


def test_a_pinned_test_uses_its_version_and_never_shrinks(shop):
    for ids in ((1,), (1, 2)):
        shop.failing(*ids)
        shop.accept()
    shop.amount_test(meta={"known_failures": {"pin": {"prod": 1}}})
    shop.failing(2, 3)
    pinned = shop.run("--shrink")
    assert (pinned.rows(), pinned.test()["snapshot"]) == ({"new": 2}, {"compared": 1, "written": None})
    assert shop.accept(AMOUNT).notices == ["pinned"]
    shop.run("known", "copy", "--from", "prod", "--to", "ci", env=None)
    assert shop.known_ids(env="ci") == {1}
    shop.amount_test(meta={"known_failures": {"pin": {"prod": 9}}})
    missing = shop.run()
    assert (missing.exit_code, missing.problems, missing.rows()) == (3, ["unreadable_snapshot"], {"new": 2})


def test_a_renamed_test_is_offered_its_old_snapshot(shop):
    def allowing(*values):
        shop.columns(region=[{"accepted_values": {"arguments": {"values": list(values)}}}])

    shop.failing(1)
    allowing("north")
    shop.accept()
    allowing("north", "east")
    renamed = shop.run()
    assert renamed.exit_code == 1
    command = shlex.split(renamed.message("orphan_snapshot").partition(": run-data-tests ")[2])
    assert (command[:2], shop.run(*command, env=None).exit_code) == (["known", "move"], 0)
    moved = shop.run()
    assert (moved.exit_code, moved.notices) == (0, [])


def test_a_half_loaded_or_narrowed_run_erases_no_backlog(each_shop, monkeypatch):
    shop = each_shop
    shop.write("models/recent.sql", "{{ config(materialized='ephemeral') }} select * from {{ ref('orders') }}")
    floor = "{{ var('floor', 0) }} {% if execute %} + {{ env_var('FLOOR', 0) }} {% endif %}"
    shop.singular("sliced", "select id from {{ ref('recent') }} where amount is null and id > " + floor)
    shop.failing(1, 2, 3)
    shop.accept()

    by_var = shop.run("--vars", "{floor: 2}")
    assert (by_var.notices, by_var.rows("sliced")) == (["shrink_held"], {"known": 1})
    monkeypatch.setenv("FLOOR", "2")
    assert shop.run().notices == ["shrink_held"]
    monkeypatch.delenv("FLOOR")
    shop.warehouse.sql("delete from orders")
    assert shop.run().notices == ["shrink_held"] * 2
    shop.failing()
    shop.amount_test(enabled=False)
    assert shop.run("--exclude", "sliced", "--allow-empty").notices == []
    assert shop.known_ids() == shop.known_ids("sliced") == {1, 2, 3}

    shop.failing(1, 2, 3)
    assert shop.run("--vars", "{floor: 1}", "--shrink").rows("sliced") == {"known": 2, "fixed": 1}
    shop.failing()
    assert shop.run("--vars", "{floor: 1}").rows("sliced") == {"fixed": 2}
    assert shop.known("sliced") == {}


def test_another_schema_with_other_vars_is_another_tenant_until_someone_says_it_has_moved(shop):
    shop.failing(1, 2)
    shop.accept()
    shop.warehouse.sql("create schema copied; create table copied.orders as select * from orders where id <> 1")
    shop.profile(schema="copied")
    elsewhere = shop.run("--vars", "{unrelated: 1}")
    assert (elsewhere.rows(), elsewhere.notices[0], shop.known_ids()) == ({"new": 1}, "another_tenant", {1, 2})
    assert shop.run("known", "relocate").exit_code == 0
    assert shop.run("--vars", "{unrelated: 1}").rows() == {"known": 1, "fixed": 1}


def test_a_key_survives_a_new_column_and_can_be_narrowed_then_added_to(shop):
    shop.columns(meta={}, amount=["not_null"])
    shop.failing(1, 2)
    shop.accept()
    shop.warehouse.sql("alter table orders add column loaded text default 'today'")
    assert shop.run().rows() == {"known": 2}
    shop.columns(meta={}, amount=[{"not_null": {"config": {"meta": {"primary_key": "id"}}}}])
    shop.warehouse.sql("update orders set region = 'moved'; insert into orders (id) values (3)")
    shop.accept()
    assert shop.known() == {f'{{"id":"{each}"}}': 1 for each in (1, 2, 3)}


def test_prune_keeps_the_good_versions_under_a_damaged_one(shop):
    for ids in ((1,), (1, 2)):
        shop.failing(*ids)
        shop.accept()
    os.utime(shop.versions()[1], (0, time.time() - 2 * 86400))
    shop.versions()[2].write_bytes(b"damaged")
    assert (shop.run("known", "prune", "--keep", 1).exit_code, sorted(shop.versions())) == (3, [1, 2])


def test_an_old_accept_command_does_not_forgive_a_relapse(shop):
    shop.failing(1, 2)
    printed = (AMOUNT, "--run", shop.run().json["run_id"])
    shop.accept(*printed)
    shop.failing(2)
    shop.run()
    assert (shop.accept(*printed).notices, shop.known_ids()) == (["not_accepted"], {2})


def test_rows_are_not_accepted_from_under_an_exception_that_is_newer_than_the_run_or_has_a_fault(shop):
    shop.failing(1, 2)
    shop.warehouse.sql("update orders set region = 'west' where id = 1")
    shop.singular("other", "select 'region' as missing_column")
    shop.run()
    west = {"entity_column": "region", "entity_key": "west"}
    shop.exceptions({**west, "owner": ""})
    refused = shop.run("known", "accept", "--all", *WHY)
    assert (refused.problems, [change["test"] for change in refused.json["changes"]]) == (["missing_owner"], ["other"])
    shop.exceptions(west)
    shop.accept("--all")
    assert shop.known_ids() == {2}


def test_replace_takes_todays_key_and_never_empties_a_held_backlog(shop):
    shop.amount_test(meta={"primary_key": "region"})
    shop.failing(1, 2)
    shop.accept()
    shop.amount_test()
    shop.accept(AMOUNT, "--replace", "--rerun")
    assert shop.accept(AMOUNT, "--replace").json["changes"] == []
    shop.warehouse.sql("delete from orders")
    shop.accept(AMOUNT, "--replace", "--rerun")
    assert shop.known() == {'{"id":"1"}': 1, '{"id":"2"}': 1}


def test_a_move_follows_a_renamed_column_and_a_pin_and_is_not_offered_to_a_bystander(shop):
    shop.warehouse.sql("insert into orders values (1, 1, 'a'), (1, 1, 'b')")
    shop.columns(id=["unique"], region=["unique"])
    shop.accept()
    shop.warehouse.sql("insert into orders values (2, 1, 'c'), (2, 1, 'd')")
    shop.accept()
    shop.columns(region=["unique"])
    assert "known revoke" in shop.run().message("orphan_snapshot")
    shop.warehouse.sql("alter table orders rename id to number")
    shop.columns(number=[{"unique": {"config": {"meta": {"known_failures": {"pin": {"prod": 1}}}}}}])
    assert shop.run("known", "move", "unique_orders_id", "unique_orders_number").notices == []
    assert shop.run().rows("unique_orders_number") == {"known": 1, "new": 1}


def test_a_var_whose_name_looks_secret_still_marks_a_slice_and_is_not_quoted_in_errors(shop):
    shop.singular("sliced", "select id from {{ ref('orders') }} where region = '{{ var('token_place') }}'")
    shop.singular("broken", "select nonsense, '{{ var('token_place') }}'")
    shop.failing(1)
    shop.accept("sliced", "--vars", "token_place: south")
    result = shop.run("--vars", "token_place: hunter2")
    assert ("shrink_held" in result.notices, result.verdicts["broken"]) == (True, "error")
    assert "hunter2" not in result.output + str(shop.history("test_run_result").to_dicts())


def test_a_name_that_is_copied_from_a_chat_alert_is_understood(shop):
    name = "accepted_values_orders_region__north__east"
    shop.columns(region=[{"accepted_values": {"arguments": {"values": ["north", "east"]}}}])
    shop.failing(1)
    copied = inert(name)
    assert copied != name
    shop.accept(copied, "--rerun")
    assert (shop.run("explain", copied).exit_code, shop.run().rows(name)) == (0, {"known": 1})
