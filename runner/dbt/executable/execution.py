"""One `dbt test` or `dbt build`, in as many stages as it takes to get past the failures that are forgiven."""

from __future__ import annotations

from collections.abc import Callable, Collection

from runner.dbt import faults
from runner.dbt.arguments import selection_arguments
from runner.dbt.engine import Ending, Referee, Ruling
from runner.dbt.executable.command_line import NARROWING_VARIABLES, exactly, is_on, running_flags
from runner.dbt.executable.manifest import Manifest
from runner.dbt.executable.outcomes import Outcomes
from runner.dbt.executable.program import Event, Exit
from runner.dbt.executable.results import Result, Results, plain
from runner.dbt.executable.stages import stopped
from runner.dbt.executable.user_project import UserProject
from runner.dbt.held_back import held_back
from runner.dbt.tables import file_of, parents_of
from runner.errors import Fault
from runner.model.build import BuiltNode
from runner.model.data_test import DataTest, Kind
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.request import RunRequest
from runner.model.statuses import DbtStatus, Verdict

_STOPPING = (Verdict.FAIL, Verdict.ERROR)
_BROKEN = ("error", "partial success")


class Execution:
    """`chosen` are the unique ids of the selected tests and, for a build, of what is to be built."""

    def __init__(
        self,
        project: UserProject,
        request: RunRequest,
        chosen: Collection[str],
        tests: dict[str, DataTest],
        referee: Referee,
    ) -> None:
        self._project = project
        self._request = request
        self._manifest = project.manifest
        self._left = set(chosen)
        self._tests = tests
        self._referee = referee
        self._findings: list[Finding] = []
        self.rulings: dict[str, Ruling] = {}
        self.built: dict[str, BuiltNode] = {}
        self.stages: list[Results] = []

    def run(self, outcomes: Callable[[Manifest], Outcomes]) -> Ending:
        """`outcomes` is given the manifest of each stage, which has its tests' SQL."""
        runnable = set(self._left)
        try:
            while runnable and self._stage(runnable, outcomes):
                runnable = self._runnable()
        except Fault as fault:
            if not self.rulings and not self.built:
                raise
            self._findings += fault.findings  # the tests that did finish must still be heard of
        for unique_id in sorted(self._left):
            if unique_id in self._tests:
                self.rulings[unique_id] = self._referee.judge(Outcome(self._tests[unique_id], DbtStatus.SKIPPED))
            else:
                self._note_built(unique_id, Result("skipped"))
        parents = {unique_id: parents_of(node) for unique_id, node in self._manifest.nodes.items()}
        return Ending(tuple(dict.fromkeys(self._findings)), held_back(self._stoppers(), self.built.values(), parents))

    def _stage(self, runnable: set[str], outcomes: Callable[[Manifest], Outcomes]) -> bool:
        """Runs and judges these nodes, as far as dbt gets. Returns whether another stage may follow."""
        request = self._request
        is_exact = bool(self.stages) or request.selection.only is not None
        if is_exact:
            selection = exactly(map(self._manifest.node, runnable), among_models=request.build)
        else:
            selection = selection_arguments(request.selection)
        words = ["build" if request.build else "test", *selection, *running_flags(request, narrowing=not is_exact)]
        ended, results = self._project.execute(words, self._hear, NARROWING_VARIABLES if is_exact else "")
        self.stages.append(results)
        done = {key: result for key, result in results.by_id.items() if result.status != "skipped"}
        for unique_id in done.keys() & (self._left - self._tests.keys()):
            self._note_built(unique_id, done[unique_id])
        self._judge({key: done[key] for key in done if key in self._left and key in self._tests}, outcomes)
        faults_before = len(self._findings)
        self._findings += self._other_faults(ended, results)
        return len(self._findings) == faults_before and not runnable <= self._left

    def _judge(self, results: dict[str, Result], outcomes: Callable[[Manifest], Outcomes]) -> None:
        manifest = self._project.compiled_manifest(self._request)
        made = outcomes(manifest)

        def judge(unique_id: str) -> None:
            node = manifest.node(unique_id) or self._manifest.node(unique_id)
            self.rulings[unique_id] = self._referee.judge(*made.of(self._tests[unique_id], node, results[unique_id]))

        made.relay.for_each(sorted(results), judge)
        self._left -= results.keys()

    def _hear(self, event: Event) -> None:
        """Tells of a model as soon as it is built. Why one failed is known only at the end of the stage."""
        is_model = event.unique_id in self._left and event.unique_id not in self._tests
        if is_model and event.status == "success":
            self._note_built(event.unique_id, Result("success", elapsed=event.elapsed))

    def _note_built(self, unique_id: str, result: Result) -> None:
        node = self._manifest.node(unique_id)
        message = self._project.without_secrets(result.message) if result.status in _BROKEN else None
        built = BuiltNode(node.name, unique_id, node.resource_type, result.status, message, result.elapsed)
        self.built[unique_id] = built
        self._left.discard(unique_id)
        if result.status in _BROKEN:
            self._findings.append(faults.model_failed(built, file_of(node)))
        self._referee.built(built)

    def _other_faults(self, ended: Exit, results: Results) -> list[Finding]:
        """Failed hooks, and a failure of dbt's that no result accounts for."""
        hooks = {unique_id: result.message for unique_id, result in results.by_id.items() if result.status == "error"}
        clean = self._project.without_secrets
        if failed := [faults.hook_failed(clean(said)) for key, said in hooks.items() if key.startswith("operation.")]:
            return failed
        accounted = any(result.status in ("fail", *_BROKEN) for result in results.by_id.values())
        if ended.code == 2 or (ended.code and not accounted):
            return list(faults.run_failed(self._project.settings, clean(plain(ended.cause)), started=True).findings)
        return []

    def _runnable(self) -> set[str]:
        """What dbt skipped, and no verdict holds back."""
        failed = [unique_id for unique_id, ruling in self.rulings.items() if ruling.verdict in _STOPPING]
        broken = {unique_id for unique_id, node in self.built.items() if node.status in _BROKEN}
        if (failed or broken) and is_on(self._request, "--fail-fast", self._project.flags):
            return set()
        if not self._request.build:  # v2 skips the tests of an ephemeral model when one upstream of it fails
            return set(self._left)
        units = (self._manifest.node(key) for key in failed if self._tests[key].kind is Kind.UNIT)
        broken |= {parent for unit in units for parent in parents_of(unit)[:1]}
        parents = {key: parents_of(node) for key, node in self._manifest.nodes.items() if key not in self._tests}
        held = stopped(parents, broken, self._stoppers().values())
        return {
            unique_id
            for unique_id in self._left - held
            if unique_id not in self._tests or held.isdisjoint(parents_of(self._manifest.node(unique_id)))
        }

    def _stoppers(self) -> dict[str, list[str]]:
        """The data tests that stop a build, each with what it reads."""
        return {
            unique_id: parents_of(self._manifest.node(unique_id))
            for unique_id, ruling in self.rulings.items()
            if ruling.verdict in _STOPPING and self._tests[unique_id].kind is not Kind.UNIT
        }
