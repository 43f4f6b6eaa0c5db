"""The SQL for warehouses that can't be run here, or whose emulators take what the real one would refuse."""

import pytest
import sqlglot

from runner.errors import WarehouseError
from runner.warehouse.dialects import DIALECTS, dialect_for
from runner.warehouse.dialects.base import LOSSY
from runner.warehouse.faults import driver_faults

VARIANT = "cast(c as variant)"
TEXTS = [
    ("bigquery", "ARRAY<STRING>", "if(c is null, '[]', to_json_string(c))"),
    ("bigquery", "RECORD", "to_json_string(c)"),
    ("bigquery", "JSON", "if(c is null, null, to_json_string(c))"),
    ("bigquery", "GEOGRAPHY", "to_hex(st_asbinary(c))"),
    ("bigquery", "FLOAT", "c"),
    ("bigquery", "BIGNUMERIC", "cast(c as string)"),
    (
        "bigquery",
        "BYTES",
        r"if(not starts_with(safe_cast(c as string), '\\x'), safe_cast(c as string), concat('\\x', to_hex(c)))",
    ),
    ("snowflake", "TIMESTAMP_NTZ", "to_char(c, 'YYYY-MM-DD HH24:MI:SS.FF9')"),
    ("snowflake", "TIMESTAMP_LTZ", "to_char(convert_timezone('UTC', c), 'YYYY-MM-DD HH24:MI:SS.FF9')"),
    ("snowflake", "TIME", "rtrim(rtrim(to_char(c, 'HH24:MI:SS.FF9'), '0'), '.')"),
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
    ("redshift", "VARCHAR", "cast(c as varchar(65535))"),
    ("redshift", "BOOLEAN", "case when c then 'true' when not c then 'false' end"),
    ("redshift", "SUPER", "json_serialize(c)"),
    ("redshift", "VARBYTE", "to_hex(c)"),
    ("redshift", "FLOAT", "c"),
    ("redshift", "TIMESTAMPTZ", "to_char(c at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')"),
    ("databricks", "array<string>", "to_json(c, map('ignoreNullFields', 'false'))"),
    ("athena", "timestamp with time zone", "to_iso8601(c at time zone 'UTC')"),
    ("athena", "array(varbinary)", r"json_format(cast(transform(c, v0 -> '\x' || lower(to_hex(v0))) as json))"),
    ("clickhouse", "Int32", "cast(c as Nullable(varchar))"),
    ("sqlserver", "nvarchar", "c"),
]


@pytest.mark.parametrize(("adapter", "type_name", "sql"), TEXTS, ids=[f"{a} {t}" for a, t, _ in TEXTS])
def test_the_text_of_a_type(adapter, type_name, sql):
    assert dialect_for(adapter).as_text("c", type_name) == sql
    sqlglot.parse_one(f"select {sql}", read={"sqlserver": "tsql"}.get(adapter, adapter))


@pytest.mark.parametrize(
    ("adapter", "type_name"),
    [("redshift", "HLLSKETCH"), ("snowflake", "FILE"), ("spark", "map<array<int>,int>"), ("exasol", "array")],
)
def test_a_type_with_no_safe_text_is_refused(adapter, type_name):
    with pytest.raises(WarehouseError, match="without loss"):
        dialect_for(adapter).as_text("c", type_name)


@pytest.mark.parametrize("adapter", DIALECTS)
def test_doctors_samples_are_sql_of_their_warehouse(adapter):
    for first, second in DIALECTS[adapter].twins.values():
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
