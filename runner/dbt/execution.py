"""What both engines do with dbt's results: hand each to the evaluator, and remember what is still to come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.artifacts import folder
from runner.dbt.coverage import CoverageReader, is_sampled
from runner.dbt.engine import Ending, Evaluator, GateDecision, Plan, ResultHandle
from runner.dbt.freshness import no_source_selected
from runner.dbt.gate import held_back
from runner.dbt.models import CompiledModels
from runner.dbt.results import DONE, Result, status_of
from runner.dbt.tables import file_of, parents_of
from runner.model.connection import Query, RowStore
from runner.model.coverage import Coverage
from runner.model.enums import DbtStatus, Verdict
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind, Project
from runner.model.request import RunRequest
from runner.model.result import BuiltNode
from runner.model.rows import MOST_RECORDS
from runner.privacy.database_errors import masked_error

if TYPE_CHECKING:
    from runner.dbt.rows import RowLoader
    from runner.dbt.scans import Scan
    from runner.model.records import Scanned

BUILT_KINDS = ("seed", "snapshot", "model", "function")


@dataclass(frozen=True)
class CompiledSql:
    """A data test as dbt would run it, and as it would store its rows."""

    sql: str
    rows_sql: str
    env_vars: Mapping[str, str] = field(default_factory=dict)  # those read while it was compiled


@dataclass
class Execution:
    """One `dbt test` or `dbt build`. Any thread may call `load`, `judge` and `take`."""

    settings: Settings
    request: RunRequest
    project: Project
    store: RowStore
    evaluator: Evaluator
    nodes: Mapping[str, Any]  # dbt's nodes, sources and unit tests, by unique id
    models: CompiledModels
    coverage: CoverageReader
    findings: list[Finding]
    logged_errors: dict[str, str] = field(default_factory=dict)  # the first that dbt has logged for each node
    warn_error: bool = False

    def __post_init__(self) -> None:
        self.tests = {test.unique_id: test for test in self.project.tests if test.enabled}
        self.plan = Plan()
        self.left = set[str]()  # the unique ids of what is selected and has no result yet
        self.judged: dict[str, tuple[Outcome, GateDecision]] = {}
        self.built: dict[str, BuiltNode] = {}
        self.scanned: dict[str, Scanned] = {}  # until each test is run
        self.not_refreshed: list[DataTest] = []  # the tests whose own stored table is left as it was
        self._described: dict[object, tuple[Coverage, Query]] = {}
        self.refreshes = folder.refreshes_stored_failures(self.settings, self.request)
        self.writes_artifacts = folder.writes_artifacts(self.settings, self.request)
        if self.writes_artifacts and (problem := folder.unwritable(self.settings)):
            self.findings.append(problem)
            self.writes_artifacts = False

    def select(self, unique_ids: Iterable[str], since: datetime | None = None) -> None:
        """Takes dbt's selection. `since` is when dbt began on the tests, if it already has."""
        folder.clear_old_results(self.settings, self.request, has_selected=True)
        self.left = {key for key in unique_ids if key in self.tests or self._is_built(key)}
        tests = [self.tests[key] for key in sorted(self.left) if key in self.tests]
        if self.request.freshness and not any(test.kind is Kind.FRESHNESS for test in tests):
            self.findings.append(no_source_selected())
        self.plan = self.evaluator.selected(tests, since)

    def expects_rows(self, unique_id: str) -> bool:
        """Whether a test's rows are read before anyone knows if it has any."""
        return unique_id in self.plan.expected_rows and self.settings.may_store(self.tests[unique_id])

    def plan_scans(self, tests: Mapping[str, CompiledSql], adapter: str) -> list[Scan]:
        """The scans that are to fetch the records of some of these tests, which must all be fit for a batch."""
        plan, tables = self.plan, {}
        for key in tests:
            test, expected = self.tests[key], max(plan.expected_rows.get(key, 0), plan.last_rows.get(key, 0))
            # A test with many records would take the scan past its limit, and so spoil it for the others.
            if test.table and self.settings.allows_extra_sql(test) and expected <= MOST_RECORDS // 2:
                tables[key] = test.table
        wanted = {each.unique_id for key, each in tables.items() if each.changed_at or key in plan.expected_rows}
        if not wanted:
            return []
        from runner.dbt.scans import plan_scans  # sqlglot is slow to import

        return plan_scans(self, {key: tests[key] for key in tables if tables[key].unique_id in wanted}, adapter)

    def describe(self, node: Any, rows_sql: str, adapter: str, env_vars: Mapping[str, str]) -> tuple[Coverage, Query]:
        """What a compiled test looks at. It is kept for `load`, so it can be worked out while there is time."""
        key, reader = (node.unique_id, node.compiled_code, rows_sql, *env_vars.items()), self.coverage
        if key not in self._described:
            query = Query(rows_sql, adapter, reader.relations_of(node), reader.var_values(node))
            self._described[key] = reader.coverage_of(node, env_vars, rows_sql), query
        return self._described[key]

    def load(self, loader: RowLoader, env_vars: Mapping[str, str]) -> tuple[Outcome, ResultHandle]:
        """Runs a data test. The outcome still lacks its status. `env_vars` are those read while it was compiled."""
        test, coverage = loader.test, self.coverage
        # Before it runs, since dbt then adds the materialization's macros to those that the test depends on.
        covered, query = self.describe(loader.node, loader.rows_sql, loader.adapter_type, env_vars)
        rows = loader.run(self.plan.expected_rows.get(test.unique_id))
        failures, sampled = loader.result().failures, is_sampled(self.request)
        outcome = Outcome(test, DbtStatus.PASS, failures, coverage=covered, warn_error=self.warn_error, sampled=sampled)
        query = replace(query, sql=rows.sql)
        scanned = loader.scanned
        outcome = replace(outcome, ran_in_part=scanned.in_part) if scanned else outcome
        return outcome, ResultHandle(query, loader, rows.count, rows.load, self.models, coverage.vars, scanned)

    def judge(self, outcome: Outcome, handle: ResultHandle | None = None) -> GateDecision:
        decision = self.evaluator.judge(outcome, handle)
        self.judged[outcome.test.unique_id] = outcome, decision
        self.left.discard(outcome.test.unique_id)
        return decision

    def take(self, unique_id: str, result: Result) -> None:
        """Takes any result that has no rows to load. One that we don't know is never taken for a success."""
        node, is_bad = self.nodes.get(unique_id), result.status not in (*DONE, "skipped")
        message = faults.with_batch_error(result.message, self.logged_errors.get(unique_id))
        message = self.coverage.without_secrets(node, message)
        if test := self.tests.get(unique_id):
            status = status_of(result.status)
            if status is DbtStatus.ERROR:
                unknown = "" if result.status == status else f"dbt gave it the unknown status '{result.status}'. "
                message = self._masked(test, unknown + message)
            message = "" if status is DbtStatus.SKIPPED else message
            self.judge(Outcome(test, status, result.failures, message, result.elapsed, tested_at=result.tested_at))
        elif node is None or not unique_id.startswith(BUILT_KINDS):
            self.findings += [faults.other_result(unique_id, result.status, message)] if is_bad else []
        elif is_bad or not node.is_ephemeral_model:
            name = node.name if getattr(node, "version", None) is None else f"{node.name}.v{node.version}"
            if message and is_bad and (table := self.project.tables.get(unique_id)):
                # An error may quote a value, so it is masked as that of a test on the same table would be.
                on_it = DataTest(unique_id, table.package, name, Kind.SINGULAR, pii_columns=table.pii_columns)
                message = self._masked(on_it, message)
            built = BuiltNode(name, unique_id, str(node.resource_type), result.status, message or None, result.elapsed)
            self.built[unique_id] = built
            self.left.discard(unique_id)
            self.findings += [faults.model_failed(built, file_of(node))] if is_bad else []
            self.evaluator.built(built)

    def _masked(self, test: DataTest, message: str) -> str:
        has_jinja = test.pii_columns and test.unique_id.startswith(("test.", "model.", "snapshot."))
        return masked_error(test, message, bool(has_jinja) and self.models.sends_statements(test.unique_id))

    def is_judged_kind(self, unique_id: str) -> bool:
        """Whether it is a test or something that is built, and not a hook, a check or the like."""
        return unique_id in self.tests or self._is_built(unique_id)

    def blockers(self) -> dict[str, list[str]]:
        """The tests and sources whose verdict stops a build, each with what it reads."""
        return {
            unique_id: parents_of(self.nodes[unique_id]) or [unique_id]
            for unique_id, (_, decision) in self.judged.copy().items()
            if decision.verdict in (Verdict.FAIL, Verdict.ERROR)
        }

    def broken(self) -> set[str]:
        """The unique ids of what could not be built. A microbatch model with some failed batches is among them."""
        return {key for key, node in self.built.copy().items() if node.status not in (*DONE, "skipped")}

    def stale_sources(self) -> list[str]:
        """The unique ids of those whose freshness check failed, or could not be run."""
        return sorted(key for key in self.blockers() if self.tests[key].kind is Kind.FRESHNESS)

    def kept_for_retry(self) -> dict[str, object]:
        """What we add to the `args` of dbt's results."""
        kept = {folder.STALE_SOURCES: self.stale_sources(), folder.BASELINE: self.request.location.baseline}
        return {key: value for key, value in kept.items() if value}

    def end(self) -> Ending:
        """What dbt gave no result for was skipped. A run must not look green for that."""
        for unique_id in sorted(self.left):
            self.take(unique_id, Result("skipped"))
        tests = sum(outcome.status is DbtStatus.SKIPPED for outcome, _ in self.judged.values())
        models = sum(node.status == "skipped" for node in self.built.values())
        if (tests or models) and not (self.blockers() or self.broken()):
            self.findings.append(faults.skipped(tests, models, is_gated=self.request.from_artifacts is None))
        if self.not_refreshed and not self.settings.refresh_stored_failures:
            self.findings.append(faults.tables_not_refreshed(self.not_refreshed))
        held = held_back(self.blockers(), self.built.values(), self.project.parents)
        return Ending(tuple(dict.fromkeys(self.findings)), held)

    def _is_built(self, unique_id: str) -> bool:
        is_buildable = self.request.build and unique_id.startswith(BUILT_KINDS) and unique_id in self.nodes
        return is_buildable and not self.nodes[unique_id].is_ephemeral_model
