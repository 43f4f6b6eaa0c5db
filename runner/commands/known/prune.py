"""`known prune`: deletes old versions."""

from __future__ import annotations

from datetime import timedelta
from functools import partial

from runner.commands.answer import CommandResult
from runner.commands.known.names import every_series
from runner.errors import DamagedFile, StorageError, not_judged, not_written
from runner.model.moments import now
from runner.model.request import Location
from runner.state.storage.base import in_parallel
from runner.text.phrases import listed, plural
from runner.workspace import open_workspace

# A slow writer could otherwise take a deleted version's number again, below the latest, and be lost.
_YOUNGEST_PRUNED = timedelta(days=1)


def prune(location: Location, keep: int, dry_run: bool) -> CommandResult:
    """Deletes all but each test's newest `keep` versions, and spares the pinned and the young."""
    workspace = open_workspace(location)
    env, cutoff = workspace.settings.env, now() - _YOUNGEST_PRUNED
    deleted: list[dict[str, object]] = []
    answer = CommandResult(env, fields={"dry_run": dry_run, "deleted": deleted})
    for named in every_series(workspace.parse(), workspace.snapshots.catalog()):
        series = named.series
        older = sorted(series.versions)[:-keep]
        doomed = [v for v in older if v != named.pin(env) and series.versions[v].modified < cutoff]
        if not doomed:
            continue
        try:
            workspace.snapshots.read(series, series.latest or 0)  # else the old versions are the only good ones
            in_parallel(partial(workspace.snapshots.delete, series), [] if dry_run else doomed)
        except StorageError as error:
            failed = not_judged if isinstance(error, DamagedFile) else not_written
            answer.findings += failed("not_pruned", f"{named.name} was not pruned. {error}").findings
            continue
        deleted.append({"test": named.name, "versions": doomed})
        verb = "would delete" if dry_run else "deleted"
        answer.parts.append(f"{named.name}: {verb} {plural(len(doomed), 'version')} ({listed(map(str, doomed))}).")
    if not deleted and not answer.findings:
        answer.parts.append("Nothing to prune: every older version is kept, pinned or under a day old.")
    return answer
