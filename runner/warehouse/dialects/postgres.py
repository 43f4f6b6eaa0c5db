"""Postgres: a schema for each run, and rows by COPY."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from types import MappingProxyType
from typing import IO, Any

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.model.project import TableName
from runner.warehouse.chunks import csv_chunks
from runner.warehouse.dialects.base import BaseDialect, Download
from runner.warehouse.dialects.precision_probes import probes
from runner.warehouse.faults import driver_faults, run_copy
from runner.warehouse.selection import FromClause, Limits, SelectList

# Every typed reader breaks on some Postgres type, so values come as text, written with these settings.
_PINNED = {
    "timezone": "UTC",
    "datestyle": "ISO, YMD",
    "intervalstyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
}
# Whether the session's own settings give the same text. From Postgres 12 on, any extra float digit gives the shortest.
_WRITES_AS_PINNED = """select current_setting('timezone') in ('UTC', 'Etc/UTC')
and current_setting('datestyle') like 'ISO%' and current_setting('intervalstyle') = 'postgres'
and current_setting('extra_float_digits')::int > 0 and current_setting('server_version_num')::int >= 120000
and current_setting('bytea_output') = 'hex'"""
_TYPES = "select oid, format_type(oid, null), typcategory from pg_type where oid = any(%s::oid[])"
# Types below this number are the same in every database, so each is looked up only once.
_FIRST_OWN_OID = 10_000
_built_in_types: dict[int, str] = {}
_CASTS = {
    "character": "{}::text",  # drops the padding
    "boolean": "{}::text",
    "money": "{}::numeric",
    "interval": r"regexp_replace({}::text, ' mon(s?)', ' month\1')",
}
# A transaction keeps a lock on everything it drops, and the server has room for a few thousand in all.
_TABLES_PER_DROP = 100


class Postgres(BaseDialect):
    most_statement_bytes = 1_000_000_000
    has_own_schema = True
    downloads = True
    table_config = MappingProxyType({"unlogged": True})  # quicker to write, and kept out of replicas and backups
    text_type = "text"
    lost = "server closed the connection|connection already closed|terminating connection|SSL SYSCALL error"
    precision_probes = probes(
        "text",
        boolean=("true", "false"),
        decimal="numeric",
        double="float8",
        microseconds="timestamp",
        clock_change="timestamptz",
        time="time",
        interval="interval",
        binary="bytea",
        json="jsonb",
        array=("array['a', 'b']", "array['a, b']"),
    )

    def as_text(self, column: str, type_name: str) -> str:
        """Most types are left for COPY to write under the pinned settings, which is quicker than a cast."""
        if self.kind_of(type_name) in DOCUMENT_KINDS:
            return f"to_json({column})"
        return _CASTS.get(type_name, "{}").format(column)

    def length_of(self, text: str) -> str:
        return f"octet_length({self.cast(text)})"

    def sql_without_driver(self, selection: SelectList) -> str:
        """`concat` writes what COPY would. A cast does not: it adds /32 to an inet."""
        texts = tuple(f"case when num_nulls({each}) = 0 then concat({each}) end" for each in selection.expressions)
        return replace(selection, source=_pinned_after(selection.source), expressions=texts).sql

    def run_header(self, connection: Connection, source: FromClause) -> None:
        """It is run in each transaction, so that it holds behind a pooler too."""

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        with _transaction(connection, source) as cursor:
            cursor.execute(f"select * from {source.sql} t limit 0")
            columns = [(column[0], column[1]) for column in cursor.description]
            types = dict(_built_in_types)
            if unknown := [oid for _, oid in columns if oid not in types]:
                cursor.execute(_TYPES, (unknown,))
                types |= {oid: "json" if category == "C" else name for oid, name, category in cursor.fetchall()}
        _built_in_types.update({oid: name for oid, name in types.items() if oid < _FIRST_OWN_OID})
        return [(name, types[oid]) for name, oid in columns]

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        with _transaction(connection, selection.source) as cursor:
            _, chunks = _copy(cursor, selection, limits)
        yield from chunks

    def download(self, connection: Connection, selection: SelectList, limits: Limits) -> Download:
        with _transaction(connection, selection.source) as cursor:
            cursor.execute(_WRITES_AS_PINNED)  # if so, the server need not keep all the rows before it writes them
            return _copy(cursor, selection, limits, needs_pins=not cursor.fetchone()[0])

    def hold_liveness_lock(self, connection: Connection, token: str) -> Any:
        """A lock in a transaction that stays open. A session's lock would outlive the run behind a pooler."""
        driver = connection.open_driver()
        with driver_faults():
            driver.commit()
            driver.autocommit = False
            driver.cursor().execute(
                "set transaction isolation level read committed; "  # holds no snapshot while it waits
                "select set_config(name, '0', true) from pg_settings "
                "where name in ('idle_in_transaction_session_timeout', 'transaction_timeout'); "
                f"select pg_advisory_xact_lock({int(token, 16)})"
            )
        return driver

    def is_run_alive(self, connection: Connection, token: str) -> bool | None:
        """A killed run's statement goes on in the server, and dropping its schema would wait for it to end."""
        key = int(token, 16)
        schema = "coalesce(c.relnamespace, case when l.classid = 'pg_namespace'::regclass then l.objid end)"
        return bool(
            connection.query(
                "select 1 from pg_locks l left join pg_class c on c.oid = l.relation "
                f"left join pg_namespace n on n.oid = {schema} "
                f"where (locktype = 'advisory' and classid = {key >> 32} and objid = {key & 0xFFFFFFFF}) "
                f"or (pid <> pg_backend_pid() and strpos(concat(n.nspname, c.relname), '{token}') > 0)"
            )
        )

    def drop_schema(self, connection: Connection, schema: TableName) -> None:
        name = self.schema_sql(connection, schema)
        found = connection.query(f"select tablename from pg_tables where schemaname = '{schema.schema}'")
        tables = [f"{name}.{connection.quote(table)}" for (table,) in found]
        for start in range(_TABLES_PER_DROP, len(tables), _TABLES_PER_DROP):
            connection.commit(f"drop table if exists {', '.join(tables[start : start + _TABLES_PER_DROP])} cascade")
        super().drop_schema(connection, schema)


