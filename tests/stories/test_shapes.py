"""Tests of every shape, as they are written and with no meta, through dbt and the real command."""

import polars as pl

from tests.evidence.cases import CASES
from tests.evidence.journey import QUIET_STEPS, describe, told, travel
from tests.evidence.shop_data import BASE, KEYS, SWAPPED, load

REFS = {name: f"{{{{ ref('{name}') }}}}" for name in KEYS}


def test_an_accepted_test_is_quiet_until_another_record_fails_or_a_measure_gets_worse(each_shop):
    # tests/evidence runs them all on DuckDB without dbt, so a sample does here.
    cases = CASES[::4] if each_shop.warehouse.kind == "duckdb" else CASES
    describe(each_shop, KEYS)
    for case in cases:
        each_shop.singular(
            case.name, case.sql.format(**REFS), **({"fail_calc": case.fail_calc} if case.fail_calc else {})
        )

    results = travel(each_shop, load)

    broken = {step: told(results[step]) for step in QUIET_STEPS}
    broken["worse"] = {case.name for case in cases} - told(results["worse"])
    broken["swapped"] = {case.name for case in cases if case.sees_swaps} - told(results["swapped"])
    broken["notices"] = {result.message("extra_sql_failed") for result in results.values()} - {""}
    assert {step: names for step, names in broken.items() if names} == {}


def test_a_key_that_was_made_with_capitals_is_carried(pg_shop):
    pg_shop.warehouse.sql("""alter table orders rename id to "Id"; insert into orders values (1, -5, 'south')""")
    pg_shop.singular("negative", "select amount from {{ ref('orders') }} where amount < 0")
    pg_shop.accept()
    assert pg_shop.known_ids("negative") == {1}


def test_an_ephemeral_model_with_an_alias_keeps_its_key(shop):
    config = "{{ config(materialized='ephemeral', alias='latest', meta={'primary_key': 'id'}) }}"
    shop.write("models/recent.sql", config + " select * from {{ ref('orders') }}")
    shop.singular("no_amount", "select region from {{ ref('recent') }} where amount is null")
    shop.failing(1, 2)
    shop.accept()
    assert shop.known_ids("no_amount") == {1, 2}


def test_duplicates_in_citext_and_a_cent_in_a_large_sum(pg_shop):
    def load(codes, cents):
        rows = ", ".join(f"({n}, {5 * 10**12 * (n == 0)}.{cents * (n == 0):02}, '{c}')" for n, c in enumerate(codes))
        pg_shop.warehouse.sql(f"delete from orders; insert into orders values {rows}")

    pg_shop.warehouse.sql("create extension citext schema public")
    pg_shop.warehouse.sql("alter table orders alter region type public.citext, alter amount type numeric(20, 2)")
    pg_shop.columns(region=["unique"])
    pg_shop.singular("total", "select 1 as bad from {{ ref('orders') }} having sum(amount) != 5000000000000")
    load(["EU", "eu"], 1)
    pg_shop.accept()
    load(["eu", "EU"], 1)
    result = pg_shop.run()
    assert set(result.verdicts.values()) == {"forgiven"}, result.output
    load(["eu", "EU", "Eu"], 2)
    assert set(pg_shop.run().verdicts.values()) == {"fail"}


def test_a_personal_key_that_no_test_selects_is_nowhere_in_the_state_or_the_output(shop):
    describe(shop, KEYS)
    shop.warehouse.sql(load(BASE))
    shop.singular("no_note", "select 1 as bad from {{ ref('people') }} where note is null")
    accepted = shop.accept()
    shop.warehouse.sql(load(SWAPPED))

    result = shop.run()

    stored = [pl.read_parquet(path).write_json() for path in shop.state.rglob("*.parquet")]
    assert result.rows("no_note")["new"] == 3
    assert [text for text in (accepted.output, result.output, str(result.json), *stored) if "example.com" in text] == []
