"""What both engines do as dbt runs: hand each result to the evaluator, and remember what is still to come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runner.config.settings import Settings
from runner.dbt import artifacts, faults
from runner.dbt.engine import Ending, Evaluator, GateDecision, Plan, ResultHandle
from runner.dbt.freshness import no_source_selected
from runner.dbt.gate import held_back
from runner.dbt.models import CompiledModels
from runner.dbt.tables import file_of, parents_of
from runner.model.connection import RowStore
from runner.model.enums import DbtStatus, Verdict
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind, Project
from runner.model.request import RunRequest
from runner.model.result import BuiltNode
from runner.privacy.database_errors import masked_error

BUILT_KINDS = ("seed", "snapshot", "model", "function")
# A microbatch model with some failed batches is a partial success.
FAILED_STATUSES = ("error", "partial success")


@dataclass
class BaseExecution:
    """One `dbt test` or `dbt build`. Any thread may call `judge` and `note_built`."""

    settings: Settings
    request: RunRequest
    project: Project
    store: RowStore
    evaluator: Evaluator
    nodes: Mapping[str, Any]  # dbt's nodes, sources and unit tests, by unique id
    models: CompiledModels
    findings: list[Finding]

    def __post_init__(self) -> None:
        self.tests = {test.unique_id: test for test in self.project.tests if test.enabled}
        self.plan = Plan()
        self.left = set[str]()  # the unique ids of what is selected and has no result yet
        self.judged: dict[str, tuple[Outcome, GateDecision]] = {}
        self.built: dict[str, BuiltNode] = {}
        self.not_refreshed: list[DataTest] = []  # the tests whose own stored table is left as it was
        self.refreshes = artifacts.refreshes_stored_failures(self.settings, self.request)
        self.writes_artifacts = artifacts.writes_artifacts(self.settings, self.request)
        if self.writes_artifacts and (problem := artifacts.unwritable(self.settings)):
            self.findings.append(problem)
            self.writes_artifacts = False

    def select(self, unique_ids: Iterable[str]) -> None:
        """Takes dbt's selection, before anything runs."""
        self.left = {key for key in unique_ids if key in self.tests or self._is_built(key)}
        tests = [self.tests[key] for key in sorted(self.left) if key in self.tests]
        if self.request.freshness and not any(test.kind is Kind.FRESHNESS for test in tests):
            self.findings.append(no_source_selected())
        self.plan = self.evaluator.selected(tests)

    def judge(self, outcome: Outcome, handle: ResultHandle | None = None) -> GateDecision:
        decision = self.evaluator.judge(outcome, handle)
        self.judged[outcome.test.unique_id] = outcome, decision
        self.left.discard(outcome.test.unique_id)
        return decision

    def note_built(self, unique_id: str, status: str, message: str = "", elapsed: float = 0.0) -> None:
        """Takes the result of a seed, snapshot or model. `message` must hold no secret."""
        node, failed = self.nodes[unique_id], status in FAILED_STATUSES
        name = node.name if getattr(node, "version", None) is None else f"{node.name}.v{node.version}"
        if message and failed and (table := self.project.tables.get(unique_id)):
            # An error may quote a value, so it is masked as that of a test on the same table would be.
            on_it = DataTest(unique_id, table.package, name, Kind.SINGULAR, pii_columns=table.pii_columns)
            message = masked_error(on_it, message)
        built = BuiltNode(name, unique_id, str(node.resource_type), status, message or None, elapsed)
        self.built[unique_id] = built
        self.left.discard(unique_id)
        if failed:
            self.findings.append(faults.model_failed(built, file_of(node)))
        self.evaluator.built(built)

    def blockers(self) -> dict[str, list[str]]:
        """The tests and sources whose verdict stops a build, each with what it reads."""
        return {
            unique_id: parents_of(self.nodes[unique_id]) or [unique_id]
            for unique_id, (_, decision) in self.judged.copy().items()
            if decision.verdict in (Verdict.FAIL, Verdict.ERROR)
        }

    def stale_sources(self) -> list[str]:
        """The unique ids of those whose freshness check failed, or could not be run."""
        return sorted(key for key in self.blockers() if self.tests[key].kind is Kind.FRESHNESS)

    def end(self) -> Ending:
        """What dbt gave no result for was skipped."""
        for unique_id in sorted(self.left):
            if unique_id in self.tests:
                self.judge(Outcome(self.tests[unique_id], DbtStatus.SKIPPED))
            else:
                self.note_built(unique_id, "skipped")
        if self.not_refreshed and not self.settings.refresh_stored_failures:
            self.findings.append(faults.tables_not_refreshed(self.not_refreshed))
        held = held_back(self.blockers(), self.built.values(), self.project.parents)
        return Ending(tuple(dict.fromkeys(self.findings)), held)

    def _is_built(self, unique_id: str) -> bool:
        is_buildable = self.request.build and unique_id.partition(".")[0] in BUILT_KINDS
        return is_buildable and not self.nodes[unique_id].is_ephemeral_model
