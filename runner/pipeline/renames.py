"""Carries a renamed test's known rows, alert memory and history over to its new names, once in each environment.

What is stored under a former name is copied and left in place, so a job that still has the old code goes on working.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import polars as pl

from runner.alerts.concerns import ConcernKind
from runner.alerts.decision import Memory
from runner.errors import StorageError
from runner.model.coverage import COVERAGE_COLUMNS
from runner.model.findings import Finding, notice, state_write_failed
from runner.model.moments import now
from runner.model.project import DataTest, Project, Renames
from runner.model.snapshot import Change, Draft, Snapshot
from runner.pipeline import provenance
from runner.state.alert_memory import Slot, concern_id
from runner.state.history.renames import Rename, former_names
from runner.state.history.store import History
from runner.state.history.tables import FIXED_ROWS, RESULTS
from runner.state.snapshots.store import Series, partition_of, series_of
from runner.state.storage.base import in_parallel
from runner.triage.coverage import coverages_in
from runner.triage.renames import carried_over, is_one_to_one, renamed_identity, renamed_keys, without_rules
from runner.triage.versions import merged, pin_of, same_content, version_in_force, without_keys_of
from runner.workspace import Workspace

_RENAME = "rename"
_RUNS_SEARCHED = 200


def carry_over(workspace: Workspace, project: Project, run_id: str) -> list[Finding]:
    """Records the renames in the history last, so that the next run repeats a carry-over that was cut short."""
    declared = [test for test in project.tests if test.enabled and test.renames != Renames()]
    try:
        recorded = workspace.history.renames if declared else []
        gone = former_names(recorded)
        due = [test for each in declared if (test := _not_yet_recorded(each, recorded, gone)).renames != Renames()]
        if not due:
            return []
        catalog, slots = workspace.snapshots.catalog(), workspace.memories.slots()
        by = provenance.actor(workspace.settings.project_dir)
        fixes = recorded_fixes(workspace.history, [test for test in due if test.former_names])
        notices = in_parallel(lambda t: _carry_known_rows(workspace, t, catalog, fixes, by, t.key in gone), due)
        in_parallel(lambda test: _carry_memory(workspace, test, slots), due)
        workspace.history.add_renames(_as_records(due, run_id))
    except StorageError as error:
        message = f"The known rows and alerts of renamed tests were not carried over; the next run tries again. {error}"
        return [state_write_failed(message)]
    return list(filter(None, notices))


def recorded_fixes(history: History, tests: Sequence[DataTest]) -> pl.DataFrame:
    """The rows that recent runs of these tests proved fixed, with what each of those runs looked at."""
    ids, named = ["run_id", "package", "test_name"], pl.col("test_name").is_in([test.name for test in tests])
    batches = history.results(history.run_ids()[-_RUNS_SEARCHED:], named, lenient=True) if tests else ()
    results = pl.concat([history.read(RESULTS, []), *batches]).filter(pl.col("fixes") != "[]")
    fixed = history.read(FIXED_ROWS, list(set(results["run_id"])), lambda rows: rows.filter(named), lenient=True)
    return fixed.join(results.select(*ids, *COVERAGE_COLUMNS), on=ids)


def still_due(workspace: Workspace, test: DataTest, own: Series, draft: Draft, fixes: pl.DataFrame) -> Draft:
    """A former name's rows, without those that have been accepted, revoked or fixed under the present one."""
    fixed = fixes.lazy().filter(package=test.package, test_name=test.name).join(draft.rows, on="row_key", suffix="_old")
    settled, own = [fixed.filter(pl.col("fixed_at") > pl.col("accepted_at"))], workspace.snapshots.relisted(own)
    for number in sorted(own.versions, reverse=True):
        version = workspace.snapshots.read(own, number)
        if version.change.operation == "move" and not version.size:  # the earlier rows left, and may now come back
            break
        settled.append(version.rows)
    return without_keys_of(draft, pl.concat(rows.select("row_key", *COVERAGE_COLUMNS) for rows in settled))


