"""`known list`, `show` and `diff`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import polars as pl

from runner.commands.answer import CommandResult, Grid
from runner.commands.known.names import Named, every_series, find_series, hidden_columns, read_version
from runner.errors import StorageError, bad_input
from runner.model.coverage import COVERAGE_COLUMNS
from runner.model.findings import ExitCode, Finding
from runner.model.request import Location
from runner.model.snapshot import Snapshot
from runner.pipeline.orphans import is_carried_over
from runner.privacy.samples import masked_key
from runner.state.snapshots.store import name_of
from runner.state.storage.base import in_parallel
from runner.text.dates import parse_duration
from runner.text.phrases import listed, plural
from runner.text.rows import describe_row
from runner.triage.known_rows import rows_under
from runner.workspace import Workspace, day_in_force, open_workspace

_MOST_ROWS_SHOWN = 50


def list_snapshots(location: Location, expiring: str | None = None) -> CommandResult:
    """`known list`. With `expiring`, only the tests that have an acceptance that has ended or will within that time."""
    try:
        within = None if expiring is None else parse_duration(expiring)
    except ValueError as error:
        raise bad_input("usage", f"--expiring {error}.") from None
    workspace = open_workspace(location)
    env, today = workspace.settings.env, day_in_force(None, workspace.settings)
    answer = CommandResult(env)

    def entry(named: Named) -> dict[str, Any]:
        version = named.in_force(env)
        snapshot = _read_or_note(workspace, named, version, answer)
        totals = {"copies": None, "oldest": None}
        ends = []
        if snapshot:
            sums = snapshot.rows.select(pl.col("copies").sum(), oldest=pl.col("first_seen").min())
            totals = sums.collect().row(0, named=True)
            ends = snapshot.rows.drop_nulls("until").group_by("until").len("keys").sort("until").collect().to_dicts()
        return {
            "test": name_of(named.series, snapshot.header) if snapshot and not named.test else named.name,
            "table": named.series.table,
            "latest": named.series.latest,
            "pinned": named.pin(env),
            "orphan": named.test is None,
            "renamed": named.test is None and snapshot is not None and is_carried_over(workspace, snapshot),
            "guarantee": snapshot and snapshot.header.guarantee,
            **_version_fields(version, snapshot),
            **totals,
            "ends": ends,
        }

    entries = in_parallel(entry, every_series(workspace.parse(), workspace.snapshots.catalog()))
    entries = [each for each in entries if not each.pop("renamed")]  # its rows are listed under the new name
    if within is not None:
        entries = [e for e in entries if e["ends"] and e["ends"][0]["until"] - today <= within]
    answer.fields["snapshots"] = entries
    rows: list[tuple[object, ...]] = [
        (
            e["test"],
            e["table"],
            e["version"],
            e["keys"],
            e["guarantee"] or "",
            e["oldest"] and e["oldest"].date(),
            listed((f"{end['until']} ({plural(end['keys'], 'key')})" for end in e["ends"]), 2),
            "test is gone" if e["orphan"] else f"pinned; latest is {e['latest']}" if e["pinned"] else "",
        )
        for e in entries
    ]
    header = ("Test", "Table", "Version", "Keys", "Guarantee", "Oldest", "Ends", "Note")
    nothing = f"No test has known failures in {env}" + (f" that end within {expiring}." if expiring else ".")
    answer.parts.append(Grid(header, rows) if rows else nothing)
    return answer


def show(location: Location, name: str, version: int | None, all_rows: bool) -> CommandResult:
    """`known show`."""
    workspace = open_workspace(location)
    env = workspace.settings.env
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)
    answer, numbers = CommandResult(env), sorted(named.series.versions)
    versions = in_parallel(lambda n: _version_fields(n, _read_or_note(workspace, named, n, answer)), numbers)
    cells = [tuple(each[key] for key in ("version", "keys", "operation", "by", "at", "reason")) for each in versions]
    answer.parts.append(Grid(("Version", "Keys", "Operation", "By", "When", "Why"), cells))
    number = version or named.in_force(env)
    answer.fields |= {"test": named.name, "version": number, "pinned": named.pin(env), "versions": versions}
    if version:
        snapshot: Snapshot | None = read_version(workspace, named, version)
    else:
        snapshot = _read_or_note(workspace, named, number, answer)
    if snapshot is not None:
        columns = snapshot.header.identity.columns
        public = snapshot.rows.drop(*COVERAGE_COLUMNS, "watched", "record_time", "acceptances", "old_key", "downstream")
        rows = _listed_rows(public, _masked_columns(workspace, named, snapshot), all_rows)
        answer.fields |= {"key_columns": columns, "rows": rows}
        pinned = ", to which it is pinned," if number == named.pin(env) else ""
        size = plural(snapshot.size, "key")
        answer.parts += ["", f"Version {number} of {named.name}{pinned} holds {size} of ({listed(columns)})."]
        shown: list[tuple[object, ...]] = [
            (
                describe_row(r["key"]) or "(the whole table)",
                r["copies"],
                r["first_seen"].date(),
                r["accepted_by"],
                r["until"],
                r["reason"],
            )
            for r in rows[:_MOST_ROWS_SHOWN]
        ]
        _add_rows(answer, ("Key", "Copies", "First seen", "Accepted by", "Until", "Why"), shown, snapshot.size)
    return answer


def diff(location: Location, name: str, first: int, second: int, all_rows: bool) -> CommandResult:
    """`known diff`."""
    workspace = open_workspace(location)
    named = find_series(workspace.parse(), workspace.snapshots.catalog(), name)
    both = [read_version(workspace, named, version) for version in (first, second)]
    narrow, wide = sorted((snapshot.header.identity.columns for snapshot in both), key=len)
    before, after = (rows_under(s, narrow) if set(narrow) <= set(wide) else s.rows for s in both)
    changes = (
        before.group_by("row_key")
        .agg(before=pl.sum("copies"))
        .join(after.group_by("row_key").agg(after=pl.sum("copies")), on="row_key", how="full", coalesce=True)
        .with_columns(pl.col("before", "after").fill_null(0))
        .filter(pl.col("before") != pl.col("after"))
        .collect()
    )
    private = _masked_columns(workspace, named, *both)
    answer = CommandResult(workspace.settings.env, fields={"test": named.name, "from": first, "to": second})
    added, removed = pl.col("before") == 0, pl.col("after") == 0
    shown: list[tuple[object, ...]] = []
    counts = []
    for word, which in (("added", added), ("removed", removed), ("changed", ~added & ~removed)):
        part = changes.filter(which)
        rows = answer.fields[word] = _listed_rows(part.lazy(), private, all_rows)
        shown += [(word, describe_row(r["key"]), r["before"], r["after"]) for r in rows[:_MOST_ROWS_SHOWN]]
        counts.append(f"{part.height:,} {word}")
    answer.parts.append(f"{named.name}, from version {first} to {second}: {', '.join(counts)}.")
    _add_rows(answer, ("Change", "Key", "Copies before", "Copies after"), shown, changes.height)
    return answer


def _read_or_note(workspace: Workspace, named: Named, version: int, answer: CommandResult) -> Snapshot | None:
    try:
        return workspace.snapshots.read(named.series, version)
    except StorageError as error:
        in_force = version == named.in_force(workspace.settings.env)
        exit_code = ExitCode.NOT_JUDGED if in_force else ExitCode.OK
        answer.findings.append(Finding("unreadable_snapshot", str(error), exit_code=exit_code))
        return None


def _version_fields(version: int, snapshot: Snapshot | None) -> dict[str, object]:
    change = snapshot.change if snapshot else None
    fields = {name: getattr(change, name, None) for name in ("operation", "by", "at", "reason")}
    return {"version": version, "keys": snapshot.size if snapshot else None, **fields}


def _listed_rows(rows: pl.LazyFrame, private: Collection[str], all_rows: bool) -> list[dict[str, Any]]:
    ordered = rows.sort(pl.col("row_key").str.len_bytes(), "row_key")
    records = (ordered if all_rows else ordered.head(_MOST_ROWS_SHOWN)).collect().to_dicts()
    return [{"key": masked_key(record.pop("row_key"), private), **record} for record in records]


def _add_rows(answer: CommandResult, header: tuple[str, ...], shown: list[tuple[object, ...]], total: int) -> None:
    if shown:
        answer.parts.append(Grid(header, shown))
    if total > len(shown):
        answer.parts.append(f"… and {total - len(shown):,} more, which --json writes too.")


def _masked_columns(workspace: Workspace, named: Named, *snapshots: Snapshot) -> set[str]:
    """Only a run follows a mark through SQL. Without one that had today's marks, any column may be personal."""
    test, hidden = named.test, {name for each in snapshots for name in hidden_columns(named, each)}
    if test is None or test.marks_hash is None:
        return hidden
    for result in workspace.history.latest_results([(test.package, test.name)]).values():
        if result["marks_hash"] == test.marks_hash and result["column_kinds"] not in (None, "{}"):
            return hidden.union(result["pii_columns"])
    public = {name for name, column in test.table.columns.items() if column.is_public} if test.table else set()
    keys = {name for each in snapshots for name in (*each.header.identity.columns, *each.header.key_kinds)}
    return hidden | (keys - public)
