"""A run's use of the snapshots: reading them before the tests, and revising them after."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from runner.errors import StorageError
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import ExitCode, Finding, state_write_failed
from runner.model.moments import now
from runner.model.project import DataTest
from runner.model.snapshot import Change, Snapshot
from runner.model.stored_names import slug
from runner.pipeline import provenance
from runner.pipeline.run import EvaluatedTest, Run
from runner.state.history.tables import RESULTS
from runner.state.snapshots.store import Series, partition_of, series_of
from runner.state.storage.base import in_parallel
from runner.text.shell import REASON_PLACEHOLDER
from runner.triage.evidence import LOWERED, Suppressions
from runner.triage.versions import pin_of, revised, version_in_force
from runner.workspace import Workspace


@dataclass(frozen=True)
class Snapshots:
    """The snapshots as they stood before the tests started. All after `findings` go by the tests' unique ids."""

    catalog: Mapping[str, Series] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    in_force: Mapping[str, Snapshot] = field(default_factory=dict)
    unreadable: frozenset[str] = frozenset()
    # The highest version that each is known to have had.
    latest: Mapping[str, int] = field(default_factory=dict)
    # As JSON, the rows that an earlier run found fixed and could not take out.
    unsaved_fixes: Mapping[str, str] = field(default_factory=dict)

    def suppressions_of(self, test: DataTest, exceptions: Sequence[ExceptionRule]) -> Suppressions:
        found = Suppressions(exceptions, self.in_force.get(test.unique_id), test.unique_id in self.unreadable)
        if unsaved := self.unsaved_fixes.get(test.unique_id):
            rows = pl.read_json(unsaved.encode(), schema={**LOWERED, "accepted_at": pl.Int64})
            return replace(found, unsaved_fixes=rows.cast(LOWERED))
        return found


def read_snapshots(workspace: Workspace, tests: Sequence[DataTest]) -> Snapshots:
    """A fault costs only the tests whose snapshots it may hide."""
    env, tests = workspace.settings.env, [test for test in tests if test.can_have_snapshot]
    try:
        catalog, unlisted = workspace.snapshots.survey()
    except StorageError as error:
        return Snapshots(
            findings=(_unlisted("The known rows", error),), unreadable=frozenset(t.unique_id for t in tests)
        )
    hidden = _in_unlisted_folders(workspace, [t for t in tests if partition_of(t) not in catalog], unlisted)

    def read(test: DataTest) -> Snapshot | Finding:
        series = series_of(test, catalog)
        try:
            return workspace.snapshots.read(series, version_in_force(test, env, series.latest))
        except StorageError as error:
            show = workspace.settings.command("known", "show", test.handle)
            step = "If it is damaged, `known restore` an older version"
            step = "Correct meta.known_failures.pin" if pin_of(test, env) else step
            message = f"No row of {test.name} counts as known. {error} {step}; this lists them: {show}"
            return Finding("unreadable_snapshot", message, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)

    stored = [t for t in tests if t.unique_id not in hidden and (partition_of(t) in catalog or pin_of(t, env))]
    last_results = _last_results(workspace, stored)
    for test, result in last_results:
        if (result["snapshot_latest"] or 0) > (series_of(test, catalog).latest or 0):
            with suppress(StorageError):  # another run may have written it since the listing
                catalog[partition_of(test)] = workspace.snapshots.relisted(series_of(test, catalog))
    found = dict(zip((test.unique_id for test in stored), in_parallel(read, stored), strict=True))
    latest, unsaved = {}, {}
    for test, result in last_results:
        snapshot, listed = found[test.unique_id], series_of(test, catalog).latest or 0
        recorded, started = result["snapshot_latest"] or 0, workspace.history.order.start_of(result["run_id"])
        # If someone has written a version since, as with `known restore`, they have dealt with the deletion.
        is_answered = isinstance(snapshot, Snapshot) and snapshot.change.at > started
        if isinstance(snapshot, Snapshot) and snapshot.change.operation == "rename":  # a carry-over deals with nothing
            is_answered &= len(series_of(test, catalog).versions) > 1
        if recorded > listed and not is_answered and not pin_of(test, env):
            found[test.unique_id], latest[test.unique_id] = _deleted(workspace, test, recorded, listed), recorded
        if result["unsaved_fixes"]:
            unsaved[test.unique_id] = result["unsaved_fixes"]
    faults = {unique_id: each for unique_id, each in found.items() if isinstance(each, Finding)}
    return Snapshots(
        catalog,
        (*(_unlisted(f"The known rows of {table}", error) for table, error in unlisted.items()), *faults.values()),
        {unique_id: each for unique_id, each in found.items() if isinstance(each, Snapshot)},
        frozenset({*hidden, *faults}),
        {test.unique_id: series_of(test, catalog).latest or 0 for test in stored} | latest,
        unsaved,
    )


