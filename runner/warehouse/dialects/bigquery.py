"""BigQuery: tables in dbt's audit dataset, and rows through Arrow."""

from __future__ import annotations

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.model.rows import ValueKind
from runner.warehouse.chunks import within
from runner.warehouse.dialects.base import BaseDialect, if_exact
from runner.warehouse.dialects.plain_text import from_hex
from runner.warehouse.dialects.precision_probes import probes
from runner.warehouse.selection import FromClause, Limits, SelectList


class BigQuery(BaseDialect):
    table_config = MappingProxyType({"hours_to_expiration": 48})  # in case the run dies
    text_type = "string"
    lost = "Max retries exceeded|Connection aborted|Unable to generate access token"
    precision_probes = probes(
        "string",
        boolean=("true", "false"),
        decimal="numeric",
        double="float64",
        microseconds="datetime",
        clock_change="timestamp",
        time="time",
        binary=("from_hex('80')", "from_hex('81')"),
        json=("json '1'", "json '\"1\"'"),
        array=("['a', 'b']", "['a, b']"),
        struct=("struct('a' as x, 'b, c' as y)", "struct('a, b' as x, 'c' as y)"),
        geography=("st_geogpoint(1, 2.000000001)", "st_geogpoint(1, 2.000000002)"),
    )

    def kind_of(self, type_name: str) -> ValueKind:
        return ValueKind.INSTANT if type_name.upper() == "TIMESTAMP" else super().kind_of(type_name)

    def as_text(self, column: str, type_name: str) -> str:
        name = type_name.upper()
        if name == "STRING":
            return column
        if name in ("FLOAT", "FLOAT64"):  # a cast is only said to be "approximate"
            text = self.cast(column)
            exact = if_exact(column, text, f"safe_cast({text} as float64)")
            return f"if(is_nan({column}), 'NaN', {exact})"
        if name.startswith("ARRAY"):  # a stored table turns a null array into an empty one
            return f"if({column} is null, '[]', to_json_string({column}))"
        if name == "JSON":  # SQL's null is not JSON's
            return f"if({column} is null, null, to_json_string({column}))"
        if self.kind_of(name) in DOCUMENT_KINDS:
            return f"to_json_string({column})"
        if name == "BYTES":  # a cast refuses what is not UTF-8
            return f"to_hex({column})"
        if name == "GEOGRAPHY":
            return f"to_hex(st_asbinary({column}))"
        return self.cast(column)

    def finished(self, texts: pl.Series, type_name: str) -> pl.Series:
        return from_hex(texts) if type_name.upper() == "BYTES" else texts

    def length_of(self, text: str) -> str:
        return f"byte_length({text})"

    def run_header(self, connection: Connection, source: FromClause) -> None:
        """There is no session, so the header goes before each statement."""

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        fields = _result(connection, source, f"select * from {source.sql} t limit 0").schema
        return [(f.name, f"ARRAY<{f.field_type}>" if f.mode == "REPEATED" else f.field_type) for f in fields]

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        result = _result(connection, selection.source, selection.sql)
        limits.check(rows=result.total_rows or 0)
        return within(limits, map(pl.DataFrame, result.to_arrow_iterable()))


def _result(connection: Connection, source: FromClause, sql: str) -> Any:
    """Through dbt, for the profile's `maximum_bytes_billed`, priority and timeouts."""
    connections = connection.adapter().connections
    return connections.raw_execute(connections._add_query_comment(f"{source.header}\n{sql}"))[1]
