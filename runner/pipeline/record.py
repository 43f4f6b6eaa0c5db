"""Writes a run to the history, and mirrors the state into the warehouse."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from runner.errors import StorageError, WarehouseError
from runner.model.connection import Connection
from runner.model.findings import ExitCode, Finding, notice
from runner.model.moments import now
from runner.pipeline import provenance
from runner.pipeline.run import Run
from runner.privacy.secrets import storable_vars
from runner.state.history.records import ResultExtras, exception_rows, result_rows
from runner.state.history.row_log import RowLog
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, RESULTS, RUNS, SCHEMAS
from runner.state.snapshots.format import DATASET
from runner.state.snapshots.store import DATASET_SCHEMA
from runner.workspace import Workspace


def record_results(run: Run, history: History, log: RowLog) -> Run:
    """Writes the run's failing rows, results and exceptions. A fault becomes a problem of the run."""
    records = run.origins.records_by_topic({t.evaluation.test.unique_id: t.topic_names for t in run.tests or ()})
    judged = [
        (
            test.evaluation,
            ResultExtras(
                test.topic_names,
                test.route.rule,
                test.series.test,
                test.written,
                test.compiled_sql,
                test.trace and replace(test.trace, records_by_topic=_only(records, "", *test.topic_names)),
                test.empty_tables,
                test.written or test.snapshot_latest,
                test.unsaved_fixes,
            ),
        )
        for test in run.tests or ()
    ]
    try:
        log.store(history)
        history.write(RESULTS, run.run_id, result_rows(run.run_id, judged))
        history.write(EXCEPTIONS, run.run_id, exception_rows(run.run_id, run.exceptions, run.evaluations, run.as_of))
    except StorageError as error:
        return _not_recorded(run, error)
    return replace(run, recorded=True)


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
        return _not_recorded(run, error)
    return run


def _only(records: Mapping[str, int], *topics: str) -> dict[str, int]:
    return {topic: records[topic] for topic in topics if topic in records}


def _not_recorded(run: Run, error: StorageError) -> Run:
    message = f"This run is not in the history, so its rows can't be accepted or reported. {error}"
    return replace(run, recorded=False).noting(Finding("state_write_failed", message, exit_code=ExitCode.NOT_WRITTEN))


def publish_mirror(workspace: Workspace, connection: Connection, schema: str) -> Finding | None:
    """Why the mirror is not up to date, if it is not."""
    if connection.adapter_type != "postgres":
        message = f"publish_schema works on Postgres only. On {connection.adapter_type}, read the Parquet in place."
        return notice("publish_not_supported", message)
    from runner.warehouse.mirror import Dataset, mirror  # SQLAlchemy is slow to import

    history, snapshots = workspace.history, workspace.snapshots
    try:
        finished = history.run_ids()
        datasets = [
            Dataset(
                name,
                columns,
                ("run_id",),
                {(each,): partial(history.read, name, [each], lenient=True) for each in finished},
                follows=None if name == RUNS else RUNS,
            )
            for name, columns in SCHEMAS.items()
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
