"""Runs each data test, storing and loading its rows only where there may be any."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.engine import Access, Plan, Referee
from runner.dbt.faults import cause_of
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.in_process.hooks import Job
from runner.dbt.slices import Slices
from runner.dbt.verdicts import status_of
from runner.errors import WarehouseError
from runner.model.connection import RowStore, TableName
from runner.model.data_test import DataTest
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.query import Query
from runner.model.rows import FailingRows
from runner.model.statuses import DbtStatus
from runner.privacy.database_errors import masked_error
from runner.privacy.secrets import without_secrets

_NO_ROWS = FailingRows(pl.DataFrame(), {})
# After so many in a row, the warehouse is gone, and waiting on it for every test left would take hours.
_MOST_CONNECTION_FAILURES = 8
_STORAGE_STEPS = (
    (r"(?i)more than once|duplicate|already exists", "Give each of its columns a name of its own."),
    (r"(?i)permission|privilege|read.only|denied|schema .* not exist", "Let the role create tables."),
)


@dataclass(frozen=True)
class _Reader:
    store: RowStore
    connection: DbtConnection

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        return self.store.read(self.connection, sql, most_rows=most_rows)


# How many rows a test has, and what loads them or says why they can't be had.
_Rows = tuple[int, Callable[[], FailingRows | Finding]]


@dataclass
class Execution:
    """The hooks of one `dbt test`. `execute`, `completed` and `finished` are called on dbt's threads."""

    settings: Settings
    tests: Mapping[str, DataTest]
    slices: Slices
    store: RowStore
    audit_schemas: Mapping[str, TableName]
    referee: Referee
    only: frozenset[str] | None = None

    def __post_init__(self) -> None:
        self.chosen: list[DataTest] | None = None
        self.adapter: Any = None
        self.stopped = False
        self.judged: set[str] = set()
        self._plan = Plan()
        self._warn_error = False
        self._executed: dict[str, tuple[Outcome, Access]] = {}
        self._connection_failures: list[Exception] = []

    def selected(self, unique_ids: list[str], warn_error: bool) -> None:
        self.chosen = [self.tests[unique_id] for unique_id in unique_ids if unique_id in self.tests]
        self._warn_error = warn_error
        self._plan = self.referee.selected(self.chosen)

    def connected(self, adapter: Any) -> None:
        self.adapter = adapter
        with suppress(WarehouseError):  # another run's leftovers are no reason to stop this one
            self.store.sweep(DbtConnection(adapter), set(self.audit_schemas.values()))

    def may_store(self, unique_id: str) -> bool:
        return self.settings.may_store(self.tests[unique_id])

    def execute(self, job: Job) -> Any:
        test = self.tests[job.node.unique_id]
        connection = DbtConnection(self.adapter)
        if len(self._connection_failures) >= _MOST_CONNECTION_FAILURES:
            raise WarehouseError(f"Not run, as the warehouse is gone. {self._connection_failures[-1]}")
        try:
            result, (count, load) = self._run(job, test, connection)
        except Exception as error:
            if type(error).__name__ == "FailedToConnectError":
                self._connection_failures.append(error)
            raise
        self._connection_failures.clear()
        where = self.slices.slice_of(job.node, job.env_vars)
        outcome = Outcome(test, DbtStatus.PASS, result.failures, slice=where, warn_error=self._warn_error)
        query = Query(job.node.compiled_code, connection.adapter_type, self.slices.relations_of(job.node))
        self._executed[test.unique_id] = outcome, Access(query, _Reader(self.store, connection), count, load)
        return result

    def completed(self, result: Any, elapsed: float) -> None:
        """dbt has a status for a data test, and its thread still has the connection."""
        outcome, access = self._executed.pop(result.node.unique_id)
        self._judge(replace(outcome, status=status_of(result.status), elapsed=elapsed), access)

    def finished(self, result: Any) -> None:
        """Judges what has no rows to load: errors, skipped tests and unit tests."""
        test, status = self.tests.get(result.node.unique_id), status_of(result.status)
        if test is None or test.unique_id in self.judged:
            return
        message = "" if status is DbtStatus.SKIPPED else cause_of(result.message or "")
        message = self._without_secrets(result.node, message)
        if status is DbtStatus.ERROR:
            message = masked_error(test, message)
        self._judge(Outcome(test, status, result.failures or 0, message, result.execution_time))

    def skip_the_rest(self) -> None:
        """A test that dbt gave no result for was skipped."""
        for test in self.chosen or ():
            if test.unique_id not in self.judged:
                self._judge(Outcome(test, DbtStatus.SKIPPED))

    def _judge(self, outcome: Outcome, access: Access | None = None) -> None:
        self.judged.add(outcome.test.unique_id)
        self.referee.judge(outcome, access)

    def _run(self, job: Job, test: DataTest, connection: DbtConnection) -> tuple[Any, _Rows]:
        if not self.may_store(test.unique_id):
            return job.run_plain(), (0, partial(faults.storage_refused, test))
        plain = None
        counts_rows = test.thresholds.counts_rows
        if counts_rows and test.unique_id not in self._plan.store_first:
            plain = job.run_plain()
            if plain.failures == 0:
                return plain, (0, lambda: _NO_ROWS)
            if plain.failures > self.settings.max_rows:
                return plain, (0, partial(faults.too_many_rows, test, plain.failures, self.settings.max_rows))
        try:
            if self.stopped:
                raise WarehouseError("the run was stopped")
            table = self.store.reserve(connection, test.unique_id, self.audit_schemas[test.unique_id])
            stored = job.run_stored(table, connection.adapter_type)
            count = stored.failures if counts_rows else _count(connection, table)
        except Exception as error:
            if self.stopped or type(error).__name__ == "FailedToConnectError":
                raise
            said = self._without_secrets(job.node, cause_of(getattr(error, "msg", error)))
            cause = " ".join(masked_error(test, said).splitlines()[:2])
            step = next((step for sign, step in _STORAGE_STEPS if re.search(sign, said)), "Correct its select list.")
            why = faults.status_only(test, "rows_not_stored", f"its rows could not be stored ({cause}). {step}")
            return plain or job.run_plain(), (0, lambda: why)
        if count > self.settings.max_rows:
            return stored, (0, partial(faults.too_many_rows, test, count, self.settings.max_rows))
        return stored, (count, partial(self._load, test, connection, table))

    def _load(self, test: DataTest, connection: DbtConnection, table: TableName) -> FailingRows | Finding:
        try:
            return self.store.load(connection, table)
        except WarehouseError as error:
            return faults.rows_not_read(test, error)

    def _without_secrets(self, node: Any, message: str) -> str:
        secrets = self.slices.secrets_in(node, os.environ) if hasattr(node, "compiled_code") else {}
        if secrets:  # a database quotes the SQL around a fault, and may cut a secret in half as it does
            message = "\n".join(line for line in message.splitlines() if not line.startswith("LINE "))
        return without_secrets(message, {**self.settings.dbt_vars, **secrets})


def _count(connection: DbtConnection, table: TableName) -> int:
    return int(connection.query(f"select count(*) as found from {connection.render(table)}")[0][0])
