import subprocess
import sys

import pytest

from tests.support.shop import AMOUNT

SINGULAR = {"target_kind": "singular"}


def test_exceptions_forgive_by_entity_list_day_and_wholesale_until_they_expire(each_shop, aws, monkeypatch):
    shop, inbox = each_shop, aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_DATA", inbox.arn)
    shop.config(fallback="data", timezone="America/New_York")
    shop.failing(1, 2, 3)
    shop.write("seeds/legacy.csv", "id\n2\n003\n")
    at = "select timestamptz '2026-03-02 03:00:00+00' as closed_at"
    shop.singular("closed", at, meta={"exception_scope": {"day_column": "closed_at"}})
    shop.singular("unstored", "select 1 as id", store_failures=False)
    shop.exceptions(
        {
            "entity_column": "id",
            "entity_key": "1",
            "exception_kind": "temporary",
            "expires_on": "2026-06-30",
            "ticket": "FIN-7",
        },
        {"target_key": "not_null", "target_model": "orders", "entity_column": "ID", "entity_keys_from": "legacy.id"},
        {**SINGULAR, "target_key": "closed", "day_from": "2026-03-01", "day_to": "2026-03-01"},
        {**SINGULAR, "target_key": "unstored"},
    )

    result = shop.run("--as-of", "2026-06-30")
    assert (result.exit_code, set(result.verdicts.values()), inbox.read()) == (0, {"forgiven"}, [])
    recorded = shop.history("test_run_failing_row").filter(test_name=AMOUNT).sort("row_key")
    assert recorded.select("row_status", "exception_line").rows() == [("excepted", 2), ("excepted", 3), ("excepted", 3)]
    listed = shop.run("exceptions", "list", "--as-of", "2026-06-20").json["exceptions"]
    assert [(row["line"], row["covered"]) for row in listed] == [(2, 1), (3, 2), (4, 1), (5, 1)]
    for within, lines in (("9d", []), ("10d", [2])):
        soon = shop.run("exceptions", "list", "--expiring", within, "--as-of", "2026-06-20").json["exceptions"]
        assert [row["line"] for row in soon] == lines

    lapsed = shop.run("--as-of", "2026-07-01")
    assert (lapsed.exit_code, lapsed.rows(), lapsed.problems) == (1, {"excepted": 2, "new": 1}, [])
    assert "owner finance, ticket FIN-7" in lapsed.output
    assert "owner finance, ticket FIN-7" in inbox.text()


def test_packages_and_disabled_things(shop):
    shop.package("vendor")
    shop.write("dbt_packages/vendor/tests/theirs.sql", "select * from (values (1), (2), (3)) t (id)")
    shop.write("dbt_project.yml", {"name": "shop", "profile": "shop", "seeds": {"+enabled": False}})
    shop.singular("off", "select 1 as id", enabled=False)
    shop.write("models/old.sql", "{{ config(enabled=false) }} select 1 as id")
    shop.write("models/old.yml", {"models": [{"name": "old", "columns": [{"name": "id", "data_tests": ["unique"]}]}]})
    table = {"name": "orders", "columns": [{"name": "amount", "data_tests": ["not_null"]}]}
    shop.write("models/raw.yml", {"sources": [{"name": "raw", "schema": "main", "tables": [table]}]})
    by_id = {**SINGULAR, "entity_column": "id"}
    shop.exceptions(
        {**by_id, "target_key": "theirs", "entity_key": 1}, file="dbt_packages/vendor/seeds/vendor_test_exceptions.csv"
    )
    shop.exceptions(
        {**by_id, "target_key": "vendor.theirs", "entity_key": 2},
        {**SINGULAR, "target_key": "off"},
        {"target_key": "unique", "target_model": "old"},
        {"target_key": "not_null", "target_model": "raw.orders"},
    )
    shop.failing(1)

    result = shop.run()

    assert (result.problems, result.rows("theirs")) == ([], {"excepted": 2, "new": 1})
    assert (result.verdicts["source_not_null_raw_orders_amount"], result.verdicts[AMOUNT]) == ("forgiven", "fail")
    shop.accept("vendor.theirs")
    assert shop.known_ids("vendor--theirs") == {3}


