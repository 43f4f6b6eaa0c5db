"""`known restore`: makes an older version's rows the newest version."""

from __future__ import annotations

from runner.commands.answer import Answer
from runner.commands.known.names import find_series, read_version
from runner.commands.known.writer import Intent, Writer
from runner.model.request import Location
from runner.model.snapshot import Draft
from runner.triage.versions import same_content
from runner.workspace import open_workspace


def restore(location: Location, name: str, version: int, intent: Intent) -> Answer:
    """Writes an older version's rows as the newest version."""
    workspace = open_workspace(location)
    writer = Writer(workspace, "restore", intent)
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)
    old = read_version(workspace, named, version)
    draft = Draft(old.header, old.rows)
    writer.write([(named, lambda latest: None if latest and same_content(latest, draft) else draft)], over_damage=True)
    return writer.finish(f"Nothing to restore: the latest version of {named.name} equals version {version}.")
