"""Reads a Postgres table in bulk, with COPY."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from runner.errors import WarehouseError
from runner.model.connection import Connection
from runner.model.rows import FailingRows, ValueKind
from runner.warehouse.rows import column_names, failing_rows, kind_of

# Every typed reader breaks on some Postgres type, so values come as text, with its settings pinned.
_PINNED = (
    "begin; set local timezone = 'UTC'; set local datestyle = 'ISO, YMD'; set local intervalstyle = 'postgres'; "
    "set local extra_float_digits = 3; set local bytea_output = 'hex'"
)
_TYPES = "select oid, format_type(oid, null), typcategory from pg_type where oid = any(%s::oid[])"
_CASTS = {
    "character": "{}::text",  # drops the padding
    "boolean": "{}::text",
    "money": "{}::numeric",
    "interval": r"regexp_replace({}::text, ' mon(s?)', ' month\1')",
}


@contextmanager
def driver_faults() -> Iterator[None]:
    try:
        yield
    except WarehouseError:
        raise
    except Exception as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines() or [type(error).__name__]
        raise WarehouseError(cause[0]) from error


def read_postgres(connection: Connection, relation: str) -> FailingRows:
    driver = connection.driver()
    with driver_faults(), driver.cursor() as cursor, tempfile.NamedTemporaryFile() as spool:
        try:
            cursor.execute(f"{_PINNED}; select * from {relation} limit 0")
            columns = [(column[0], column[1]) for column in cursor.description]
            names = column_names([name for name, _ in columns])
            cursor.execute(_TYPES, ([oid for _, oid in columns],))
            types = {oid: "json" if category == "C" else name for oid, name, category in cursor.fetchall()}
            selected = ", ".join(_as_text(connection.quote(name), types[oid]) for name, oid in columns)
            # The constant keeps a row that is one null from being an empty line.
            copy = f"copy (select 0, {selected} from {relation}) to stdout (format csv, encoding 'UTF8')"
            cursor.copy_expert(copy, spool.file)
        finally:
            _end_transaction(driver, cursor)
        spool.flush()
        schema = {str(number): pl.String for number in range(len(names) + 1)}
        if spool.tell():
            scan = pl.scan_csv(spool.name, has_header=False, schema=schema, glob=False)
            texts = scan.drop("0").collect(engine="streaming").get_columns()
        else:
            texts = [pl.Series(dtype=pl.String) for _ in names]
    return failing_rows(texts, names, [kind_of(types[oid]) for _, oid in columns])


def _as_text(column: str, type_name: str) -> str:
    if kind_of(type_name) in (ValueKind.JSON, ValueKind.TIMESTAMP_ARRAY):
        return f"to_json({column})"
    return _CASTS.get(type_name, "{}").format(column)


def _end_transaction(driver: Any, cursor: Any) -> None:
    with suppress(Exception):  # a lost connection has already raised
        cursor.execute("rollback")  # dbt commits in SQL, so the driver may not know that one is open
        driver.rollback()
