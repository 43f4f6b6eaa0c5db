"""`known revoke`, `restore`, `copy`, `move` and `prune`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import polars as pl

from runner.errors import DamagedFile, Fault, StorageError, bad_input, not_judged, not_written
from runner.identity.keys import key_fields
from runner.identity.privacy import private_columns
from runner.identity.selectors import match_keys, not_found, parse_key, read_keys_file
from runner.manage.answer import Answer
from runner.manage.naming import Named, every_series, find_series, find_test
from runner.manage.writing import Edit, Intent, Writer, same_content
from runner.model.findings import notice
from runner.model.project import DataTest
from runner.model.request import Location
from runner.model.snapshot import Draft, Snapshot, Subject
from runner.model.words import KeySource
from runner.phrases import listed, plural
from runner.snapshots.store import Series, series_of
from runner.storage.base import in_parallel
from runner.workspace import Workspace, now, open_workspace

# A slow writer could otherwise take a deleted version's number again, below the latest, and be lost.
_YOUNGEST_PRUNED = timedelta(days=1)


def revoke(location: Location, name: str, keys: Sequence[str], keys_file: Path | None, intent: Intent) -> Answer:
    """With no keys, it is all of them."""
    workspace = open_workspace(location)
    writer, typed = Writer(workspace, "revoke", intent), [parse_key(key) for key in keys]
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)

    def edit(latest: Snapshot | None) -> Draft | None:
        if latest is None or (not typed and keys_file is None):
            return _emptied(latest)
        kinds = latest.subject.key_kinds
        selectors = typed + (read_keys_file(keys_file, kinds) if keys_file else [])
        rows = latest.rows.collect()
        matched, missed = match_keys(rows["row_key"], kinds, selectors, workspace.settings.timezone)
        if missed:
            raise Fault(*not_found(missed, hidden_columns(named, latest), f"in the snapshot of {named.name}"))
        return Draft(latest.subject, rows.filter(~matched).lazy())

    writer.write([(named, edit)])
    return writer.finish(f"Nothing to revoke: the snapshot of {named.name} is empty.")


def restore(location: Location, name: str, version: int, intent: Intent) -> Answer:
    workspace = open_workspace(location)
    writer = Writer(workspace, "restore", intent)
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)
    old = read_version(workspace, named, version)
    draft = Draft(old.subject, old.rows)
    writer.write([(named, lambda latest: None if latest and same_content(latest, draft) else draft)], over_damage=True)
    return writer.finish(f"Nothing to restore: the latest version of {named.name} equals version {version}.")


def copy(
    location: Location, source_env: str, target_env: str, names: Sequence[str], yes: bool, intent: Intent
) -> Answer:
    source, target = (open_workspace(replace(location, env=env)) for env in (source_env, target_env))
    if source_env == target_env:
        raise bad_input("usage", "--from and --to name the same environment.")
    if target.settings.deliver and not yes and not intent.dry_run:
        message = f"'{target_env}' sends alerts, and this would change which rows it is silent about. Add --yes."
        raise bad_input("usage", message)
    writer = Writer(target, "copy", intent, f"Copied from {source_env}")
    theirs, ours = source.snapshots.catalog(), target.snapshots.catalog()
    if not theirs and not source.settings.is_configured:  # a typo here would empty every snapshot of the target
        raise bad_input("unknown_environment", f"'{source_env}' is not in the config and has no state. Check --from.")
    if not theirs:
        message = f"{source_env} has no snapshots in {source.settings.state}. If it should, check its `state`."
        writer.answer.findings.append(notice("nothing_to_copy", message))
    project, both = target.parse(), {**ours, **theirs}  # a CI job may lack the source's credentials
    chosen = [find_series(project, both, name) for name in names] or every_series(project, both)

    def edit_for(named: Named) -> Edit:
        def edit(latest: Snapshot | None) -> Draft | None:
            series = theirs.get(named.series.test)
            if series is None:
                return _emptied(latest)
            in_force = source.snapshots.read(series, named.pin(source_env) or series.latest or 0)
            draft = Draft(in_force.subject, in_force.rows)
            return None if latest and same_content(latest, draft) else draft

        return edit

    def in_target(named: Named) -> Named:
        return replace(named, series=ours.get(named.series.test) or Series(named.series.table, named.series.test))

    writer.write([(in_target(named), edit_for(named)) for named in chosen], over_damage=True)
    return writer.finish(f"Nothing to copy: {target_env} already has the snapshots of {source_env}.")


def move(location: Location, old_name: str, new_name: str, intent: Intent) -> Answer:
    workspace = open_workspace(location)
    writer = Writer(workspace, "move", intent, f"Moved from {old_name} to {new_name}")
    project, catalog = workspace.parse(), workspace.snapshots.catalog()
    old, test = find_series(project, catalog, old_name), find_test(project, new_name)
    new = Named(test.handle, series_of(test, catalog), test)
    if new.series.test == old.series.test or not test.can_have_snapshot:
        raise bad_input("usage", f"{new_name} can't take the snapshot. Name another data test, whose name is its own.")
    newest = read_version(workspace, old, old.series.latest or 0)
    # Under a pin, the later versions hold rows that nobody has put in force.
    pin = new.pin(workspace.settings.env)
    moved = (
        read_version(workspace, old, pin)
        if pin and pin in old.series.versions and new.series.latest is None
        else newest
    )
    subject, rows = _for_test(moved, test)

    def take(latest: Snapshot | None) -> Draft | None:
        if latest is None or not latest.size:
            return Draft(subject, rows)
        if latest.subject.identity.columns != subject.identity.columns:
            message = f"{new_name} has known rows with other key columns. Revoke them first, or leave them."
            raise bad_input("snapshot_mismatch", message)
        merged = pl.concat([latest.rows, rows]).sort("copies", maintain_order=True)
        draft = Draft(subject, merged.unique("row_key", keep="last").collect().lazy())
        return None if same_content(latest, draft) else draft

    def leave(latest: Snapshot | None) -> Draft | None:
        if latest is not None and latest.version != newest.version:
            raise bad_input("snapshot_changed", f"{old_name} changed while it was being moved. Run this again.")
        return _emptied(latest)

    # In this order, a move that is cut short loses nothing and can be run again.
    if newest.size and writer.write([(new, take)]):
        writer.write([(old, leave)])
    return writer.finish(f"Nothing to move: the snapshot of {old_name} is empty.")


def _for_test(snapshot: Snapshot, test: DataTest) -> tuple[Subject, pl.LazyFrame]:
    subject = replace(snapshot.subject, package=test.package, name=test.name, arguments_hash=test.arguments_hash)
    subject, identity = replace(subject, generic=test.generic, column=test.column), subject.identity
    if identity.source is not KeySource.BUILT_IN or not test.column or identity.columns == (test.column,):
        return subject, snapshot.rows
    # The key of a built-in test is named after its column, and that was renamed.
    keys = key_fields(pl.col("row_key"), identity.columns).struct.rename_fields([test.column]).struct.json_encode()
    renamed = replace(
        subject,
        identity=replace(identity, columns=(test.column,)),
        key_kinds=dict.fromkeys([test.column], subject.key_kinds[identity.columns[0]]),
        pii_columns=(test.column,) if subject.pii_columns else (),
    )
    return renamed, snapshot.rows.with_columns(row_key=keys)


def prune(location: Location, keep: int, dry_run: bool) -> Answer:
    workspace = open_workspace(location)
    env, cutoff = workspace.settings.env, now() - _YOUNGEST_PRUNED
    deleted: list[dict[str, object]] = []
    answer = Answer(env, fields={"dry_run": dry_run, "deleted": deleted})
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


def read_version(workspace: Workspace, named: Named, version: int) -> Snapshot:
    if version not in named.series.versions:
        versions = listed(map(str, sorted(named.series.versions, reverse=True)))
        raise bad_input("unknown_version", f"{named.name} has no version {version}. It has {versions}.")
    return workspace.snapshots.read(named.series, version)


def hidden_columns(named: Named, snapshot: Snapshot) -> set[str]:
    """Those that were personal data when the rows were accepted, and those that are now."""
    now_private = private_columns(named.test, snapshot.subject.identity.columns) if named.test else ()
    return {*snapshot.subject.pii_columns, *now_private}


def _emptied(latest: Snapshot | None) -> Draft | None:
    return Draft(latest.subject, latest.rows.clear()) if latest and latest.size else None
