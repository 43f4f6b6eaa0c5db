"""Trino: nothing is stored, and rows come through the driver's cursor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.warehouse.chunks import cursor_chunks, within
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.nested_types import fields_of, parts_of
from runner.warehouse.dialects.plain_text import without_quotes
from runner.warehouse.dialects.precision_probes import each_in, probes
from runner.warehouse.faults import NoExactText
from runner.warehouse.selection import FromClause, Limits, SelectList

# What a cast to JSON takes as it is.
_JSON_SCALAR = re.compile(r"boolean|(tiny|small|big)int|integer|real|double|(decimal|varchar)(\(.*\))?|unknown")
_IN_NEW_YORK = "timestamp '2026-11-01 0{}:30:00 UTC' at time zone 'America/New_York'"


class Trino(BaseDialect):
    # What a table keeps depends on its connector: Hive and Iceberg refuse some types, and round others in silence.
    stores_rows = False
    columns_by_position = True
    lost = "Failed to establish a new connection|Connection aborted|SERVER_STARTING_UP|SERVER_SHUTTING_DOWN"
    precision_probes = probes(
        "varchar",
        boolean=("true", "false"),
        double="double",
        nanoseconds="timestamp(9)",
        picoseconds="timestamp(12)",
        clock_change=(_IN_NEW_YORK.format(5), _IN_NEW_YORK.format(6)),
        time=each_in("cast('%s' as time(9))", ("10:00:00.000000001", "10:00:00.000000002")),
        binary=("X'80'", "X'81'"),
        json=("json '1'", "json '\"1\"'"),
        array=("array['a', 'b']", "array['a, b']"),
        map=("map(array[X'80'], array[1])", "map(array[X'81'], array[1])"),
        row=(f"row(1, array[{_IN_NEW_YORK.format(5)}])", f"row(1, array[{_IN_NEW_YORK.format(6)}])"),
    )

    def as_text(self, column: str, type_name: str) -> str:
        if type_name.lower() == "json":  # a cast makes 1 and "1" equal
            return f"json_format({column})"
        if self.kind_of(type_name) in DOCUMENT_KINDS:
            return f"json_format(cast({self._fit_for_json(column, type_name, 0)} as json))"
        if re.fullmatch(r"timestamp(\(\d+\))? with time zone", type_name.lower()):  # a cast blurs the two 01:30s
            return f"to_iso8601({column} at time zone 'UTC')"
        if type_name.lower() == "varbinary":
            return rf"'\x' || lower(to_hex({column}))"
        if type_name.lower() == "geometry":
            return f"st_astext({column})"
        return self.cast(column)

    def finished(self, texts: pl.Series, type_name: str) -> pl.Series:
        return without_quotes(texts) if type_name.lower() == "json" else texts

    def length_of(self, text: str) -> str:
        return f"length({text})"

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        with closing(self.cursor(connection, f"select * from {source.sql} t limit 0")) as cursor:
            cursor.fetchall()
            return [(column[0], column[1]) for column in cursor.description]

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        with closing(self.cursor(connection, selection.sql)) as cursor:
            yield from within(limits, cursor_chunks(cursor, selection.schema))

    def cursor(self, connection: Connection, sql: str) -> Any:
        """Not dbt's cursor, which holds every row as soon as it has run."""
        sql = connection.adapter().connections._add_query_comment(sql)
        return connection.driver().handle.cursor(legacy_primitive_types=True).execute(sql)

    def _fit_for_json(self, value: str, type_name: str, depth: int) -> str:
        """The value, with text in place of each part that a cast to JSON would refuse or blur."""
        if _JSON_SCALAR.fullmatch(type_name):
            return value
        outer, parts, key, item = type_name.partition("(")[0], parts_of(type_name), f"k{depth}", f"v{depth}"
        if self.kind_of(type_name) in DOCUMENT_KINDS and type_name != "json" and not (outer.islower() and parts[0]):
            raise NoExactText(type_name)  # a name that does not say what is inside
        if outer == "array":
            return f"transform({value}, {item} -> {self._fit_for_json(item, parts[0], depth + 1)})"
        if outer == "map":
            keyed = f"transform_keys({value}, ({key}, {item}) -> {self.as_text(key, parts[0])})"
            return f"transform_values({keyed}, ({key}, {item}) -> {self._fit_for_json(item, parts[1], depth + 1)})"
        if outer == "row":
            names, fields = [], []
            for number, (name, field_type) in enumerate(fields_of(type_name), 1):
                names.append(name)
                fields.append(f"cast({self._fit_for_json(f'{value}[{number}]', field_type, depth)} as json)")
            return f"if({value} is not null, map(array[{', '.join(names)}], array[{', '.join(fields)}]))"
        return self.as_text(value, type_name)
