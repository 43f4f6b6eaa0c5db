"""One `dbt test` or `dbt build`, in as many stages as it takes to get past the failures that are forgiven."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from runner.dbt import faults
from runner.dbt.arguments import selection_arguments
from runner.dbt.artifacts import refreshes_stored_failures
from runner.dbt.engine import Ending, Evaluator, GateDecision
from runner.dbt.executable.command_line import NARROWING_VARIABLES, exactly, is_on, running_flags
from runner.dbt.executable.inputs import sending_statements
from runner.dbt.executable.manifest import Manifest, Record
from runner.dbt.executable.outcomes import COMPILED, Outcomes
from runner.dbt.executable.program import Event, Exit
from runner.dbt.executable.results import Result, Results
from runner.dbt.executable.source_freshness import check_sources
from runner.dbt.executable.user_project import UserProject
from runner.dbt.gate import blocked, held_back
from runner.dbt.results import FAILED_STATUSES, built_node
from runner.dbt.tables import file_of, parents_of
from runner.errors import Fault
from runner.model.enums import DbtStatus, Verdict
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import Kind, Project
from runner.model.request import RunRequest
from runner.model.result import BuiltNode
from runner.text.phrases import listed


@dataclass
class Execution:
    """`outcomes` is given the manifest of each stage, which has the SQL of that stage's tests."""

    user: UserProject
    request: RunRequest
    project: Project
    evaluator: Evaluator
    outcomes: Callable[[Manifest], Outcomes]
    # How the first stage ended, if dbt ran it before the tests were listed.
    tested: tuple[Exit, Results] | Fault | None = None
    left: set[str] = field(default_factory=set)  # the unique ids of what has no result yet
    stages: list[Results] = field(default_factory=list)
    # For each test, dbt's outcome without its rows, and the evaluator's answer.
    judged: dict[str, tuple[Outcome, GateDecision]] = field(default_factory=dict)
    built: dict[str, BuiltNode] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._manifest = self.user.manifest
        self._tests = {test.unique_id: test for test in self.project.tests if test.enabled}
        self._findings: list[Finding] = []

    def run(self, chosen: Collection[str]) -> Ending:
        """`chosen` are the unique ids of the selected tests and sources and, for a build, of what is to be built."""
        self.left = set(chosen)
        try:
            self._run_stages()
        except Fault as fault:
            if not self.judged and not self.built:
                raise
            self._findings += fault.findings  # the tests that did finish must still be reported
        for unique_id in sorted(self.left):
            if unique_id in self._tests:
                self._judge(Outcome(self._tests[unique_id], DbtStatus.SKIPPED))
            else:
                self._note_built(unique_id, Result("skipped"))
        held = held_back(self.blockers(), self.built.values(), self.project.parents)
        return Ending(tuple(dict.fromkeys(self._findings)), held)

    def blockers(self) -> dict[str, list[str]]:
        """The tests and sources whose verdict stops a build, each with what it reads."""
        return {
            unique_id: parents_of(self._manifest.node(unique_id)) or [unique_id]
            for unique_id, (_, gate_decision) in self.judged.copy().items()
            if gate_decision.verdict in (Verdict.FAIL, Verdict.ERROR)
        }

    def _run_stages(self) -> None:
        if checks := [self._tests[key] for key in sorted(self.left) if key in self._manifest.sources]:
            for outcome in check_sources(self.user, self.request, checks):
                self._judge(outcome)
        storing, goes_on = self._storing(), True
        while goes_on and (runnable := self._runnable() - storing):
            goes_on = self._stage(runnable)
        if storing & self._runnable():
            self._stage_without_storing(storing)

    def _storing(self) -> set[str]:
        """The tests that dbt would write a table for, where the run is not to."""
        if refreshes_stored_failures(self.user.settings, self.request):
            return set()
        storing = {key for key in self.left if self._manifest.node(key).config.store_failures}
        # We run their SQL in a session of our own. One that prepares its session must be run by dbt after all.
        return storing - sending_statements(self._manifest, storing)

    def _stage(self, runnable: set[str]) -> bool:
        """Runs and judges these nodes, as far as dbt gets. Returns whether another stage may follow."""
        request = self.request
        is_whole = runnable == self.left and not self.stages and request.selection.only is None
        if is_whole:
            selection = selection_arguments(request.selection)
        else:
            selection = exactly(map(self._manifest.node, runnable), among_models=request.build)
        words = ["build" if request.build else "test", *selection, *running_flags(request, narrowing=is_whole)]
        tested, self.tested = self.tested, None
        if isinstance(tested, Fault):
            raise tested
        ended, results = tested or self.user.execute(words, self._on_event, "" if is_whole else NARROWING_VARIABLES)
        self.stages.append(results)
        done = {key: each for key, each in results.by_id.items() if key in self.left and each.status != "skipped"}
        logged = {e.unique_id: e.message for e in reversed(ended.errors) if e.name == "GenericExceptionOnRun"}
        for unique_id in sorted(done.keys() - self._tests.keys()):
            message = faults.with_batch_error(done[unique_id].message, logged.get(unique_id))
            self._note_built(unique_id, replace(done[unique_id], message=message))
        self._judge_all({key: result for key, result in done.items() if key in self._tests})
        others = self._other_faults(ended, results)
        ran = {key for key, each in results.by_id.items() if key in self._tests and each.status != "skipped"}
        if is_whole and (unlisted := sorted(ran - self.judged.keys())):
            cause = f"`dbt ls` did not list {listed(unlisted, 3)}, which dbt then ran. Select with --select alone."
            others += faults.run_failed(self.user.settings, cause, started=True).findings
        self._findings += others
        return not others and (tested is not None or not runnable <= self.left)

    def _stage_without_storing(self, tests: set[str]) -> None:
        """No flag stops dbt storing a test that asks for it. So dbt only compiles these, and we run their SQL."""
        results = self.user.compile(tests, self.request)
        self._judge_all({key: results.get(key) or Result(COMPILED) for key in tests})
        if not self.user.settings.refresh_stored_failures:
            self._findings.append(faults.tables_not_refreshed([self._tests[key] for key in tests]))

    def _judge_all(self, results: Mapping[str, Result]) -> None:
        manifest = self.user.compiled_manifest(self.request, results)
        outcomes = self.outcomes(manifest)

        def judge(unique_id: str) -> None:
            # As it was parsed, since running a test adds its materialization's macros to those that it depends on.
            compiled = manifest.node(unique_id)
            node = Record(vars(self._manifest.node(unique_id)), compiled_code=compiled and compiled.compiled_code)
            outcome, handle = outcomes.of(self._tests[unique_id], node, results[unique_id])
            self.judged[unique_id] = outcome, self.evaluator.judge(outcome, handle)

        quiet = {key for key in results if outcomes.needs_no_sql(self._tests[key], manifest.node(key), results[key])}
        # Now, since only one dbt can run at a time.
        outcomes.models.compile_for(key for key in results.keys() - quiet if results[key].status != "error")
        with outcomes.query_runner.working(sorted(results.keys() - quiet), judge):
            for unique_id in sorted(quiet):
                judge(unique_id)
        self.left -= results.keys()

    def _judge(self, outcome: Outcome) -> None:
        self.judged[outcome.test.unique_id] = outcome, self.evaluator.judge(outcome)
        self.left.discard(outcome.test.unique_id)

    def _on_event(self, event: Event) -> None:
        """Reports a model as soon as it is built. Why one failed is known only at the end of the stage."""
        is_model = event.unique_id in self.left and event.unique_id not in self._tests
        if is_model and event.is_result and event.status == "success":
            self._note_built(event.unique_id, Result(event.status, elapsed=event.elapsed))

    def _note_built(self, unique_id: str, result: Result) -> None:
        node = self._manifest.node(unique_id)
        message = self.user.without_secrets(result.message) or None
        built = self.built[unique_id] = built_node(node, result.status, message, result.elapsed, self.project)
        self.left.discard(unique_id)
        if result.status in FAILED_STATUSES:
            self._findings.append(faults.model_failed(built, file_of(node)))
        self.evaluator.built(built)

    def _other_faults(self, ended: Exit, results: Results) -> list[Finding]:
        """Failed hooks, and a failure of dbt's that no result accounts for."""
        bad = {key: each for key, each in results.by_id.items() if each.status in ("fail", *FAILED_STATUSES)}
        if hooks := [each.message for key, each in bad.items() if key.startswith("operation.")]:
            return [faults.hook_failed(self.user.without_secrets(message)) for message in hooks]
        if ended.code == 2 or (ended.code and not bad):
            return list(faults.run_failed(self.user.settings, self.user.cause(ended), started=True).findings)
        return []

    def _runnable(self) -> set[str]:
        """What has not run, and no verdict holds back."""
        blockers = self.blockers()
        broken = {unique_id for unique_id, node in self.built.items() if node.status in FAILED_STATUSES}
        if (blockers or broken) and is_on(self.request, "--fail-fast", self.user.flags):
            return set()
        if not self.request.build:  # v2 skips the tests of an ephemeral model when a test upstream of it fails
            return set(self.left)
        broken |= {blockers.pop(key)[0] for key in list(blockers) if self._tests[key].kind is Kind.UNIT}
        parents = {key: parents_of(node) for key, node in self._manifest.nodes.items() if key not in self._tests}
        held = blocked(parents, broken, blockers.values())
        return {
            unique_id
            for unique_id in self.left - held
            if unique_id not in self._tests or held.isdisjoint(parents_of(self._manifest.node(unique_id)))
        }
