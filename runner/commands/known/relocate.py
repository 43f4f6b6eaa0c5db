"""`known relocate`: says that a run's tables hold the same data as those on which the known rows were accepted."""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import polars as pl

from runner.commands.answer import CommandResult
from runner.commands.known.names import Named, every_series
from runner.commands.known.writer import Edit, Intent, Writer
from runner.errors import bad_input
from runner.model.coverage import Coverage
from runner.model.request import Location
from runner.model.snapshot import Draft, Snapshot
from runner.pipeline.history_lookups import EarlierCoverage
from runner.pipeline.recorded_rows import results_of_run
from runner.state.history.records import coverage_in
from runner.triage.coverage import has_moved, is_another_tenant, other_inputs, without_varying_inputs
from runner.workspace import Workspace, open_workspace


def relocate(location: Location, run_id: str | None, intent: Intent) -> CommandResult:
    """Moves the known rows of each test to where that run, or the latest, found its tables."""
    workspace = open_workspace(location)
    history, writer = workspace.history, Writer(workspace, "relocate", intent, "The same data, moved")
    run_id = run_id or next(reversed(history.run_ids()), None)
    if run_id is None:
        raise bad_input("no_history", "No run has seen the tables in their new place. Run the tests first.")
    every = every_series(workspace.parse(), workspace.snapshots.catalog())
    results = results_of_run(history, run_id, [named.test for named in every if named.test])
    earlier = EarlierCoverage(history)
    edits: list[tuple[Named, Edit]] = [
        (named, partial(_moved, workspace, earlier, named, coverage_in(results[named.test.unique_id])))
        for named in every
        if named.test and named.test.unique_id in results
    ]
    writer.write(edits)
    return writer.finish(f"Nothing to relocate: run {run_id} found no test whose known rows are all somewhere else.")


def _moved(
    workspace: Workspace, earlier: EarlierCoverage, named: Named, now: Coverage, latest: Snapshot | None
) -> Draft | None:
    if latest is None or not latest.size or not all(is_another_tenant(now, then) for then in latest.coverages):
        return None
    seen, left = earlier.of(named.test) if named.test else [], _places_left(workspace, named)
    others = [each for each in seen if each.places not in left and is_another_tenant(now, each)]
    steady = [without_varying_inputs(then, seen) for then in latest.coverages]
    # If an input that has changed also tells the rows' tenant from a third, the run may be of that third.
    if any(is_another_tenant(one, other) for one in latest.coverages for other in latest.coverages) or any(
        has_moved(then, b) and other_inputs(then, b) & other_inputs(then, now) for then in steady for b in others
    ):
        message = f"{named.name} has run for several tenants, and only one can have moved here. Accept its rows again."
        raise bad_input("usage", message)
    return Draft(latest.header, latest.rows.with_columns(places=pl.lit(now.places), inputs=pl.lit(now.inputs)))


def _places_left(workspace: Workspace, named: Named) -> set[str]:
    """Those that the rows were relocated from before, and so are no other tenant's."""
    versions = [workspace.snapshots.read(named.series, number) for number in sorted(named.series.versions)]
    return {then.places for a, b in pairwise(versions) if b.change.operation == "relocate" for then in a.coverages}
