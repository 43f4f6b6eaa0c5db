"""`known move`: gives a renamed test the snapshot of its old name."""

from __future__ import annotations

from contextlib import ExitStack, suppress

from runner.commands.answer import CommandResult
from runner.commands.known.fresh_run import fresh_run
from runner.commands.known.names import Named, find_series, find_test, read_version
from runner.commands.known.writer import Intent, Writer
from runner.errors import Fault, bad_input
from runner.model.progress import Progress
from runner.model.project import DataTest
from runner.model.request import Location, RunRequest
from runner.model.snapshot import Draft, Snapshot
from runner.pipeline.recorded_rows import latest_results, load_candidates, results_of_run
from runner.pipeline.renames import recorded_fixes, still_due
from runner.state.snapshots.store import series_of
from runner.triage.renames import carried_over, keys_in_common
from runner.triage.versions import emptied, merged, same_content
from runner.workspace import Workspace, open_workspace


def move(location: Location, old_name: str, new_name: str, yes: bool, intent: Intent) -> CommandResult:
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
    moved = newest
    if pin and pin in old.series.versions and new.series.latest is None:
        moved = read_version(workspace, old, pin)
    draft = carried_over(moved, test, is_named=True)
    if newest.size and not yes and not _fails_on_any(workspace, location, test, draft):
        message = (
            f"{new_name} fails on none of the keys of {old_name}, so it may be another test, and its next run would "
            "call them all fixed. If it is the same test, add --yes."
        )
        raise bad_input("usage", message, test.file)

    def take(latest: Snapshot | None) -> Draft | None:
        due = still_due(workspace, test, new.series, draft, recorded_fixes(workspace.history, [test]))
        if (both := merged(latest, due)) is None:
            message = f"{new_name} has known rows with other key columns. Revoke them first, or leave them."
            raise bad_input("snapshot_mismatch", message)
        return None if latest and same_content(latest, both) else both

    def leave(latest: Snapshot | None) -> Draft | None:
        if latest is not None and latest.version != newest.version:
            raise bad_input("snapshot_changed", f"{old_name} changed while it was being moved. Run this again.")
        return emptied(latest)

    # In this order, a move that is cut short loses nothing and can be run again.
    if newest.size and writer.write([(new, take)]):
        writer.write([(old, leave)])
    return writer.finish(f"Nothing to move: {old_name} has no known rows.")


def _fails_on_any(workspace: Workspace, location: Location, test: DataTest, known: Draft) -> bool:
    """Whether the test fails on any known key, in its latest run or a dry run. True if there are no rows to tell."""
    with suppress(Fault), ExitStack() as stack:
        history, results = workspace.history, latest_results(workspace.history, [test], workspace.settings)
        if not results:
            trial = fresh_run(RunRequest(location, dry_run=True), [test], history, Progress())
            history, run_id = stack.enter_context(trial)
            results = results_of_run(history, run_id, [test])
        for rows in load_candidates(history, [test], results, ()):
            if results[test.unique_id]["num_new"] is not None:
                return keys_in_common(known, rows.identity.columns, rows.rows["row_key"]) > 0
    return True
