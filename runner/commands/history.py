"""`history prune` and `history index`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import polars as pl

from runner.commands.answer import Answer
from runner.errors import DamagedFile, StorageError, bad_input, not_written
from runner.model.findings import notice
from runner.model.moments import now
from runner.model.request import Location
from runner.state.history.index import FEWEST_RUNS, update_index
from runner.state.history.prune import Retention, delete_runs, needed_runs, save_what_is_needed
from runner.state.history.prune_turn import turn_to_prune
from runner.state.history.store import History
from runner.state.history.tables import start_of
from runner.text.dates import parse_duration
from runner.text.phrases import plural
from runner.workspace import open_workspace

# An alert names its run in `known accept --run`, and a run that is still going must not lose its files.
_SHORTEST = timedelta(days=1)
_LONGEST = timedelta(days=36_500)


def prune(location: Location, keep: str, keep_daily: str | None, dry_run: bool) -> Answer:
    """Deletes the runs that are older than `keep`, but for each day's last within `keep_daily`."""
    every = _period("--keep", keep)
    daily = every if keep_daily is None else _period("--keep-daily", keep_daily)
    if daily < every:
        message = f"--keep-daily {keep_daily} is shorter than --keep {keep}. Both count back from now, so raise it."
        raise bad_input("usage", message)
    workspace, moment = open_workspace(location), now()
    retention = Retention(moment - every, moment - daily)
    history = History(workspace.history.storage, tolerated=DamagedFile)
    with ExitStack() as turn:
        if not dry_run:
            with _stopping_safely():
                turn.enter_context(turn_to_prune(history.storage))
        finished = history.run_ids()
        digest = history.digest(finished).where(pl.col("run_id").is_in(finished))
        old = [run_id for run_id in finished if start_of(run_id) < retention.all_since]
        doomed = set(old) - needed_runs(digest, retention) - history.unreadable
        if not dry_run:
            with _stopping_safely():
                save_what_is_needed(history, finished, doomed)
                delete_runs(history, doomed, retention.all_since)
                update_index(history.storage, moment, math.inf)

    verb = "Would delete" if dry_run else "Deleted"
    fields = {"dry_run": dry_run, "deleted": sorted(doomed), "kept": len(finished) - len(doomed)}
    answer = Answer(workspace.settings.env, fields=fields)
    answer.parts.append(
        f"{verb} {len(doomed):,} of {plural(len(finished), 'run')}. {len(finished) - len(old):,} within {keep} stay, "
        f"and {plural(len(old) - len(doomed), 'older one')}: the last of a day, or of a test."
    )
    for run_id in sorted(history.unreadable.intersection(finished)):
        fate = "It is gone now." if run_id in doomed else "It stays until you delete its files."
        answer.findings.append(notice("unreadable_history", f"A file of run {run_id} is missing or damaged. {fate}"))
    return answer


def index(location: Location) -> Answer:
    """Brings the index up to date at once, where runs do it a little at a time."""
    workspace = open_workspace(location)
    try:
        covered = update_index(workspace.history.storage, now(), math.inf)
    except StorageError as error:
        raise not_written("state_write_failed", f"The index is not up to date. {error}") from error
    said = f"The index covers {plural(covered, 'run')}. Runs of the last day or two are read from their own files."
    unneeded = f"No index is needed: the history has under {FEWEST_RUNS} runs, or none that is a day old."
    return Answer(workspace.settings.env, [said if covered else unneeded], {"indexed": covered})


@contextmanager
def _stopping_safely() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        message = f"Pruning stopped. Reports and dates are still true, and it is safe to run it again. {error}"
        raise not_written("not_pruned", message) from error


def _period(flag: str, text: str) -> timedelta:
    try:
        period = parse_duration(text)
    except ValueError:
        raise bad_input("usage", f"{flag} '{text}' is not a length of time. Write it as in 30d or 8w.") from None
    if period < _SHORTEST:
        raise bad_input("usage", f"{flag} {text} is under a day, and alerts refer to recent runs. Give at least 1d.")
    return min(period, _LONGEST)
