"""Takes a run's known rows from another environment, so that a pull request fails only for the rows that it brings.

    prod: 4 is known, and 5 has failed since last night      this run: 4, 5 and 9 fail
    ->  4 is known, 5 is inherited, and only 9 is new

Inherited rows are matched as if they had been accepted in the baseline. Nothing is written there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property

import polars as pl

from runner.errors import Fault, StorageError, bad_input
from runner.model.coverage import Coverage
from runner.model.enums import DbtStatus
from runner.model.findings import ExitCode, Finding, notice
from runner.model.moments import now
from runner.model.project import DataTest
from runner.model.request import Location
from runner.model.rows import COUNTED_OR_BETTER
from runner.model.snapshot import INHERITED, Change, Draft, Snapshot
from runner.pipeline.history_lookups import EarlierCoverage
from runner.pipeline.recorded_rows import load_candidates
from runner.pipeline.snapshots import Snapshots, read_snapshots
from runner.state.history.records import Record, coverage_in
from runner.state.history.renames import former_names
from runner.state.history.store import History
from runner.state.history.tables import RESULTS
from runner.state.storage.locations import state_address
from runner.triage.accept import Terms, adding
from runner.triage.accept_candidate import AcceptCandidate
from runner.triage.coverage import found_in, has_moved, other_inputs, sees_all_of, without_varying_inputs
from runner.triage.key_choice import mismatch
from runner.triage.known_rows import IS_EXCEPTED, is_nameless, rows_that_apply
from runner.triage.renames import carried_over
from runner.triage.versions import as_version, merged
from runner.workspace import Workspace, open_workspace

_RUNS_SEARCHED = 50
# A nightly full run still counts after a day of hourly runs that look at less.
_LATEST = timedelta(hours=25)
_FAILING = (DbtStatus.FAIL, DbtStatus.WARN)


def open_baseline(location: Location, own: Workspace) -> Baseline:
    """Raises Fault unless it is another environment, can be read and has runs."""
    name = own.settings.baseline
    if name == own.settings.env:
        raise bad_input("usage", f"'{name}' can't be its own baseline. Run in another environment, such as --env ci.")
    workspace = open_workspace(replace(location, env=name, baseline=None), dry_run=True)
    try:
        has_runs = bool(workspace.history.run_ids())
    except StorageError as error:
        raise Fault(_unreadable(workspace, error)) from None
    if not has_runs:
        place = state_address(workspace.settings.state, workspace.settings.env)
        message = f"The baseline '{name}' has no runs in {place}. Check its name and its `state`, or run it first."
        raise bad_input("no_history", message)
    own.secrets.borrow_from(workspace.secrets)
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
        in_force, history = dict(found.in_force), self.workspace.history
        try:
            # A test may still have a name that the baseline has renamed. Its results are read from a fresh history, to
            # which this run's renames have not been applied.
            gone = former_names(history.renames)
            kept, others = ([test for test in tests if (test.key in gone) is each] for each in (True, False))
            self._inherit(others, history, in_force)
            self._inherit(kept, Workspace.of(self.workspace.settings, dry_run=True).history, in_force)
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
        earlier = self._earlier.of(test)

        def is_ours(then: Coverage) -> bool:
            # A tenant that has not run lately counts only if the run names it, as it may be a host that was left.
            steady = without_varying_inputs(then, earlier)
            apart = (
                (other_inputs(steady, each) & other_inputs(seen, then), each)
                for each in earlier
                if has_moved(then, each)
            )
            is_anothers = any(names and not names & other_inputs(seen, each) for names, each in apart)
            return not (is_anothers or other_inputs(seen, then) & naming_a_tenant)

        ours = found_in(theirs.coverages, is_ours)
        draft = Draft(theirs.header, theirs.rows.filter(ours).with_columns(places=pl.lit(None, pl.String)))
        return as_version(merged(own, _less_own(draft, own, seen)) or draft, theirs.version, theirs.change)

    def _inherit(self, tests: Sequence[DataTest], history: History, known: dict[str, Snapshot]) -> None:
        """Adds the failing rows of the tests' latest results to `known`."""
        latest, stopped_in = _latest_results(history, tests) if tests else ({}, {})
        self._coverages |= {name: list(map(coverage_in, results)) for name, results in latest.items()}
        # The oldest first, so that the newest values of a row stay.
        for age in reversed(range(max(map(len, latest.values()), default=0))):
            results = {name: its[age] for name, its in latest.items() if age < len(its) and _has_news(its[age])}
            for candidate in load_candidates(history, tests, results, ()):
                test, name = candidate.test, candidate.test.unique_id
                draft = self._as_if_accepted(candidate, results[name], stopped_in.get(name), history)
                is_usable = draft and not mismatch(test, draft.header, draft.header.identity, ())
                if draft and is_usable and (both := merged(known.get(name), draft)):
                    known[name] = as_version(both, known[name].version if name in known else 0, self._change)
                    continue
                cause = "its rows have another key there" if draft else "nothing there tells its rows from others"
                message = f"{test.name} fails in {self.workspace.settings.env} too, but no row is inherited: {cause}."
                self.not_inherited[name] = notice("not_inherited", message, test.file)

    def _as_if_accepted(
        self, candidate: AcceptCandidate, result: Record, stopped_in: str | None, history: History
    ) -> Draft | None:
        """None for rows without a guarantee."""
        if result["guarantee"] not in COUNTED_OR_BETTER:
            return None
        test, settings = candidate.test, self.workspace.settings
        identity = replace(candidate.identity, value_columns=candidate.natural_identity(settings).value_columns)
        identity = identity if set(identity.value_columns) < set(identity.columns) else candidate.identity
        rows = replace(candidate, identity=identity, rows=candidate.rows.filter(~IS_EXCEPTED, ~is_nameless(identity)))
        draft = adding(rows, Terms(self._change, downstream=stopped_in), settings, self.workspace.secrets.by_id, None)
        assert draft is not None
        # The rows were found by the test as the baseline has it.
        table = test.table_name if test.meta.table_name else result["table_name"]
        draft = replace(draft, header=replace(draft.header, arguments_hash=result["arguments_hash"], table=table))
        position = history.order.position
        is_renamed_since = any(position(candidate.run_id) < position(rename.run_id) for rename in history.renames)
        return carried_over(as_version(draft, 0, self._change), test) if is_renamed_since else draft

    @cached_property
    def _earlier(self) -> EarlierCoverage:
        return EarlierCoverage(self.workspace.history)

    @cached_property
    def _change(self) -> Change:
        return Change("inherit", INHERITED, now(), f"Fails in {self.workspace.settings.env} too")


