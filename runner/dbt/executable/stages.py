"""One `dbt test` or `dbt build`, in as many stages as it takes to get past the failures that are forgiven."""

from __future__ import annotations

from runner.dbt import faults
from runner.dbt.arguments import selection_arguments
from runner.dbt.artifacts.run_results import RunResults
from runner.dbt.executable.batching import Batcher
from runner.dbt.executable.command_line import exactly
from runner.dbt.executable.judge import Judge
from runner.dbt.executable.launch import Listing
from runner.dbt.executable.program import Event
from runner.dbt.executable.row_reader import is_cut
from runner.dbt.executable.source_freshness import check_sources
from runner.dbt.executable.user_project import Tested, UserProject
from runner.dbt.execution import Execution
from runner.dbt.flags import NARROWING_VARIABLES, is_on, run_flags, selects_by_results
from runner.dbt.gate import blocked
from runner.dbt.results import DONE, NOT_RUN, Result
from runner.dbt.tables import parents_of
from runner.errors import Fault
from runner.model.project import Kind
from runner.text.phrases import listed


class Stages:
    """Runs dbt, and has each stage's results judged before it chooses the next."""

    def __init__(self, execution: Execution, user: UserProject, judge: Judge, batcher: Batcher) -> None:
        self._execution, self._user, self._judge, self._batcher = execution, user, judge, batcher
        self.results: list[RunResults] = []

    def run(self, listing: Listing) -> None:
        """Raises Fault if dbt fails before it has any result."""
        execution, tested = self._execution, listing.tested
        try:
            if checks := [execution.tests[key] for key in sorted(execution.left) if key.startswith("source.")]:
                for outcome in check_sources(self._user, execution.request, checks):
                    execution.judge(outcome)
            storing, selected, goes_on = self._storing(), set(execution.left), True
            if not execution.request.build:
                self._batcher.run(self._runnable(), listing.why_no_batches)
            while goes_on and (runnable := self._runnable() - storing):
                goes_on, tested = self._stage(runnable, runnable == selected and not self.results, tested), None
            if storing & self._runnable():
                # No flag stops dbt storing a test that asks for it. So dbt only compiles these, and we run their SQL.
                self._judge.take(dict.fromkeys(storing, Result(NOT_RUN)))
            execution.not_refreshed += [execution.tests[key] for key in storing & execution.judged.keys()]
        except Fault as fault:
            if not execution.judged and not execution.built:
                raise
            execution.findings += fault.findings  # the tests that did finish must still be reported

    def _storing(self) -> set[str]:
        """The tests that dbt would write a table for, where the run is not to. dbt runs one that needs its session."""
        execution = self._execution
        storing = () if execution.refreshes else (k for k in execution.left if execution.nodes[k].config.store_failures)
        return {key for key in storing if not self._judge.needs_dbt(key)}

    def _stage(self, runnable: set[str], is_whole: bool, tested: Tested | Fault | None) -> bool:
        """Runs and judges these nodes, as far as dbt gets. Returns whether another stage may follow.

        `tested` is its results, if it has run already.
        """
        execution, request = self._execution, self._execution.request
        is_whole = is_whole and request.selection.only is None
        if is_whole := is_whole and not selects_by_results(request):  # the results that it selects by are cleared
            selection = selection_arguments(request.selection)
        else:
            selection = exactly(map(execution.nodes.get, runnable), among_models=request.build)
        words = ["build" if request.build else "test", *selection, *run_flags(request, narrowing=is_whole)]
        if isinstance(tested, Fault):
            raise tested
        ended, results = tested or self._user.execute(words, self._on_event, "" if is_whole else NARROWING_VARIABLES)
        self.results.append(results)
        self._user.read_compiled_sql(request, results.by_id)
        logged = (event for event in reversed(ended.errors) if event.name == "GenericExceptionOnRun")
        execution.logged_errors.update({event.unique_id: event.message for event in logged})
        known = len(execution.findings)
        self._judge.take(results.by_id)
        ran = {key for key, each in results.by_id.items() if each.status != "skipped"}
        said = execution.findings[known:]
        if is_whole and (unlisted := sorted(ran.intersection(execution.tests) - execution.judged.keys())):
            self._fail(f"`dbt ls` did not list {listed(unlisted, 3)}, which dbt then ran. Select with --select alone.")
        elif ended.code and not (any(each.is_problem for each in said) or (ended.code == 1 and self._failed(results))):
            self._fail(self._user.cause(ended))
        is_stopped = any(each.is_problem and not each.seen_by for each in execution.findings[known:])
        return not is_stopped and (tested is not None or not runnable <= execution.left)

    def _failed(self, results: RunResults) -> bool:
        """Whether a test that this run reports explains dbt's exit code."""
        statuses = (each.status for key, each in results.by_id.items() if key in self._execution.judged)
        return any(status not in (*DONE, "skipped") for status in statuses)

    def _fail(self, cause: str) -> None:
        self._execution.findings += faults.run_failed(self._execution.settings, cause, started=True).findings

    def _on_event(self, event: Event) -> None:
        """Reports a model as soon as it is built. Why one failed is known only at the end of the stage."""
        is_model = event.unique_id in self._execution.left and event.unique_id not in self._execution.tests
        if is_model and event.is_result and event.status == "success":
            self._execution.take(event.unique_id, Result(event.status, elapsed=event.elapsed))

    def _runnable(self) -> set[str]:
        """What has not run, and no verdict holds back, nor may yet."""
        execution, nodes = self._execution, self._execution.nodes
        blockers, broken = execution.blockers(), execution.broken()
        if (blockers or broken) and is_on(execution.request, "--fail-fast", self._user.flags):
            return set()
        if not execution.request.build:  # v2 skips the tests of an ephemeral model when a test upstream of it fails
            return set(execution.left)
        broken = {key for key in broken if nodes[key].config.on_error != "continue"}
        broken |= {blockers.pop(key)[0] for key in list(blockers) if execution.tests[key].kind is Kind.UNIT}
        blockers |= {key: parents_of(nodes[key]) for key in execution.left if self._may_be_let_through(key)}
        parents = {
            key: parents_of(node) for key, node in self._user.manifest.nodes.items() if key not in execution.tests
        }
        held = blocked(parents, broken, blockers.values())
        return {k for k in execution.left - held if k not in execution.tests or held.isdisjoint(parents_of(nodes[k]))}

    def _may_be_let_through(self, unique_id: str) -> bool:
        """Whether dbt might build past a test that we would fail. What is behind it then waits for a later stage."""
        test = self._execution.tests.get(unique_id)
        if test is None or test.kind is Kind.UNIT:
            return False
        may_only_warn = not (test.thresholds.is_plain and test.thresholds.severity_is_error)
        v2_goes_on = may_only_warn and self._execution.warn_error and self._user.manifest.is_v2
        return v2_goes_on or is_cut(self._execution.nodes[unique_id], test.thresholds)
