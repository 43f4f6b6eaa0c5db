"""The ways in which real dbt would hide a failure, or lose a backlog, if it were taken at its word."""

import shutil
import subprocess
import sys

import pytest

from tests.support.shop import AMOUNT
from tests.support.warehouses import relations

FAILING = "select * from {{ ref('orders') }} where amount is null"


def test_every_kind_of_test_config_gets_its_verdict(each_shop):
    shop = each_shop
    shop.failing(1, 2, 3)
    shop.singular("limited", FAILING, limit=1)
    shop.singular("under_threshold", FAILING, warn_if=">5", error_if=">5")
    shop.singular("only_error_if", FAILING, error_if=">5")
    shop.singular("shouting_severity", FAILING, severity="Warn")
    shop.singular("needs_rows", FAILING + " and false", error_if="=0")
    shop.singular("summed", FAILING, fail_calc="sum(id) - 6")
    shop.singular("not_stored", FAILING, store_failures=False)
    shop.singular("ephemeral", FAILING, store_failures_as="ephemeral")
    shop.singular("as_view", FAILING, store_failures_as="view")
    shop.singular("takes_a_models_name", FAILING, alias="main_orders", schema=None, store_failures=True)
    shop.singular("too_many", "select * from {{ ref('orders') }}")
    shop.singular("broken", "select nonsense from {{ ref('orders') }}")
    shop.singular("mistyped_ref", "select * from {{ ref('ordrs') }}")
    shop.config(max_rows=3)
    before = relations(shop.warehouse)

    result = shop.run()

    seen = {t["name"]: (t["verdict"], t["rows"] and t["rows"]["total"]) for t in result.json["tests"]}
    assert seen == {
        AMOUNT: ("fail", 3),
        "limited": ("fail", 3),
        "under_threshold": ("pass", 3),
        "only_error_if": ("warn", 3),
        "shouting_severity": ("warn", 3),
        "needs_rows": ("fail", 0),
        "summed": ("pass", 3),
        "not_stored": ("fail", None),
        "ephemeral": ("fail", None),
        "as_view": ("fail", 3),
        "takes_a_models_name": ("fail", 3),
        "too_many": ("fail", None),
        "broken": ("error", None),
    }
    assert sorted(result.notices) == [
        "rows_not_stored",
        "rows_not_stored",
        "stored_failures_stale",
        "test_never_runs",
        "too_many_rows",
        "unrouted",
    ]
    assert (result.exit_code, relations(shop.warehouse)) == (3, before)

    shop.config(override_store_failures=True)
    overridden = shop.run("--select", "not_stored", "shouting_severity", "--warn-error")
    assert (overridden.problems, overridden.exit_code) == (["dbt_parse_failed"], 3)  # the mistyped ref, as in dbt
    (shop.root / "tests/mistyped_ref.sql").unlink()
    overridden = shop.run("--select", "not_stored", "shouting_severity", "--warn-error")
    assert (overridden.rows("not_stored"), overridden.verdicts["shouting_severity"]) == ({"new": 3}, "fail")


def test_built_in_tests_are_keyed_by_the_tested_column(each_shop):
    shop = each_shop
    shop.warehouse.sql("insert into orders values (1, 1, 'west'), (1, 1, 'west'), (2, null, 'north')")
    shop.columns(
        meta={},
        id=["unique", "not_null"],
        amount=["not_null"],
        region=[
            {"accepted_values": {"name": "known_region", "arguments": {"values": ["north"]}}},
            {"relationships": {"name": "in_regions", "arguments": {"to": "source('raw', 'regions')", "field": "name"}}},
        ],
    )
    shop.warehouse.sql("create table regions as select 'north' as name union all select null")
    table = {"name": "regions", "columns": [{"name": "name", "data_tests": ["not_null"]}]}
    shop.write("models/raw.yml", {"sources": [{"name": "raw", "schema": "main", "tables": [table]}]})

    accepted = shop.accept()

    assert shop.known("unique_orders_id") == {'{"id":"1"}': 2}
    assert shop.known("known_region") == shop.known("in_regions") == {'{"id":"1","region":"west"}': 2}
    assert shop.known() == {'{"id":"2"}': 1}
    assert accepted.notices == ["no_row_identity"]
    result = shop.run()
    assert (result.test("source_not_null_raw_regions_name")["table"], result.test("in_regions")["table"]) == (
        "regions",
        "orders",
    )


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"id": ["unique"], "region": ["unique"]}, '{"amount":null,"id":"1","region":"south"}'),
        ({"id": [{"unique": {"config": {"enabled": False}}}, "not_null"]}, '{"amount":null,"id":"1","region":"south"}'),
        ({"region": {"constraints": [{"type": "primary_key"}]}}, '{"region":"south"}'),
    ],
)
def test_a_models_key_is_not_guessed(shop, columns, key):
    shop.failing(1)
    shop.columns(meta={}, amount=["not_null"], **columns)
    shop.accept()
    assert shop.known() == {key: 1}