def _less_own(theirs: Draft, own: Snapshot | None, seen: Coverage) -> Draft:
    """A row that was accepted in the run's own environment wins, unless it is a copy, has ended or has fewer copies."""
    if own is None:
        return theirs
    in_force = pl.col("until").is_null() | (pl.col("until") >= now().date())
    ours = rows_that_apply(own, seen).filter(pl.col("places") != "", in_force).select("row_key", own="copies")
    rows = theirs.rows.join(ours, on="row_key", how="left", maintain_order="left")
    return Draft(theirs.header, rows.filter(pl.col("copies") > pl.col("own").fill_null(0)).drop("own"))


def _latest_results(history: History, tests: Sequence[DataTest]) -> tuple[dict[str, list[Record]], dict[str, str]]:
    """Two mappings by the tests' unique ids.

    The first has a test's newest completed result, and then those of the day before it that looked at more data.
    The second has the last build in which it failed and tests were skipped.
    """
    ids, start_of = {(test.package, test.name): test.unique_id for test in tests}, history.order.start_of
    recent = history.read(RESULTS, history.run_ids()[::-1][:_RUNS_SEARCHED], _without_sql)
    stopped = set(recent.filter(dbt_status=DbtStatus.SKIPPED.value)["run_id"])
    older = history.latest_results(ids.keys() - set(recent.select("package", "test_name").unique().iter_rows()))
    named = recent.filter(pl.col("test_name").is_in([test.name for test in tests])).iter_rows(named=True)
    latest: dict[str, list[Record]] = defaultdict(list)
    stopped_in: dict[str, str] = {}
    for result in (*named, *older.values()):
        name = ids.get((result["package"], result["test_name"]))
        if name is None or result["sampled"] or result["dbt_status"] not in (DbtStatus.PASS, *_FAILING):
            continue
        if result["run_id"] in stopped and result["dbt_status"] in _FAILING:
            stopped_in.setdefault(name, result["run_id"])
        is_recent = not latest[name] or start_of(latest[name][0]["run_id"]) - start_of(result["run_id"]) < _LATEST
        if is_recent and not any(_repeats(coverage_in(later), coverage_in(result)) for later in latest[name]):
            latest[name].append(result)
    return latest, stopped_in


def _repeats(later: Coverage, then: Coverage) -> bool:
    return (later.sql_hash, later.places) == (then.sql_hash, then.places) or sees_all_of(later, then)


def _has_news(result: Record) -> bool:
    """Whether it failed with rows that were not forgiven, or that were not loaded."""
    return result["dbt_status"] in _FAILING and result["num_new"] != 0


def _without_sql(results: pl.LazyFrame) -> pl.LazyFrame:
    return results.drop("compiled_sql", "trace", "notes")


def _unreadable(baseline: Workspace, error: StorageError) -> Finding:
    message = f"The baseline '{baseline.settings.env}' could not be read, so its failing rows count as new. {error}"
    return Finding("unreadable_state", message, exit_code=ExitCode.NOT_JUDGED)
