"""The tables that one run stores failing rows in, and the removal of those that dead runs left."""

from __future__ import annotations

import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from runner.errors import WarehouseError
from runner.model.connection import Connection, SelectRunner
from runner.model.project import TableName
from runner.model.rows import FEW_ROWS, FailingRows
from runner.model.stored_names import short_hash
from runner.warehouse.dialects import dialect_for
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.faults import driver_faults
from runner.warehouse.reader import download_rows, read_rows, read_rows_without_driver
from runner.warehouse.selection import FromClause, Limits

_PREFIX = "run_data_tests_"
# The time it was made, its run's token, and for a table its test. Within Postgres's 63 bytes.
_OWN_NAME = re.compile(rf"{_PREFIX}(\d{{14}})_([0-9a-f]{{12}})(_[0-9a-f]{{12}})?", re.IGNORECASE)
# Where nothing shows whether a run is alive. A table is loaded as soon as it is made, so this is ample.
_DEAD_AFTER = timedelta(days=2)


class TempTableStore:
    """The RowStore: a schema of the run's own where the dialect and the role allow, else dbt's audit schema."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        self._limits = Limits(max_rows, max_bytes)
        self._token = secrets.token_hex(6)
        self._lock = threading.Lock()
        self._places: dict[TableName, TableName] = {}
        self._own_schemas: dict[str | None, TableName | None] = {}
        self._shared_tables: list[TableName] = []
        self._liveness_lock: Any = None

    dialect = staticmethod(dialect_for)

    def reserve(self, connection: Connection, unique_id: str, audit_schema: TableName) -> TableName:
        if not dialect_for(connection.adapter_type).stores_rows:
            raise WarehouseError(f"no rows are stored on {connection.adapter_type}")
        connection.commit()  # an open transaction would not see a schema that another thread made
        with self._lock:
            if audit_schema not in self._places:
                self._places[audit_schema] = self._prepare(connection, audit_schema)
            place = self._places[audit_schema]
            table = TableName(place.database, place.schema, f"{self._name()}_{short_hash(unique_id, 12)}")
            if place == audit_schema:
                self._shared_tables.append(table)
        return table

    def load(self, connection: Connection, table: TableName) -> FailingRows:
        dialect = dialect_for(connection.adapter_type).on(connection)
        rows = read_rows(connection, dialect, FromClause(connection.render(table), table), self._limits)
        if rows.values.height > FEW_ROWS:  # DuckDB keeps its tables in our memory, so a large one goes at once
            with suppress(WarehouseError):  # `drop_all` tries again
                connection.drop_table(table)
        return rows

    def read(self, connection: Connection, sql: str, header: str = "", most_rows: int | None = None) -> FailingRows:
        dialect, limits = dialect_for(connection.adapter_type).on(connection), self._limits.at_most(most_rows)
        return read_rows(connection, dialect, _select(dialect, sql, header, limits), limits)

    def download(self, connection: Connection, sql: str, header: str) -> tuple[int, Callable[[], FailingRows]]:
        dialect = dialect_for(connection.adapter_type).on(connection)
        return download_rows(connection, dialect, _select(dialect, sql, header, self._limits), self._limits)

    def read_without_driver(
        self, query_runner: SelectRunner, sql: str, header: str = "", most_rows: int | None = None
    ) -> FailingRows:
        dialect, limits = dialect_for(query_runner.adapter_type), self._limits.at_most(most_rows)
        return read_rows_without_driver(query_runner, dialect, _select(dialect, sql, header, limits), limits)

    def drop_all(self, connection: Connection) -> None:
        dialect = dialect_for(connection.adapter_type)
        try:
            with self._lock:
                for schema in filter(None, self._own_schemas.values()):
                    dialect.drop_schema(connection, schema)
                self._drop_shared_tables(connection)
        finally:
            if self._liveness_lock is not None:
                self._liveness_lock.close()

    def sweep(self, connection: Connection, audit_schemas: set[TableName]) -> None:
        for place, name in _own_names(connection, audit_schemas):
            with suppress(WarehouseError):  # another role's, or another sweep got there first
                if _is_dead(connection, name):
                    if name == place.schema:
                        dialect_for(connection.adapter_type).drop_schema(connection, place)
                    else:
                        connection.drop_table(TableName(place.database, place.schema, name))

    def _name(self) -> str:
        return f"{_PREFIX}{datetime.now(timezone.utc):%Y%m%d%H%M%S}_{self._token}"

    def _prepare(self, connection: Connection, audit_schema: TableName) -> TableName:
        dialect, database = dialect_for(connection.adapter_type), audit_schema.database
        if self._liveness_lock is None:
            self._liveness_lock = dialect.hold_liveness_lock(connection, self._token)
        if dialect.has_own_schema and database not in self._own_schemas:
            own = self._own_schemas[database] = TableName(database, self._name())
            try:
                connection.commit(f"create schema {dialect.schema_sql(connection, own)}")
            except WarehouseError:
                self._own_schemas[database] = None
        if own_schema := self._own_schemas.get(database):
            return own_schema
        with suppress(WarehouseError):  # it may exist already; if not, storing says so
            connection.create_schema(audit_schema)
        return audit_schema

    def _drop_shared_tables(self, connection: Connection) -> None:
        """A table that was reserved may never have been made, and a read-only role may not even ask to drop it."""
        faults: dict[str, WarehouseError] = {}
        for table in self._shared_tables:
            try:
                connection.drop_table(table)
            except WarehouseError as error:
                if dialect_for(connection.adapter_type).is_lost(error):
                    raise
                faults[table.name] = error
        if faults:
            for _, name in _own_names(connection, set(self._places.values())):
                if name.lower() in faults:
                    raise faults[name.lower()]


def _select(dialect: BaseDialect, sql: str, header: str, limits: Limits) -> FromClause:
    return FromClause(f"(\n{dialect.limited(sql, limits.max_rows)}\n)", header=header)


def _own_names(connection: Connection, audit_schemas: set[TableName]) -> list[tuple[TableName, str]]:
    """Every run's schemas, and its tables in the audit schemas, each with the schema that it is or is in."""
    dialect, found = dialect_for(connection.adapter_type), []
    if dialect.has_own_schema and audit_schemas:
        rows = connection.query(
            "select catalog_name, schema_name, schema_name from information_schema.schemata "
            f"where schema_name like '{_PREFIX}%' union all "
            "select table_catalog, table_schema, table_name from information_schema.tables "
            f"where table_name like '{_PREFIX}%' and table_schema not like '{_PREFIX}%'"
        )
        databases = {schema.database for schema in audit_schemas}
        found = [(TableName(database, schema), name) for database, schema, name in rows if database in databases]
    elif dialect.stores_rows:
        found = [(schema, name) for schema in audit_schemas for name in connection.tables_in(schema)]
    return [(place, name) for place, name in found if _OWN_NAME.fullmatch(name)]