def test_rows_that_cannot_be_stored_leave_dbts_status(pg_shop):
    pg_shop.failing(1)
    pg_shop.singular("twice", "select id, id from {{ ref('orders') }}")
    pg_shop.singular("unnamed", "select 1, 2")
    pg_shop.singular("by_case", 'select 1 as "a", 2 as "A"')
    result = pg_shop.run()
    assert [(result.test(name)["verdict"], result.test(name)["rows"]) for name in ("twice", "unnamed", "by_case")] == [
        ("fail", None)
    ] * 3
    assert (result.notices.count("rows_not_stored"), result.rows(), result.exit_code) == (3, {"new": 1}, 1)


def test_a_role_gets_as_much_as_its_rights_allow(pg_shop):
    shop, role = pg_shop, f"reader_{pg_shop.warehouse.database}"
    shop.failing(1, 2, 3)
    shop.accept()
    shop.failing(1, 2)
    shop.warehouse.sql(f"create role {role}; grant usage on schema main to {role}; grant select on orders to {role}")
    shop.profile(role=role)
    try:
        assert shop.run("--no-batch").rows() == {"known": 2, "fixed": 1}  # read from the test's own SQL

        shop.failing(1)
        audit = "main_dbt_test__audit"
        shop.warehouse.sql(
            f"create schema {audit}; grant all on schema {audit} to {role}; create table {audit}.theirs ()"
        )
        before = relations(shop.warehouse)
        assert shop.run("--no-batch").rows() == {"known": 1, "fixed": 1}
        assert relations(shop.warehouse) == before
    finally:
        shop.warehouse.sql(f"drop owned by {role}; drop role {role}")


def test_unit_tests_and_hooks(shop):
    shop.failing()
    unit = {"name": "gives_two", "model": "orders", "given": [], "expect": {"format": "sql", "rows": "select 2 as id"}}
    shop.write("models/unit.yml", {"unit_tests": [unit]})
    hook = "create table hook_saw as select '{{ schemas | length }}' as schemas"
    shop.write("dbt_project.yml", {"name": "shop", "profile": "shop", "on-run-end": [hook]})
    shop.singular("fails", "select 1 as id", severity="warn")

    result = shop.run()
    assert (result.verdicts, result.exit_code) == ({AMOUNT: "pass", "fails": "warn", "gives_two": "fail"}, 1)
    assert shop.warehouse.sql("select * from hook_saw") == [("0",)]
    assert shop.run("--exclude", "gives_two").problems == ["hook_failed"]


def test_fail_fast_cannot_make_a_run_green_by_skipping(shop):
    shop.failing(1)
    shop.accept()
    for name in ("x", "y", "z"):
        shop.singular(f"{name}_later", "select 1 as id from range(20000000) having count(*) > 0")
    assert shop.run("--threads", 1, "--", "--fail-fast").exit_code != 0


def test_an_edit_never_loses_a_singular_tests_yaml(shop):
    shop.failing(1)
    shop.singular("mine", FAILING)
    shop.write("tests/mine.yml", {"data_tests": [{"name": "mine", "config": {"severity": "warn"}}]})
    assert shop.run().verdicts["mine"] == "warn"
    shop.singular("mine", FAILING + " and true")
    assert [shop.run().verdicts["mine"] for _ in range(2)] == ["warn", "warn"]


def test_a_saved_parse_follows_variables_and_holds_no_secret(shop, monkeypatch, tmp_path):
    shop.failing(1)
    shop.singular("mine", "{{ config(severity=env_var('LEVEL', 'warn')) }}" + FAILING)
    assert shop.run().verdicts["mine"] == "warn"
    monkeypatch.setenv("LEVEL", "error")
    assert shop.run().verdicts["mine"] == "fail"
    assert list((tmp_path / "cache").rglob("*.msgpack"))

    shop.singular("mine", FAILING, where="'{{ var('api_token') }}' = ''")
    shop.run("--vars", "{api_token: hunter2, year: 2026}")
    assert not list((tmp_path / "cache").rglob("*.msgpack"))
    assert shop.history("test_run")["vars"][-1] == '{"year": 2026}'


