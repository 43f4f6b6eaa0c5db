"""`known restore`: makes an older version's rows the newest version."""

from __future__ import annotations

from runner.commands.answer import CommandResult
from runner.commands.known.names import find_series, read_version
from runner.commands.known.writer import Intent, Writer
from runner.model.request import Location
from runner.model.snapshot import Draft, Snapshot
from runner.triage.versions import same_content
from runner.workspace import open_workspace


def restore(location: Location, name: str, version: int, intent: Intent) -> CommandResult:
    """Writes an older version's rows as the newest version."""
    workspace = open_workspace(location)
    writer = Writer(workspace, "restore", intent)
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)
    old = read_version(workspace, named, version)
    draft = Draft(old.header, old.rows)
    # After a later version was deleted, runs wait for someone to write one, even if it equals the latest that is left.
    recorded = workspace.history.latest_results([(old.header.package, old.header.name)]).values()
    highest = max((result["snapshot_latest"] or 0 for result in recorded), default=0)

    def edit(latest: Snapshot | None) -> Draft | None:
        return None if latest and latest.version >= highest and same_content(latest, draft) else draft

    writer.write([(named, edit)], over_damage=True)
    return writer.finish(f"Nothing to restore: the latest version of {named.name} equals version {version}.")
