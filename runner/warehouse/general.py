"""Reads a table on any other adapter, through dbt's own connection."""

from __future__ import annotations

import polars as pl

from runner.model.connection import Connection, TableName
from runner.model.rows import FailingRows, ValueKind
from runner.warehouse.rows import column_names, failing_rows, kind_of

_SPARK = ("spark", "databricks")
# Where plain TIMESTAMP is a moment in time, and another type has no zone.
_ZONED_TIMESTAMP = (*_SPARK, "bigquery")


def read_general(connection: Connection, table: TableName) -> FailingRows:
    columns = connection.columns(table)
    names = column_names([name for name, _ in columns])
    adapter, text_type = connection.adapter_type, connection.text_type()
    kinds = [
        ValueKind.INSTANT if adapter in _ZONED_TIMESTAMP and dtype.lower() == "timestamp" else kind_of(dtype)
        for _, dtype in columns
    ]
    selected = ", ".join(
        f"{_as_text(connection.quote(name), kind, adapter, text_type)} as c{number}"
        for number, ((name, _), kind) in enumerate(zip(columns, kinds, strict=True))
    )
    fetched = connection.query(f"select {selected} from {connection.render(table)}")
    texts = pl.DataFrame(fetched, schema=dict.fromkeys(names, pl.String), orient="row").get_columns()
    return failing_rows(texts, names, kinds)


def _as_text(column: str, kind: ValueKind, adapter: str, text_type: str) -> str:
    is_document = kind in (ValueKind.JSON, ValueKind.TIMESTAMP_ARRAY)
    if adapter in _SPARK and is_document:  # a cast gives ['a','b'] and ['a, b'] the same text
        return f"to_json({column}, map('ignoreNullFields', 'false'))"
    if adapter in _SPARK and kind is ValueKind.INSTANT:  # a cast leaves out the session's offset
        return f"date_format({column}, 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx')"
    if adapter == "bigquery" and is_document:
        return f"to_json_string({column})"
    return f"cast({column} as {text_type})"
