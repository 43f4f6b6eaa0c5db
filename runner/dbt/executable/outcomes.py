"""Hands a test that dbt has finished to the evaluator, with a way to its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from runner.dbt import faults
from runner.dbt.coverage import CoverageReader, is_sampled
from runner.dbt.engine import ResultHandle
from runner.dbt.executable.column_cache import CachedColumnsRunner, ColumnCache
from runner.dbt.executable.command_line import warns_as_errors
from runner.dbt.executable.inputs import read_inputs
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.manifest import Manifest, Record
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.executable.results import Result
from runner.dbt.executable.stored_sql import StoredSql
from runner.dbt.execution import BaseExecution
from runner.dbt.profile import target_as_written
from runner.dbt.results import NO_ROWS, masked_read, rows_or_cause, status_of
from runner.errors import WarehouseError
from runner.model.connection import Query, RowStore
from runner.model.enums import DbtStatus
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind, TableName, Thresholds
from runner.model.rows import FailingRows
from runner.privacy.database_errors import masked_error

# The status of a test that dbt has compiled and not run.
COMPILED = "compiled"
_NUMBERS = dict.fromkeys(("found", "failures", "should_warn", "should_error"), pl.Float64)


@dataclass(frozen=True)
class _Reader:
    test: DataTest
    store: RowStore
    query_runner: QueryRunner
    column_cache: ColumnCache
    header: str
    without_secrets: Callable[[str], str]

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        return masked_read(self.test, self.without_secrets, partial(self._rows, sql, most_rows))

    def _rows(self, sql: str, most_rows: int | None) -> FailingRows:
        runner = CachedColumnsRunner(self.query_runner, self.column_cache)
        try:
            return self.store.read_without_driver(runner, sql, self.header, most_rows)
        except WarehouseError:
            if not runner.was_stale:
                raise
        return self._rows(sql, most_rows)  # the stale entry is gone, so the columns are asked for


class Outcomes:
    """dbt stores nothing for us: a test's rows are read afterwards, from its SQL in the `manifest` of its stage."""

    def __init__(self, execution: BaseExecution, launch: Launch, query_runner: QueryRunner, manifest: Manifest) -> None:
        self.execution, self.launch, self.query_runner = execution, launch, query_runner
        settings = self.settings = execution.settings
        self.warn_error = warns_as_errors(execution.request, launch.user.flags)
        self.stored_sql = StoredSql(manifest.macros)
        nodes, tables = {**manifest.nodes, **manifest.sources}, execution.project.tables
        target = TableName(launch.target["database"], launch.target["schema"] or "")
        inputs = read_inputs(settings, manifest, target_as_written(settings))
        self.coverage = CoverageReader(settings, nodes, manifest.macros, tables, target, inputs)

    def needs_no_sql(self, test: DataTest, node: Any, result: Result) -> bool:
        """Whether the test has plainly passed, so that judging it will not wait for the warehouse."""
        is_plain = node is not None and node.config.limit is None and test.thresholds.is_plain
        return result.status == "pass" and is_plain and test.unique_id not in self.execution.plan.expected_rows

    def of(self, test: DataTest, node: Any, result: Result) -> tuple[Outcome, ResultHandle | None]:
        """`node` is the test's, with the SQL that dbt compiled for it."""
        has_run = result.status != COMPILED
        status = status_of(result.status) if has_run else DbtStatus.PASS
        if status is DbtStatus.WARN and self.warn_error:  # v2 leaves it a warning
            status = DbtStatus.FAIL
        outcome = Outcome(test, status, result.failures, elapsed=result.elapsed, warn_error=self.warn_error)
        if status is DbtStatus.SKIPPED:
            return outcome, None
        if status is DbtStatus.ERROR or test.kind is Kind.UNIT:
            message = self.coverage.without_secrets(node, result.message)
            return replace(outcome, message=masked_error(test, message) if not outcome.completed else message), None
        if self.settings.may_store(test):
            node = Record(vars(node), compiled_code=self.stored_sql.of(node))
        has_header = node.config.store_failures or self.launch.user.flags.get("require_sql_header_in_test_configs")
        header = (has_header and node.config.sql_header) or ""  # only then has dbt run it
        scrub = partial(self.coverage.without_secrets, node)
        reader = _Reader(test, self.execution.store, self.query_runner, self.launch.column_cache, header, scrub)
        relations, var_values = self.coverage.relations_of(node), self.coverage.var_values(node)
        query = Query(node.compiled_code or "", self.query_runner.adapter_type, relations, var_values)
        outcome = replace(
            outcome, slice=self.coverage.coverage_of(node, {}), sampled=is_sampled(self.execution.request)
        )
        try:
            outcome, count = self._counted(outcome, node, reader, has_run)
        except WarehouseError as error:
            cause = reader.without_secrets(str(error))
            if not has_run or (node.config.limit is not None and not outcome.failing):  # there is no status to stand
                return replace(outcome, status=DbtStatus.ERROR, message=masked_error(test, cause)), None
            count = faults.rows_not_read(test, WarehouseError(cause))
        if isinstance(count, Finding):
            return outcome, ResultHandle(query, reader, 0, lambda: count)
        return outcome, ResultHandle(
            query, reader, count, lambda: self._load(test, query.sql, count, reader), self.execution.models
        )

    def _counted(self, outcome: Outcome, node: Any, reader: _Reader, has_run: bool) -> tuple[Outcome, int | Finding]:
        """The outcome that the test has without its `limit`, and its number of rows or why they can't be had."""
        test, count = outcome.test, outcome.failures
        if not node.compiled_code:
            raise WarehouseError("dbt's manifest does not have its SQL")
        # dbt 1.x reports no failures for a test that passes under its threshold.
        may_hide_rows = not outcome.failing and not test.thresholds.is_plain
        limit = node.config.limit
        needs_status = not has_run or (limit is not None and (outcome.failing or may_hide_rows or not limit))
        may_read = self.settings.may_store(test)
        if needs_status or (may_read and (may_hide_rows or not test.thresholds.counts_rows)):
            found = self.query_runner.select(_numbers_sql(test.thresholds, node.compiled_code), reader.header, _NUMBERS)
            if None in (numbers := found.row(0)):
                raise WarehouseError("its fail_calc is null")
            count, failures, should_warn, should_error = map(int, numbers)
            if test.thresholds.counts_rows and count < outcome.failures:
                raise WarehouseError("it has fewer rows in another session than dbt counted")
            status = self._status(test.thresholds, bool(should_warn), bool(should_error))
            outcome = replace(outcome, status=status if needs_status else outcome.status, failures=failures)
        if not may_read:
            return outcome, faults.storage_refused(test)
        if count > self.settings.max_rows:
            return outcome, faults.too_many_rows(test, count, self.settings.max_rows)
        return outcome, count

    def _status(self, thresholds: Thresholds, should_warn: bool, should_error: bool) -> DbtStatus:
        if (should_error and thresholds.severity_is_error) or (should_warn and self.warn_error):
            return DbtStatus.FAIL
        return DbtStatus.WARN if should_warn else DbtStatus.PASS

    def _load(self, test: DataTest, sql: str, count: int, reader: _Reader) -> FailingRows | Finding:
        if count == 0 and test.unique_id not in self.execution.plan.expected_rows:
            return NO_ROWS
        return rows_or_cause(test, partial(reader.read, sql if count else f"select * from (\n{sql}\n) t where 1 = 0"))


def _numbers_sql(thresholds: Thresholds, sql: str) -> str:
    """What dbt asks of a test, and its number of rows."""
    calculation = thresholds.fail_calc
    return (
        f"select count(*) as found, {calculation} as failures,\n"
        f"case when {calculation} {thresholds.warn_if} then 1 else 0 end as should_warn,\n"
        f"case when {calculation} {thresholds.error_if} then 1 else 0 end as should_error\n"
        f"from (\n{sql}\n) dbt_internal_test"
    )
