"""Snowflake: tables in dbt's audit schema, and rows through the driver's cursor.

A cast to text follows the session's formats, which by default drop digits, so every format is spelled out.
"""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.model.rows import ValueKind
from runner.warehouse.chunks import cursor_chunks, within
from runner.warehouse.dialects.base import BaseDialect, if_exact
from runner.warehouse.dialects.plain_text import without_quotes
from runner.warehouse.dialects.precision_probes import probes
from runner.warehouse.faults import NoExactText
from runner.warehouse.selection import Limits, SelectList

_FLOATS = ("REAL", "FLOAT", "DOUBLE")
_MOMENT = "'YYYY-MM-DD HH24:MI:SS.FF9'"
_TEXTS = {
    **dict.fromkeys(("TEXT", "VARCHAR", "CHARACTER VARYING", "STRING"), "{}"),
    "DATE": "to_char({}, 'YYYY-MM-DD')",
    "TIME": "to_char({}, 'HH24:MI:SS.FF9')",
    "BINARY": "hex_encode({})",
    "GEOGRAPHY": "hex_encode(st_asewkb({}))",
    "GEOMETRY": "hex_encode(st_asewkb({}))",
    **dict.fromkeys(_FLOATS, "{}"),
}
# By the driver's names for them.
_INTERVALS = {"INTERVAL_YEAR_MONTH": "interval year to month", "INTERVAL_DAY_TIME": "interval day to second"}


class Snowflake(BaseDialect):
    lost = r"\b(250001|250002|250003|390111|390112|390114) \(|250003: "
    precision_probes = probes(
        "varchar",
        boolean=("true", "false"),
        decimal="number(38, 9)",
        double="double",
        microseconds="timestamp_ntz",
        nanoseconds="timestamp_ntz(9)",
        clock_change="timestamp_tz",
        time="time",
        binary=("to_binary('80', 'HEX')", "to_binary('81', 'HEX')"),
        json=("parse_json('1')", "parse_json('\"1\"')"),
        array=("""parse_json('["a", "b"]')""", """parse_json('["a, b"]')"""),
        object=("object_construct('a', 1)", "object_construct('a', '1')"),
    )

    def kind_of(self, type_name: str) -> ValueKind:
        """The driver calls every NUMBER "FIXED"."""
        return ValueKind.NUMBER if type_name.upper() == "FIXED" else super().kind_of(type_name)

    def as_text(self, column: str, type_name: str) -> str:
        name, kind = type_name.upper().partition("(")[0], self.kind_of(type_name)
        if name in _TEXTS:
            return _TEXTS[name].format(column)
        if kind is ValueKind.TIMESTAMP:
            return f"to_char({column}, {_MOMENT})"
        if kind is ValueKind.INSTANT:
            return f"to_char(convert_timezone('UTC', {column}), {_MOMENT})"
        if kind in DOCUMENT_KINDS:  # a timestamp or a double inside is rounded, and then does not read back
            variant = f"cast({column} as variant)"
            return if_exact(variant, f"to_json({variant})", f"parse_json(to_json({variant}))")
        if name in _INTERVALS:
            return if_exact(column, self.cast(column), f"cast({self.cast(column)} as {_INTERVALS[name]})")
        if kind is ValueKind.TEXT:
            raise NoExactText(type_name)
        return self.cast(column)

    def dtype_of(self, type_name: str) -> type[pl.DataType]:
        return pl.Float64 if type_name.upper() in _FLOATS else pl.String

    def finished(self, texts: pl.Series, type_name: str) -> pl.Series:
        if type_name.upper().partition("(")[0] == "TIME":  # without the zeros that end its fraction
            return texts.str.replace(r"\.0+$|(\.\d*[1-9])0+$", "$1")
        return without_quotes(texts) if type_name.upper() == "VARIANT" else texts

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        cursor = self.cursor(connection, selection.sql)
        limits.check(rows=cursor.rowcount or 0)
        return within(limits, cursor_chunks(cursor, selection.schema))
