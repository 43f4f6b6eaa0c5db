"""Athena: Trino's SQL, with many rows read from the result file on S3."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import polars as pl

from runner.model.connection import Connection
from runner.warehouse.chunks import csv_chunks, cursor_chunks, frame_of, within
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.trino import Trino
from runner.warehouse.selection import FromClause, Limits, SelectList

_FIRST_PAGE = 999  # a call gives 1,000 rows, and the first is the header


class Athena(Trino):
    most_statement_bytes = 262_144
    lost = "Could not connect to the endpoint URL|Connect timeout on endpoint|Connection was closed|ExpiredToken"

    def columns(self, connection: Connection, source: FromClause) -> list[tuple[str, str]]:
        empty = f"select * from {source.sql} t limit 0"
        described = [(column[0], column[1]) for column in self.cursor(connection, empty).description]
        if not {"array", "map", "row"}.intersection(type_name for _, type_name in described):
            return described
        # Athena says "array", and not of what. The join gives `typeof` one row of nulls to look at.
        aliases = [f"c{number}" for number in range(len(described))]
        types = ", ".join(f"typeof({alias})" for alias in aliases)
        asked = f"select {types} from (values 1) one (n) left join ({empty}) t ({', '.join(aliases)}) on true"
        return list(zip((name for name, _ in described), self.cursor(connection, asked).fetchone(), strict=True))

    def fetch(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        return within(limits, self._chunks(connection, selection, limits))

    def cursor(self, connection: Connection, sql: str) -> Any:
        return BaseDialect.cursor(self, connection, sql)

    def _chunks(self, connection: Connection, selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        cursor = self.cursor(connection, selection.sql)
        first = cursor.fetchmany(_FIRST_PAGE)
        if len(first) == _FIRST_PAGE and (result := _result_file(connection.driver(), cursor)):
            with result["Body"] as body, tempfile.TemporaryFile() as spool:
                limits.check(size=result["ContentLength"] // 3)  # quotes can treble a value
                shutil.copyfileobj(body, spool)
                spool.seek(0)
                spool.readline()
                yield from csv_chunks(spool, selection.schema)
        else:
            yield frame_of(first, selection.schema)
            yield from cursor_chunks(cursor, selection.schema)


def _result_file(driver: Any, cursor: Any) -> Any:
    """S3's answer for the query's CSV. None if there is none to be had, as in a workgroup with managed results."""
    try:
        location = getattr(cursor, "output_location", None)  # dbt-athena's older cursor
        if not location:
            execution = cursor._client.get_query_execution(QueryExecutionId=cursor._query_execution_id)
            location = execution["QueryExecution"]["ResultConfiguration"]["OutputLocation"]
        bucket, _, key = location.removeprefix("s3://").partition("/")
        return driver.session.client("s3", region_name=driver.region_name).get_object(Bucket=bucket, Key=key)
    except Exception:  # the pages of the cursor hold the same rows
        return None
