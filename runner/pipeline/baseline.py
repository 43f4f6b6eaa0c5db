"""Takes a run's known rows from another environment, so that a pull request fails only for the rows that it brings.

    prod: 4 is known, and 5 has failed since last night      this run: 4, 5 and 9 fail
    ->  4 is known, 5 is inherited, and only 9 is new

Inherited rows are matched as if they had been accepted in the baseline. Nothing is written there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from runner.config.load import load_settings
from runner.dbt.profile import default_target
from runner.errors import Fault, StorageError, bad_input
from runner.model.coverage import Coverage
from runner.model.enums import DbtStatus
from runner.model.findings import ExitCode, Finding, notice
from runner.model.moments import now
from runner.model.project import DataTest
from runner.model.request import Location
from runner.model.rows import Guarantee
from runner.model.snapshot import INHERITED, Change, Draft, Snapshot
from runner.pipeline.recorded_rows import Result, load_candidates
from runner.pipeline.snapshots import Snapshots, read_snapshots
from runner.state.history.records import coverage_in
from runner.state.history.tables import RESULTS
from runner.triage.accept import Terms, adding
from runner.triage.coverage import found_in, has_moved, other_inputs, sees_all_of, without_varying_inputs
from runner.triage.key_choice import mismatch
from runner.triage.known_rows import IS_EXCEPTED, is_nameless
from runner.triage.renames import carried_over
from runner.triage.versions import as_version, merged
from runner.workspace import Workspace

_RUNS_SEARCHED = 50
# A nightly full run still counts after a day of hourly runs that look at less.
_LATEST = timedelta(hours=25)
_FAILING = (DbtStatus.FAIL, DbtStatus.WARN)


def open_baseline(location: Location, own: Workspace) -> Baseline:
    """Raises Fault unless it is another environment, can be read and has runs."""
    name = own.settings.baseline
    if name == own.settings.env:
        raise bad_input("usage", f"'{name}' can't be its own baseline. Run in another environment, such as --env ci.")
    settings = load_settings(replace(location, env=name, baseline=None), default_target)
    if problems := [finding for finding in settings.findings if finding.is_problem]:
        raise Fault(*problems)
    workspace, place = Workspace.of(settings, dry_run=True), f"{settings.state.rstrip('/')}/{name}"
    try:
        has_runs = bool(workspace.history.run_ids())
    except StorageError as error:
        raise Fault(_unreadable(workspace, error)) from None
    if not has_runs:
        message = f"The baseline '{name}' has no runs in {place}. Check its name and its `state`, or run it first."
        raise bad_input("no_history", message)
    return Baseline(workspace)


@dataclass
class Baseline:
    """Its workspace keeps whatever is written to it in memory."""

    workspace: Workspace
    # By the tests' unique ids: what their latest runs looked at, and why rows that failed there are not inherited.
    _coverages: dict[str, list[Coverage]] = field(default_factory=dict)
    not_inherited: dict[str, Finding] = field(default_factory=dict)

    def read(self, tests: Sequence[DataTest]) -> Snapshots:
        """Each test's known rows, with the inherited ones among them."""
        found = read_snapshots(self.workspace, tests)
        tests = [test for test in tests if test.can_have_snapshot and test.unique_id not in found.unreadable]
        in_force = dict(found.in_force)
        try:
            latest, stopped_in = self._latest_results(tests)
            self._coverages |= {name: list(map(coverage_in, results)) for name, results in latest.items()}
            # The oldest first, so that the newest values of a row stay.
            for age in reversed(range(max(map(len, latest.values()), default=0))):
                results = {name: its[age] for name, its in latest.items() if age < len(its) and _has_news(its[age])}
                in_force |= self._with_inherited(tests, results, in_force, stopped_in)
        except StorageError as error:
            found = replace(found, findings=(*found.findings, _unreadable(self.workspace, error)))
        return replace(found, in_force=in_force, latest={})

    def known_rows(
        self, test: DataTest, theirs: Snapshot | None, own: Snapshot | None, seen: Coverage
    ) -> Snapshot | None:
        """The rows that apply to a run which looked at `seen`, with those that were accepted in its own environment.

        They match wherever the tables are. Only where the baseline has several tenants must the run name one.
        """
        if theirs is None or not theirs.size:
            return own
        every = [*theirs.coverages, *self._coverages.get(test.unique_id, ())]
        seen = without_varying_inputs(seen, every)
        naming_a_tenant = {name for a in every for b in every if has_moved(a, b) for name in other_inputs(a, b)}
        ours = found_in(theirs.coverages, lambda then: not other_inputs(seen, then) & naming_a_tenant)
        draft = Draft(theirs.header, theirs.rows.filter(ours).with_columns(places=pl.lit(None, pl.String)))
        return as_version(merged(own, draft) or draft, theirs.version, theirs.change)

    def _latest_results(self, tests: Sequence[DataTest]) -> tuple[dict[str, list[Result]], dict[str, str]]:
        """Each test's newest completed result, then those of that day that saw more; and the last build it stopped."""
        history, ids = self.workspace.history, {(test.package, test.name): test.unique_id for test in tests}
        recent = history.read(RESULTS, history.run_ids()[::-1][:_RUNS_SEARCHED], _without_sql)
        stopped = set(recent.filter(dbt_status=DbtStatus.SKIPPED.value)["run_id"])
        names = {(package, name) for package, name in recent.select("package", "test_name").unique().iter_rows()}
        named = recent.filter(pl.col("test_name").is_in([test.name for test in tests])).iter_rows(named=True)
        latest: dict[str, list[Result]] = defaultdict(list)
        stopped_in: dict[str, str] = {}
        for result in (*named, *history.latest_results(ids.keys() - names).values()):
            name, start_of = ids.get((result["package"], result["test_name"])), history.order.start_of
            if name is None or result["sampled"] or result["dbt_status"] not in (DbtStatus.PASS, *_FAILING):
                continue
            if result["run_id"] in stopped and result["dbt_status"] in _FAILING:
                stopped_in.setdefault(name, result["run_id"])
            then, later = coverage_in(result), list(map(coverage_in, latest[name]))
            is_seen = any(
                sees_all_of(each, then) or (each.sql_hash, each.places) == (then.sql_hash, then.places)
                for each in later
            )
            if not later or (
                not is_seen and start_of(latest[name][0]["run_id"]) - start_of(result["run_id"]) < _LATEST
            ):
                latest[name].append(result)
        return latest, stopped_in

    def _with_inherited(
        self,
        tests: Sequence[DataTest],
        results: Mapping[str, Result],
        known: Mapping[str, Snapshot],
        stopped_in: Mapping[str, str],
    ) -> dict[str, Snapshot]:
        workspace, found = self.workspace, {}
        for candidate in load_candidates(workspace.history, tests, results, ()):
            test, name, result = candidate.test, candidate.test.unique_id, results[candidate.test.unique_id]
            cause = "nothing there tells its rows apart from others"
            if result["guarantee"] in (Guarantee.EXACT, Guarantee.COUNTED):
                change = Change("inherit", INHERITED, now(), f"Fails in {workspace.settings.env} too")
                rows = candidate.rows.filter(~IS_EXCEPTED, ~is_nameless(candidate.identity))
                terms = Terms(change, downstream=stopped_in.get(name))
                draft = adding(replace(candidate, rows=rows), terms, workspace.settings, workspace.secrets.by_id, None)
                assert draft is not None
                # The rows were found by the test as the baseline has it.
                header = replace(draft.header, arguments_hash=result["arguments_hash"])
                header = header if test.meta.table_name else replace(header, table=result["table_name"])
                draft = carried_over(as_version(replace(draft, header=header), 0, change), test)
                cause = "its rows have another key there"
                if not mismatch(test, draft.header, draft.header.identity, ()) and (
                    both := merged(known.get(name), draft)
                ):
                    found[name] = as_version(both, known[name].version if name in known else 0, change)
                    continue
            message = f"{test.name} fails in {workspace.settings.env} too, but no row is inherited: {cause}."
            self.not_inherited[name] = notice("not_inherited", message, test.file)
        return found


def _has_news(result: Result) -> bool:
    """Whether it failed with rows that were not forgiven, or that were not loaded."""
    return result["dbt_status"] in _FAILING and result["num_new"] != 0


def _without_sql(results: pl.LazyFrame) -> pl.LazyFrame:
    return results.drop("compiled_sql", "trace", "notes")


def _unreadable(baseline: Workspace, error: StorageError) -> Finding:
    message = f"The baseline '{baseline.settings.env}' could not be read, so its failing rows count as new. {error}"
    return Finding("unreadable_state", message, exit_code=ExitCode.NOT_JUDGED)
