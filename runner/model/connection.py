"""The seam between `dbt/`, which runs the tests, and `warehouse/`, which reads their rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from runner.model.rows import FailingRows


@dataclass(frozen=True)
class TableName:
    database: str | None
    schema: str
    name: str = ""


class Connection(Protocol):
    """dbt's connection for the calling thread. A failure raises WarehouseError."""

    @property
    def adapter_type(self) -> str: ...

    def query(self, sql: str) -> list[tuple[Any, ...]]: ...

    def commit(self, sql: str | None = None) -> None:
        """Runs the statement, if there is one, and ends the transaction."""

    def render(self, table: TableName) -> str: ...

    def quote(self, identifier: str) -> str: ...

    def text_type(self) -> str: ...

    def columns(self, table: TableName) -> list[tuple[str, str]]:
        """Names and types."""

    def tables_in(self, schema: TableName) -> list[str]: ...

    def create_schema(self, schema: TableName) -> None: ...

    def drop_table(self, table: TableName) -> None: ...

    def driver(self) -> Any:
        """The driver's own connection object."""

    def open_driver(self) -> Any:
        """A second driver connection with the profile's role, which the caller closes."""


class RowStore(Protocol):
    """The tables that one run stores failing rows in."""

    def sweep(self, connection: Connection, audit_schemas: set[TableName]) -> None:
        """Drops what dead runs left behind."""

    def reserve(self, connection: Connection, unique_id: str, audit_schema: TableName) -> TableName: ...

    def load(self, connection: Connection, table: TableName) -> FailingRows:
        """Raises TooManyRows past the run's limits."""

    def read(self, connection: Connection, sql: str, header: str = "", most_rows: int | None = None) -> FailingRows:
        """The rows of a select, run after the test's `sql_header`. Raises TooManyRows past any limit."""

    def drop_all(self, connection: Connection) -> None: ...
