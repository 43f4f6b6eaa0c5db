"""The interfaces between `dbt/`, which runs the tests, and `warehouse/`, which reads their rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from runner.model.project import Table, TableName
from runner.model.rows import FailingRows

if TYPE_CHECKING:
    import polars as pl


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

    def adapter(self) -> Any:
        """dbt's adapter, for the calls that only some warehouses have."""

    def driver(self) -> Any:
        """The driver's own connection object."""

    def open_driver(self) -> Any:
        """A second driver connection with the profile's role, which the caller closes."""


class SelectRunner(Protocol):
    """A way to the warehouse without a driver: a dbt program runs each select. A failure raises WarehouseError."""

    @property
    def adapter_type(self) -> str: ...

    def describe(self, source: str, header: str) -> list[tuple[str, str]]:
        """The names and types of the columns of a select in brackets. Call it before the other methods."""

    def quote(self, identifier: str) -> str: ...

    def text_type(self) -> str: ...

    def select(self, sql: str, header: str, schema: Mapping[str, type[pl.DataType]]) -> pl.DataFrame: ...


class Dialect(Protocol):
    """What a warehouse needs done differently, as far as that can be said without a connection."""

    @property
    def most_statement_bytes(self) -> int: ...

    @property
    def stores_rows(self) -> bool:
        """If not, its tables may change values, and rows are read from the test's own SQL."""

    @property
    def most_stored_rows(self) -> float:
        """A test that is expected to have more is read from its own SQL."""

    @property
    def downloads(self) -> bool:
        """Whether a select's rows can wait in a local file, and so need no table."""

    @property
    def measures_first(self) -> bool:
        """If so, reading a select runs it twice: once for its size, and once for its rows."""

    @property
    def table_config(self) -> Mapping[str, object]:
        """dbt config for a test whose rows are stored, unless the test has its own."""

    def sql_to_store(self, sql: str, max_rows: int) -> str:
        """The select whose rows go in a temporary table: at most one more than `max_rows`."""

    def is_lost(self, error: BaseException) -> bool:
        """Whether the warehouse could not be reached, as opposed to refusing a statement."""


class RowStore(Protocol):
    """The tables that one run stores failing rows in."""

    def dialect(self, adapter_type: str) -> Dialect: ...

    def sweep(self, connection: Connection, audit_schemas: set[TableName]) -> None:
        """Drops what dead runs left behind."""

    def reserve(self, connection: Connection, unique_id: str, audit_schema: TableName) -> TableName:
        """A name for the test's table. Raises WarehouseError where the dialect stores no rows."""

    def load(self, connection: Connection, table: TableName) -> FailingRows:
        """Once for each table, which may be gone afterwards. Raises TooManyRows past the run's limits."""

    def read(self, connection: Connection, sql: str, header: str = "", most_rows: int | None = None) -> FailingRows:
        """The rows of a select, run after the test's `sql_header`. Raises TooManyRows past any limit."""

    def download(self, connection: Connection, sql: str, header: str) -> tuple[int, Callable[[], FailingRows]]:
        """Runs a select into a local file. Gives its number of rows, and a way to load them once."""

    def read_without_driver(
        self, query_runner: SelectRunner, sql: str, header: str = "", most_rows: int | None = None
    ) -> FailingRows:
        """As `read`, without a driver."""

    def drop_all(self, connection: Connection) -> None: ...


@dataclass(frozen=True)
class Query:
    """A test's compiled SQL."""

    sql: str
    adapter: str  # dbt's name for the warehouse, such as `postgres`
    # Every model, source and seed that it reads, by the relation's name as dbt wrote it into the SQL.
    tables: Mapping[str, Table] = field(default_factory=dict)
    # The values of the run's vars and variables, as text.
    var_values: frozenset[str] = frozenset()


class Reader(Protocol):
    """Runs a select of ours as the test's own ran: same role, same `sql_header`. Good only while the test is judged."""

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        """Raises TooManyRows past `most_rows` or the run's limits, and WarehouseError for any other fault."""