def test_a_column_typo_is_caught_even_while_the_test_passes(shop):
    shop.failing()
    shop.exceptions({"entity_column": "regoin", "entity_key": "south"})
    result = shop.run()
    assert (result.exit_code, result.problems) == (2, ["unknown_entity_column"])
    assert "Did you mean 'region'" in result.output


def test_validate_needs_no_warehouse(shop):
    shop.failing(1)
    shop.singular("own_filter", "select 1 as id from {{ ref('test_exceptions') }}")
    shop.write("seeds/ids.csv", "id\n1\n")
    shop.exceptions(
        {**SINGULAR, "target_key": "own_filter", "entity_column": "id", "entity_keys_from": "ids.id"}, {"reason": ""}
    )
    shop.config(fallback="nowhere")
    shop.warehouse.profile = {
        "type": "postgres",
        "host": "127.0.0.1",
        "port": 1,
        "user": "u",
        "password": "p",
        "dbname": "d",
        "schema": "s",
    }
    shop.profile()
    result = shop.run("validate")
    assert (result.exit_code, result.problems) == (2, ["prefiltered_target", "missing_reason", "unresolved_topic"])
    shop.exceptions({})
    assert shop.run("validate", env="ci").exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_seed_that_stops_dbt_is_named_and_the_same_file_outside_the_seeds_is_read(shop, encoding):
    shop.failing(1)
    seed = shop.exceptions({"reason": "Café"})
    seed.write_bytes(seed.read_text().encode(encoding))
    result = shop.run()
    assert (result.exit_code, result.json["problems"][0]["file"]) == (3, "seeds/test_exceptions.csv")
    assert "Save it as UTF-8" in result.output
    seed.rename(shop.root / "extra.csv")
    shop.config(exceptions=["extra.csv"])
    assert shop.run().exit_code == 0


def test_init_then_add_gives_a_project_that_dbt_and_the_runner_both_take(shop):
    shop.failing(7)
    (shop.root / "run-data-tests.yml").unlink()
    created = shop.run("init", env=None).json["created"]
    assert created == [
        "run-data-tests.yml",
        "seeds/test_exceptions.csv",
        "seeds/test_exceptions.yml",
        "models/qc_source.yml",
    ]
    add = ["exceptions", "add", AMOUNT, "--entity-column", "id", "--entity-key", "007", "--owner", "finance"]
    assert shop.run(*add, "--reason", "x").problems == ["missing_expires_on"]
    assert shop.run(*add[:-3], "", *add[-2:], "--reason", "x", "--structural").exit_code == 2
    assert shop.run(*add, "--reason", '=1+1, "late"', "--expires-on", "30d").exit_code == 0
    files = {name: (shop.root / name).read_bytes() for name in created}
    assert b""","'=1+1, ""late""\",""" in files["seeds/test_exceptions.csv"]

    assert shop.run("init").json["created"] == []
    assert files == {name: (shop.root / name).read_bytes() for name in created}
    assert shop.run().rows() == {"excepted": 1}
    shop.write(
        "models/seen.sql",
        "{{ config(materialized='table') }} select row_status from {{ source('qc', 'test_run_failing_row') }}",
    )
    dbt = [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "build", "-q", "-s", "seen test_exceptions"]
    subprocess.run(dbt, check=True)
    assert shop.warehouse.sql("select entity_key, row_status from test_exceptions, seen") == [("007", "excepted")]


def test_init_finds_a_qc_source_however_it_is_written_and_is_not_fooled_by_a_name(shop):
    shop.write("models/qc_source.yml", "sources:\n- name: raw\n  tables:\n  - name: qc\n")
    assert "models/qc_source_2.yml" in shop.run("init").json["created"]
    shop.write("models/qc_source_2.yml", "sources: [{name: qc, tables: [{name: test_run}]}]  # ours")
    assert shop.run("init").json["created"] == []


def test_init_uses_the_warehouses_own_text_type(shop):
    shop.profile(type="spark")
    shop.run("init")
    assert "entity_key: string" in (shop.root / "seeds/test_exceptions.yml").read_text()