def _is_dead(connection: Connection, name: str) -> bool:
    made, token = name[len(_PREFIX) :].split("_")[:2]
    alive = dialect_for(connection.adapter_type).is_run_alive(connection, token)
    return made < f"{datetime.now(timezone.utc) - _DEAD_AFTER:%Y%m%d%H%M%S}" if alive is None else not alive


class DoctorStore(TempTableStore):
    """The store of `doctor`. It notes whether rows could be stored, and leaves the warehouse as it found it."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        super().__init__(max_rows, max_bytes)
        self.stored = False
        self._absent: set[TableName] = set()

    def sweep(self, connection: Connection, audit_schemas: set[TableName]) -> None:
        """Drops nothing, since that is a run's job."""
        if self.dialect(connection.adapter_type).stores_rows:
            self._absent = {each for each in audit_schemas if not _is_listed(connection, each)}

    def load(self, connection: Connection, table: TableName) -> FailingRows:
        self.stored = True
        return super().load(connection, table)

    def drop_all(self, connection: Connection) -> None:
        super().drop_all(connection)
        for each in self._absent.intersection(self._places.values()):
            with suppress(WarehouseError), driver_faults():
                adapter, schema = connection.adapter(), _relation(connection, each)
                if _is_listed(connection, each) and not adapter.list_relations_without_caching(schema):
                    adapter.drop_schema(schema)


def _relation(connection: Connection, schema: TableName) -> Any:
    adapter = connection.adapter()
    return adapter.Relation.create(schema.database, schema.schema, quote_policy=adapter.config.quoting)


def _is_listed(connection: Connection, schema: TableName) -> bool:
    with driver_faults():
        database = str(_relation(connection, schema).include(schema=False, identifier=False))
        return schema.schema.lower() in {name.lower() for name in connection.adapter().list_schemas(database or None)}