def _last_results(workspace: Workspace, tests: Sequence[DataTest]) -> list[tuple[DataTest, Mapping[str, Any]]]:
    """What the history recorded of each test's snapshot. A history that can't be read checks nothing."""
    with suppress(StorageError):
        results = workspace.history.latest_results([(test.package, test.name) for test in tests]) if tests else {}
        return [(test, results[test.package, test.name]) for test in tests if (test.package, test.name) in results]
    return []


def _deleted(workspace: Workspace, test: DataTest, recorded: int, listed: int) -> Finding:
    restore = ("known", "restore", test.handle, "--version", str(listed), "--reason", REASON_PLACEHOLDER)
    message = (
        f"No row of {test.name} counts as known: version {recorded} of its known rows has been deleted, and version "
        f"{listed} may hold rows that were fixed or revoked since. Put the file back, or go on from the older version: "
        f"{workspace.settings.command(*restore)}"
    )
    return Finding("unreadable_snapshot", message, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)


def _unlisted(which: str, error: StorageError) -> Finding:
    message = f"{which} could not be listed, so none of them is forgiven. {error}"
    return Finding("unreadable_snapshot", message, exit_code=ExitCode.NOT_JUDGED)


def _in_unlisted_folders(workspace: Workspace, tests: Sequence[DataTest], unlisted: Collection[str]) -> set[str]:
    """A test keeps the folder of its first table, so the history is asked which others had a snapshot."""
    if not unlisted:
        return set()
    had: set[str] = set()
    with suppress(StorageError):
        results = workspace.history.read(RESULTS, workspace.history.run_ids()[-1:])
        had = set(results.drop_nulls("snapshot_version")["unique_id"])
    return {test.unique_id for test in tests if slug(test.table_name) in unlisted or test.unique_id in had}


def revise_snapshots(run: Run, workspace: Workspace) -> Run:
    """Takes the fixed rows out of the snapshots, and stores what the next run needs to know of the others."""
    due = [test for test in run.tests or () if test.evaluation.revision or test.tracking]
    if run.request.dry_run or not due:
        return run
    by, at = provenance.actor(workspace.settings.project_dir), now()
    shrink = Change("shrink", by, at, f"Fixed in run {run.run_id}")
    update = Change("update", by, at, f"Brought up to date by run {run.run_id}")

    def revise(evaluated: EvaluatedTest) -> tuple[EvaluatedTest, Finding | None]:
        test, revision, compared = evaluated.evaluation.test, evaluated.evaluation.revision, evaluated.snapshot
        try:
            if revision and compared:
                # The baseline's rows must not be stored here. No version is 0, so `revised` only removes fixed rows.
                compared = replace(compared, version=0) if workspace.settings.baseline else compared
                change = shrink if revision.shrinks else update
                written = workspace.snapshots.append(evaluated.series, change, partial(revised, revision, compared))
                evaluated, revision = replace(evaluated, written=written or evaluated.written, unsaved_fixes=None), None
            if tracked := evaluated.tracking:
                rows = pl.DataFrame() if tracked.rows is None else tracked.rows.collect()
                tracking = tracked.tracking and replace(tracked.tracking, rows=rows)
                places = evaluated.evaluation.outcome.coverage.places
                workspace.tracking.write(test.key, places, tracking, tracked.read_from)
        except StorageError as error:
            if revision and revision.shrinks:  # the history says that these rows must not be forgiven again
                unsaved = revision.lowered.with_columns(pl.col("accepted_at").cast(pl.Int64)).collect().write_json()
                evaluated = replace(evaluated, unsaved_fixes=unsaved)
            message = f"The known rows of {test.name} are not up to date; the next run tries again. {error}"
            return evaluated, state_write_failed(message)
        return evaluated, None

    done = dict(zip(map(id, due), in_parallel(revise, due), strict=True))
    tests = tuple(done[id(test)][0] if id(test) in done else test for test in run.tests or ())
    return replace(run, tests=tests).noting(*(finding for _, finding in done.values()))
