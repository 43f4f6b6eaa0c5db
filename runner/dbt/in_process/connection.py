"""dbt's adapter and its connections, and the Connection protocol over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dbt.adapters.contracts.connection import Connection as AdapterConnection
from dbt.adapters.factory import FACTORY

from runner.dbt.faults import brief, cause_of
from runner.dbt.profile import query_tag_sql
from runner.errors import WarehouseError
from runner.model.project import TableName
from runner.text.columns import quoted_like

_listeners: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("listeners", default=())


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each adapter and driver has classes of its own
        raise WarehouseError(brief(cause_of(error))) from error


class DbtConnection:
    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    @property
    def adapter_type(self) -> str:
        return str(self._adapter.type())

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with _faults():
            self._commit_driver()
            return [tuple(row) for row in self._adapter.execute(sql, fetch=True)[1].rows]

    def commit(self, sql: str | None = None) -> None:
        with _faults():
            if sql is not None:
                self._commit_driver()
                self._adapter.execute(sql, auto_begin=True)
            if self._in_transaction():
                self._adapter.commit_if_has_connection()
            self._commit_driver()

    def render(self, table: TableName) -> str:
        return str(self._relation(table))

    def quote(self, identifier: str) -> str:
        return quoted_like(str(self._adapter.quote("x")), identifier)

    def text_type(self) -> str:
        with _faults():
            return str(self._adapter.execute_macro("type_string")).strip()

    def columns(self, table: TableName) -> list[tuple[str, str]]:
        with _faults():
            return [(c.name, c.dtype) for c in self._adapter.get_columns_in_relation(self._relation(table))]

    def tables_in(self, schema: TableName) -> list[str]:
        with _faults():
            return [found.identifier for found in self._adapter.list_relations(schema.database, schema.schema)]

    def create_schema(self, schema: TableName) -> None:
        with _faults():
            self._adapter.create_schema(self._relation(schema).without_identifier())

    def drop_table(self, table: TableName) -> None:
        with _faults():
            self._adapter.drop_relation(self._relation(table))
        self.commit()

    def adapter(self) -> Any:
        return self._adapter

    def driver(self) -> Any:
        with _faults():
            return self._adapter.connections.get_thread_connection().handle

    def open_driver(self) -> Any:
        with _faults():
            return open_driver(self._adapter)

    def _in_transaction(self) -> bool:
        return bool(self._adapter.connections.get_thread_connection().transaction_open)

    def _commit_driver(self) -> None:
        """psycopg2 opens transactions that dbt does not know of.

        The profile's `set role` is in one, and the rollback after a failed statement of ours would undo it.
        """
        if self.adapter_type == "postgres" and not self._in_transaction():
            self.driver().commit()

    def _relation(self, table: TableName) -> Any:
        return self._adapter.Relation.create(
            database=table.database,
            schema=table.schema,
            identifier=table.name or None,
            type="table",
            quote_policy=self._adapter.config.quoting,
        )


def runtime_config() -> Any:
    """The project and profile of the invocation that just ended."""
    return next(iter(FACTORY.adapters.values())).config


def open_driver(adapter: Any) -> Any:
    """A connection that dbt does not track, so that it neither cancels nor closes it."""
    connection = AdapterConnection(
        type=adapter.type(), name="run_data_tests", credentials=adapter.config.credentials, handle=None
    )
    return adapter.connections.open(connection).handle


def watch_connections(adapter: Any) -> None:
    """Makes `on_connection_use` work. dbt makes a new adapter for each command, so this needs no undoing."""
    get = adapter.connections.get_thread_connection  # every statement goes through it

    def watched() -> Any:
        for listener in _listeners.get():
            listener()
        return get()

    adapter.connections.get_thread_connection = watched


@contextmanager
def on_connection_use(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` before each statement that this thread sends within the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def query_tag(adapter: Any, tag: str | None) -> Iterator[None]:
    """Gives all statements in the block a test's Snowflake query tag. dbt sets it only for its own."""
    if not tag or adapter.type() != "snowflake":
        yield
        return
    adapter.execute(query_tag_sql(tag))
    try:
        yield
    finally:
        with suppress(Exception):  # a lost connection has no tag to undo
            adapter.execute(query_tag_sql(adapter.config.credentials.query_tag))


def anchor_duckdb_path(config: Any) -> None:
    """DuckDB reads a relative path from the working directory, and makes an empty database if none is there."""
    credentials = config.credentials
    if credentials.type == "duckdb" and not Path(credentials.path).exists():
        in_project = Path(config.project_root) / credentials.path
        if in_project.is_file():
            credentials.path = str(in_project)
            credentials.settings = {"file_search_path": config.project_root, **(credentials.settings or {})}


def close_connections() -> None:
    for adapter in list(FACTORY.adapters.values()):
        adapter.cleanup_connections()
        # DuckDB's file stays locked until this is called.
        getattr(adapter.connections, "close_all_connections", lambda: None)()
