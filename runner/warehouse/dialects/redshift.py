"""Redshift: tables in dbt's audit schema, and rows through the driver's cursor."""

from __future__ import annotations

import re

import polars as pl

from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.plain_text import from_hex, without_quotes
from runner.warehouse.dialects.precision_probes import probes
from runner.warehouse.faults import NoExactText

# Their text has only 15 and 6 digits.
_FLOATS: dict[str, type[pl.DataType]] = {"FLOAT": pl.Float64, "DOUBLE PRECISION": pl.Float64, "REAL": pl.Float32}
# By the driver's names for the types, and by SQL's, which dbt v2 gives.
_TEXTS = {
    "BOOLEAN": "case when {0} then 'true' when not {0} then 'false' end",  # it can't be cast
    "SUPER": "json_serialize({})",  # a cast gives null. Past 65,535 bytes this raises, and does not cut
    "VARBYTE": "to_hex({})",
    **dict.fromkeys(("GEOMETRY", "GEOMETRYHEX", "GEOGRAPHY"), "st_asewkt({}, 17)"),
    **dict.fromkeys(_FLOATS, "{}"),
}
# The driver calls a varchar STRING. Dates are cast too, since `to_char` would drop the era of one before the year 1.
_CAST = re.compile(
    r"((SMALL|BIG)INT|INTEGER|NUMERIC|DECIMAL|STRING|(VAR|BP)?CHAR|CHARACTER|TEXT|NAME|UNKNOWN|DATE|TIME\w*|INTERVAL\w*)"
    r"([ (].*)?"
)
_FINISHES = {"SUPER": without_quotes, "VARBYTE": from_hex}


class Redshift(BaseDialect):
    most_statement_bytes = 16_000_000
    measures_first = True
    text_type = "varchar(65535)"  # dbt's `text` has 256 bytes, and a cast cuts to that in silence
    lost = "BrokenPipe|connection is closed|communication error|connection time out"
    precision_probes = probes(
        "varchar",
        boolean=("true", "false"),
        double="float8",
        microseconds="timestamp",
        clock_change="timestamptz",
        time="time",
        binary=("from_hex('80')", "from_hex('81')"),
        json=("json_parse('1')", "json_parse('\"1\"')"),
        array=("array('a', 'b')", "array('a, b')"),
    )

    def as_text(self, column: str, type_name: str) -> str:
        name = type_name.upper()
        if name in _TEXTS:
            return _TEXTS[name].format(column)
        if _CAST.fullmatch(name):
            return self.cast(column)
        raise NoExactText(type_name)

    def dtype_of(self, type_name: str) -> type[pl.DataType]:
        return _FLOATS.get(type_name.upper(), pl.String)

    def finished(self, texts: pl.Series, type_name: str) -> pl.Series:
        return finish(texts) if (finish := _FINISHES.get(type_name.upper())) else texts
