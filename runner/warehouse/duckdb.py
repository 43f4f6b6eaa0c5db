"""Reads a DuckDB table in bulk, through Arrow."""

from __future__ import annotations

import polars as pl

from runner.model.connection import Connection
from runner.model.rows import FailingRows, ValueKind
from runner.warehouse.postgres import driver_faults
from runner.warehouse.rows import column_names, failing_rows, kind_of


def read_duckdb(connection: Connection, relation: str) -> FailingRows:
    cursor = connection.driver().cursor()
    with driver_faults():
        columns = [(row[0], row[1]) for row in cursor.execute(f"describe select * from {relation}").fetchall()]
        names = column_names([name for name, _ in columns])
        selected = ", ".join(
            f"{_as_text(connection.quote(name), type_name)}::varchar as c{number}"
            for number, (name, type_name) in enumerate(columns)
        )
        texts = pl.DataFrame(cursor.sql(f"select {selected} from {relation}")).get_columns()
    return failing_rows(texts, names, [kind_of(type_name) for _, type_name in columns])


def _as_text(column: str, type_name: str) -> str:
    kind = kind_of(type_name)
    if kind in (ValueKind.JSON, ValueKind.TIMESTAMP_ARRAY):
        return f"to_json({column})"
    if kind is ValueKind.INSTANT:  # in UTC whatever the session's zone, and without needing the ICU extension
        in_utc = f"make_timestamp(epoch_us({column}))::varchar"
        return f"(case when isfinite({column}) then {in_utc} else {column}::varchar end)"
    return rf"('\x' || lower(hex({column})))" if type_name == "BLOB" else column
