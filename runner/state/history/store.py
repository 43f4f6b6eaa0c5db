"""The history as commands use it: the runs' own files, with the index and what pruning left."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from runner.errors import StorageError
from runner.state.history.files import RunFiles, newest_first
from runner.state.history.first_seen import date_keys
from runner.state.history.index import is_up_to_date, read_index, update_index
from runner.state.history.order import save_order, with_run_placed
from runner.state.history.renames import Rename, read_renames, save_renames, storage_time
from runner.state.history.summary import IS_RUN, Summary, combined, read_pruned, read_thinned
from runner.state.history.tables import RESULTS, RUNS
from runner.state.storage.base import Storage

# A search reads this many of the newest runs before it turns to the index.
RECENT_RUNS = 21
_SECONDS_FOR_THE_INDEX = 10


class History(RunFiles):
    """One environment's runs."""

    def __init__(self, storage: Storage, tolerated: type[StorageError] = StorageError) -> None:
        super().__init__(storage, tolerated)
        # A run opens the history as it starts. This times it even if the wall clock is set meanwhile.
        self._opened_at = time.monotonic()
        self._placed: set[str] = set()

    def finish(self, run_id: str, run: pl.LazyFrame) -> None:
        """Writes the run's own row, which says that its record is whole. Then puts it in order, and in the index."""
        self.write(RUNS, run_id, run)
        self._place(run_id)
        # The index only saves time, so no fault in it may fail a run. `history index` shows such a fault.
        with suppress(Exception, pl.exceptions.PanicException):
            if not is_up_to_date(self, start := self.order.start_of(run_id)):
                update_index(self.storage, start, _SECONDS_FOR_THE_INDEX)

    def add_renames(self, more: Sequence[Rename]) -> None:
        """First puts their run in order, since they apply at once and it may never finish."""
        for run_id in {rename.run_id for rename in more}:
            self._place(run_id, storage_time(self.storage))
        self.renames = [*read_renames(self.storage), *more]
        save_renames(self.storage, self.renames)

    def _place(self, run_id: str, present: datetime | None = None) -> None:
        """A run that has not finished has no file to tell the storage's time, so it needs `present`."""
        if run_id not in self._placed:
            elapsed, (stored_at, order) = timedelta(seconds=time.monotonic() - self._opened_at), self._list()
            times = {**stored_at, run_id: present} if present else stored_at
            self._listed = stored_at, with_run_placed(order, times, run_id, elapsed)
            save_order(self.storage, self.order)
            self._placed.add(run_id)

    def summary(self, finished: Sequence[str]) -> Summary:
        """The summary of the finished runs and the pruned ones, without their messages."""

        def brief(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.with_columns(notifications=pl.lit(None, pl.String))

        indexed = read_index(self, finished, brief)
        others = read_thinned(self, {*finished} - {*indexed.run_ids})
        return combined(self.order, [read_pruned(self, brief), indexed, others])

    def messages(self, run_ids: Sequence[str], words: Collection[str]) -> Iterator[dict[str, Any]]:
        """`run_id`, `started_at` and `notifications` of runs that may have sent one of the words, newest first.

        It covers these runs, and the pruned ones before the last of them.
        """
        order, columns = self.order, ("run_id", "started_at", "notifications")
        says = pl.col("notifications").str.contains_any(list(words))

        def brief(rows: pl.LazyFrame) -> pl.LazyFrame:
            unlisted = pl.lit(None, pl.List(pl.String))
            return rows.filter(IS_RUN).with_columns(pl.when(says).then("notifications"), project_tests=unlisted)

        pruned = read_pruned(self, brief).where(order.positions < pl.lit(order.position(run_ids[-1])))
        known = combined(order, [pruned, read_index(self, run_ids, brief)]).runs.select(columns)
        covered = set(known["run_id"])
        known = known.drop_nulls("notifications")
        for batch in newest_first(order.sorted({*known["run_id"], *({*run_ids} - covered)})):
            others = [run_id for run_id in batch if run_id not in covered]
            read = self.read(RUNS, others, lambda rows: rows.filter(says).select(columns), lenient=True)
            runs = pl.concat([known.filter(pl.col("run_id").is_in(batch)), read])
            yield from runs.with_columns(order.started_at).sort(order.positions, descending=True).iter_rows(named=True)

    def results(self, finished: Sequence[str], which: pl.Expr, *, lenient: bool = False) -> Iterator[pl.DataFrame]:
        """The results that meet a condition on the test's names, in batches, newest first."""

        def batches() -> Iterator[list[str]]:
            yield from newest_first(finished[-RECENT_RUNS:])
            indexed = read_index(self, finished, lambda rows: rows.filter(IS_RUN | which))
            days = set(indexed.results.select(self.order.positions.str.head(8)).to_series())
            without = {run_id for run_id in indexed.run_ids if self.order.position(run_id)[:8] not in days}
            yield from newest_first([run_id for run_id in finished[:-RECENT_RUNS] if run_id not in without])

        return (self.read(RESULTS, batch, lambda rows: rows.filter(which), lenient=lenient) for batch in batches())

    def latest_results(self, tests: Collection[tuple[str, str]]) -> dict[tuple[str, str], dict[str, Any]]:
        """Each (package, name)'s record in the newest run that has one."""
        found: dict[tuple[str, str], dict[str, Any]] = {}
        wanted, earlier = set(tests), self.run_ids()
        while wanted:
            names = pl.concat_str("package", "test_name", separator=".").is_in([".".join(test) for test in wanted])
            batch = next((batch for batch in self.results(earlier, names) if batch.height), None)
            if batch is None:
                break
            for record in batch.unique(["package", "test_name"], keep="first").iter_rows(named=True):
                found[record["package"], record["test_name"]] = record
            wanted -= found.keys()
            earlier = earlier[: earlier.index(batch["run_id"][-1])]
        return found

    def first_seen(self, run_id: str, keys: pl.DataFrame, most_runs: int | None = None) -> pl.DataFrame:
        """Adds `first_seen` to (package, test_name, row_key): the start of its unbroken failing up to this run.

        With `most_runs`, only so many runs' own files are read, and `or_earlier` marks the dates that this cut short.
        """
        return date_keys(self, run_id, keys, most_runs)