@contextmanager
def _transaction(connection: Connection, source: FromClause) -> Iterator[Any]:
    """A cursor under the test's header. All that it does is rolled back."""
    connection.commit()  # or the rollback would undo the profile's `set role`
    driver = connection.driver()
    with driver.cursor() as cursor:
        try:
            cursor.execute(f"begin; {source.header}")
            yield cursor
        finally:
            with suppress(Exception):  # a lost connection has already raised
                cursor.execute("rollback")  # dbt commits in SQL, so the driver may not know that one is open
                driver.rollback()


def _pins() -> str:
    return " || ".join(f"set_config('{name}', '{value}', true)" for name, value in _PINNED.items())


def _pinned_after(source: FromClause) -> FromClause:
    """The select must run under the session's own settings: which day a moment falls on depends on the time zone.

    Counting its rows makes Postgres finish it and keep them. Only then are the settings pinned and the rows written.
    """
    pinned = f"(select case when count(*) >= 0 then {_pins()} end as pins from run_data_tests_rows) pinned"
    kept = f"select kept.* from {pinned}, run_data_tests_rows kept where pinned.pins is not null"
    return replace(source, sql=f"(with run_data_tests_rows as {source.sql} {kept})")


def _copy(cursor: Any, selection: SelectList, limits: Limits, needs_pins: bool = True) -> Download:
    """Copies the rows to a temporary file, which is closed once they are read."""
    source = selection.source
    first = f"select {_pins()};" if source.table else ""
    sql = replace(selection, source=_pinned_after(source) if needs_pins and not source.table else source).sql
    with ExitStack() as until_read:
        spool = until_read.enter_context(tempfile.TemporaryFile())
        meter = _Meter(spool, limits.max_bytes, cursor.connection)
        try:
            # The driver writes a row at a time. The buffer spares a call into Python for each.
            with io.BufferedWriter(meter, 1 << 20) as buffered:
                run_copy(cursor, f"{first}copy ({sql}) to stdout (format csv, encoding 'UTF8')", buffered)
        finally:
            limits.check(size=meter.size)
        limits.check(rows=cursor.rowcount)
        until_read.pop_all()

    def chunks() -> Iterator[pl.DataFrame]:
        with spool:
            spool.seek(0)
            yield from csv_chunks(spool, selection.schema)

    return cursor.rowcount, chunks()


class _Meter(io.RawIOBase):
    """Writes to a file, and cancels the query once too much has come."""

    def __init__(self, spool: IO[bytes], most: int, driver: Any) -> None:
        self._spool, self._most, self._driver = spool, most, driver
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        before, self.size = self.size, self.size + len(data)
        if self.size <= self._most:
            self._spool.write(data)
        elif before <= self._most:
            self._driver.cancel()
        return len(data)
