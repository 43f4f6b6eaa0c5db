"""Deletes old runs, after saving what the reports and the first-seen dates need of them.

The order makes it safe to stop at any point. All that is saved is true with or without the runs, and is saved first.
Runs are then deleted newest first, so each one that is left still has the earlier runs that date its rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from runner.state.history.digest import Digest, by_month, read_thinned
from runner.state.history.files import RunFiles
from runner.state.history.streaks import TEST, Streaks, read_loads
from runner.state.history.summary import KEY, SavedDates, add_pruned
from runner.state.history.tables import FAILING_ROWS, RUNS, SCHEMAS, file_of, start_of
from runner.state.storage.base import in_parallel


@dataclass(frozen=True)
class Retention:
    """Every run since `all_since` stays, and each day's last since `daily_since`."""

    all_since: datetime
    daily_since: datetime


def needed_runs(digest: Digest, retention: Retention) -> set[str]:
    """The runs that stay. A day's last is counted for each test, since a run may cover only some.

    The time before `daily_since` counts as one day, so that a test that runs rarely keeps its last rows.
    """
    started = pl.col("started_at")
    day = pl.when(started >= retention.daily_since).then(pl.struct("run_date", "as_of")).alias("day")
    recent = started >= retention.all_since
    old = digest.runs.filter(~recent).with_columns(day)
    results = digest.results.join(old.select("run_id", "day"), on="run_id", maintain_order="left")
    test = ("day", "package", "test_name", pl.when("twin").then("unique_id"))
    lasts = (
        (old, ["day"]),
        (old.drop_nulls("project_tests"), ["day"]),
        (results, test),
        (results.drop_nulls("num_new"), test),
    )
    kept = [rows.filter(pl.struct(*group).is_last_distinct()) for rows, group in lasts]
    return {run_id for rows in (digest.runs.filter(recent), *kept) for run_id in rows["run_id"]}


def save_what_is_needed(files: RunFiles, finished: Sequence[str], doomed: Collection[str]) -> None:
    """Writes the summary of the doomed runs."""
    saved = SavedDates(files)
    for run_id, tests_after in _runs_after_gaps(files, finished, doomed):
        found = [_dates_in_gap(files, saved, finished, run_id, *gap) for gap in tests_after.items()]
        if (dates := pl.concat(found)).height:
            saved.add(run_id, dates)
    for month, run_ids in by_month(sorted(doomed)).items():
        add_pruned(files.storage, month, read_thinned(files, run_ids))


def delete_runs(files: RunFiles, doomed: Collection[str], before: datetime) -> None:
    """It also deletes the files that unfinished runs, or a prune that was cut short, left before that moment."""
    for run_id in sorted(doomed, reverse=True):
        files.storage.delete(file_of(RUNS, run_id))
    finished, saved = set(files.run_ids()), SavedDates(files)

    def orphans(run_ids: Sequence[str]) -> list[str]:
        return [run_id for run_id in run_ids if run_id not in finished and start_of(run_id) < before]

    keys = [file_of(name, run_id) for name in SCHEMAS if name != RUNS for run_id in orphans(files.run_ids(name))]
    in_parallel(files.storage.delete, [*keys, *saved.keys_of(orphans(saved.run_ids))])


def _runs_after_gaps(
    files: RunFiles, finished: Sequence[str], doomed: Collection[str]
) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """Each run that stays and has rows of tests that a doomed run loaded last.

    The tests are grouped by the previous run that stays and loaded them, or by "" if there is none.
    """
    previous: dict[int, str] = {}
    in_gap: set[int] = set()
    last_doomed = max(doomed, default="")
    for start in range(0, len(finished), 64):
        if finished[start] > last_doomed and not in_gap:
            return
        loads = read_loads(files, finished[start : start + 64]).group_by("run_id")
        runs = loads.agg("test", failing=pl.col("test").filter(pl.col("rows") > 0)).sort("run_id")
        for run_id, tests, failing in runs.iter_rows():
            if run_id in doomed:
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
    streaks.follow([each for each in finished if previous <= each < run_id])
    dates = keys.hstack(streaks.dates.select("first_seen"))
    return dates.filter(pl.col("first_seen") > start_of(previous)) if previous else dates
