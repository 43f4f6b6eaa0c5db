"""Runs each data test on dbt's threads, and puts our verdict in dbt's result for it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from runner.dbt.engine import ResultHandle
from runner.dbt.execution import BUILT_KINDS, Execution
from runner.dbt.freshness import freshness_outcome
from runner.dbt.in_process.compiled_test import CompiledTest, has_own_table
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.in_process.row_fetcher import RowFetcher
from runner.dbt.results import DbtResult, Result, status_of, to_dbt_result
from runner.errors import WarehouseError
from runner.model.outcome import Outcome
from runner.model.project import TableName

# After so many in a row, the warehouse is gone, and waiting on it for every test left would take hours.
_MOST_CONNECTION_FAILURES = 8


class TaskExecution(Execution):
    """The Execution as dbt's task drives it. `execute`, `completed` and `finished` are called on dbt's threads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chosen: list[str] | None = None  # dbt's selection, once it has made one
        self.adapter: Any = None
        self.stopped = False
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

    def writes_own_table(self, node: Any) -> bool:
        return self.refreshes and has_own_table(node)

    def execute(self, compiled: CompiledTest) -> Any:
        """Runs a data test, and gives what dbt's materialization gave."""
        if len(self._connection_failures) >= _MOST_CONNECTION_FAILURES:
            raise WarehouseError(f"Not run, as the warehouse is gone. {self._connection_failures[-1]}")
        refresh = self._refreshes_own_table(compiled)
        fetcher = RowFetcher(self, compiled, DbtConnection(self.adapter), refresh, lambda: self.stopped)
        try:
            self._executed[compiled.node.unique_id] = self.load(fetcher, compiled.env_vars)
        except Exception as error:
            if self.store.dialect(fetcher.adapter_type).is_lost(error):
                self._connection_failures.append(error)
            raise
        self._connection_failures.clear()
        return fetcher.result()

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
            self.finished(result, "error")

    def finished(self, result: Any, status: str | None = None) -> None:
        """Takes a result of dbt's, unless it is that of a test which has been judged."""
        if (unique_id := result.node.unique_id) not in self.judged:
            said = result.failures or 0, str(result.message or ""), result.execution_time
            self.take(unique_id, Result(status or str(result.status), *said))

    def _refreshes_own_table(self, compiled: CompiledTest) -> bool:
        """If not, the node is changed so that nothing points at that table."""
        if compiled.has_own_table and not self.refreshes:
            self.not_refreshed.append(self.tests[compiled.node.unique_id])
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
