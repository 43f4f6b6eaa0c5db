"""`history prune` and `history index`."""

from __future__ import annotations

import math
from datetime import timedelta

from runner.commands.answer import CommandResult
from runner.errors import StorageError, bad_input, not_written
from runner.model.findings import notice
from runner.model.moments import now
from runner.model.request import Location
from runner.state.history import prune as pruning
from runner.state.history.index import FEWEST_RUNS, update_index
from runner.text.dates import parse_duration
from runner.text.phrases import plural
from runner.workspace import open_workspace

# An alert names its run in `known accept --run`, and a run that is still going must not lose its files.
_SHORTEST = timedelta(days=1)
_LONGEST = timedelta(days=36_500)


def prune(location: Location, keep: str, keep_daily: str | None, dry_run: bool) -> CommandResult:
    """Deletes the runs that are older than `keep`, but for each day's last within `keep_daily`."""
    every = _period("--keep", keep)
    daily = every if keep_daily is None else _period("--keep-daily", keep_daily)
    if daily < every:
        message = f"--keep-daily {keep_daily} is shorter than --keep {keep}. Both count back from now, so raise it."
        raise bad_input("usage", message)
    workspace = open_workspace(location)
    try:
        pruned = pruning.prune(workspace.history.storage, now(), every, daily, dry_run)
    except StorageError as error:
        if dry_run:
            raise
        message = f"Pruning stopped. Reports and dates are still true, and it is safe to run it again. {error}"
        raise not_written("not_pruned", message) from error
    deleted, kept = len(pruned.deleted), pruned.kept_recent + pruned.kept_older
    answer = CommandResult(workspace.settings.env, fields={"dry_run": dry_run, "deleted": pruned.deleted, "kept": kept})
    answer.parts.append(
        f"{'Would delete' if dry_run else 'Deleted'} {deleted:,} of {plural(deleted + kept, 'run')}. "
        f"{pruned.kept_recent:,} within {keep} stay, "
        f"and {plural(pruned.kept_older, 'older one')}: the last of a day, or of a test."
    )
    for run_id in pruned.unreadable:
        fate = "It is gone now." if run_id in pruned.deleted else "It stays until you delete its files."
        answer.findings.append(notice("unreadable_history", f"A file of run {run_id} is missing or damaged. {fate}"))
    return answer


def index(location: Location) -> CommandResult:
    """Brings the index up to date at once, where runs do it a little at a time."""
    workspace = open_workspace(location)
    try:
        covered = update_index(workspace.history.storage, now(), math.inf)
    except StorageError as error:
        raise not_written("state_write_failed", f"The index is not up to date. {error}") from error
    said = f"The index covers {plural(covered, 'run')}. Runs of the last day or two are read from their own files."
    unneeded = f"No index is needed: the history has under {FEWEST_RUNS} runs, or none that is a day old."
    return CommandResult(workspace.settings.env, [said if covered else unneeded], {"indexed": covered})


def _period(flag: str, text: str) -> timedelta:
    try:
        period = parse_duration(text)
    except ValueError:
        raise bad_input("usage", f"{flag} '{text}' is not a length of time. Write it as in 30d or 8w.") from None
    if period < _SHORTEST:
        raise bad_input("usage", f"{flag} {text} is under a day, and alerts refer to recent runs. Give at least 1d.")
    return min(period, _LONGEST)
