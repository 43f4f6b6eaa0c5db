"""The SQL for warehouses that can't be run here, or whose emulators take what the real one would refuse."""

import json

import polars as pl
import pytest
import sqlglot

from runner.errors import WarehouseError
from runner.identity.keys import make_keys
from runner.warehouse.dialects import DIALECTS, dialect_for
from runner.warehouse.dialects.base import LOSSY
from runner.warehouse.faults import driver_faults
from runner.warehouse.reader import failing_rows

VARIANT = "cast(c as variant)"
TEXTS = [
    ("bigquery", "ARRAY<STRING>", "if(c is null, '[]', to_json_string(c))"),
    ("bigquery", "RECORD", "to_json_string(c)"),
    ("bigquery", "JSON", "if(c is null, null, to_json_string(c))"),
    ("bigquery", "GEOGRAPHY", "to_hex(st_asbinary(c))"),
    (
        "bigquery",
        "FLOAT",
        "if(is_nan(c), 'NaN', case when c is null then null when safe_cast(cast(c as string) as float64) = c "
        f"then cast(c as string) else '{LOSSY}' end)",
    ),
    ("bigquery", "RANGE", "cast(c as string)"),
    ("bigquery", "TIMESTAMP", "cast(c as string)"),
    ("bigquery", "BIGNUMERIC", "cast(c as string)"),
    ("bigquery", "BYTES", "to_hex(c)"),
    ("snowflake", "TIMESTAMP_NTZ", "to_char(c, 'YYYY-MM-DD HH24:MI:SS.FF9')"),
    ("snowflake", "TIMESTAMP_LTZ", "to_char(convert_timezone('UTC', c), 'YYYY-MM-DD HH24:MI:SS.FF9')"),
    ("snowflake", "TIME", "to_char(c, 'HH24:MI:SS.FF9')"),
    ("snowflake", "DATE", "to_char(c, 'YYYY-MM-DD')"),
    ("snowflake", "REAL", "c"),
    ("snowflake", "BINARY", "hex_encode(c)"),
    ("snowflake", "GEOGRAPHY", "hex_encode(st_asewkb(c))"),
    (
        "snowflake",
        "VARIANT",
        f"case when {VARIANT} is null then null when parse_json(to_json({VARIANT})) = {VARIANT} "
        f"then to_json({VARIANT}) else '{LOSSY}' end",
    ),
    (
        "snowflake",
        "INTERVAL_DAY_TIME",
        "case when c is null then null when cast(cast(c as varchar) as interval day to second) = c "
        f"then cast(c as varchar) else '{LOSSY}' end",
    ),
    ("snowflake", "character varying(16777216)", "c"),
    ("redshift", "character varying(256)", "cast(c as varchar(65535))"),
    ("redshift", "numeric(18,2)", "cast(c as varchar(65535))"),
    ("redshift", "double precision", "c"),
    ("athena", "JSON", "json_format(c)"),
    ("athena", "TIMESTAMP WITH TIME ZONE", "to_iso8601(c at time zone 'UTC')"),
    ("redshift", "STRING", "cast(c as varchar(65535))"),
    ("redshift", "DATE", "cast(c as varchar(65535))"),
    ("redshift", "GEOMETRY", "st_asewkt(c, 17)"),
    ("redshift", "BOOLEAN", "case when c then 'true' when not c then 'false' end"),
    ("redshift", "SUPER", "json_serialize(c)"),
    ("redshift", "VARBYTE", "to_hex(c)"),
    ("redshift", "FLOAT", "c"),
    ("redshift", "TIMESTAMPTZ", "cast(c as varchar(65535))"),
    ("databricks", "array<string>", "to_json(c, map('ignoreNullFields', 'false'))"),
    ("databricks", "variant", "to_json(c, map('ignoreNullFields', 'false'))"),
    ("databricks", "timestamp", "date_format(c, 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx')"),
    ("databricks", "binary", "hex(c)"),
    ("athena", "json", "json_format(c)"),
    ("athena", "timestamp with time zone", "to_iso8601(c at time zone 'UTC')"),
    ("athena", "array(varbinary)", r"json_format(cast(transform(c, v0 -> '\x' || lower(to_hex(v0))) as json))"),
    ("clickhouse", "Int32", "cast(c as Nullable(varchar))"),
    (
        "clickhouse",
        "Array(String)",
        "case when c is null then null when cast(cast(c as Nullable(varchar)) as Array(String)) = c "
        f"then cast(c as Nullable(varchar)) else '{LOSSY}' end",
    ),
    ("sqlserver", "nvarchar", "c"),
]


