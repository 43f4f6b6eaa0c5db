"""One suite for every stand-in, through its real dbt adapter, on both engines."""

import json
import shutil

import pytest

from runner.warehouse.dialects import dialect_for
from tests.warehouse.released_keys import released_keys, todays_keys

pytestmark = pytest.mark.slow

# Samples that an emulator can't hold, or holds as DuckDB would. tests/warehouse/test_dialects.py checks their SQL.
BEYOND_THE_EMULATOR = {"bigquery": {"geography"}, "snowflake": {"nanoseconds"}}
ALSO_AWKWARD = {
    "trino": {"nested_json": ("array[json '1']", "array[json '2']"), "real": ("real '0.1'", "real '0.2'")},
    "bigquery": {"structs": ("[struct(1 as x)]", "cast(null as array<struct<x int64>>)")},
}
ALSO_AWKWARD["athena"] = ALSO_AWKWARD["trino"]
STORED = "--no-batch"  # without it, a test with few rows stores none


def orders(shop, *rows):
    """Each row is (id, amount, region)."""
    selects = (
        f"select {n} as id, cast({amount or 'null'} as integer) as amount, "
        f"cast('{region}' as {shop.warehouse.text}) as region, {shop.warehouse.awkward} as tags"
        for n, amount, region in rows
    )
    shop.warehouse.fill("orders", " union all ".join(selects))


def failing(shop, *ids):
    orders(shop, *((n, None if n in ids else 1, "north") for n in range(1, 6)))


def test_accept_fix_and_break(cloud_shop):
    shop = cloud_shop
    failing(shop, 1, 2, 3)
    shop.accept()
    green = shop.run()
    assert (green.exit_code, green.rows()) == (0, {"known": 3})
    failing(shop, 2, 3, 4)
    broken = shop.run()
    assert (broken.exit_code, broken.rows(), shop.known_ids()) == (1, {"known": 2, "new": 1, "fixed": 1}, {2, 3})
    failing(shop, 1, 2, 3)
    assert shop.run().rows() == {"known": 2, "new": 1}


@pytest.mark.parametrize("zone", ["", "+00:00"], ids=["local", "zoned"])
def test_only_changed_rows_are_read_and_known_ones_are_carried(cloud_shop, zone):
    shop, kind = cloud_shop, cloud_shop.warehouse.kind
    zoned = {"bigquery": "timestamp", "snowflake": "timestamp_tz"}.get(kind, "timestamp(6) with time zone")
    local = {"bigquery": "datetime", "snowflake": "timestamp_ntz"}.get(kind, "timestamp(6)")

    def load(*rows):
        """Each row is (id, amount, the day that it was loaded)."""
        selects = (
            f"select {n} as id, cast({amount} as integer) as amount, "
            f"cast('2026-01-0{day} 10:00:00{zone}' as {zoned if zone else local}) as loaded_at"
            for n, amount, day in rows
        )
        shop.warehouse.fill("orders", " union all ".join(selects))

    related = {"relationships": {"arguments": {"to": "ref('orders')", "field": "id"}}}
    shop.columns({"primary_key": "id", "changed_at": "loaded_at"}, id=["unique"], amount=["not_null", related])
    load((1, "null", 1), (2, "null", 1), (3, 1, 2))
    shop.accept()
    shop.run()
    load((1, 1, 1), (2, 1, 3), (3, 1, 2), (3, 1, 3), (4, "null", 3), (5, 9, 3))  # the fix of 1 is not marked
    result = shop.run("--changed-only")
    assert [test["ran_in_part"] for test in result.json["tests"]] == [True] * 3
    assert result.rows() == {"known": 1, "new": 1, "fixed": 1}
    assert set(result.verdicts.values()) == {"fail"}


def test_a_run_leaves_no_table(cloud_shop):
    failing(cloud_shop, 1)
    before = cloud_shop.warehouse.relations()
    assert cloud_shop.run(STORED).rows() == {"new": 1}
    assert {name for name in cloud_shop.warehouse.relations() - before if "." in name} == set()


def test_a_near_twin_of_a_known_row_is_new(cloud_shop):
    shop, kind = cloud_shop, cloud_shop.warehouse.kind
    precision_probes = {
        name: pair
        for name, pair in dialect_for(kind).precision_probes.items()
        if name not in BEYOND_THE_EMULATOR.get(kind, ())
    }
    shop.columns()

    def failing_on(which):
        """In the first row, the first of each pair. In the second, this one."""
        for name, pair in precision_probes.items():
            shop.singular(f"twin_{name}", f"select 1 as n, {pair[0]} as twin union all select 2, {pair[which]}")

    failing_on(0)
    shop.accept("--all", "--rerun", "--until", "7d")  # a row of bare numbers or booleans has no guarantee
    failing_on(1)
    result = shop.run(STORED)  # they were accepted as they came from the test's own SQL
    found = {name: result.rows(f"twin_{name}") for name in precision_probes}
    assert found == {name: {"known": 1, "new": 1, "fixed": 1} for name in precision_probes}


