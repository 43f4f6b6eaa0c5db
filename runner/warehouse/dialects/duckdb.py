"""DuckDB: a schema for each run, and rows through Arrow."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Connection
from runner.model.project import TableName
from runner.model.rows import ValueKind
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.nested_types import fields_of
from runner.warehouse.dialects.precision_probes import TEXTS, each_in, probes
from runner.warehouse.selection import FromClause, Limits, SelectList

_MOST_STORED_BYTES = 32_000_000
_CHUNK_ROWS = 250_000


class DuckDb(BaseDialect):
    most_statement_bytes = 1_000_000_000
    has_own_schema = True
    measures_first = True
    most_stored_rows = 250_000  # more would hardly fit in `_MOST_STORED_BYTES`, and trying takes as long as reading
    precision_probes = probes(
        "varchar",
        boolean=("true", "false"),
        double="double",
        nanoseconds="timestamp_ns",
        clock_change="timestamptz",
        time="time",
        interval="interval",
        binary="blob",
        json="json",
        array=("['a', 'b']", "['a, b']"),
        struct=each_in("{'n': cast('%s' as decimal(38, 9))}", TEXTS["decimal"]),
        union=("cast(1 as union(n int, t text))", "cast(cast(1 as text) as union(n int, t text))"),
    )

    def as_text(self, column: str, type_name: str) -> str:
        kind = self.kind_of(type_name)
        if kind in DOCUMENT_KINDS:
            return self.cast(f"to_json({column})")
        if type_name.startswith("UNION("):
            return self._union_as_text(column, type_name)
        if kind is ValueKind.INSTANT:  # in UTC whatever the session's zone, and without needing the ICU extension
            in_utc = self.cast(f"make_timestamp(epoch_us({column}))")
            return f"case when isfinite({column}) then {in_utc} else {self.cast(column)} end"
        return rf"'\x' || lower(hex({column}))" if type_name == "BLOB" else self.cast(column)

    def length_of(self, text: str) -> str:
        return f"strlen({text})"

    def sql_to_store(self, sql: str, max_rows: int) -> str:
        """DuckDB makes a table in our own memory, at four times its size. So large rows fail to be stored."""
        size = "sum(strlen(cast(run_data_tests_row as varchar))) over (rows unbounded preceding)"
        guard = f"if({size} > {_MOST_STORED_BYTES}, error('too large to store'), true)"
        return f"select * from ({self.limited(sql, max_rows)}) run_data_tests_row qualify {guard}"

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        described = connection.driver().cursor().execute(f"describe select * from {source.sql} t").fetchall()
        return [(column[0], column[1]) for column in described]

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        chunks = list(pl.DataFrame(connection.driver().cursor().sql(selection.sql)).iter_slices(_CHUNK_ROWS))
        while chunks:  # each is freed once its values are respelled
            yield chunks.pop(0)

    def is_run_alive(self, connection: Connection, token: str) -> bool | None:
        """Only one process at a time can write to a local file, so no other run can be using it."""
        local = "database_name = current_database() and type = 'duckdb'"
        return False if connection.query(f"select 1 from duckdb_databases() where {local}") else None

    def schema_sql(self, connection: Connection, schema: TableName) -> str:
        return ".".join(connection.quote(part) for part in (schema.database, schema.schema) if part)

    def _union_as_text(self, column: str, type_name: str) -> str:
        """In `union(n int, t text)` the number 1 is `1`, and the text 1 is `union{"t":"1"}`.

        A cast leaves out the member. So only the first member that could give a text gets it plain, with `text` last.
        """
        text, named = self.cast(column), f"'union' || {self.cast(f'to_json({column})')}"
        cases = [f"when starts_with({text}, 'union{{') then {named}"]
        for name, member_type in sorted(fields_of(type_name), key=lambda member: member[1] == "VARCHAR"):
            read_back = f"try_cast({text} as {member_type})"
            is_own = f"{read_back} = union_extract({column}, {name})"
            cases.append(f"when {self.cast(read_back)} = {text} then if({is_own}, {text}, {named})")
        return f"case {' '.join(cases)} else {named} end"
