"""Mirrors the state into Postgres tables, so that dbt can read it as a source."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.pool import NullPool

from runner.errors import WarehouseError
from runner.model.connection import Connection
from runner.model.stored_names import short_hash
from runner.warehouse.faults import driver_faults, run_copy

_MARK = "Published by run-data-tests."
_TYPES: Mapping[Any, Any] = {
    pl.String: sa.Text(),
    pl.Int64: sa.BigInteger(),
    pl.Float64: postgresql.DOUBLE_PRECISION(),
    pl.Boolean: sa.Boolean(),
    pl.Date: sa.Date(),
    pl.Datetime: sa.DateTime(timezone=True),
    pl.List: postgresql.ARRAY(sa.Text()),
}
_ROWS_PER_COPY = 200_000


@dataclass(frozen=True)
class Dataset:
    """One table of the mirror, and the files that it should hold."""

    name: str
    schema: pl.Schema
    # The columns that tell one file's rows from another's, and for each file their values and its reader.
    part_columns: tuple[str, ...]
    parts: Mapping[tuple[str | int, ...], Callable[[], pl.DataFrame]]
    # A file may have no rows, so its absence from the table shows nothing. It is added with this dataset's.
    follows: str | None = None


def mirror(connection: Connection, schema: str, datasets: Sequence[Dataset]) -> None:
    """Adds the files that are missing, in one transaction."""
    with driver_faults(), _transaction(connection) as database:
        database.execute(sa.select(sa.func.pg_advisory_xact_lock(int(short_hash(f"mirror {schema}", 15), 16))))
        if not database.dialect.has_schema(database, schema):
            database.execute(sa.schema.CreateSchema(schema))
        added: dict[str | None, set[tuple[str | int, ...]]] = {}
        for dataset in datasets:
            table = _table(database, schema, dataset)
            missing = set(_missing(database, table, dataset))
            if dataset.follows and database.execute(sa.select(sa.exists(table.select()))).scalar():
                missing &= added[dataset.follows]
            added[dataset.name] = missing
            for part in sorted(missing):
                _copy(database, table, dataset.parts[part]().select(dataset.schema.names()))


@contextmanager
def _transaction(connection: Connection) -> Iterator[sa.Connection]:
    engine = sa.create_engine("postgresql+psycopg2://", creator=lambda: _open(connection), poolclass=NullPool)
    with engine.begin() as database:
        try:
            yield database
        except Exception:
            database.invalidate()  # closes it, since a rollback on a lost connection would hide the first error
            raise


def _open(connection: Connection) -> Any:
    driver = connection.open_driver()
    driver.commit()  # keeps the profile's `set role`, which SQLAlchemy's first rollback would undo
    driver.autocommit = False
    return driver


def _table(database: sa.Connection, schema: str, dataset: Dataset) -> sa.Table:
    table = sa.Table(
        dataset.name,
        sa.MetaData(),
        *(sa.Column(name, _TYPES[dtype.base_type()]) for name, dtype in dataset.schema.items()),
        sa.Index(f"{dataset.name}_part", *dataset.part_columns),
        schema=schema,
        comment=_MARK,
    )
    inspector = sa.inspect(database)
    if not inspector.has_table(dataset.name, schema):
        table.create(database)
    elif inspector.get_table_comment(dataset.name, schema)["text"] != _MARK:
        raise WarehouseError(f"{schema}.{dataset.name} was not made by run-data-tests. Choose another schema")
    else:
        _add_columns(database, table, {column["name"] for column in inspector.get_columns(dataset.name, schema)})
    return table


def _add_columns(database: sa.Connection, table: sa.Table, present: set[str]) -> None:
    """Adds those of a later format, which are null in the rows that are there already."""
    preparer = database.dialect.identifier_preparer
    added = [
        f"add column {preparer.quote(column.name)} {column.type.compile(database.dialect)}"
        for column in table.columns
        if column.name not in present
    ]
    if added:
        cursor: Any = database.connection.cursor()
        cursor.execute(f"alter table {_name_of(database, table)} {', '.join(added)}")


def _name_of(database: sa.Connection, table: sa.Table) -> str:
    """For the driver's own cursor, which takes a % as it is."""
    return database.dialect.identifier_preparer.format_table(table).replace("%%", "%")


def _missing(database: sa.Connection, table: sa.Table, dataset: Dataset) -> list[tuple[str | int, ...]]:
    if not dataset.parts:
        return []
    columns = [table.c[name] for name in dataset.part_columns]
    arrays = [
        sa.cast(list(values), postgresql.ARRAY(column.type))
        for column, values in zip(columns, zip(*dataset.parts, strict=True), strict=True)
    ]
    wanted = sa.func.unnest(*arrays).table_valued(*dataset.part_columns).render_derived("wanted")
    present = sa.exists().where(*(column == wanted.c[column.name] for column in columns))
    found: Any = database.execute(sa.select(wanted).where(~present))
    return [tuple(row) for row in found]


def _copy(database: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    quoted = '"' + pl.element().str.replace_all(r'(["\\])', r"\$1") + '"'
    arrays = [
        ("{" + pl.col(name).list.eval(quoted).list.join(",") + "}").alias(name)
        for name, dtype in rows.schema.items()
        if dtype == pl.List
    ]
    preparer = database.dialect.identifier_preparer
    target = _name_of(database, table)
    columns = ", ".join(preparer.quote(name) for name in rows.columns)
    cursor: Any = database.connection.cursor()
    for chunk in rows.iter_slices(_ROWS_PER_COPY):
        buffer = io.BytesIO()
        chunk.with_columns(arrays).write_csv(buffer, include_header=False)
        buffer.seek(0)
        run_copy(cursor, f"copy {target} ({columns}) from stdin (format csv, encoding 'UTF8')", buffer)
