"""`known move`: gives a renamed test the snapshot of its old name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from runner.commands.answer import Answer
from runner.commands.known.names import Named, find_series, find_test, read_version
from runner.commands.known.writer import Intent, Writer
from runner.errors import bad_input
from runner.identity.keys import key_fields
from runner.model.project import DataTest
from runner.model.request import Location
from runner.model.rows import KeySource
from runner.model.snapshot import Draft, Header, Snapshot
from runner.state.snapshots.store import series_of
from runner.triage.known_rows import HAS_OLD_KEY
from runner.triage.versions import emptied, same_content
from runner.workspace import open_workspace


def move(location: Location, old_name: str, new_name: str, intent: Intent) -> Answer:
    """Adds the old name's known rows to the new test, and then empties the old snapshot."""
    workspace = open_workspace(location)
    writer = Writer(workspace, "move", intent, f"Moved from {old_name} to {new_name}")
    project, catalog = workspace.parse(), workspace.snapshots.catalog()
    old, test = find_series(project, catalog, old_name), find_test(project, new_name)
    new = Named(test.handle, series_of(test, catalog), test)
    if new.series.test == old.series.test or not test.can_have_snapshot:
        raise bad_input("usage", f"{new_name} can't have known rows. Name another data test, whose name is its own.")
    newest = read_version(workspace, old, old.series.latest or 0)
    # Under a pin, the later versions hold rows that nobody has put in force.
    pin = new.pin(workspace.settings.env)
    moved = (
        read_version(workspace, old, pin)
        if pin and pin in old.series.versions and new.series.latest is None
        else newest
    )
    header, rows = _for_test(moved, test)

    def take(latest: Snapshot | None) -> Draft | None:
        if latest is None or not latest.size:
            return Draft(header, rows)
        if replace(latest.header.identity, source=header.identity.source) != header.identity:
            message = f"{new_name} has known rows with other key columns. Revoke them first, or leave them."
            raise bad_input("snapshot_mismatch", message)
        merged = pl.concat([latest.rows, rows]).sort("copies", maintain_order=True)
        draft = Draft(header, merged.unique("row_key", keep="last").collect().lazy())
        return None if same_content(latest, draft) else draft

    def leave(latest: Snapshot | None) -> Draft | None:
        if latest is not None and latest.version != newest.version:
            raise bad_input("snapshot_changed", f"{old_name} changed while it was being moved. Run this again.")
        return emptied(latest)

    # In this order, a move that is cut short loses nothing and can be run again.
    if newest.size and writer.write([(new, take)]):
        writer.write([(old, leave)])
    return writer.finish(f"Nothing to move: {old_name} has no known rows.")


def _for_test(snapshot: Snapshot, test: DataTest) -> tuple[Header, pl.LazyFrame]:
    old = snapshot.header
    header = replace(old, package=test.package, name=test.name, arguments_hash=test.arguments_hash)
    header = replace(header, generic=test.generic, column=test.column, table=test.table_name)
    rows = snapshot.rows
    if (old.column, old.table) != (test.column, test.table_name):
        # The rule's columns have other names now, so the next run stores the rule and the watched values afresh.
        rows = rows.with_columns(watched=pl.lit(None, pl.String), slice_window=pl.lit(None, pl.String))
    is_value = old.identity.source in (KeySource.BUILT_IN, KeySource.SHAPE) and old.column in old.identity.columns
    if not is_value or not test.column or test.column in old.identity.columns:
        return header, rows

    # A tested value is in the key under its column's name, and that column was renamed.
    def renamed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(test.column if name == old.column and test.column else name for name in names)

    columns, identity = renamed(old.identity.columns), old.identity
    fields = key_fields(pl.col("row_key"), identity.columns).struct.rename_fields(columns)
    keys = pl.struct(fields.struct.field(name) for name in sorted(columns)).struct.json_encode()
    header = replace(
        header,
        identity=replace(
            identity,
            columns=tuple(sorted(columns)),
            value_columns=renamed(identity.value_columns),
            hashed=renamed(identity.hashed),
        ),
        key_kinds=dict(zip(renamed(old.key_kinds), old.key_kinds.values(), strict=True)),
        pii_columns=renamed(old.pii_columns),
    )
    return header, rows.with_columns(row_key=pl.when(HAS_OLD_KEY).then("row_key").otherwise(keys))
