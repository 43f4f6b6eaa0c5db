"""`explain`, on the state that real runs leave."""

import json
import os
import shutil
import subprocess
import sys

from runner.commands.explain import explain
from runner.model.request import Location
from tests.support.shop import AMOUNT

ORDERS = "select * from {{ ref('orders') }} where amount is null"


def explained(shop, *words, test=AMOUNT):
    done = shop.run("explain", test, *words)
    assert done.exit_code == 0, done.output
    assert "arn:aws" not in done.output + json.dumps(done.json)
    return done


def row(shop, key, *words, test=AMOUNT):
    done = explained(shop, "--key", key, *words, test=test)
    (found,) = done.json["keys"]
    assert all(line in done.output for line in found["why"])
    return {**found, "why": " ".join(found["why"])}


def told(shop, *words, test=AMOUNT):
    return [(each["topic"], each["status"]) for each in explained(shop, *words, test=test).json["test"]["told"]]


def test_a_row_is_followed_from_new_to_known_to_fixed_and_back(shop, aws):
    shop.config(fallback="finance", prod={"topics": {"finance": aws.inbox().arn}})
    shop.exceptions({"entity_column": "id", "entity_key": 9, "ticket": "FIN-7"})
    shop.failing(1, 2, 9)
    silent = shop.run("--no-notify").json["run_id"]
    assert told(shop) == [("finance", "disabled")]
    assert "finance has not been told of it" in row(shop, "id=1")["why"]
    began = explained(shop).json["started_at"]

    shop.accept(AMOUNT, "--by", "dana")
    assert "Version 1 holds it, accepted by dana" in row(shop, "id=1")["why"]
    shop.failing(2, 4, 9)
    shop.run()
    alerted = explained(shop)
    assert alerted.json["test"]["rows"] == {"total": 3, "excepted": 1, "known": 1, "new": 1, "fixed": 1}
    for words in (
        "3 failing rows: 1 new, 1 known, 1 excepted",
        "seeds/test_exceptions.csv:2 (id=9) covered 1 row",
        'owner finance, ticket FIN-7, "By design"',
        "version 1, of 2 keys: accept by dana",
        "To finance, by fallback",
        "finance was sent an alert",
        "id=4",
    ):
        assert words in alerted.output
    assert row(shop, "id=1")["status"] == "fixed"
    assert row(shop, "id=9")["exceptions"] == ["seeds/test_exceptions.csv:2"]
    known = row(shop, "id=2.0")
    assert (known["status"], known["accepted"]["accepted_by"], known["failing_since"]) == ("known", "dana", began)
    assert "No row with that key fails in this run" in explained(shop, "--key", "id=5").output

    shop.run()
    first_alert = alerted.json["started_at"]
    assert told(shop) == [("finance", "suppressed")]
    assert row(shop, "id=4")["told"] == [{"topic": "finance", "first": first_alert, "last": first_alert}]
    gone = row(shop, "id=1")
    assert gone["status"] == "not_failing"
    assert "known and then fixed; version 2 dropped it" in gone["why"]

    shop.failing(1, 2, 4, 9)
    shop.run()
    latest = explained(shop).json["started_at"]
    relapsed = row(shop, "id=1")
    assert (relapsed["status"], relapsed["failing_since"], relapsed["told"][0]["first"]) == ("new", latest, latest)
    assert "version 2 dropped it" in relapsed["why"]
    assert row(shop, "id=4")["told"] == [{"topic": "finance", "first": first_alert, "last": latest}]
    assert row(shop, "id=2", "--run", silent)["status"] == "new"

    shutil.rmtree(shop.versions()[1].parent)
    then = ("--run", alerted.json["run_id"])
    assert "version 1, which has since been pruned" in explained(shop, *then).output
    assert row(shop, "id=2", *then)["accepted"]["accepted_by"] == "dana"

    shop.warehouse.sql("delete from orders")
    shop.run()
    assert row(shop, "id=2")["status"] == "held"
    assert "orders has no rows" in explained(shop).output


