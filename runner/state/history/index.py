"""The index that keeps a long history quick: a summary for each month, and a checkpoint of first-seen dates.

Every file says which runs it was made from. A reader uses the part that still fits, and reads the other runs' own
files. So no lock is needed, and a file that is missing, damaged or behind costs only time.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import zip_longest

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.state.history.files import INDEX, Narrow, RunFiles
from runner.state.history.first_seen import SavedDates, load_checkpoint
from runner.state.history.order import RunOrder
from runner.state.history.summary import Summary, by_month, combined, load_summary, read_thinned
from runner.state.storage.base import Storage, in_parallel

# Younger runs are left out, since a run that started before them may still be going.
_SETTLED_AFTER = timedelta(hours=12)
# A shorter history is quick enough without an index.
FEWEST_RUNS = 48
RUNS_IN_A_STEP = 120
_PROGRESS = f"{INDEX}progress.parquet"
_PROGRESS_SCHEMA = pl.Schema({"before": pl.String()})


def read_index(files: RunFiles, finished: Sequence[str], narrow: Narrow = lambda rows: rows) -> Summary:
    """The summary of those of the finished runs that the index covers."""
    months = by_month(files.order, finished) if len(finished) >= FEWEST_RUNS else {}
    return combined(files.order, in_parallel(lambda month: _month(files, month, months[month], narrow)[0], months))


def update_index(storage: Storage, moment: datetime, seconds: float) -> int:
    """Takes steps until the index is up to date or the time is up. Returns the number of runs that it now covers."""
    files = RunFiles(storage, tolerated=DamagedFile)
    finished, before = files.run_ids(), _first_day_left_out(moment)
    settled = [run_id for run_id in finished if files.order.position(run_id) < before]
    if len(finished) < FEWEST_RUNS or not settled:
        return 0
    deadline = time.monotonic() + seconds
    for _ in zip_longest(_summary_steps(files, settled), _checkpoint_steps(files, finished, settled)):
        if time.monotonic() > deadline:
            return 0
    files.save_derived(_PROGRESS, _PROGRESS_SCHEMA, pl.DataFrame({"before": [before]}))
    return len(settled)


def is_up_to_date(files: RunFiles, moment: datetime) -> bool:
    """Whether the day's update has been made. It takes one request."""
    with suppress(DamagedFile):
        progress, _ = files.load_derived(_PROGRESS, _PROGRESS_SCHEMA)
        return progress["before"].to_list() == [_first_day_left_out(moment)]
    return False


def _first_day_left_out(moment: datetime) -> str:
    return f"{moment - _SETTLED_AFTER:%Y%m%d}"


def _key(month: str) -> str:
    return f"{INDEX}runs/{month}.parquet"


def _month(
    files: RunFiles, month: str, finished: Sequence[str], narrow: Narrow = lambda rows: rows
) -> tuple[Summary, Sequence[str]]:
    """The part of a month's summary that still fits, and the runs that were unreadable when it was made."""
    try:
        summary, footer = load_summary(files, _key(month), narrow)
    except StorageError:
        return combined(files.order, []), ()
    then, kept = RunOrder(footer.get("moved", {})), set(finished)
    # A run that was deleted or moved since may have stood for its day's earlier ones, so that day is read again.
    changed = (
        each for each in summary.run_ids if each not in kept or then.position(each) != files.order.position(each)
    )
    stale = list({then.position(run_id)[:8] for run_id in changed})
    return summary.where(~then.positions.str.head(8).is_in(stale)) if stale else summary, footer.get("unreadable", ())


def _summary_steps(files: RunFiles, settled: Sequence[str]) -> Iterator[None]:
    order = files.order
    for month, run_ids in reversed(by_month(order, settled).items()):
        summary, unreadable = _month(files, month, run_ids)
        missing = order.sorted({*run_ids} - {*summary.run_ids, *unreadable})
        for start in range(0, len(missing), RUNS_IN_A_STEP):
            batch = missing[start : start + RUNS_IN_A_STEP]
            added = read_thinned(files, batch)
            # Readers try these themselves, and say that they can't be read.
            damaged = [run_id for run_id in batch if run_id in files.unreadable]
            summary = combined(order, [summary, added.where(~pl.col("run_id").is_in(damaged))]).thinned(order)
            unreadable = [*unreadable, *damaged]
            summary.save(files, _key(month), unreadable=unreadable, moved=order.among(summary.run_ids))
            yield


def _checkpoint_steps(files: RunFiles, finished: Sequence[str], settled: Sequence[str]) -> Iterator[None]:
    checkpoint, saved = load_checkpoint(files, finished), SavedDates(files)
    while (start := len(checkpoint.run_ids)) < len(settled):
        checkpoint = checkpoint.advanced(files, saved, settled[start : start + RUNS_IN_A_STEP])
        # A file that is missing because its run is being pruned must not be stored as a break in a streak.
        if files.unreadable.intersection(checkpoint.run_ids[start:]) and {*settled} - files.stored_at().keys():
            raise StorageError("Runs were deleted while the index was being updated. Run it again.")
        checkpoint.save(files)
        yield
