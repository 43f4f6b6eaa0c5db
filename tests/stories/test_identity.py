"""A row has the same key on every warehouse and in every time zone."""

import json

import pytest

from runner.warehouse.dialects import DIALECTS, postgres
from runner.warehouse.faults import run_copy

# Each column's SQL, which both warehouses take, and its one spelling.
VALUES = {
    "Mixed Case": ("'007'", "007"),
    "odd": ("'é😀 \"q\", \\.' || chr(13) || chr(10)", 'é😀 "q", \\.\r\n'),
    "empty": ("''", ""),
    "nothing": ("cast(null as text)", None),
    "word": ("'null'", "null"),
    "flag": ("true", "true"),
    "big": ("cast(9007199254740993 as bigint)", "9007199254740993"),
    "exact": ("cast(1.5 as numeric(20, 6))", "1.5"),
    "round": ("cast(100 as numeric(20, 6))", "100"),
    "huge": ("cast(1e21 as float8)", "1000000000000000000000"),
    "tiny": ("cast(1.5e-7 as float8)", "0.00000015"),
    "single": ("cast(0.1 as real)", "0.1"),
    "nan": ("cast('NaN' as float8)", "NaN"),
    "day": ("date '2026-01-31'", "2026-01-31"),
    "moment": ("timestamp '2026-01-31 23:00:00.12'", "2026-01-31T23:00:00.120000"),
    "instant": ("timestamptz '2026-01-31 23:00:00-05'", "2026-02-01T04:00:00Z"),
    "clock": ("time '10:20:30'", "10:20:30"),
    "span": ("interval '14 months 2 days 3 hours'", "1 year 2 months 2 days 03:00:00"),
    "uuid": ("cast('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11' as uuid)", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "bytes": ("cast('ab' as bytea)", "\\x6162"),
    "document": ("""cast('{"b": 1.50, "a": [null, "é"]}' as json)""", '{"a":[null,"é"],"b":1.5}'),
    "words": ("array['a, b', null, 'c']", '["a, b",null,"c"]'),
    "numbers": ("array[cast(1.5 as numeric(9, 3))]", "[1.5]"),
    "instants": ("array[timestamptz '2026-01-31 23:00:00.5-05']", '["2026-02-01T04:00:00.500000Z"]'),
    "row_key": ("'mine'", "mine"),
    'a"b': ("1", "1"),
}


def select(names):
    quoted = {name: name.replace('"', '""') for name in names}
    return "select " + ", ".join(f'{VALUES[name][0]} as "{quoted[name]}"' for name in names)


def key_of(names):
    spelled = {name.lower(): VALUES[name][1] for name in names}
    return json.dumps(spelled, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def in_zone(shop, zone):
    if shop.warehouse.kind == "duckdb":
        shop.profile(settings={"TimeZone": zone})
    else:
        alter = f"alter database {shop.warehouse.database} set"
        shop.warehouse.sql(
            f"{alter} timezone = '{zone}'; {alter} datestyle = 'German'; {alter} extra_float_digits = -3"
        )


def test_every_type_has_one_spelling(each_shop):
    shop = each_shop
    shop.singular("typed", select(VALUES))
    shop.singular("lone_null", "select cast(null as text) as a union all select '' union all select '\\.'")
    in_zone(shop, "Asia/Kolkata")
    accepted = shop.accept()
    assert shop.versions("typed"), accepted.output
    assert shop.known("typed") == {key_of(VALUES): 1}
    assert shop.known("lone_null") == {'{"a":""}': 1, '{"a":"\\\\."}': 1}
    in_zone(shop, "America/Los_Angeles")
    assert shop.run("--no-batch").rows("typed") == {"known": 1}  # which stores the row before it is read


def test_the_reader_for_other_adapters_gives_the_same_keys(pg_shop, monkeypatch):
    monkeypatch.delitem(DIALECTS, "postgres")
    scalars = [
        "Mixed Case",
        "odd",
        "empty",
        "nothing",
        "word",
        "flag",
        "big",
        "exact",
        "huge",
        "day",
        "moment",
        "instant",
    ]
    pg_shop.warehouse.sql(f"alter database {pg_shop.warehouse.database} set timezone = 'Asia/Kolkata'")
    pg_shop.singular("typed", select(scalars))
    pg_shop.accept()
    assert pg_shop.known("typed") == {key_of(scalars): 1}
    assert pg_shop.warehouse.sql("select * from pg_tables where tablename like 'run_data_tests%'") == []


def test_a_large_backlog_on_duckdb_is_read_in_chunks_without_a_table_and_keeps_its_keys(shop, monkeypatch):
    shop.warehouse.sql("create table prices as select n as id, n / 4 as price from generate_series(1, 50) t (n)")
    shop.singular("priced", "select * from prices")
    shop.accept()
    shop.warehouse.sql("update prices set id = 51 where id = 25")
    monkeypatch.setattr(DIALECTS["duckdb"], "most_stored_rows", 10)
    monkeypatch.setattr(DIALECTS["duckdb"], "sql_to_store", lambda *arguments: stored.append(arguments))
    monkeypatch.setattr("runner.warehouse.dialects.duckdb._CHUNK_ROWS", 7)
    stored = []
    assert (shop.run("--select", "priced").rows("priced"), stored) == ({"known": 49, "new": 1, "fixed": 1}, [])


@pytest.fixture
def copied(monkeypatch):
    """Any backlog counts as large. It gives the statements that copy rows."""
    statements = []
    monkeypatch.setattr("runner.dbt.in_process.row_fetcher.FEW_ROWS", 0)
    monkeypatch.setattr("runner.dbt.rows.FEW_ROWS", 0)
    monkeypatch.setattr(postgres, "run_copy", lambda *given: statements.append(given[1]) or run_copy(*given))
    return statements


@pytest.mark.parametrize(
    "setting",
    [
        "timezone = 'UTC'",
        "timezone = 'Asia/Kolkata'",
        "intervalstyle = 'iso_8601'",
        "extra_float_digits = -14",
        "bytea_output = 'escape'",
    ],
)
def test_a_large_backlog_on_postgres_needs_no_table_and_keeps_its_keys(pg_shop, copied, setting):
    shop, alter = pg_shop, f"alter database {pg_shop.warehouse.database} set"
    shop.singular("typed", f"{select(VALUES)}, 1 / 3::float8 as third")
    shop.accept()
    shop.warehouse.sql(f"{alter} timezone = 'UTC'; {alter} {setting}")
    copied.clear()
    assert shop.run("--select", "typed").rows("typed") == {"known": 1}
    (statement,) = copied
    assert ("as third" in statement, "set_config" in statement) == (True, "UTC" not in setting)


def test_a_large_backlog_on_postgres_shows_a_new_row_and_is_not_forgiven_past_a_limit(pg_shop, copied):
    shop = pg_shop
    shop.singular("unpaid", "select o.id from {{ ref('orders') }} o cross join (select 1) p where amount is null")
    shop.failing(1, 2)
    shop.accept()
    shop.failing(1, 2, 3)
    assert shop.run().rows("unpaid") == {"known": 2, "new": 1}
    shop.failing(1, 2)
    for limit in ({"max_rows": 1}, {"max_bytes": 2}):
        shop.config(**limit)
        result = shop.run("--select", "unpaid")
        assert result.verdicts == {"unpaid": "fail"} and f"raise {next(iter(limit))}" in " ".join(result.output.split())
