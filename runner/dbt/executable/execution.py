"""One `dbt test` or `dbt build`, in as many stages as it takes to get past the failures that are forgiven."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from runner.dbt import faults
from runner.dbt.arguments import selection_arguments
from runner.dbt.executable.command_line import NARROWING_VARIABLES, exactly, is_on, running_flags
from runner.dbt.executable.inputs import sending_statements
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.manifest import Record
from runner.dbt.executable.outcomes import COMPILED, Outcomes
from runner.dbt.executable.program import Event, Exit
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.executable.results import Result, Results
from runner.dbt.executable.source_freshness import check_sources
from runner.dbt.execution import FAILED_STATUSES, BaseExecution
from runner.dbt.gate import blocked
from runner.dbt.tables import parents_of
from runner.errors import Fault
from runner.model.findings import Finding
from runner.model.project import Kind
from runner.text.phrases import listed


@dataclass
class Execution(BaseExecution):
    launch: Launch
    query_runner: QueryRunner
    # How the first stage ended, if dbt ran it before the tests were listed.
    tested: tuple[Exit, Results] | Fault | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.user = self.launch.user
        self.stages: list[Results] = []

    def run(self) -> None:
        """Raises Fault if dbt fails before it has any result."""
        try:
            if checks := [self.tests[key] for key in sorted(self.left) if key in self.user.manifest.sources]:
                for outcome in check_sources(self.user, self.request, checks):
                    self.judge(outcome)
            storing, goes_on = self._storing(), True
            while goes_on and (runnable := self._runnable() - storing):
                goes_on = self._stage(runnable)
            if storing & self._runnable():
                # No flag stops dbt storing a test that asks for it. So dbt only compiles these, and we run their SQL.
                errors = self.user.compile(storing, self.request)
                self._judge_all({key: errors.get(key) or Result(COMPILED) for key in storing})
                self.not_refreshed += [self.tests[key] for key in storing]
        except Fault as fault:
            if not self.judged and not self.built:
                raise
            self.findings += fault.findings  # the tests that did finish must still be reported

    def _storing(self) -> set[str]:
        """The tests that dbt would write a table for, where the run is not to."""
        storing = {key for key in self.left if self.nodes[key].config.store_failures and not self.refreshes}
        # We run their SQL in a session of our own. One that prepares its session must be run by dbt after all.
        return storing - sending_statements(self.user.manifest, storing)

    def _stage(self, runnable: set[str]) -> bool:
        """Runs and judges these nodes, as far as dbt gets. Returns whether another stage may follow."""
        request = self.request
        is_whole = runnable == self.left and not self.stages and request.selection.only is None
        if is_whole:
            selection = selection_arguments(request.selection)
        else:
            selection = exactly(map(self.nodes.get, runnable), among_models=request.build)
        words = ["build" if request.build else "test", *selection, *running_flags(request, narrowing=is_whole)]
        tested, self.tested = self.tested, None
        if isinstance(tested, Fault):
            raise tested
        ended, results = tested or self.user.execute(words, self._on_event, "" if is_whole else NARROWING_VARIABLES)
        self.stages.append(results)
        done = {key: each for key, each in results.by_id.items() if key in self.left and each.status != "skipped"}
        logged = {e.unique_id: e.message for e in reversed(ended.errors) if e.name == "GenericExceptionOnRun"}
        for unique_id in sorted(done.keys() - self.tests.keys()):
            result = done[unique_id]
            message = self.user.without_secrets(faults.with_batch_error(result.message, logged.get(unique_id)))
            self.note_built(unique_id, result.status, message, result.elapsed)
        self._judge_all({key: result for key, result in done.items() if key in self.tests})
        others = self._other_faults(ended, results)
        ran = {key for key, each in results.by_id.items() if key in self.tests and each.status != "skipped"}
        if is_whole and (unlisted := sorted(ran - self.judged.keys())):
            cause = f"`dbt ls` did not list {listed(unlisted, 3)}, which dbt then ran. Select with --select alone."
            others += faults.run_failed(self.settings, cause, started=True).findings
        self.findings += others
        return not others and (tested is not None or not runnable <= self.left)

    def _judge_all(self, results: Mapping[str, Result]) -> None:
        manifest = self.user.compiled_manifest(self.request, results)
        outcomes = Outcomes(self, self.launch, self.query_runner, manifest)

        def judge(unique_id: str) -> None:
            # As it was parsed, since running a test adds its materialization's macros to those that it depends on.
            compiled = manifest.node(unique_id)
            node = Record(vars(self.nodes[unique_id]), compiled_code=compiled and compiled.compiled_code)
            self.judge(*outcomes.of(self.tests[unique_id], node, results[unique_id]))

        passed = {key for key in results if outcomes.needs_no_sql(self.tests[key], manifest.node(key), results[key])}
        # Now, since only one dbt can run at a time.
        self.models.compile_for(key for key in results.keys() - passed if results[key].status != "error")
        with self.query_runner.working(sorted(results.keys() - passed), judge):
            for unique_id in sorted(passed):
                judge(unique_id)

    def _on_event(self, event: Event) -> None:
        """Reports a model as soon as it is built. Why one failed is known only at the end of the stage."""
        is_model = event.unique_id in self.left and event.unique_id not in self.tests
        if is_model and event.is_result and event.status == "success":
            self.note_built(event.unique_id, event.status, elapsed=event.elapsed)

    def _other_faults(self, ended: Exit, results: Results) -> list[Finding]:
        """Failed hooks, and a failure of dbt's that no result accounts for."""
        bad = {key: each for key, each in results.by_id.items() if each.status in ("fail", *FAILED_STATUSES)}
        if hooks := [each.message for key, each in bad.items() if key.startswith("operation.")]:
            return [faults.hook_failed(self.user.without_secrets(message)) for message in hooks]
        if ended.code == 2 or (ended.code and not bad):
            return list(faults.run_failed(self.settings, self.user.cause(ended), started=True).findings)
        return []

    def _runnable(self) -> set[str]:
        """What has not run, and no verdict holds back."""
        blockers = self.blockers()
        broken = {unique_id for unique_id, node in self.built.items() if node.status in FAILED_STATUSES}
        if (blockers or broken) and is_on(self.request, "--fail-fast", self.user.flags):
            return set()
        if not self.request.build:  # v2 skips the tests of an ephemeral model when a test upstream of it fails
            return set(self.left)
        broken |= {blockers.pop(key)[0] for key in list(blockers) if self.tests[key].kind is Kind.UNIT}
        parents = {key: parents_of(node) for key, node in self.user.manifest.nodes.items() if key not in self.tests}
        held = blocked(parents, broken, blockers.values())
        return {
            unique_id
            for unique_id in self.left - held
            if unique_id not in self.tests or held.isdisjoint(parents_of(self.nodes[unique_id]))
        }
