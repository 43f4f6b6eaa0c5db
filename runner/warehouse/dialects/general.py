"""Any other warehouse, through dbt's portable calls. A cast is trusted only where it reads back as the same value."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection, SelectRunner
from runner.model.rows import ValueKind
from runner.warehouse.chunks import frame_of
from runner.warehouse.dialects.base import BaseDialect, if_exact
from runner.warehouse.dialects.precision_probes import probes
from runner.warehouse.selection import FromClause, Limits, SelectList

_TEXT = re.compile(r"(?i)(n?varchar2?|nchar|character varying|(long|medium|tiny|n)?text|string)(\(.*\))?")
_PADDED_TEXT = re.compile(r"(?i)(char|character|fixedstring)(\(.*\))?")
_EXACT_NUMBER = re.compile(r"(?i)numeric|decimal|number")
_EXACT_KINDS = (ValueKind.BOOLEAN, ValueKind.INTEGER, ValueKind.UUID, ValueKind.DATE)
_TRANSACT_SQL = ("sqlserver", "fabric", "synapse")


class General(BaseDialect):
    most_statement_bytes = 64_000
    measures_first = True

    def __init__(self, adapter_type: str, text_type: str = "varchar") -> None:
        self._adapter_type = adapter_type
        # ClickHouse refuses to cast a null to a type that is not nullable.
        self._type = "Nullable({})" if adapter_type == "clickhouse" else "{}"
        self.text_type = self._type.format(text_type)
        self.precision_probes = probes(
            self.text_type,
            float="float",
        )

    def on(self, connection: Connection | SelectRunner) -> BaseDialect:
        return General(self._adapter_type, connection.text_type())

    def as_text(self, column: str, type_name: str) -> str:
        kind, text = self.kind_of(type_name), self.cast(column)
        if _TEXT.fullmatch(type_name):
            return column  # the adapter's text type may have a length, and a cast would cut to it
        if kind in _EXACT_KINDS or _EXACT_NUMBER.match(type_name):
            return text
        if _PADDED_TEXT.fullmatch(type_name):  # some warehouses drop the padding as they cast
            return if_exact(column, text, text)
        own_type = type_name if kind in DOCUMENT_KINDS else self._type.format(type_name)  # ClickHouse has no null array
        return if_exact(column, text, f"cast({text} as {own_type})")

    def length_of(self, text: str) -> str:
        return f"{'datalength' if self._adapter_type in _TRANSACT_SQL else 'length'}({text})"

    def limited(self, sql: str, max_rows: int) -> str:
        """Not every warehouse has `limit`. The rows are still counted before they are read."""
        return sql

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        if source.table:
            found = connection.columns(source.table)
        else:
            described = connection.adapter().get_column_schema_from_query(f"select * from {source.sql} t where 1 = 0")
            found = [(column.name, column.dtype) for column in described]
        return [(name, self.plain_type(type_name)) for name, type_name in found]

    def plain_type(self, type_name: str) -> str:
        return re.sub(r"^Nullable\((.*)\)$", r"\1", type_name)

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        yield frame_of(connection.query(selection.sql), selection.schema)
