"""What a dialect must provide, with defaults that suit most warehouses."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import polars as pl

from runner.model.connection import Connection, SelectRunner
from runner.model.project import TableName
from runner.model.rows import ValueKind
from runner.warehouse.chunks import frame_of
from runner.warehouse.selection import FromClause, Limits, SelectList

# Stands in for a value whose text does not read back as the same value. Its column is then unreadable.
LOSSY = "run-data-tests: no exact text"

# How many rows wait in a local file, and those rows in chunks.
Download = tuple[int, Iterator[pl.DataFrame]]

# The first that fits a type's name, in lower case.
_KINDS = (
    (r"timestamp.*\[\d*\]$|array[<(]timestamp", ValueKind.TIMESTAMP_ARRAY),
    (r".*\[\d*\]$|(jsonb?|array|struct|map|row|record|variant|object|super)\b", ValueKind.JSON),
    (r"bool", ValueKind.BOOLEAN),
    (r"u?(tiny|small|big|huge)?int(eger|\d+)?\b|long$", ValueKind.INTEGER),
    (r"(big)?(numeric|decimal)|number|float|double|real$|money$", ValueKind.NUMBER),
    (r"uuid$", ValueKind.UUID),
    (r"date$", ValueKind.DATE),
    (r"timestamp.*(with time zone|_ltz|_tz)|timestamptz|datetimeoffset", ValueKind.INSTANT),
    (r"timestamp|datetime", ValueKind.TIMESTAMP),
)
# dbt's and the drivers' classes for a warehouse that can't be reached, by name, since no driver is imported.
_LOST_CLASSES = {"FailedToConnectError", "ConnectionError"}


class BaseDialect(ABC):
    """The methods that take no connection are pure."""

    most_statement_bytes = 1_000_000
    stores_rows = True
    most_stored_rows = math.inf
    downloads = False
    table_config: Mapping[str, object] = MappingProxyType({})
    # Whether a run makes a schema for its tables. If not, they go in dbt's audit schema.
    has_own_schema = False
    # Whether the driver brings all rows at once, so that their size must be asked for first.
    measures_first = False
    # Whether a select's columns are called c0, c1… because one without a name can't be named.
    columns_by_position = False
    text_type = "varchar"
    # A pattern for the messages of a lost connection.
    lost = ""
    # For `doctor`: see precision_probes.py.
    precision_probes: Mapping[str, tuple[str, str]] = MappingProxyType({})

    def kind_of(self, type_name: str) -> ValueKind:
        """Which canonical text the values of a type get."""
        return next((kind for pattern, kind in _KINDS if re.match(pattern, type_name.lower())), ValueKind.TEXT)

    def plain_type(self, type_name: str) -> str:
        """A type's name as dbt's adapter gives it, without what says nothing of its values."""
        return type_name

    @abstractmethod
    def as_text(self, column: str, type_name: str) -> str:
        """SQL that gives different values different text. Raises NoExactText if there is none."""

    def dtype_of(self, type_name: str) -> type[pl.DataType]:
        """What `as_text` gives. A float is left a float where the warehouse's own text would round it."""
        return pl.String

    def finished(self, texts: pl.Series, type_name: str) -> pl.Series:
        """What `as_text` gave, after any step that is easier to take here than in SQL."""
        return texts

    def cast(self, sql: str) -> str:
        return f"cast({sql} as {self.text_type})"

    def length_of(self, text: str) -> str:
        """SQL for the size of a text, in bytes where the warehouse can say."""
        return f"octet_length({text})"

    def limited(self, sql: str, max_rows: int) -> str:
        """A select of the same rows, but at most one more than `max_rows`."""
        return f"select * from (\n{sql}\n) limited limit {max_rows + 1}"

    def sql_to_store(self, sql: str, max_rows: int) -> str:
        """The select whose rows go in a temporary table."""
        return self.limited(sql, max_rows)

    def sql_without_driver(self, selection: SelectList) -> str:
        """One statement that gives the selection's values, for a reader that has no driver."""
        return selection.sql

    def is_lost(self, error: BaseException) -> bool:
        """Whether the warehouse could not be reached, as opposed to refusing a statement."""
        if _LOST_CLASSES.intersection(each.__name__ for each in type(error).__mro__):
            return True
        if self.lost and re.search(self.lost, str(error)):
            return True
        return error.__cause__ is not None and self.is_lost(error.__cause__)

    def on(self, connection: Connection | SelectRunner) -> BaseDialect:
        """The dialect, with whatever only the adapter can tell it."""
        return self

    def run_header(self, connection: Connection, source: FromClause) -> None:
        """Runs the test's `sql_header`, whose settings then last for the session."""
        if source.header.strip():
            connection.commit(source.header)

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        """The names and types of a source's columns."""
        cursor = self.cursor(connection, f"select * from {source.sql} t limit 0")
        return [(column[0], _type_name(connection, column[1])) for column in cursor.description]

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        """The rows in chunks. Unless the dialect `measures_first`, it checks the limits before it gives any."""
        yield frame_of(self.cursor(connection, selection.sql).fetchall(), selection.schema)

    def download(self, connection: Connection, selection: SelectList, limits: Limits) -> Download:
        """As `fetch`, but the rows are counted now and loaded later. Only for a dialect that `downloads`."""
        raise NotImplementedError

    def cursor(self, connection: Connection, sql: str) -> Any:
        """The driver's cursor after a select, run through dbt for its query comment, retries and log."""
        return connection.adapter().connections.add_select_query(sql)[1]

    def hold_liveness_lock(self, connection: Connection, token: str) -> Any:
        """Something that shows other runs that this one is alive, until it is closed or the process dies."""
        return None

    def is_run_alive(self, connection: Connection, token: str) -> bool | None:
        """Whether the run with this token is alive, or None if nothing shows it."""
        return None

    def schema_sql(self, connection: Connection, schema: TableName) -> str:
        """A schema's name, as `create schema` takes it."""
        return connection.quote(schema.schema)

    def drop_schema(self, connection: Connection, schema: TableName) -> None:
        """Drops a run's own schema, with its tables."""
        connection.commit(f"drop schema if exists {self.schema_sql(connection, schema)} cascade")


def _type_name(connection: Connection, code: object) -> str:
    try:
        return str(connection.adapter().connections.data_type_code_to_name(code))
    except (ValueError, KeyError):  # a type that is newer than the driver
        return f"code {code}"


def if_exact(column: str, text: str, read_back: str) -> str:
    """SQL for `text`, where `read_back` turns it into the same value again, and for LOSSY where it does not."""
    return f"case when {column} is null then null when {read_back} = {column} then {text} else '{LOSSY}' end"
