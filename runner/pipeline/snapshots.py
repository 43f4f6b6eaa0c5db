"""A run's use of the snapshots: reading them before the tests, and shrinking them after."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from runner.errors import StorageError
from runner.model.data_test import DataTest
from runner.model.findings import ExitCode, Finding, notice
from runner.model.judgement import Judgement
from runner.model.project import Project
from runner.model.snapshot import Change, Snapshot
from runner.model.stored_names import slug
from runner.pipeline.state import Run
from runner.rules.shrink import apply_shrink
from runner.state.history.tables import RUNS, start_of
from runner.state.snapshots.store import Series, name_of, partition_of, series_of
from runner.storage.base import in_parallel
from runner.text.phrases import nearest, plural
from runner.workspace import Workspace


def read_snapshots(run: Run, workspace: Workspace, tests: Sequence[DataTest]) -> None:
    try:
        run.catalog = workspace.snapshots.catalog()
    except StorageError as error:
        message = f"The snapshots could not be listed, so no row counts as known. {error}"
        run.findings.append(Finding("unreadable_snapshot", message, exit_code=ExitCode.NOT_JUDGED))
        run.unreadable = {test.unique_id for test in tests}
        return

    def read(test: DataTest) -> Finding | None:
        series, pin = series_of(test, run.catalog), test.meta.pins.get(workspace.settings.env)
        try:
            run.snapshots[test.unique_id] = workspace.snapshots.read(series, pin or series.latest or 0)
        except StorageError as error:
            run.unreadable.add(test.unique_id)
            show = workspace.settings.command("known", "show", test.handle)
            step = "Correct meta.known_failures.pin" if pin else "If it is damaged, `known restore` an older version"
            message = f"No row of {test.name} counts as known. {error} {step}; this lists them: {show}"
            return Finding("unreadable_snapshot", message, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)
        return None

    stored = [
        test
        for test in tests
        if test.can_have_snapshot and (partition_of(test) in run.catalog or workspace.settings.env in test.meta.pins)
    ]
    run.findings += filter(None, in_parallel(read, stored))


def note_orphans(run: Run, workspace: Workspace, project: Project) -> None:
    owned = {partition_of(test) for test in project.tests}
    unclaimed = [t for t in project.tests if t.enabled and t.can_have_snapshot and partition_of(t) not in run.catalog]

    def orphan(series: Series) -> Finding | None:
        with suppress(StorageError):  # it forgives nothing either way
            snapshot = workspace.snapshots.read(series, series.latest or 0)
            if snapshot.size:
                return _orphan_notice(workspace, project, series, snapshot, unclaimed)
        return None

    run.findings += filter(None, in_parallel(orphan, [s for name, s in run.catalog.items() if name not in owned]))


def _orphan_notice(
    workspace: Workspace, project: Project, series: Series, snapshot: Snapshot, unclaimed: list[DataTest]
) -> Finding:
    header, command = snapshot.header, workspace.settings.command
    old, siblings = name_of(series, header), _tests_at(workspace, snapshot.change.at)
    if f"{header.package}.{header.name}" not in siblings:
        siblings = set()
    # A test that stood beside the old one is not its successor.
    alike = [test for test in unclaimed if test.generic == header.generic and test.key not in siblings]
    on_table = [test for test in alike if slug(test.table_name) == series.table]
    on_column = [test for test in on_table if test.column == header.column]
    name = nearest(header.name, (test.name for test in on_column or on_table or alike))
    successor = next((test for test in alike if test.name == name), on_column[0] if len(on_column) == 1 else None)
    if successor:
        step = f"If it is now {successor.name}: {command('known', 'move', old, successor.handle)}"
    else:
        step = f"If it is gone for good: {command('known', 'revoke', old, '--all', '--reason', 'WHY')}"
    held = plural(snapshot.size, "known key")
    return notice("orphan_snapshot", f"{old} has {held}, and is no longer a test of {project.name}. {step}")


def _tests_at(workspace: Workspace, moment: datetime) -> set[str]:
    earlier = [run_id for run_id in workspace.history.run_ids() if start_of(run_id) <= moment]
    runs = workspace.history.read(RUNS, earlier[-1:], lenient=True)
    return set(runs["project_tests"].explode().drop_nulls())


def shrink_snapshots(run: Run, workspace: Workspace, change: Change) -> None:
    def shrink(judgement: Judgement) -> Finding | None:
        test, planned = judgement.test, judgement.shrink
        assert planned is not None
        try:
            version = workspace.snapshots.append(
                series_of(test, run.catalog),
                change,
                lambda latest: apply_shrink(planned, latest, run.snapshots[test.unique_id]),
            )
        except StorageError as error:
            message = f"The fixed rows of {test.name} are still in its snapshot; the next run tries again. {error}"
            return Finding("state_write_failed", message, exit_code=ExitCode.NOT_WRITTEN)
        if version is not None:
            run.written[test.unique_id] = version
        return None

    run.findings += filter(None, in_parallel(shrink, [j for j in run.judgements if j.shrink is not None]))
