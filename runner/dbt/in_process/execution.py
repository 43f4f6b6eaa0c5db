"""One `dbt test` or `dbt build` as it goes: hands each result to the evaluator, and each verdict back to dbt."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.artifacts import refreshes_stored_failures
from runner.dbt.coverage import CoverageReader, is_sampled
from runner.dbt.engine import Ending, Evaluator, GateDecision, Plan, ResultHandle
from runner.dbt.freshness import freshness_outcome, no_source_selected
from runner.dbt.gate import held_back
from runner.dbt.in_process.compiled_test import CompiledTest, has_own_table
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.in_process.row_fetcher import RowFetcher
from runner.dbt.models import CompiledModels
from runner.dbt.results import BUILT_KINDS, FAILED_STATUSES, DbtResult, built_node, status_of, to_dbt_result
from runner.dbt.tables import file_of, parents_of
from runner.errors import WarehouseError
from runner.model.connection import Query, RowStore
from runner.model.enums import DbtStatus, Verdict
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind, Project, TableName
from runner.model.request import RunRequest
from runner.model.result import BuiltNode
from runner.privacy.database_errors import masked_error

# After so many in a row, the warehouse is gone, and waiting on it for every test left would take hours.
_MOST_CONNECTION_FAILURES = 8


@dataclass
class Execution:
    """`execute`, `completed` and `finished` are called on dbt's threads."""

    settings: Settings
    request: RunRequest
    project: Project
    nodes: Mapping[str, Any]  # dbt's own, by unique id
    coverage: CoverageReader
    store: RowStore
    evaluator: Evaluator
    writes_artifacts: bool
    logged_errors: Mapping[str, str]  # the first error that dbt has logged for each node, by unique id
    models: CompiledModels

    def __post_init__(self) -> None:
        self.chosen: list[str] | None = None
        self.adapter: Any = None
        self.stopped = False
        self.refreshes = refreshes_stored_failures(self.settings, self.request)
        self._tests = {test.unique_id: test for test in self.project.tests if test.enabled}
        self._verdicts: dict[str, Verdict] = {}
        self._built: dict[str, BuiltNode] = {}
        self._findings: list[Finding] = []
        self._plan = Plan()
        self._warn_error = False
        self._executed: dict[str, tuple[Outcome, ResultHandle]] = {}
        self._not_refreshed: list[DataTest] = []
        self._connection_failures: list[Exception] = []

    @property
    def has_results(self) -> bool:
        """Whether dbt got as far as finishing a node."""
        return bool(self._verdicts or self._built)

    def selected(self, unique_ids: list[str], warn_error: bool) -> None:
        """dbt has chosen its nodes."""
        self.chosen, self._warn_error = unique_ids, warn_error
        tests = [self._tests[unique_id] for unique_id in unique_ids if unique_id in self._tests]
        if self.request.freshness and not any(test.kind is Kind.FRESHNESS for test in tests):
            self._findings.append(no_source_selected())
        self._plan = self.evaluator.selected(tests)

    def connected(self, adapter: Any) -> None:
        """dbt has reached the warehouse."""
        self.adapter = adapter
        tests = (node for node in self.nodes.values() if node.resource_type == "test")
        with suppress(WarehouseError):  # another run's leftovers are no reason to stop this one
            self.store.sweep(DbtConnection(adapter), {TableName(node.database, node.schema) for node in tests})

    def wants_rows(self, node: Any) -> bool:
        """Whether the test's rows may be read."""
        return self.settings.may_store(self._tests[node.unique_id])

    def test_of(self, node: Any) -> DataTest:
        """Our view of dbt's node."""
        return self._tests[node.unique_id]

    def always_reads(self, node: Any) -> bool:
        """Whether the test's rows are read or stored before anyone knows if it has any."""
        expects_rows = node.unique_id in self._plan.expected_rows and self.wants_rows(node)
        return expects_rows or (self.refreshes and has_own_table(node))

    def execute(self, compiled: CompiledTest) -> Any:
        """Runs a data test, and gives what dbt's materialization gave."""
        node, connection = compiled.node, DbtConnection(self.adapter)
        test = self._tests[node.unique_id]
        if len(self._connection_failures) >= _MOST_CONNECTION_FAILURES:
            raise WarehouseError(f"Not run, as the warehouse is gone. {self._connection_failures[-1]}")
        # Before it runs, since dbt then adds the materialization's macros to those that the test depends on.
        where = self.coverage.coverage_of(node, compiled.env_vars, compiled.rows_sql)
        var_values = self.coverage.var_values(node)
        refresh = self._settle_own_table(compiled, test)
        scrub, read = partial(self.coverage.without_secrets, node), self.coverage.places_read(node)
        fetcher = RowFetcher(compiled, test, self.settings, self.store, connection, read, scrub, lambda: self.stopped)
        try:
            result, rows = fetcher.run(self._expected_rows(compiled), refresh)
        except Exception as error:
            if self.store.dialect(connection.adapter_type).is_lost(error):
                self._connection_failures.append(error)
            raise
        self._connection_failures.clear()
        outcome = Outcome(test, DbtStatus.PASS, result.failures, slice=where, warn_error=self._warn_error)
        outcome = replace(outcome, sampled=is_sampled(self.request))
        query = Query(rows.sql, connection.adapter_type, self.coverage.relations_of(node), var_values)
        self._executed[test.unique_id] = outcome, ResultHandle(query, fetcher, rows.count, rows.load, self.models)
        return result

    def completed(self, result: Any, elapsed: float) -> None:
        """Puts our verdict in dbt's result for a data test, while its thread still has the connection."""
        outcome, handle = self._executed.pop(result.node.unique_id)
        own = DbtResult(status_of(result.status), result.failures, result.message)
        ours = to_dbt_result(self._judge(replace(outcome, status=own.status, elapsed=elapsed), handle), own)
        result.status, result.failures = type(result.status)(ours.status.value), ours.failures
        result.message = ours.message

    def checked(self, result: Any) -> None:
        """dbt has a result for a source's freshness."""
        if hasattr(result, "age"):
            check, elapsed = self._tests[result.node.unique_id], result.execution_time
            self._judge(freshness_outcome(check, str(result.status), result.max_loaded_at, result.age, elapsed))
        else:
            self._judge_by_status(result, DbtStatus.ERROR)

    def finished(self, result: Any) -> None:
        """Takes what has no rows to load: models, errors, skipped tests and unit tests."""
        unique_id = result.node.unique_id
        if unique_id in self._tests and unique_id not in self._verdicts:
            self._judge_by_status(result, status_of(result.status))
        elif result.node.resource_type in BUILT_KINDS:
            self._note_built(result.node, str(result.status), result.message, result.execution_time)

    def stale_sources(self) -> list[str]:
        """The unique ids of those whose check failed, or could not be run."""
        return [unique_id for unique_id in self._blockers() if self._tests[unique_id].kind is Kind.FRESHNESS]

    def end(self) -> Ending:
        """What dbt gave no result for was skipped."""
        for unique_id in self.chosen or ():
            if unique_id in self._tests and unique_id not in self._verdicts:
                self._judge(Outcome(self._tests[unique_id], DbtStatus.SKIPPED))
            elif unique_id not in self._built and unique_id.partition(".")[0] in BUILT_KINDS:
                self._note_built(self.nodes[unique_id], "skipped", None, 0.0)
        if self._not_refreshed and not self.settings.refresh_stored_failures:
            self._findings.append(faults.tables_not_refreshed(self._not_refreshed))
        blockers = {unique_id: parents_of(self.nodes[unique_id]) or [unique_id] for unique_id in self._blockers()}
        return Ending(tuple(self._findings), held_back(blockers, self._built.values(), self.project.parents))

    def _expected_rows(self, compiled: CompiledTest) -> int | None:
        if compiled.batch and compiled.batch.most_rows:
            return compiled.batch.most_rows
        return self._plan.expected_rows.get(compiled.node.unique_id)

    def _blockers(self) -> list[str]:
        return [name for name, verdict in self._verdicts.copy().items() if verdict in (Verdict.FAIL, Verdict.ERROR)]

    def _judge(self, outcome: Outcome, handle: ResultHandle | None = None) -> GateDecision:
        gate_decision = self.evaluator.judge(outcome, handle)
        self._verdicts[outcome.test.unique_id] = gate_decision.verdict
        return gate_decision

    def _judge_by_status(self, result: Any, status: DbtStatus) -> None:
        test = self._tests[result.node.unique_id]
        message = "" if status is DbtStatus.SKIPPED else faults.cause_of(result.message or "")
        message = self.coverage.without_secrets(result.node, message)
        if status is DbtStatus.ERROR:
            message = masked_error(test, message)
        self._judge(Outcome(test, status, result.failures or 0, message, result.execution_time))

    def _note_built(self, node: Any, status: str, message: object, elapsed: float) -> None:
        failed = status in FAILED_STATUSES
        if node.is_ephemeral_model and not failed:
            return
        said = faults.with_batch_error(faults.cause_of(message or ""), self.logged_errors.get(node.unique_id))
        built = built_node(node, status, self.coverage.without_secrets(node, said) or None, elapsed, self.project)
        self._built[node.unique_id] = built
        if failed:
            self._findings.append(faults.model_failed(built, file_of(node)))
        self.evaluator.built(built)

    def _settle_own_table(self, compiled: CompiledTest, test: DataTest) -> bool:
        """Whether to write the test's own table."""
        if compiled.has_own_table and not self.refreshes:
            self._not_refreshed.append(test)
            compiled.disown_table()
        elif compiled.has_own_table and _place(compiled.node) in self._places_of_tables:
            # dbt checks this as it parses, but it does not yet know of DBT_STORE_FAILURES then.
            raise WarehouseError(
                f"Its stored table would replace {compiled.node.relation_name}. Give it another alias."
            )
        return compiled.has_own_table and self.refreshes

    @cached_property
    def _places_of_tables(self) -> set[tuple[str, ...]]:
        return {_place(node) for node in self.nodes.values() if node.resource_type in BUILT_KINDS}


def _place(node: Any) -> tuple[str, ...]:
    return tuple(str(part).lower() for part in (node.database, node.schema, node.alias))
