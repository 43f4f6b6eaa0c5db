"""Spark and Databricks: tables in dbt's audit schema, and rows through the driver's cursor."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MappingProxyType

from runner.identity.spelling import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.model.rows import ValueKind
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.twins import CLOCK_CHANGE, DAYS, DECIMALS, DOUBLES, MICROSECONDS, twins, typed
from runner.warehouse.faults import Unspellable
from runner.warehouse.selection import Source

_WITH_NULLS = "'ignoreNullFields', 'false'"
_TO_MICROSECONDS = (
    r"'timestampFormat', 'yyyy-MM-dd\'T\'HH:mm:ss.SSSSSSXXX', 'timestampNTZFormat', 'yyyy-MM-dd\'T\'HH:mm:ss.SSSSSS'"
)


class Spark(BaseDialect):
    most_statement_bytes = 16_000_000
    # In a Hive text table, a newline in a value splits the row.
    table_config: Mapping[str, object] = MappingProxyType({"file_format": "parquet"})
    measures_first = True
    text_type = "string"
    lost = "TSocket read 0 bytes|Could not connect to|Invalid SessionHandle|Error during request to server"
    twins = twins(
        text_type="string",
        boolean=("true", "false"),
        decimal=typed("decimal(38, 9)", *DECIMALS),
        double=typed("double", *DOUBLES),
        date=typed("date", *DAYS),
        microseconds=typed("timestamp", *MICROSECONDS),
        clock_change=typed("timestamp", *CLOCK_CHANGE),
        binary=("X'80'", "X'81'"),
        array=("array('a', 'b')", "array('a, b')"),
        map=("map('a', '1, b -> 2')", "map('a', '1', 'b', '2')"),
        struct=(
            f"named_struct('at', timestamp '{MICROSECONDS[0]}')",
            f"named_struct('at', timestamp '{MICROSECONDS[1]}')",
        ),
    )

    def kind_of(self, type_name: str) -> ValueKind:
        return ValueKind.INSTANT if type_name.lower() == "timestamp" else super().kind_of(type_name)

    def as_text(self, column: str, type_name: str) -> str:
        kind, text = self.kind_of(type_name), self.cast(column)
        if kind in DOCUMENT_KINDS:  # a cast gives ['a','b'] and ['a, b'] the same text
            return _as_json(column, type_name)
        if kind is ValueKind.INSTANT:  # a cast leaves out the session's offset
            return f"date_format({column}, 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx')"
        if type_name.lower() == "binary":  # as text if it is UTF-8 and can't be taken for the hexadecimal form
            return rf"if({text} rlike '^\\\\x|\\uFFFD', concat('\\x', lower(hex({column}))), {text})"
        return text

    def columns(self, connection: Connection, source: Source) -> list[tuple[str, str]]:
        described = self.cursor(connection, f"describe query select * from {source.sql} t").fetchall()
        return [(column[0], column[1]) for column in described]


class Databricks(Spark):
    table_config = MappingProxyType({})  # its default is Delta, which keeps every value


def _as_json(column: str, type_name: str) -> str:
    if re.search(r"(?i)map<(array|map|struct|binary)", type_name):  # JSON's keys are text
        raise Unspellable(type_name)
    plain = f"to_json({column}, map({_WITH_NULLS}))"
    if "timestamp" not in type_name.lower():
        return plain
    # Spark writes milliseconds, and stored keys have that form. It is kept wherever it loses nothing.
    exact = f"to_json({column}, map({_WITH_NULLS}, {_TO_MICROSECONDS}))"
    return f"if({exact} rlike ':[0-9]{{2}}[.][0-9]{{3}}(?!000)[0-9]{{3}}', {exact}, {plain})"
