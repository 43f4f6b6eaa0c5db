"""Runs each data test, storing and loading its rows only where there may be any."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.dbt.connection import DbtConnection, cause_of
from runner.dbt.internals import Job
from runner.dbt.slices import Slices
from runner.errors import UnusableColumns, WarehouseError
from runner.model.connection import RowStore, TableName
from runner.model.data_test import DataTest, Kind
from runner.model.findings import ExitCode, Finding, notice
from runner.model.outcome import Outcome
from runner.model.rows import FailingRows
from runner.model.statuses import DbtStatus
from runner.privacy.database_errors import masked_error
from runner.privacy.lineage import derived_names
from runner.privacy.secrets import without_secrets

_NO_ROWS = FailingRows(pl.DataFrame(), {})
# After so many in a row, the warehouse is gone, and waiting on it for every test left would take hours.
_MOST_CONNECTION_FAILURES = 8
_STORAGE_STEPS = (
    (r"(?i)more than once|duplicate|already exists", "Give each of its columns a name of its own."),
    (r"(?i)permission|privilege|read.only|denied|schema .* not exist", "Let the role create tables."),
)


@dataclass(frozen=True)
class Plan:
    # Tests that are likely to have rows, or whose columns are needed even if they have none.
    store_first: Collection[str] = ()
    # Tests for which "no rows" would change the state, so it matters whether their tables were empty.
    check_tables: Collection[str] = ()


@dataclass
class Execution:
    """The hooks of one `dbt test`. `execute` and `finished` are called on dbt's threads."""

    settings: Settings
    tests: Mapping[str, DataTest]
    slices: Slices
    store: RowStore
    audit_schemas: Mapping[str, TableName]
    make_plan: Callable[[list[DataTest]], Plan]
    on_finished: Callable[[DataTest, DbtStatus], None]
    only: frozenset[str] | None = None

    def __post_init__(self) -> None:
        self.chosen: list[DataTest] | None = None
        self.adapter: Any = None
        self.stopped = False
        self.results: dict[str, Any] = {}
        self._plan = Plan()
        self._warn_error = False
        self._details: dict[str, Outcome] = {}
        self._connection_failures: list[Exception] = []

    def selected(self, unique_ids: list[str], warn_error: bool) -> None:
        self.chosen = [self.tests[unique_id] for unique_id in unique_ids if unique_id in self.tests]
        self._warn_error = warn_error
        self._plan = self.make_plan(self.chosen)

    def connected(self, adapter: Any) -> None:
        self.adapter = adapter
        with suppress(WarehouseError):  # another run's leftovers are no reason to stop this one
            self.store.sweep(DbtConnection(adapter), set(self.audit_schemas.values()))

    def may_store(self, unique_id: str) -> bool:
        return self.settings.override_store_failures or not self.tests[unique_id].refuses_storage

    def execute(self, job: Job) -> Any:
        test = self.tests[job.node.unique_id]
        if len(self._connection_failures) >= _MOST_CONNECTION_FAILURES:
            raise WarehouseError(f"Not run, as the warehouse is gone. {self._connection_failures[-1]}")
        try:
            result, rows = self._run(job, test, DbtConnection(self.adapter))
        except Exception as error:
            if type(error).__name__ == "FailedToConnectError":
                self._connection_failures.append(error)
            raise
        self._connection_failures.clear()
        if test.pii_columns and isinstance(rows, FailingRows):
            derived = derived_names(job.node.compiled_code, test.pii_columns)
            test = replace(test, pii_columns=test.pii_columns | derived.intersection(rows.values.columns))
        self._details[test.unique_id] = Outcome(
            test,
            DbtStatus.PASS,
            failures=result.failures,
            rows=rows if isinstance(rows, FailingRows) else None,
            status_only=rows if isinstance(rows, Finding) else None,
            slice=self.slices.slice_of(job.node, job.env_vars),
            empty_tables=self._empty_tables(job) if test.unique_id in self._plan.check_tables else (),
            warn_error=self._warn_error,
        )
        return result

    def finished(self, result: Any) -> None:
        if test := self.tests.get(result.node.unique_id):
            self.results[test.unique_id] = result
            with suppress(Exception):  # dbt would wait for ever on a callback that raised
                self.on_finished(test, _status(result))

    def outcome(self, test: DataTest) -> Outcome:
        """A test that dbt gave no result for was skipped. Rows are trusted only if their test completed."""
        result: Any = self.results.get(test.unique_id)
        status = DbtStatus.SKIPPED if result is None else _status(result)
        if status is DbtStatus.SKIPPED:
            return Outcome(test, status)
        message = self._without_secrets(result.node, cause_of(result.message or ""))
        if status is DbtStatus.ERROR:
            return Outcome(test, status, message=masked_error(test, message), elapsed=result.execution_time)
        if test.kind is Kind.UNIT:
            return Outcome(test, status, result.failures or 0, message, result.execution_time)
        return replace(self._details[test.unique_id], status=status, elapsed=result.execution_time)

    def _run(self, job: Job, test: DataTest, connection: DbtConnection) -> tuple[Any, FailingRows | Finding]:
        """dbt's result, and the rows or the reason why there are none to be had."""
        if not self.may_store(test.unique_id):
            cause = "it says store_failures: false. Remove that, or set override_store_failures in the config."
            return job.run_plain(), _status_only(test, "rows_not_stored", cause)
        plain = None
        counts_rows = test.thresholds.counts_rows
        if counts_rows and test.unique_id not in self._plan.store_first:
            plain = job.run_plain()
            if plain.failures == 0:
                return plain, _NO_ROWS
            if plain.failures > self.settings.max_rows:
                return plain, self._too_many(test, plain.failures)
        try:
            if self.stopped:
                raise WarehouseError("the run was stopped")
            table = self.store.reserve(connection, test.unique_id, self.audit_schemas[test.unique_id])
            stored = job.run_stored(table, connection.adapter_type)
        except Exception as error:
            if self.stopped or type(error).__name__ == "FailedToConnectError":
                raise
            said = self._without_secrets(job.node, cause_of(getattr(error, "msg", error)))
            cause = " ".join(masked_error(test, said).splitlines()[:2])
            step = next((step for sign, step in _STORAGE_STEPS if re.search(sign, said)), "Correct its select list.")
            why = _status_only(test, "rows_not_stored", f"its rows could not be stored ({cause}). {step}")
            return plain or job.run_plain(), why
        try:
            count = stored.failures if counts_rows else _count(connection, table)
            if count > self.settings.max_rows:
                return stored, self._too_many(test, count)
            return stored, self.store.load(connection, table)
        except UnusableColumns as error:
            return stored, _status_only(test, "rows_not_stored", str(error))
        except WarehouseError as error:
            why = _status_only(test, "rows_not_loaded", f"its rows could not be read ({error}). Run it again.")
            return stored, replace(why, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)

    def _without_secrets(self, node: Any, message: str) -> str:
        secrets = self.slices.secrets_in(node, os.environ) if hasattr(node, "compiled_code") else {}
        if secrets:  # a database quotes the SQL around a fault, and may cut a secret in half as it does
            message = "\n".join(line for line in message.splitlines() if not line.startswith("LINE "))
        return without_secrets(message, {**self.settings.dbt_vars, **secrets})

    def _too_many(self, test: DataTest, count: int) -> Finding:
        cause = f"it has {count:,} rows, and max_rows is {self.settings.max_rows:,}. Narrow it, or raise max_rows."
        return _status_only(test, "too_many_rows", cause)

    def _empty_tables(self, job: Job) -> tuple[str, ...]:
        """Asked straight after the test, since a load that is under way may finish before the run does."""
        connection, empty = DbtConnection(self.adapter), []
        for relation, name in self.slices.relations_of(job.node).items():
            try:
                has_rows = bool(connection.query(f"select 1 as found from {relation} limit 1"))
            except WarehouseError:
                has_rows = False  # can't tell, so nothing is taken for fixed
            empty += [] if has_rows else [name]
        return tuple(empty)


def _count(connection: DbtConnection, table: TableName) -> int:
    return int(connection.query(f"select count(*) as found from {connection.render(table)}")[0][0])


def _status_only(test: DataTest, code: str, cause: str) -> Finding:
    return notice(code, f"{test.name} is judged by its status only: {cause}", test.file)


def _status(result: Any) -> DbtStatus:
    status = str(result.status)
    return DbtStatus(status) if status in list(DbtStatus) else DbtStatus.ERROR
