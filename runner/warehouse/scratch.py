"""The tables that one run stores failing rows in, and the removal of those that dead runs left."""

from __future__ import annotations

import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from runner.errors import TooManyRows, WarehouseError
from runner.model.connection import Connection, TableName
from runner.model.rows import FailingRows
from runner.model.stored_names import short_hash
from runner.warehouse.duckdb import read_duckdb
from runner.warehouse.general import read_general
from runner.warehouse.postgres import driver_faults, read_postgres

_READERS: dict[str, Callable[[Connection, str], FailingRows]] = {"postgres": read_postgres, "duckdb": read_duckdb}
_PREFIX = "run_data_tests_"
# The time it was made, its run's token, and for a table its test. Within Postgres's 63 bytes.
_OWN_NAME = re.compile(rf"{_PREFIX}(\d{{14}})_([0-9a-f]{{12}})(_[0-9a-f]{{12}})?", re.IGNORECASE)
# Where nothing shows whether a run lives. A table is loaded as soon as it is made, so this is ample.
_DEAD_AFTER = timedelta(days=2)


class Scratch:
    """On Postgres and DuckDB, a schema of the run's own. Elsewhere, or without the right, dbt's audit schema."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        self._max_rows, self._max_bytes = max_rows, max_bytes
        self._token = secrets.token_hex(6)
        self._lock = threading.Lock()
        self._places: dict[TableName, TableName] = {}
        self._own_schemas: dict[str | None, TableName | None] = {}
        self._shared_tables: list[TableName] = []
        self._sign_of_life: Any = None

    def reserve(self, connection: Connection, unique_id: str, audit_schema: TableName) -> TableName:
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
        reader = _READERS.get(connection.adapter_type)
        return reader(connection, connection.render(table)) if reader else read_general(connection, table)

    def read(self, connection: Connection, sql: str, header: str = "", most_rows: int | None = None) -> FailingRows:
        if connection.adapter_type not in _READERS:
            raise WarehouseError(f"a select can't be read on {connection.adapter_type}")
        most = min(self._max_rows, self._max_rows if most_rows is None else most_rows)
        if header:
            connection.commit(header)
        rows = _READERS[connection.adapter_type](connection, f"(select * from (\n{sql}\n) t limit {most + 1}) t")
        if rows.values.height > most:
            raise TooManyRows(f"it has more than {most:,} rows. Narrow it, or raise max_rows.")
        return rows

    def drop_all(self, connection: Connection) -> None:
        try:
            with self._lock:
                for schema in filter(None, self._own_schemas.values()):
                    _drop_schema(connection, schema)
                if connection.adapter_type in _READERS and self._shared_tables:
                    # A read-only role stored nothing, and may not even ask to drop a table.
                    stored = {name for _, name in _own_names(connection, set(self._places.values()))}
                    self._shared_tables = [table for table in self._shared_tables if table.name in stored]
                for table in self._shared_tables:
                    connection.drop_table(table)
        finally:
            if self._sign_of_life is not None:
                self._sign_of_life.close()

    def sweep(self, connection: Connection, audit_schemas: set[TableName]) -> None:
        for place, name in _own_names(connection, audit_schemas):
            with suppress(WarehouseError):  # another role's, or another sweep got there first
                if _is_dead(connection, name):
                    if name == place.schema:
                        _drop_schema(connection, place)
                    else:
                        connection.drop_table(TableName(place.database, place.schema, name))

    def _name(self) -> str:
        return f"{_PREFIX}{datetime.now(timezone.utc):%Y%m%d%H%M%S}_{self._token}"

    def _prepare(self, connection: Connection, audit_schema: TableName) -> TableName:
        if connection.adapter_type == "postgres" and self._sign_of_life is None:
            self._sign_of_life = _hold_lock(connection, self._token)
        database = audit_schema.database
        if connection.adapter_type in _READERS and database not in self._own_schemas:
            own = self._own_schemas[database] = TableName(database, self._name())
            try:
                connection.commit(f"create schema {_schema_sql(connection, own)}")
            except WarehouseError:
                self._own_schemas[database] = None
        if own_schema := self._own_schemas.get(database):
            return own_schema
        with suppress(WarehouseError):  # it may exist already; if not, storing says so
            connection.create_schema(audit_schema)
        return audit_schema


def _hold_lock(connection: Connection, token: str) -> Any:
    """Postgres lets go of it when the process dies, however it dies."""
    driver = connection.open_driver()
    with driver_faults():
        driver.cursor().execute(f"select pg_advisory_lock({int(token, 16)})")
        driver.commit()
    return driver


def _own_names(connection: Connection, audit_schemas: set[TableName]) -> list[tuple[TableName, str]]:
    """Every run's schemas, and its tables in the audit schemas, each with the schema that it is or is in."""
    found: list[tuple[TableName, str]] = []
    if connection.adapter_type not in _READERS:
        found = [(schema, name) for schema in audit_schemas for name in connection.tables_in(schema)]
    elif audit_schemas:
        rows = connection.query(
            "select catalog_name, schema_name, schema_name from information_schema.schemata "
            f"where schema_name like '{_PREFIX}%' union all "
            "select table_catalog, table_schema, table_name from information_schema.tables "
            f"where table_name like '{_PREFIX}%' and table_schema not like '{_PREFIX}%'"
        )
        databases = {schema.database for schema in audit_schemas}
        found = [(TableName(database, schema), name) for database, schema, name in rows if database in databases]
    return [(place, name) for place, name in found if _OWN_NAME.fullmatch(name)]


def _is_dead(connection: Connection, name: str) -> bool:
    made, token = name[len(_PREFIX) :].split("_")[:2]
    if connection.adapter_type == "postgres":
        key = int(token, 16)
        held = f"locktype = 'advisory' and classid = {key >> 32} and objid = {key & 0xFFFFFFFF}"
        return not connection.query(f"select 1 from pg_locks where {held}")
    if connection.adapter_type == "duckdb":
        local = "database_name = current_database() and type = 'duckdb'"
        if connection.query(f"select 1 from duckdb_databases() where {local}"):
            return True  # only one process at a time can write to the file
    return made < f"{datetime.now(timezone.utc) - _DEAD_AFTER:%Y%m%d%H%M%S}"


def _schema_sql(connection: Connection, schema: TableName) -> str:
    in_database = connection.adapter_type == "duckdb" and schema.database
    return (f"{connection.quote(schema.database or '')}." if in_database else "") + connection.quote(schema.schema)


def _drop_schema(connection: Connection, schema: TableName) -> None:
    connection.commit(f"drop schema if exists {_schema_sql(connection, schema)} cascade")