def _not_yet_recorded(test: DataTest, recorded: Sequence[Rename], gone: Mapping[str, datetime]) -> DataTest:
    """The test with only the renames that no run has carried out, since a former name may have been reused."""
    names = {test.name, *test.former_names}
    own = [rename for rename in recorded if names.intersection(rename.tests.values())]
    columns = dict(test.renames.columns.items() - {pair for rename in own for pair in rename.columns.items()})
    tables = dict(test.renames.tables.items() - {pair for rename in own for pair in rename.tables.items()})
    tests = tuple(former for former in test.renames.tests if former.key not in gone or former.key == test.key)
    is_due = columns or tables or any(former.key != test.key for former in tests)
    return replace(test, renames=Renames(tests, columns, tables) if is_due else Renames())


def _carry_known_rows(
    workspace: Workspace,
    test: DataTest,
    catalog: Mapping[str, Series],
    fixes: pl.DataFrame,
    by: str,
    is_renamed_back: bool,
) -> Finding | None:
    env, store, own = workspace.settings.env, workspace.snapshots, series_of(test, catalog)
    others = [catalog[name] for name in set(map(partition_of, test.renames.tests)) - {own.test} if name in catalog]
    source = max(others, key=lambda series: series.versions[series.latest or 0].modified, default=own)
    if not source.latest or not test.can_have_snapshot:
        return None
    if source is not own and own.latest and not is_renamed_back:
        # Rows that were carried over before may have been fixed or revoked since.
        source = own if store.read(own, min(own.versions)).change.operation == _RENAME else source
    number = version_in_force(test, env, source.latest)
    old = store.read(source, number if number in source.versions else max(source.versions))

    def edit(latest: Snapshot | None) -> Draft | None:
        draft = carried_over(latest if latest and source is own and not pin_of(test, env) else old, test)
        if source is not own and not is_renamed_back:  # the test may have run before its rename was declared
            return merged(latest, still_due(workspace, test, own, draft, fixes))
        return None if latest and same_content(latest, draft) else draft

    change = Change(_RENAME, by, now(), f"Renamed from {old.header.name}" if source is not own else "Renamed")
    # It keeps its number, so that a pin still holds.
    version = store.append(own, change, edit, first=old.version)
    # The versions after a pinned one follow it, for when the pin is moved or removed.
    for later in sorted(each for each in source.versions if version and pin_of(test, env) and each > old.version):
        store.append(own, change, partial(lambda draft, _: draft, carried_over(store.read(source, later), test)))
    if version and pin_of(test, env) not in (None, version):
        message = f"{test.name} is pinned in {env}. Its renamed rows are version {version}: move the pin to that."
        return notice("pinned", message, test.file)
    return None


def _carry_memory(workspace: Workspace, test: DataTest, slots: set[Slot]) -> None:
    """A topic that has heard of the test under its new name keeps that memory."""
    for kind in ConcernKind:
        concern = concern_id(kind.key(test.key))
        for each in (test, *test.renames.tests):
            found = [slot for slot in slots if slot.concern == concern_id(kind.key(each.key))]
            for slot in found:
                if memory := workspace.memories.read(slot):
                    workspace.memories.write(Slot(slot.topic, concern), _renamed_memory(memory, test))
            if found:
                break


def _renamed_memory(memory: Memory, test: DataTest) -> Memory:
    columns = test.renames.columns if is_one_to_one(test.renames.columns, memory.identity.columns) else {}
    told = memory.told.with_columns(
        renamed_keys(pl.col("row_key"), columns), without_rules(coverages_in(memory.told.lazy()))
    )
    kinds = {columns.get(name, name): kind for name, kind in memory.key_kinds.items()}
    identity = renamed_identity(memory.identity, columns)
    return replace(memory, told=told, label=memory.label and test.name, identity=identity, key_kinds=kinds)


def _as_records(tests: Sequence[DataTest], run_id: str) -> list[Rename]:
    """One for all the tests that have the same tables and columns renamed."""
    names: dict[tuple[tuple[tuple[str, str], ...], ...], dict[str, str]] = defaultdict(dict)
    for test in tests:
        changes = tuple(tuple(sorted(each.items())) for each in (test.renames.tables, test.renames.columns))
        names[changes] |= {f"{each.package}.{each.name}": test.name for each in (test, *test.renames.tests)}
    return [Rename(run_id, its, dict(tables), dict(columns)) for (tables, columns), its in names.items()]
