"""Gathers a run's failing rows on disk, test by test, into the one file that the history keeps of them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from runner.errors import StorageError
from runner.model.evaluation import SortedRows
from runner.model.frames import whole
from runner.model.project import DataTest
from runner.state.history.records import failing_rows, owners_of
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, SCHEMAS
from runner.state.migrations import FORMAT_VERSION
from runner.state.parquet import encode

_SCHEMA = SCHEMAS[FAILING_ROWS]
# How much text is in hand at a time: the small tests' rows that wait in memory, and one row group of a file.
_BYTES_AT_ONCE = 16_000_000
_MOST_GROUP_ROWS = 100_000


class RowLog:
    """Any thread may add to it. A fault is kept until `store`, since it must not cost a test its verdict."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._lock = threading.Lock()
        self._waiting = pl.DataFrame(schema=_SCHEMA)
        self._waiting_bytes = 0
        self._parts: list[tuple[IO[bytes], int, int]] = []  # a file, its rows, and the rows of one group
        self._fault: StorageError | None = None
        # By the test's unique id.
        self.owners: dict[str, dict[str, object]] = {}

    def add(self, test: DataTest, rows: SortedRows) -> None:
        height, values = rows.marks.height, rows.rows.values
        if not height:
            return
        self.owners[test.unique_id] = owners_of(rows)
        size = int(values.estimated_size()) + height * (200 + sum(len(name) + 6 for name in values.columns))
        records = failing_rows(self._run_id, test, rows)
        if size > _BYTES_AT_ONCE:
            self._write_part(records, height, size)
            return
        with self._lock:
            self._waiting, self._waiting_bytes = self._waiting.vstack(whole(records)), self._waiting_bytes + size
            if self._waiting_bytes > _BYTES_AT_ONCE:
                self._write_waiting()

    def store(self, history: History) -> None:
        if self._waiting.height or not self._parts:
            self._write_waiting()
        if self._fault:
            raise self._fault
        if len(self._parts) == 1:
            history.put(FAILING_ROWS, self._run_id, self._parts[0][0])
            return
        every = register_io_source(lambda *_: self._groups(), schema=_SCHEMA)
        with encode(every, _SCHEMA, FORMAT_VERSION, group_rows=min(group for *_, group in self._parts)) as data:
            history.put(FAILING_ROWS, self._run_id, data)

    def close(self) -> None:
        for part, *_ in self._parts:
            part.close()

    def _groups(self) -> Iterator[pl.DataFrame]:
        """One row group at a time. Left to itself, Polars would unpack many files at once."""
        for part, height, group in self._parts:
            rows = pl.scan_parquet(part)
            for offset in range(0, height, group):
                yield rows.slice(offset, group).collect()

    def _write_waiting(self) -> None:
        self._write_part(self._waiting.lazy(), self._waiting.height, self._waiting_bytes)
        self._waiting, self._waiting_bytes = self._waiting.clear(), 0

    def _write_part(self, records: pl.LazyFrame, height: int, size: int) -> None:
        group = max(1, min(_MOST_GROUP_ROWS, _BYTES_AT_ONCE * max(height, 1) // max(size, 1)))
        if group < min(height, 1000):  # Polars streams by the number of rows, so it would encode wide ones all at once
            every, starts = records, range(0, height, group)
            records = register_io_source(lambda *_: (every.slice(at, group).collect() for at in starts), schema=_SCHEMA)
        try:
            self._parts.append((encode(records, _SCHEMA, FORMAT_VERSION, group_rows=group), height, group))
        except StorageError as error:
            self._fault = error
