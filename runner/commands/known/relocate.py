"""`known relocate`: says that a run's tables hold the same data as those on which the known rows were accepted."""

from __future__ import annotations

from functools import partial

import polars as pl

from runner.commands.answer import CommandResult
from runner.commands.known.names import Named, every_series
from runner.commands.known.writer import Edit, Intent, Writer
from runner.errors import bad_input
from runner.model.coverage import Coverage
from runner.model.request import Location
from runner.model.snapshot import Draft, Snapshot
from runner.pipeline.recorded_rows import results_of_run
from runner.state.history.records import coverage_in
from runner.triage.coverage import is_another_tenant
from runner.workspace import open_workspace


def relocate(location: Location, run_id: str | None, intent: Intent) -> CommandResult:
    """Moves the known rows of each test to where that run, or the latest, found its tables."""
    workspace = open_workspace(location)
    history, writer = workspace.history, Writer(workspace, "relocate", intent, "The same data, moved")
    run_id = run_id or next(reversed(history.run_ids()), None)
    if run_id is None:
        raise bad_input("no_history", "No run has seen the tables in their new place. Run the tests first.")
    every = every_series(workspace.parse(), workspace.snapshots.catalog())
    results = results_of_run(history, run_id, [named.test for named in every if named.test])
    edits: list[tuple[Named, Edit]] = [
        (named, partial(_moved, named.name, coverage_in(results[named.test.unique_id])))
        for named in every
        if named.test and named.test.unique_id in results
    ]
    writer.write(edits)
    return writer.finish(f"Nothing to relocate: run {run_id} found no test whose known rows are all somewhere else.")


def _moved(name: str, now: Coverage, latest: Snapshot | None) -> Draft | None:
    if latest is None or not latest.size or not all(is_another_tenant(now, then) for then in latest.coverages):
        return None
    if any(is_another_tenant(one, other) for one in latest.coverages for other in latest.coverages):
        message = (
            f"{name} has the known rows of several tenants, and only one can have moved here. Accept its rows again."
        )
        raise bad_input("usage", message)
    return Draft(latest.header, latest.rows.with_columns(places=pl.lit(now.places), inputs=pl.lit(now.inputs)))
