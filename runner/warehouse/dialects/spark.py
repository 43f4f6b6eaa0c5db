"""Spark and Databricks: tables in dbt's audit schema, and rows through the driver's cursor."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MappingProxyType

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.model.rows import ValueKind
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.plain_text import from_hex
from runner.warehouse.dialects.precision_probes import TEXTS, each_in, probes
from runner.warehouse.faults import NoExactText
from runner.warehouse.selection import FromClause

_FILLER = ", ".join("0" * 30)  # more fields than the name of a type shows


class Spark(BaseDialect):
    most_statement_bytes = 16_000_000
    # In a Hive text table, a newline in a value splits the row.
    table_config: Mapping[str, object] = MappingProxyType({"file_format": "parquet"})
    measures_first = True
    text_type = "string"
    lost = "TSocket read 0 bytes|Could not connect to|Invalid SessionHandle|Error during request to server"
    precision_probes = probes(
        "string",
        boolean=("true", "false"),
        double="double",
        microseconds="timestamp",
        clock_change="timestamp",
        binary=("X'80'", "X'81'"),
        array=("array('a', 'b')", "array('a, b')"),
        map=("map('a', '1, b -> 2')", "map('a', '1', 'b', '2')"),
        struct=each_in("named_struct('at', timestamp '%s')", TEXTS["microseconds"]),
        wide_struct=each_in(f"struct({_FILLER}, timestamp '%s')", TEXTS["microseconds"]),
    )

    def kind_of(self, type_name: str) -> ValueKind:
        return ValueKind.INSTANT if type_name.lower() == "timestamp" else super().kind_of(type_name)

    def as_text(self, column: str, type_name: str) -> str:
        kind = self.kind_of(type_name)
        if kind in DOCUMENT_KINDS:  # a cast gives ['a','b'] and ['a, b'] the same text
            return _as_json(column, type_name)
        if kind is ValueKind.INSTANT:  # a cast leaves out the session's offset
            return f"date_format({column}, 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx')"
        if type_name.lower() == "binary":  # a cast garbles what is not UTF-8
            return f"hex({column})"
        return self.cast(column)

    def finished(self, texts: pl.Series, type_name: str) -> pl.Series:
        return from_hex(texts) if type_name.lower() == "binary" else texts

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        described = self.cursor(connection, f"describe query select * from {source.sql} t").fetchall()
        return [(column[0], column[1]) for column in described]


class Databricks(Spark):
    table_config = MappingProxyType({})  # its default is Delta, which keeps every value


def _as_json(column: str, type_name: str) -> str:
    if re.search(r"(?i)map<(array|map|struct|binary)", type_name):  # JSON's keys are text
        raise NoExactText(type_name)
    if not re.search(r"(?i)timestamp|more fields", type_name):  # the name of a wide struct is cut short
        return _to_json(column)
    # Keys have Spark's own milliseconds, and microseconds only where a value needs them.
    exact, cut = _to_json(column, "SSSSSS"), _to_json(column, r"SSS\'000\'")
    return f"if({exact} = {cut}, {_to_json(column)}, {exact})"


def _to_json(column: str, fraction: str = "") -> str:
    """`fraction` is the pattern for the part of a second, if not Spark's own."""
    moment = rf"yyyy-MM-dd\'T\'HH:mm:ss.{fraction}"
    formats = f", 'timestampFormat', '{moment}XXX', 'timestampNTZFormat', '{moment}'" if fraction else ""
    return f"to_json({column}, map('ignoreNullFields', 'false'{formats}))"