def test_it_says_why_nobody_was_told(shop, aws):
    inbox = aws.inbox()
    by_region = {"region": {"column": "region", "notify": {"east": "team"}}}
    shop.singular("unowned", ORDERS, meta={"notify_by": "region"})
    shop.config(
        errors_to="team", groupings=by_region, prod={"topics": {"team": inbox.arn, "gone": inbox.arn + "-deleted"}}
    )
    team = {"meta": {"notify": "team"}}
    shop.singular("warns", ORDERS, severity="warn", **team)
    shop.singular("tolerant", ORDERS, warn_if=">5", error_if=">5", **team)
    shop.singular("silenced", ORDERS, meta={"notify": False})
    shop.singular("undeliverable", ORDERS, meta={"notify": "gone"})
    shop.singular("unstored", ORDERS, store_failures=False, **team)
    shop.singular("broken", "select nothing from {{ ref('orders') }}")
    shop.singular("waived", ORDERS, **team)
    lapsed = {"exception_kind": "temporary", "expires_on": "2020-01-31", "entity_column": "id", "entity_key": 1}
    shop.exceptions(lapsed, {"target_kind": "singular", "target_key": "waived"}, {"owner": ""})
    shop.failing(1, 2)
    shop.run()

    expected = {
        AMOUNT: (None, "unrouted", "has expired", "Until 2020-01-31", "test_exceptions.csv:4 (missing_owner)"),
        "warns": ("team", "not_alerted", "notify_on_warn", "2 makes a warning"),
        "tolerant": ("team", "not_alerted", "within its threshold", "fails if >5"),
        "unowned": (None, "unrouted", "it has no topic"),
        "silenced": (None, "silenced", "notify: false"),
        "undeliverable": ("gone", "failed", "The next run tries again"),
        "unstored": ("team", "sent", "Status only", "dbt counted 2 failures"),
        "broken": ("team", "sent", "could not be run", '"nothing"'),
        "waived": ("team", "not_alerted", "(the whole test) covered 2 rows"),
    }
    for test, (topic, status, *phrases) in expected.items():
        assert told(shop, test=test) == [(topic, status)], test
        output = explained(shop, test=test).output
        assert all(phrase in output for phrase in phrases), output
    assert "does not show whether" in explained(shop, "--key", "id=1", test="unstored").output

    shop.run("--select", "broken")
    assert told(shop, test="broken") == [("team", "suppressed")]
    assert explained(shop, test="warns").json["run_id"] < explained(shop, test="broken").json["run_id"]
    assert shop.run("explain", "warns", "--run", explained(shop, test="broken").json["run_id"]).problems == [
        "not_in_run"
    ]


def test_personal_data_and_unshown_columns_stay_out(shop):
    shop.warehouse.sql(
        "insert into orders values (1, null, 'ann@x.org'), (2, null, 'ann@x.org'), (3, null, 'bo@x.org')"
    )
    shop.write("models/orders.sql", "select 1 as id, 5 as amount, 'north' as region")
    shop.singular("whole_row", "select 7000 + 1 as code, 5 as amount")
    shop.exceptions({"entity_column": "region", "entity_key": "bo@x.org"})
    shop.columns({"primary_key": ["id", "region"]}, amount=["not_null"])
    unmarked = shop.run().json["run_id"]
    shop.accept(AMOUNT, "--key", "id=1")
    shop.columns({"primary_key": ["id", "region"]}, amount=["not_null"], region={"config": {"meta": {"pii": True}}})
    shop.run()

    partial = explained(shop, "--key", "region=ann@x.org")
    assert partial.json["matched"] == {"new": 1, "known": 1}
    assert [key["row"] for key in partial.json["keys"]] == [{"id": "2", "region": "***"}, {"id": "1", "region": "***"}]
    for words in (
        [],
        ["--key", "region=bo@x.org"],
        ["--key", "region=cy@x.org"],
        ["--key", "region=cy,di@x.org=1"],
        ["--key", "id=3", "--run", unmarked],
    ):
        done = shop.run("explain", AMOUNT, *words)
        assert "x.org" not in done.output + json.dumps(done.json), words

    in_a_log = explained(shop, "--key", "code=7001", test="whole_row")
    assert in_a_log.json["keys"][0]["status"] == "new"
    assert "code=7001" not in in_a_log.output
    at_terminal = explain(Location("prod"), AMOUNT, "id=2", None, whole_rows=True)
    assert "id=2, region=***, amount=(no value)" in str(at_terminal.parts)


def test_one_more_copy_of_a_known_duplicate_is_new(shop):
    shop.columns({}, id=["unique"])
    shop.failing(1, 1)
    shop.accept()
    shop.failing(1, 1, 1)
    shop.run()
    assert "3 copies fail, and 2 are known" in row(shop, "id=1", test="unique_orders_id")["why"]


