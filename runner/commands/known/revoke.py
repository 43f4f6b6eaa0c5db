"""`known revoke`: takes keys out of a snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from runner.commands.answer import CommandResult
from runner.commands.known.names import find_series, hashed_columns, hidden_columns
from runner.commands.known.writer import Intent, Writer
from runner.errors import Fault
from runner.identity.selectors import match_keys, not_found, parse_key, read_keys_file
from runner.model.request import Location
from runner.model.snapshot import Draft, Snapshot
from runner.triage.versions import emptied
from runner.workspace import open_workspace


def revoke(location: Location, name: str, keys: Sequence[str], keys_file: Path | None, intent: Intent) -> CommandResult:
    """With no keys, it is all of them."""
    workspace = open_workspace(location)
    writer, typed = Writer(workspace, "revoke", intent), [parse_key(key) for key in keys]
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)

    def edit(latest: Snapshot | None) -> Draft | None:
        if latest is None or (not typed and keys_file is None):
            return emptied(latest)
        kinds = latest.header.key_kinds
        selectors = typed + (read_keys_file(keys_file, kinds) if keys_file else [])
        rows = latest.rows.collect()
        hashed, secret_id = hashed_columns(latest.header), latest.header.identity.secret_id
        hasher = workspace.secrets.by_id(secret_id) if hashed and secret_id else None
        matched, missed = match_keys(rows["row_key"], kinds, selectors, workspace.settings.timezone, hashed, hasher)
        if missed:
            raise Fault(*not_found(missed, hidden_columns(named, latest), f"among the known rows of {named.name}"))
        return Draft(latest.header, rows.filter(~matched).lazy())

    writer.write([(named, edit)])
    return writer.finish(f"Nothing to revoke: {named.name} has no known rows.")