def test_rows_accepted_on_one_engine_are_known_on_the_other(any_cloud, dbt_program):
    shop, kind = any_cloud, any_cloud.warehouse.kind
    samples = dict(dialect_for(kind).precision_probes) | ALSO_AWKWARD.get(kind, {})
    names = samples.keys() - BEYOND_THE_EMULATOR.get(kind, set())
    shop.columns()
    rows = (", ".join(f"{samples[name][which]} as a_{name}" for name in sorted(names)) for which in (0, 1))
    shop.singular("samples", " union all ".join(f"select {row}" for row in rows))
    for accepting, judging in ((None, dbt_program), (dbt_program, None)):
        shutil.rmtree(shop.state, ignore_errors=True)
        shop.executable = accepting
        shop.config()
        shop.accept()
        one, other = map(json.loads, shop.known("samples"))
        assert {name for name in names if one[f"a_{name}"] != other[f"a_{name}"]} == names
        shop.executable = judging
        shop.config()
        assert shop.run().rows("samples") == {"known": 2}


def test_a_value_that_a_cast_kept_whole_has_its_released_key(cloud_shop):
    assert todays_keys(cloud_shop) == released_keys(cloud_shop.warehouse.kind)


def test_every_shape_of_test_is_quiet_until_it_gets_worse(cloud_shop):
    shop = cloud_shop
    allowed = {"accepted_values": {"name": "value", "arguments": {"values": ["north", "south"]}}}
    related = {"relationships": {"name": "join", "arguments": {"to": "ref('orders')", "field": "id"}}}
    shop.columns(amount=[{"not_null": {"name": "record"}}, related], region=[allowed, {"unique": {"name": "copies"}}])
    shop.singular("measure", "select count(*) as n from {{ ref('orders') }} having count(*) > 2")
    shop.singular("constant", "select 1 as bad from {{ ref('orders') }} where region = 'east'")
    shop.singular("sets", "select region from {{ ref('orders') }} union all select 'west'")
    shop.singular("summed", "select id, amount from {{ ref('orders') }} where amount > 5", fail_calc="sum(amount)")
    rows = [(1, None, "north"), (2, 77, "north"), (3, 1, "east")]
    orders(shop, *rows)
    shop.accept()
    assert set(shop.run().verdicts.values()) == {"forgiven"}
    orders(shop, *rows, (4, None, "north"), (5, 78, "east"))
    assert set(shop.run().verdicts.values()) == {"fail"}


def test_too_many_bytes_are_refused(cloud_shop):
    failing(cloud_shop, 1, 2, 3)
    cloud_shop.config(max_bytes=20)
    result = cloud_shop.run()
    assert (result.exit_code, "raise max_bytes" in result.message("too_many_rows")) == (1, True)


def test_an_error_keeps_its_cause(cloud_shop):
    failing(cloud_shop)
    cloud_shop.singular("broken", "select no_such_column from {{ ref('orders') }}")
    assert "no_such_column" in cloud_shop.run().test("broken")["message"].lower()


def test_doctor_passes_and_leaves_nothing(cloud_shop):
    before = cloud_shop.warehouse.relations()
    result = cloud_shop.run("doctor")
    beyond = {f"values: {name.replace('_', ' ')}" for name in BEYOND_THE_EMULATOR.get(cloud_shop.warehouse.kind, ())}
    assert {c["name"] for c in result.json["checks"] if c["result"] != "pass"} == {"topics", *beyond}, result.output
    assert (cloud_shop.warehouse.relations(), cloud_shop.state.exists()) == (before, False)


def test_absent_rows_are_looked_up_by_their_keys(cloud_shop):
    shop = cloud_shop

    def load(*bad, sound=25):
        selects = (
            f"select {n} as id, cast({'null' if n in bad else 1} as integer) as amount, "
            f"cast('it {n}' as {shop.warehouse.text}) as region, date '2026-01-{n:02}' as day"
            for n in range(1, sound + 1)
        )
        shop.warehouse.fill("orders", " union all ".join(selects))

    def rows(start):
        return shop.run("--vars", f"{{start: '2026-01-{start:02}'}}").rows("recent")

    shop.columns()
    since = "{{ dbt.dateadd('day', -1, \"date '\" ~ var('start', '2026-01-01') ~ \"'\") }}"
    sql = f"select * from {{{{ ref('orders') }}}} where amount is null and day >= cast({since} as date)"
    shop.singular("recent", sql, meta={"primary_key": ["id", "region"]})
    load(1, 2, 9, 25)
    shop.accept()
    load(1, 9, 25)
    assert rows(start=6) == {"known": 2, "fixed": 1}  # 1 is out of view, and 2 was corrected
    load(1, 9, sound=4)
    assert rows(start=7) == {}  # a half load
    load(1, 2, 9, 25)
    assert rows(start=1) == {"known": 3, "new": 1}
