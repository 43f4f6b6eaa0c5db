"""`known move`: gives a renamed test the snapshot of its old name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from runner.commands.answer import Answer
from runner.commands.known.names import Named, find_series, find_test, read_version
from runner.commands.known.writer import Intent, Writer
from runner.errors import bad_input
from runner.identity.keys import key_fields
from runner.model.project import DataTest
from runner.model.request import Location
from runner.model.rows import KeySource, RowIdentity
from runner.model.snapshot import Draft, Header, Snapshot
from runner.state.snapshots.store import series_of
from runner.triage.coverage import coverages_in, found_in, is_same_data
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
        theirs, identity = latest.header, header.identity
        is_alike = (theirs.old_key, theirs.hashed_watched) == (header.old_key, header.hashed_watched)
        if replace(theirs.identity, source=identity.source) != identity or not is_alike:
            message = f"{new_name} has known rows with other key columns. Revoke them first, or leave them."
            raise bad_input("snapshot_mismatch", message)
        # Of a key that both have, the row with more copies stays: one for each tenant, and each measure's window.
        merged = pl.concat([latest.rows, rows]).sort("copies", maintain_order=True)
        every = coverages_in(merged)
        data = (pl.when(found_in(every, partial(is_same_data, identity, each))).then(n) for n, each in enumerate(every))
        merged = merged.with_columns(data=pl.coalesce(data)).unique(["row_key", "old_key", "data"], keep="last")
        draft = Draft(header, merged.drop("data").collect().lazy())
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
    if old.column != test.column:  # the values are stored under the column's name, so the next run stores them afresh
        rows = rows.with_columns(watched=pl.lit(None, pl.String))
    # The next run stores the rule afresh too. A measure whose arguments were edited keeps its own, and so is new.
    if (old.column, old.table) != (test.column, test.table_name) or not old.identity.measured:
        blank = {e.window: replace(e.filters, rule="").to_json() for e in snapshot.coverages if e.filters}
        rows = rows.with_columns(pl.col("slice_window").replace(blank)) if blank else rows
    if not (old.column and test.column):
        return header, rows
    names = {old.column: test.column}
    identity, rows = _with_renamed_value(old.identity, rows, ~HAS_OLD_KEY, names)
    old_key, rows = _with_renamed_value(old.old_key, rows, HAS_OLD_KEY, names) if old.old_key else (None, rows)
    if (identity, old_key) != (old.identity, old.old_key):
        kinds = {names.get(name, name): kind for name, kind in old.key_kinds.items()}
        header = replace(header, key_kinds=kinds, pii_columns=_renamed(old.pii_columns, names))
    return replace(header, identity=identity, old_key=old_key), rows


def _with_renamed_value(
    identity: RowIdentity, rows: pl.LazyFrame, which: pl.Expr, names: Mapping[str, str]
) -> tuple[RowIdentity, pl.LazyFrame]:
    """A tested value is in the key under its column's name, so it follows that column to its new name."""
    columns = _renamed(identity.columns, names)
    is_value = identity.source in (KeySource.BUILT_IN, KeySource.SHAPE)
    if not is_value or columns == identity.columns or len(set(columns)) < len(columns):
        return identity, rows
    fields = key_fields(pl.col("row_key"), identity.columns).struct.rename_fields(columns)
    keys = pl.struct(fields.struct.field(name) for name in sorted(columns)).struct.json_encode()
    values, hashed = _renamed(identity.value_columns, names), tuple(sorted(_renamed(identity.hashed, names)))
    identity = replace(identity, columns=tuple(sorted(columns)), value_columns=values, hashed=hashed)
    return identity, rows.with_columns(row_key=pl.when(which).then(keys).otherwise("row_key"))


def _renamed(columns: Iterable[str], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(names.get(name, name) for name in columns)