def test_names_are_resolved_without_dbt_or_a_warehouse(shop):
    assert shop.run("explain", AMOUNT).problems == ["no_history"]
    shop.singular("no_amount", ORDERS)
    shop.package("lib")
    shop.write("dbt_packages/lib/tests/no_amount.sql", "select 1 as id where false")
    shop.failing(1)
    unique_id = shop.run().test()["unique_id"]
    shop.write("models/orders.sql", "{% does not parse")

    ambiguous = shop.run("explain", "no_amount")
    assert (ambiguous.exit_code, ambiguous.problems) == (2, ["ambiguous_test"])
    assert "lib.no_amount, shop.no_amount" in ambiguous.output
    assert explained(shop, test="shop.no_amount").json["test"]["verdict"] == "fail"
    assert "No row with that key fails" in explained(shop, "--key", "id=1", test="lib.no_amount").output
    assert explained(shop, test=unique_id).json["test"]["name"] == AMOUNT
    assert f"Did you mean '{AMOUNT}'?" in shop.run("explain", "not_null_order_amount").message("unknown_test")
    assert shop.run("explain", AMOUNT, "--run", "yesterday").problems == ["unknown_run"]
    assert "Did you mean 'id'?" in shop.run("explain", AMOUNT, "--key", "idd=1").message("invalid_key")

    words = [sys.executable, "-m", "runner", "explain", AMOUNT, "--env", "prod", "--key", "id=1"]
    done = subprocess.run(words, capture_output=True, text=True, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "polars" in imported
    assert not imported & {"dbt", "duckdb", "boto3"}


def test_a_value_selects_all_its_records(shop):
    shop.columns(region=[{"accepted_values": {"name": "regions", "arguments": {"values": ["north"]}}}])
    shop.failing(1, 2)
    shop.accept()
    shop.failing(1, 2, 3, 4)
    shop.run()
    done = explained(shop, "--key", "region=south", test="regions")
    assert done.json["matched"] == {"new": 2, "known": 2}
    assert (done.json["test"]["rows"]["total"], done.json["test"]["records"]["total"]) == (1, 4)
    assert "4 failing records: 2 new, 2 known, 0 excepted." in done.output
    assert row(shop, "id=1", test="regions")["status"] == "known"
    reported = shop.run("report", "--html", "report.html").json["rows"]
    assert (reported["new"], reported["known"]) == (2, 2)


def test_a_measure_is_new_when_it_is_further_from_passing(shop):
    shop.singular("enough", "select count(*) as orders from {{ ref('orders') }} having count(*) < 10")
    shop.failing(1, 2, 3)
    shop.accept()
    shop.failing(1)
    shop.run()
    done = explained(shop, test="enough")
    assert "1 failing measure: 1 new" in done.output
    assert "at least 10" in done.json["keys"][0]["row"]["measure"]
    assert "further from passing than was accepted (off by 8, and 6 was accepted)" in done.output
    assert shop.run("explain", "enough", "--key", "id=1").problems == ["invalid_key"]


def test_an_acceptance_that_ran_out_is_why_a_row_is_new(shop):
    shop.failing(1)
    shop.accept("--all", "--rerun", "--until", "2099-01-31")
    shop.run("--as-of", "2099-02-01")
    lapsed = row(shop, "id=1")
    assert (lapsed["status"], lapsed["accepted"]["until"]) == ("new", "2099-01-31")
    assert "its acceptance ran out after 2099-01-31" in lapsed["why"]


def test_a_key_that_was_accepted_for_another_tenant_is_new(shop):
    shop.warehouse.sql("create schema acme; create schema beta")
    for tenant in ("acme", "beta"):
        shop.warehouse.sql(f"create table {tenant}.sales as select 1 as id")
    source = {"name": "till", "schema": "{{ var('tenant') }}", "tables": [{"name": "sales"}]}
    shop.write("models/sources.yml", {"sources": [source]})
    shop.singular("no_sales", "select id from {{ source('till', 'sales') }}")
    shop.accept("no_sales", "--vars", "tenant: acme")
    shop.run("--vars", "tenant: beta")
    assert "holds its key only for other data" in row(shop, "id=1", test="no_sales")["why"]


def test_the_sql_runs_as_it_is_printed(shop):
    shop.singular("spaced", "select id -- a comment\n\tfrom {{ ref('orders') }}\nwhere region || '  x' = 'south  x'")
    shop.failing(1, 2)
    shop.run()
    printed = explained(shop, test="spaced").output.partition("\n\n")[2]
    assert shop.warehouse.sql(printed) == [(1,), (2,)]


def test_it_names_another_test_that_fails_on_the_same_records(shop):
    shop.columns(
        amount=["not_null"], region=[{"accepted_values": {"name": "regions", "arguments": {"values": ["north"]}}}]
    )
    shop.failing(1, 2)
    shop.run()
    said = explained(shop).output + explained(shop, test="regions").output
    assert "The same 2 records fail" in said
