"""Deletes old runs, after saving what the reports and the first-seen dates need of them.

The order makes it safe to stop at any point. All that is saved is true with or without the runs, and is saved first.
Runs are then deleted newest first, so each one that is left still has the earlier runs that date its rows.
"""

from __future__ import annotations

import io
import math
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.state.history.files import SUMMARY, RunFiles
from runner.state.history.first_seen import KEY, TEST, SavedDates, Streaks, read_loaded
from runner.state.history.index import update_index
from runner.state.history.order import save_order
from runner.state.history.store import History
from runner.state.history.summary import IS_SAMPLED, Summary, add_pruned
from runner.state.history.tables import FAILING_ROWS, OF_EVERY_RUN, RUNS, file_of
from runner.state.storage.base import Storage, in_parallel

_LOCKS = f"{SUMMARY}pruning/"
# A prune takes minutes, so a lock this old was left by one that was killed.
_ABANDONED_AFTER_HOURS = 12


@dataclass(frozen=True)
class Pruned:
    """What became of the finished runs."""

    deleted: list[str]
    kept_recent: int
    kept_older: int
    unreadable: list[str]


def prune(storage: Storage, moment: datetime, keep: timedelta, keep_daily: timedelta, dry_run: bool) -> Pruned:
    """Keeps every run within `keep` of the moment, and each day's last within `keep_daily`."""
    history = History(storage, tolerated=DamagedFile)
    with nullcontext(moment) if dry_run else _lock(storage) as storage_time:
        moment = min(moment, storage_time)  # a machine with a fast clock must not delete recent runs
        finished, cutoff = history.run_ids(), moment - keep
        old = {run_id for run_id in finished if history.order.start_of(run_id) < cutoff}
        summary = history.summary(finished).where(pl.col("run_id").is_in(list(old)))
        expired = old - _needed_runs(history, summary, moment - keep_daily) - history.unreadable
        if not dry_run:
            _save_order_and_dates(history, finished, expired)
            add_pruned(history, summary.where(pl.col("run_id").is_in(list(expired))))
            _delete_runs(history, expired, cutoff)
            update_index(storage, moment, math.inf)
    unreadable = [run_id for run_id in finished if run_id in history.unreadable]
    return Pruned(history.order.sorted(expired), len(finished) - len(old), len(old) - len(expired), unreadable)


@contextmanager
def _lock(storage: Storage) -> Iterator[datetime]:
    """Only one prune may run at a time: two could delete the runs that first-seen dates are computed from.

    Each writes its own lock and then looks for others, so of two that start together at least one gives way.
    Yields the time by the storage's clock.
    """
    ours = _LOCKS + secrets.token_hex(8)
    try:
        storage.replace(ours, io.BytesIO(b"`history prune` is under way.\n"))
        locks = {entry.key: entry.modified for entry in storage.entries(_LOCKS)}
        for key in locks.keys() - {ours}:
            if locks[ours] - locks[key] < timedelta(hours=_ABANDONED_AFTER_HOURS):
                raise StorageError(
                    f"Another prune is under way. If it has died, delete {storage.address(key)}, "
                    f"which is ignored once it is {_ABANDONED_AFTER_HOURS} hours old."
                )
            storage.delete(key)
        yield locks[ours]
    finally:
        with suppress(StorageError):  # the next prune's message names the lock
            storage.delete(ours)


def _needed_runs(history: History, summary: Summary, daily_since: datetime) -> set[str]:
    """The old runs that stay. A day's last is counted for each test, since a run may cover only some.

    The time before `daily_since` counts as one day, so that a test that runs rarely keeps its last rows.
    """
    # A moved run recorded a wrong day, so it must not take the place of that day's true last run.
    day = pl.struct("run_date", "as_of", pl.col("run_id").is_in(list(history.order.moved)))
    runs = summary.runs.with_columns(day=pl.when(pl.col("started_at") >= daily_since).then(day))
    results = summary.results.join(runs.select("run_id", "day"), on="run_id", maintain_order="left")
    test = ("day", "package", "test_name", pl.when("twin").then("unique_id"), IS_SAMPLED)
    lasts = (
        (runs, ["day"]),
        (runs.drop_nulls("project_tests"), ["day"]),
        (results, test),
        (results.drop_nulls("num_new"), (*test, pl.col("failed_groupings").is_null())),
    )
    return {run_id for rows, group in lasts for run_id in rows.filter(pl.struct(*group).is_last_distinct())["run_id"]}


def _save_order_and_dates(files: RunFiles, finished: Sequence[str], expired: Collection[str]) -> None:
    save_order(files.storage, files.order)
    saved = SavedDates(files)
    for run_id, tests_after in _runs_after_gaps(files, finished, expired):
        found = [_dates_in_gap(files, saved, finished, run_id, *gap) for gap in tests_after.items()]
        if (dates := pl.concat(found)).height:
            saved.add(run_id, dates)


def _delete_runs(files: RunFiles, expired: Collection[str], cutoff: datetime) -> None:
    """Also deletes what unfinished runs, or a prune that was cut short, wrote before the cutoff.

    Those go by the storage's time, since a run with a slow clock looks old while it is still going.
    """
    for run_id in reversed(files.order.sorted(expired)):
        files.storage.delete(file_of(RUNS, run_id))
    finished = set(files.run_ids())
    keys = [
        file_of(dataset, run_id)
        for dataset in {*OF_EVERY_RUN} - {RUNS}
        for run_id, stored_at in files.stored_at(dataset).items()
        if run_id in expired or (run_id not in finished and stored_at < cutoff)
    ]
    keys += [key for run_id, its in SavedDates(files).by_run.items() if run_id not in finished for key in its]
    in_parallel(files.storage.delete, keys)


def _runs_after_gaps(
    files: RunFiles, finished: Sequence[str], expired: Collection[str]
) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """Each run that stays and has rows of tests that an expired run loaded last.

    The tests are grouped by the previous run that stays and loaded them, or by "" if there is none.
    """
    previous: dict[int, str] = {}
    in_gap: set[int] = set()
    last_expired = max((at for at, run_id in enumerate(finished) if run_id in expired), default=-1)
    for start in range(0, len(finished), 64):
        if start > last_expired and not in_gap:
            return
        loaded = read_loaded(files, finished[start : start + 64]).group_by("run_id")
        runs = loaded.agg("test", failing=pl.col("test").filter(pl.col("rows") > 0)).sort(files.order.positions)
        for run_id, tests, failing in runs.iter_rows():
            if run_id in expired:
                in_gap.update(tests)
                continue
            tests_after = defaultdict(list)
            for test in in_gap.intersection(failing):
                tests_after[previous.get(test, "")].append(test)
            if tests_after:
                yield run_id, tests_after
            in_gap.difference_update(tests)
            previous |= dict.fromkeys(tests, run_id)


def _dates_in_gap(
    files: RunFiles, saved: SavedDates, finished: Sequence[str], run_id: str, previous: str, tests: list[int]
) -> pl.DataFrame:
    """The run's keys that began to fail after the previous run that stays. The others can be followed past the gap."""
    wanted = TEST.is_in(pl.Series(tests, dtype=pl.UInt64).implode())
    keys = files.read(FAILING_ROWS, [run_id], lambda rows: rows.filter(wanted).select(KEY), lenient=True)
    streaks = Streaks(files, saved, keys, run_id)
    streaks.follow(finished[finished.index(previous) if previous else 0 : finished.index(run_id)])
    dates = keys.hstack(streaks.dates.select("first_seen"))
    return dates.filter(pl.col("first_seen") > files.order.start_of(previous)) if previous else dates
