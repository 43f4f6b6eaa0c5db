"""The columns that selects had in earlier runs. It saves starts of dbt, and decides nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from runner.dbt.cache import write_atomically
from runner.dbt.executable.query_project import Answer, QueryJob
from runner.errors import WarehouseError
from runner.model.stored_names import short_hash
from runner.text.columns import quoted_like

if TYPE_CHECKING:
    import polars as pl

    from runner.dbt.executable.query_runner import QueryRunner
    from runner.model.connection import RowStore
    from runner.model.rows import FailingRows

_MOST_SELECTS = 2_000
# A select whose bounds move from run to run keeps its columns.
_MOMENT = re.compile(r"'\d{4}-\d\d-\d\d[^']*'")


class ColumnCache:
    """It is kept in `path`. A file that is missing or damaged counts as empty."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # The columns of each select by its hash, the latest last. They are names and types, and no values.
        self.described: dict[str, Answer] = {}
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            kept = json.loads(path.read_bytes())
            self.described = {key: Answer(**answer) for key, answer in kept["described"].items()}

    def save(self) -> None:
        """Does nothing if the folder can't be written."""
        latest = {key: asdict(answer) for key, answer in list(self.described.items())[-_MOST_SELECTS:]}
        with suppress(OSError):
            write_atomically(self._path, json.dumps({"described": latest}).encode())


def read_rows(
    store: RowStore, queries: QueryRunner, cache: ColumnCache, sql: str, header: str, most_rows: int | None
) -> FailingRows:
    """Raises WarehouseError."""
    while True:  # after a stale entry, which is then gone, the columns are asked for
        runner = CachedColumnsRunner(queries, cache)
        try:
            return store.read_without_driver(runner, sql, header, most_rows)
        except WarehouseError:
            if not runner.was_stale:
                raise


class CachedColumnsRunner:
    """A QueryRunner for one read. It takes the columns from the cache, and checks them as it selects the rows."""

    def __init__(self, query_runner: QueryRunner, column_cache: ColumnCache) -> None:
        self._query_runner, self._described = query_runner, column_cache.described
        self.adapter_type = query_runner.adapter_type
        self._unchecked: QueryJob | None = None
        # If so, the cache entry is dropped, every select fails, and the rows must be read again without it.
        self.was_stale = False

    def describe(self, source: str, header: str) -> list[tuple[str, str]]:
        job = QueryJob("describe", source, header)
        self._key = short_hash(_MOMENT.sub("", f"{header}\n{source}"), 32)
        if cached := self._described.pop(self._key, None):
            expected = tuple(cached.columns[0]) if self.adapter_type == "postgres" else ()
            self._answer, self._unchecked = cached, replace(job, expected=expected)
        else:
            self._answer = self._described[self._key] = self._query_runner.ask(job)
        return list(zip(*self._answer.columns, strict=True))

    def text_type(self) -> str:
        return self._answer.text_type

    def quote(self, identifier: str) -> str:
        return quoted_like(self._answer.quoted_x, identifier)

    def select(self, sql: str, header: str, schema: Mapping[str, type[pl.DataType]]) -> pl.DataFrame:
        """Raises WarehouseError, whatever the select gave, if the columns are not the cached ones."""
        job, self._unchecked = self._unchecked, None
        check = job and self._query_runner.enqueue(job)
        try:
            if not self.was_stale:
                rows = self._query_runner.select(sql, header, schema)
        finally:
            if check:
                self.was_stale = check.exception() is not None or check.result() != self._answer
        if self.was_stale:
            raise WarehouseError("its columns have changed")
        self._described[self._key] = self._answer
        return rows
