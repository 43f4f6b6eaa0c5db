"""Writes a run to the history, and mirrors the state into the warehouse."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from runner.errors import DamagedFile, StorageError, WarehouseError
from runner.model.connection import Connection
from runner.model.findings import ExitCode, Finding, notice, state_write_failed
from runner.model.moments import now
from runner.model.project import with_ancestors
from runner.pipeline import provenance
from runner.pipeline.run import EvaluatedTest, Run
from runner.privacy.secrets import storable_vars
from runner.state.history.fixed_rows import fixed_rows
from runner.state.history.records import ResultExtras, exception_rows, fixes_by_test, result_rows
from runner.state.history.row_log import RowLog
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, FIXED_ROWS, OF_EVERY_RUN, RESULTS, RUNS, SCHEMAS
from runner.state.snapshots.format import DATASET
from runner.state.snapshots.store import DATASET_SCHEMA
from runner.workspace import Workspace


def record_results(run: Run, history: History, log: RowLog) -> Run:
    """Writes the run's failing and fixed rows, its results and its exceptions. A fault becomes a problem of the run."""
    tests = run.tests or ()
    try:
        log.store(history)
        run, fixed = _fixed_rows(run, history)
        fixes, fixed = fixes_by_test(fixed), fixed.filter(pl.col("copies") > 0)
        # A warehouse can't read a dataset that has no file, so the first is written even if it is empty.
        if fixed.height or not history.storage.folders(f"{FIXED_ROWS}/"):
            history.write(FIXED_ROWS, run.run_id, fixed.lazy())
        judged = [(test.evaluation, _extras(run, test, log, fixes)) for test in tests]
        history.write(RESULTS, run.run_id, result_rows(run.run_id, judged))
        history.write(EXCEPTIONS, run.run_id, exception_rows(run.run_id, run.exceptions, run.evaluations, run.as_of))
    except StorageError as error:
        return _not_recorded(run, error)
    return replace(run, recorded=True)


def _fixed_rows(run: Run, history: History) -> tuple[Run, pl.DataFrame]:
    """They need earlier runs. Failing to read one must not keep this run's failures out of the history."""
    tests = ((test.evaluation, test.snapshot) for test in run.tests or ())
    try:
        return run, fixed_rows(history, run.run_id, run.started_at, tests)
    except StorageError as error:
        problem = state_write_failed(f"The rows that this run found fixed are not in the history. {error}")
        return run.noting(problem), pl.DataFrame(schema=SCHEMAS[FIXED_ROWS])


def _extras(run: Run, evaluated: EvaluatedTest, log: RowLog, fixes: Mapping[str, str]) -> ResultExtras:
    test, lineage = evaluated.evaluation.test, None
    if run.project and evaluated.trace and evaluated.trace.records:
        lineage = {each.unique_id: sorted(with_ancestors(run.project, [each.unique_id])) for each in test.tables}
    return ResultExtras(
        evaluated.topic_names,
        evaluated.route.rule,
        evaluated.series.test,
        evaluated.written,
        evaluated.compiled_sql,
        evaluated.trace,
        evaluated.empty_tables,
        evaluated.written or evaluated.snapshot_latest,
        evaluated.unsaved_fixes,
        lineage,
        {**log.owners.get(test.unique_id, {}), "fixes": fixes.get(test.unique_id)},
    )


def record_end(run: Run, workspace: Workspace) -> Run:
    """Last, and only after the rest: this file says that the run's record is whole."""
    settings = workspace.settings
    notifications = [
        {"topic": each.notification.topic, "status": each.notification.status, "told": each.told} for each in run.sent
    ]
    row = {
        "run_id": run.run_id,
        "run_date": run.started_at.astimezone(settings.timezone).date(),
        "started_at": run.started_at,
        "run_by": provenance.actor(settings.project_dir),
        "elapsed_time": (now() - run.started_at).total_seconds(),
        **provenance.git_commit(settings.project_dir),
        "vars": storable_vars(settings.dbt_vars),
        "exit_code": int(run.exit_code),
        "as_of": run.as_of,
        "root_package": run.project.name if run.project else None,
        "project_tests": sorted({f"{t.package}.{t.name}" for t in run.project.tests if t.enabled})
        if run.project
        else None,
        "ci_url": provenance.ci_url(),
        "problems": json.dumps([problem.to_dict() for problem in run.problems[:100]]),
        "notifications": json.dumps(notifications),
    }
    try:
        workspace.history.finish(run.run_id, pl.from_dicts([row], schema=SCHEMAS[RUNS]).lazy())
    except StorageError as error:
        with suppress(StorageError):
            if run.run_id in workspace.history.stored_at():
                return run.noting(state_write_failed(f"This run is in the history, but may be out of order. {error}"))
        return _not_recorded(run, error)
    return run


def _not_recorded(run: Run, error: StorageError) -> Run:
    message = f"This run is not in the history, so its rows can't be accepted or reported. {error}"
    return replace(run, recorded=False).noting(state_write_failed(message))


def publish_mirror(workspace: Workspace, connection: Connection, schema: str) -> Finding | None:
    """Why the mirror is not up to date, if it is not."""
    if connection.adapter_type != "postgres":
        message = f"publish_schema works on Postgres only. On {connection.adapter_type}, read the Parquet in place."
        return notice("publish_not_supported", message)
    from runner.warehouse.mirror import Dataset, mirror  # SQLAlchemy is slow to import

    # A run is copied only once, so a file that a network fault keeps from us must stop the whole copy.
    history, snapshots = History(workspace.history.storage, tolerated=DamagedFile), workspace.snapshots
    try:
        runs = dict.fromkeys(OF_EVERY_RUN, history.run_ids()) | {FIXED_ROWS: list(history.stored_at(FIXED_ROWS))}
        datasets = [
            Dataset(
                name,
                SCHEMAS[name],
                ("run_id",),
                {(each,): partial(history.read, name, [each], lenient=True) for each in run_ids},
                follows=None if name in (RUNS, FIXED_ROWS) else RUNS,
            )
            for name, run_ids in runs.items()
        ]
        versions: dict[tuple[str | int, ...], partial[pl.DataFrame]] = {
            (series.test, version): partial(snapshots.dataset_rows, series, version)
            for series in snapshots.catalog().values()
            for version in series.versions
        }
        known = Dataset(DATASET, DATASET_SCHEMA, ("test_name", "snapshot_version"), versions)
        mirror(connection, schema, [*datasets, known])
    except (StorageError, WarehouseError) as error:
        message = f"The state was not published to the schema {schema}; the next run tries again. {error}"
        return Finding("publish_schema_failed", message, exit_code=ExitCode.NOT_WRITTEN)
    return None
