"""Runs each data test on dbt's threads, and puts our verdict in dbt's result for it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from runner.dbt import faults
from runner.dbt.coverage import CoverageReader, is_sampled
from runner.dbt.engine import ResultHandle
from runner.dbt.execution import BUILT_KINDS, FAILED_STATUSES, BaseExecution
from runner.dbt.freshness import freshness_outcome
from runner.dbt.in_process.compiled_test import CompiledTest, has_own_table
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.in_process.row_fetcher import RowFetcher
from runner.dbt.results import DbtResult, status_of, to_dbt_result
from runner.errors import WarehouseError
from runner.model.connection import Query
from runner.model.enums import DbtStatus
from runner.model.outcome import Outcome
from runner.model.project import DataTest, TableName
from runner.privacy.database_errors import masked_error

# After so many in a row, the warehouse is gone, and waiting on it for every test left would take hours.
_MOST_CONNECTION_FAILURES = 8


@dataclass
class Execution(BaseExecution):
    """`execute`, `completed` and `finished` are called on dbt's threads."""

    coverage: CoverageReader
    logged_errors: Mapping[str, str]  # the first error that dbt has logged for each node, by unique id

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chosen: list[str] | None = None  # dbt's selection, once it has made one
        self.adapter: Any = None
        self.stopped = self.warn_error = False
        self._executed: dict[str, tuple[Outcome, ResultHandle]] = {}
        self._connection_failures: list[Exception] = []

    def connected(self, adapter: Any) -> None:
        """dbt has reached the warehouse."""
        self.adapter = adapter
        tests = (node for node in self.nodes.values() if node.resource_type == "test")
        with suppress(WarehouseError):  # another run's leftovers are no reason to stop this one
            self.store.sweep(DbtConnection(adapter), {TableName(node.database, node.schema) for node in tests})

    def wants_rows(self, node: Any) -> bool:
        return self.settings.may_store(self.tests[node.unique_id])

    def always_reads(self, node: Any) -> bool:
        """Whether the test's rows are read or stored before anyone knows if it has any."""
        expects_rows = node.unique_id in self.plan.expected_rows and self.wants_rows(node)
        return expects_rows or (self.refreshes and has_own_table(node))

    def execute(self, compiled: CompiledTest) -> Any:
        """Runs a data test, and gives what dbt's materialization gave."""
        node, connection = compiled.node, DbtConnection(self.adapter)
        test = self.tests[node.unique_id]
        if len(self._connection_failures) >= _MOST_CONNECTION_FAILURES:
            raise WarehouseError(f"Not run, as the warehouse is gone. {self._connection_failures[-1]}")
        # Before it runs, since dbt then adds the materialization's macros to those that the test depends on.
        coverage = self.coverage.coverage_of(node, compiled.env_vars, compiled.rows_sql)
        var_values = self.coverage.var_values(node)
        refresh = self._refreshes_own_table(compiled, test)
        scrub, read = partial(self.coverage.without_secrets, node), self.coverage.places_read(node)
        fetcher = RowFetcher(compiled, test, self.settings, self.store, connection, read, scrub, lambda: self.stopped)
        expected = (compiled.batch and compiled.batch.most_rows) or self.plan.expected_rows.get(test.unique_id)
        try:
            result, rows = fetcher.run(expected, refresh)
        except Exception as error:
            if self.store.dialect(connection.adapter_type).is_lost(error):
                self._connection_failures.append(error)
            raise
        self._connection_failures.clear()
        outcome = Outcome(test, DbtStatus.PASS, result.failures, slice=coverage, warn_error=self.warn_error)
        outcome = replace(outcome, sampled=is_sampled(self.request))
        query = Query(rows.sql, connection.adapter_type, self.coverage.relations_of(node), var_values)
        self._executed[test.unique_id] = outcome, ResultHandle(query, fetcher, rows.count, rows.load, self.models)
        return result

    def completed(self, result: Any, elapsed: float) -> None:
        """Puts our verdict in dbt's result for a data test, while its thread still has the connection."""
        outcome, handle = self._executed.pop(result.node.unique_id)
        own = DbtResult(status_of(result.status), result.failures, result.message)
        ours = to_dbt_result(self.judge(replace(outcome, status=own.status, elapsed=elapsed), handle), own)
        result.status, result.failures = type(result.status)(ours.status.value), ours.failures
        result.message = ours.message

    def checked(self, result: Any) -> None:
        """dbt has a result for a source's freshness."""
        if hasattr(result, "age"):
            check, elapsed = self.tests[result.node.unique_id], result.execution_time
            self.judge(freshness_outcome(check, str(result.status), result.max_loaded_at, result.age, elapsed))
        else:
            self._judge_by_status(result, DbtStatus.ERROR)

    def finished(self, result: Any) -> None:
        """Takes what has no rows to load: models, errors, skipped tests and unit tests."""
        node, status = result.node, str(result.status)
        if node.unique_id in self.tests and node.unique_id not in self.judged:
            self._judge_by_status(result, status_of(status))
        elif node.resource_type in BUILT_KINDS and (status in FAILED_STATUSES or not node.is_ephemeral_model):
            logged = self.logged_errors.get(node.unique_id)
            said = faults.with_batch_error(str(result.message or ""), logged)
            self.note_built(node.unique_id, status, self.coverage.without_secrets(node, said), result.execution_time)

    def _judge_by_status(self, result: Any, status: DbtStatus) -> None:
        test = self.tests[result.node.unique_id]
        message = "" if status is DbtStatus.SKIPPED else faults.cause_of(result.message or "")
        message = self.coverage.without_secrets(result.node, message)
        if status is DbtStatus.ERROR:
            message = masked_error(test, message)
        self.judge(Outcome(test, status, result.failures or 0, message, result.execution_time))

    def _refreshes_own_table(self, compiled: CompiledTest, test: DataTest) -> bool:
        """If not, the node is changed so that nothing points at that table."""
        if compiled.has_own_table and not self.refreshes:
            self.not_refreshed.append(test)
            compiled.forget_own_table()
        elif compiled.has_own_table and _place(compiled.node) in self._places_of_tables:
            # dbt checks this as it parses, but it does not yet know of DBT_STORE_FAILURES then.
            raise WarehouseError(f"Its stored table would replace {compiled.node.relation_name}. Change its alias.")
        return compiled.has_own_table and self.refreshes

    @cached_property
    def _places_of_tables(self) -> set[tuple[str, ...]]:
        return {_place(node) for node in self.nodes.values() if node.resource_type in BUILT_KINDS}


def _place(node: Any) -> tuple[str, ...]:
    return tuple(str(part).lower() for part in (node.database, node.schema, node.alias))