def test_tests_that_share_a_name_have_no_snapshot(shop):
    shop.write(
        "macros/holds.sql",
        "{% test holds(model, column_name, rule) %} select * from {{ model }} where not ({{ rule }}) {% endtest %}",
    )
    shop.columns(id=[{"holds": {"arguments": {"rule": rule}}} for rule in ("id > 5", "id < 5")])
    shop.failing(1)
    result = shop.run()
    assert (len({test["name"] for test in result.json["tests"]}), "duplicate_test_name" in result.notices) == (1, True)
    assert shop.run("known", "accept", result.json["tests"][0]["name"], "--reason", "x").problems == ["ambiguous_test"]
    assert shop.accept("--all").json["changes"] == []


def test_a_generated_name_with_other_arguments_forgives_nothing_until_it_is_accepted_again(shop):
    shop.write(
        "macros/holds.sql",
        "{% test holds(model, column_name, rule) %} select * from {{ model }} where {{ rule }} {% endtest %}",
    )
    shop.failing(1)
    shop.columns(id=[{"holds": {"arguments": {"rule": "id < 5"}}}])
    (name,) = [change["test"] for change in shop.accept().json["changes"]]
    shop.columns(id=[{"holds": {"arguments": {"rule": "id > 5"}}}])
    edited = shop.run()
    assert (edited.rows(name), edited.exit_code) == ({"new": 1, "fixed": 1}, 1)
    shop.accept(name, "--replace")
    assert (shop.run().exit_code, shop.known_ids(name)) == (0, {999})


def test_defer_reads_the_other_environments_table(shop):
    shop.failing(1, 2)
    dbt = [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "parse", "--quiet"]
    subprocess.run(dbt, check=True)
    shutil.move(shop.root / "target", shop.root / "deferred")
    shop.profile(schema="pull_request")
    assert shop.run().verdicts == {AMOUNT: "error"}
    assert shop.run("--", "--defer", "--state", "deferred").rows() == {"new": 2}
    assert shop.run("--select", "state:modified", "--allow-empty", "--", "--state", "deferred").json["tests"] == []


def test_a_relative_duckdb_path_is_found_from_another_folder(shop, tmp_path, monkeypatch):
    shop.failing(1)
    shutil.move(shop.warehouse.path, shop.root / "warehouse.duckdb")
    shop.profile(path="warehouse.duckdb")
    monkeypatch.chdir(tmp_path)
    assert shop.run("--project-dir", shop.root).rows() == {"new": 1}
    assert not (tmp_path / "warehouse.duckdb").exists()


def test_a_model_level_unique_and_not_null_give_a_key_and_a_version_can_be_named(shop):
    tests = [{name: {"arguments": {"column_name": "id"}}} for name in ("unique", "not_null")]
    amount = {"name": "amount", "data_tests": ["not_null"]}
    versions = [{"v": 1, "defined_in": "orders", "config": {"alias": "orders"}}]
    shop.write(
        "models/orders.yml",
        {"models": [{"name": "orders", "data_tests": tests, "columns": [amount], "versions": versions}]},
    )
    shop.exceptions(
        {
            "target_key": "not_null",
            "target_model": "orders_v1",
            "target_column": "amount",
            "entity_column": "id",
            "entity_key": 1,
        }
    )
    shop.failing(1, 2)
    shop.accept()
    assert shop.known("not_null_orders_v1_amount") == {'{"id":"2"}': 1}


def test_one_runs_deprecations_do_not_fail_the_next(shop):
    shop.columns(amount=[{"not_null": {"meta": {"notify": False}}}])
    shop.run()
    shop.columns(amount=["not_null"])
    assert shop.run("--warn-error").exit_code == 0


def test_a_named_test_keeps_the_rows_of_each_version_of_a_model_apart(shop):
    def versioned(name, *versions):
        for version in versions:
            shop.write(f"models/{name}_v{version}.sql", "select 1")
            shop.warehouse.sql(f"create table {name}_v{version} as select {version} as id, null::text as email")
        return {
            "name": name,
            "config": {"meta": {"primary_key": "id"}},
            "columns": [{"name": "email", "data_tests": [{"not_null": {"name": f"{name}_have_email"}}]}],
            "versions": [{"v": version} for version in versions],
        }

    shop.write("models/versioned.yml", {"models": [versioned("people", 1, 2), versioned("staff", 1)]})
    shop.accept()
    assert shop.known_ids("staff_have_email") == {1}
    shop.warehouse.sql("insert into people_v2 select * from people_v1")
    result = shop.run()
    assert result.rows("people_have_email.v1") == {"known": 1}
    assert result.rows("people_have_email.v2") == {"known": 1, "new": 1}
    shop.accept("people_have_email.v2")
    assert shop.run().exit_code == 0
