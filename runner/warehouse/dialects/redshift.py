"""Redshift: tables in dbt's audit schema, and rows through the driver's cursor."""

from __future__ import annotations

import polars as pl

from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.twins import CLOCK_CHANGE, DAYS, DECIMALS, DOUBLES, MICROSECONDS, twins, typed
from runner.warehouse.faults import Unspellable

# Their text has only 15 and 6 digits.
_FLOATS: dict[str, type[pl.DataType]] = {"FLOAT": pl.Float64, "REAL": pl.Float32}
_MOMENT = "'YYYY-MM-DD HH24:MI:SS.US'"
# By the driver's names for the types.
_TEXTS = {
    "BOOLEAN": "case when {0} then 'true' when not {0} then 'false' end",  # it can't be cast
    "DATE": "to_char({}, 'YYYY-MM-DD')",
    "TIMESTAMP": f"to_char({{}}, {_MOMENT})",
    "TIMESTAMPTZ": f"to_char({{}} at time zone 'UTC', {_MOMENT})",
    "SUPER": "json_serialize({})",  # a cast gives null. Past 65,535 bytes this raises, and does not cut
    "VARBYTE": "to_hex({})",
    **dict.fromkeys(("GEOMETRY", "GEOMETRYHEX", "GEOGRAPHY"), "st_asewkt({}, 17)"),
    **dict.fromkeys(_FLOATS, "{}"),
}
_CAST = ("SMALLINT", "INTEGER", "BIGINT", "NUMERIC", "VARCHAR", "TEXT", "BPCHAR", "CHAR", "NAME", "UNKNOWN", "TIME")


class Redshift(BaseDialect):
    most_statement_bytes = 16_000_000
    measures_first = True
    text_type = "varchar(65535)"  # dbt's `text` has 256 bytes, and a cast cuts to that in silence
    lost = "BrokenPipe|connection is closed|communication error|connection time out"
    twins = twins(
        text_type="varchar",
        boolean=("true", "false"),
        decimal=typed("decimal(38, 9)", *DECIMALS),
        double=typed("float8", *DOUBLES),
        date=typed("date", *DAYS),
        microseconds=typed("timestamp", *MICROSECONDS),
        clock_change=typed("timestamptz", *CLOCK_CHANGE),
        time=typed("time", "10:00:00.000001", "10:00:00.000002"),
        binary=("from_hex('80')", "from_hex('81')"),
        json=("json_parse('1')", "json_parse('\"1\"')"),
        array=("array('a', 'b')", "array('a, b')"),
    )

    def as_text(self, column: str, type_name: str) -> str:
        name = type_name.upper()
        if name in _TEXTS:
            return _TEXTS[name].format(column)
        if name in _CAST or name.startswith(("TIMETZ", "INTERVAL")):
            return self.cast(column)
        raise Unspellable(type_name)

    def dtype_of(self, type_name: str) -> type[pl.DataType]:
        return _FLOATS.get(type_name.upper(), pl.String)
