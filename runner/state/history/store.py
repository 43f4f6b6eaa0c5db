"""The history as commands use it: the runs' own files, with the index and what pruning left."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from runner.state.history.checkpoint import load_checkpoint
from runner.state.history.digest import IS_RUN, Digest, merged, read_thinned
from runner.state.history.files import Narrow, RunFiles, newest_first
from runner.state.history.index import is_up_to_date, read_index, update_index
from runner.state.history.streaks import Streaks
from runner.state.history.summary import SavedDates, read_pruned
from runner.state.history.tables import RESULTS, RUNS, start_of

__all__ = ["RECENT_RUNS", "History", "Narrow", "newest_first"]

# A search reads this many of the newest runs before it turns to the index.
RECENT_RUNS = 21
_SECONDS_FOR_THE_INDEX = 10


class History(RunFiles):
    """One environment's runs."""

    def finish(self, run_id: str, run: pl.LazyFrame) -> None:
        """Writes the run's own row, last of all: it says that the run's record is whole. Then it tends the index."""
        self.write(RUNS, run_id, run)
        # The index only saves time, so no fault in it may fail a run. `history index` shows such a fault.
        with suppress(Exception, pl.exceptions.PanicException):
            if not is_up_to_date(self.storage, start_of(run_id)):
                update_index(self.storage, start_of(run_id), _SECONDS_FOR_THE_INDEX)

    def digest(self, finished: Sequence[str]) -> Digest:
        """The digest of the finished runs and the pruned ones, without their messages."""

        def brief(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.with_columns(notifications=pl.lit(None, pl.String))

        indexed = read_index(self.storage, finished, brief)
        others = read_thinned(self, sorted({*finished} - {*indexed.run_ids}))
        return merged([read_pruned(self.storage, brief), indexed, others])

    def messages(self, run_ids: Sequence[str], words: Collection[str]) -> Iterator[dict[str, Any]]:
        """`run_id`, `started_at` and `notifications` of runs that may have sent one of the words, newest first.

        It covers these runs, and the pruned ones before the last of them.
        """
        columns = ("run_id", "started_at", "notifications")
        says = pl.col("notifications").str.contains_any(list(words))

        def brief(rows: pl.LazyFrame) -> pl.LazyFrame:
            unlisted = pl.lit(None, pl.List(pl.String))
            return rows.filter(IS_RUN).with_columns(pl.when(says).then("notifications"), project_tests=unlisted)

        pruned = read_pruned(self.storage, brief).where(pl.col("run_id") < pl.lit(run_ids[-1]))
        known = merged([pruned, read_index(self.storage, run_ids, brief)]).runs.select(columns)
        covered = set(known["run_id"])
        known = known.drop_nulls("notifications")
        for batch in newest_first(sorted({*known["run_id"], *({*run_ids} - covered)})):
            others = [run_id for run_id in batch if run_id not in covered]
            read = self.read(RUNS, others, lambda rows: rows.filter(says).select(columns), lenient=True)
            runs = pl.concat([known.filter(pl.col("run_id").is_in(batch)), read])
            yield from runs.sort("run_id", descending=True).iter_rows(named=True)

    def results(self, finished: Sequence[str], which: pl.Expr, *, lenient: bool = False) -> Iterator[pl.DataFrame]:
        """The results that meet a condition on the test's names, in batches, newest first."""

        def batches() -> Iterator[list[str]]:
            yield from newest_first(finished[-RECENT_RUNS:])
            indexed = read_index(self.storage, finished, lambda rows: rows.filter(IS_RUN | which))
            days = set(indexed.results["run_id"].str.head(8))
            without = {run_id for run_id in indexed.run_ids if run_id[:8] not in days}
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
        finished = self.run_ids() if keys.height else []
        earlier = [each for each in finished if each < run_id]
        streaks = Streaks(self, SavedDates(self), keys, run_id)
        checkpoint = load_checkpoint(self.storage, finished, streaks.open_names)
        budget, after_it = len(earlier) if most_runs is None else most_runs, earlier[len(checkpoint.run_ids) :]
        if len(earlier) < len(checkpoint.run_ids):
            # The checkpoint is of a later run, so it can date only the keys that have failed ever since.
            streaks.take(checkpoint.keys.filter(pl.col("first_seen") <= start_of(run_id)))
        elif len(after_it) <= budget:
            streaks.follow(after_it)
            checkpoint.settle(streaks)
            budget, earlier = budget - len(after_it), list(checkpoint.run_ids)
        # What the checkpoint could not date is followed through the runs' own files.
        until = streaks.open_until
        earlier = [each for each in earlier if until and start_of(each) < until]
        unread = max(0, len(earlier) - budget)
        streaks.follow(earlier[unread:])
        return keys.hstack(streaks.dates.with_columns(pl.col("or_earlier") & (unread > 0)))