@pytest.mark.parametrize(("adapter", "type_name", "sql"), TEXTS, ids=[f"{a} {t}" for a, t, _ in TEXTS])
def test_the_text_of_a_type(adapter, type_name, sql):
    assert dialect_for(adapter).as_text("c", type_name) == sql
    sqlglot.parse_one(f"select {sql}", read={"sqlserver": "tsql"}.get(adapter, adapter))


@pytest.mark.parametrize(
    ("adapter", "type_name"),
    [
        ("redshift", "HLLSKETCH"),
        ("snowflake", "FILE"),
        ("spark", "map<array<int>,int>"),
        ("athena", "MAP"),
        ("athena", "ROW"),
        ("trino", "array"),
    ],
)
def test_a_type_with_no_safe_text_is_refused(adapter, type_name):
    with pytest.raises(WarehouseError, match="without loss"):
        dialect_for(adapter).as_text("c", type_name)


# What the vendors' docs say that today's SQL gives, and the key that was once made from a plain cast of the same value.
AS_RELEASED = [
    ("snowflake", "TIMESTAMP_NTZ", "2026-01-31 10:00:00.123000000", "2026-01-31T10:00:00.123000"),
    ("snowflake", "TIMESTAMP_TZ", "2026-01-31 10:00:00.000000000", "2026-01-31T10:00:00Z"),
    ("snowflake", "TIME", "10:00:00.000000000", "10:00:00"),
    ("snowflake", "TIME", "10:00:00.010000000", "10:00:00.01"),
    ("snowflake", "REAL", 1e-07, "0.0000001"),
    ("snowflake", "VARIANT", '"north"', "north"),
    ("snowflake", "ARRAY", '["a",1.500000000000000e+00]', '["a",1.5]'),
    ("bigquery", "FLOAT", "0.79999999999999993", "0.79999999999999993"),
    ("bigquery", "BYTES", "c3a9", "é"),
    ("redshift", "FLOAT", 0.1, "0.1"),
    ("redshift", "REAL", 0.10000000149011612, "0.1"),
    ("redshift", "SUPER", '"north"', "north"),
    ("redshift", "VARBYTE", "6162", "ab"),
    ("databricks", "binary", "C3A9", "é"),
]


@pytest.mark.parametrize(("adapter", "type_name", "given", "key"), AS_RELEASED, ids=str)
def test_a_value_that_a_cast_kept_whole_has_its_released_key(adapter, type_name, given, key):
    dialect = dialect_for(adapter)
    texts = dialect.finished(pl.Series([given], dtype=dialect.dtype_of(type_name)), type_name)
    rows = failing_rows([[texts]], {"c": dialect.kind_of(type_name)})
    assert json.loads(make_keys(rows.values, rows.kinds, ["c"]).item()) == {"c": key}


@pytest.mark.parametrize("adapter", DIALECTS)
def test_doctors_samples_are_sql_of_their_warehouse(adapter):
    for first, second in DIALECTS[adapter].precision_probes.values():
        assert first != second
        sqlglot.parse_one(f"select {first} union all select {second}", read=adapter)


@pytest.mark.parametrize(
    ("adapter", "error", "lost"),
    [
        ("athena", ConnectionError("Unable to locate credentials"), True),
        ("athena", RuntimeError('Could not connect to the endpoint URL: "https://athena"'), True),
        ("athena", RuntimeError("COLUMN_NOT_FOUND: line 1:8"), False),
        ("postgres", RuntimeError("server closed the connection unexpectedly"), True),
        ("snowflake", RuntimeError("390114 (08001): Authentication token has expired."), True),
        ("exasol", RuntimeError("syntax error"), False),
    ],
)
def test_a_lost_connection_is_told_from_a_refused_statement(adapter, error, lost):
    with pytest.raises(WarehouseError) as wrapped, driver_faults():
        raise error
    assert dialect_for(adapter).is_lost(wrapped.value) is lost


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Runtime Error\n  Runtime Error\n    TYPE_MISMATCH: line 1\n select 'private'", "TYPE_MISMATCH: line 1"),
        ("Database Error\n  SQL compilation error:\n  invalid identifier", "SQL compilation error: invalid identifier"),
    ],
    ids=["headings", "colon"],
)
def test_an_error_keeps_its_cause(message, cause):
    with pytest.raises(WarehouseError) as wrapped, driver_faults():
        raise RuntimeError(message)
    assert str(wrapped.value) == cause
