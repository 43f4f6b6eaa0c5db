"""The RowLoader for a test that dbt has finished. Its SQL is run again, and what it finds now is the result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import polars as pl

from runner.dbt import faults
from runner.dbt.executable.column_cache import ColumnCache, read_rows
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.execution import Execution
from runner.dbt.results import COMPLETED, Result
from runner.dbt.rows import PendingRows, RowLoader
from runner.errors import WarehouseError
from runner.model.project import Thresholds
from runner.model.rows import FailingRows
from runner.sql.volatile import may_be_random

_NUMBERS = dict.fromkeys(("found", "failures", "should_warn", "should_error"), pl.Float64)


class RowReader(RowLoader):
    """`said` is dbt's result. With `needs_session`, the test may find other rows outside dbt's own session."""

    def __init__(
        self,
        execution: Execution,
        node: Any,
        rows_sql: str,
        header: str,
        said: Result,
        needs_session: bool,
        queries: QueryRunner,
        column_cache: ColumnCache,
    ) -> None:
        super().__init__(execution, node, queries.adapter_type, rows_sql)
        self._execution, self._header, self._said, self._needs_session = execution, header, said, needs_session
        self._queries, self._column_cache, self._found = queries, column_cache, 0
        self._stands = stands(execution, node, said)
        self._result = said if self._stands else None

    def run(self, expected_rows: int | None) -> PendingRows:
        said = self._said
        try:
            rows = super().run(said.failures or expected_rows)
            is_milder = said.status not in COMPLETED or self.result().failures < said.failures
            if self._needs_session and (is_milder or (said.status, self.result().status) == ("fail", "pass")):
                raise WarehouseError("dbt may find more, through its Jinja, a hook or a materialization")
            # Only after someone else's run, which may be hours old, is a fix likelier than a hook or a sample.
            may_be_fixed = self._execution.request.from_artifacts and not may_be_random(self.rows_sql)
            if said.status in ("fail", "warn") and self.result().status == "pass" and not may_be_fixed:
                raise WarehouseError("its SQL did not find dbt's rows again")
        except WarehouseError as error:
            if said.status not in COMPLETED or (said.status == "pass" and is_cut(self.node, self.test.thresholds)):
                raise  # there is no status to stand
            self._result = said
            return self._not_read(self.rows_sql, error)
        if self._is_comparable() and (now := self.result().failures) != said.failures:
            self._execution.findings.append(faults.rows_changed(self.test, said.failures, now))
        return rows

    def _run_test(self) -> Result:
        numbers = self._queries.select(_numbers_sql(self.test.thresholds, self.rows_sql), self._header, _NUMBERS).row(0)
        if None in numbers:
            raise WarehouseError("its fail_calc is null")
        if numbers[1] % 1 and self._said.status not in COMPLETED:  # dbt would have given an error
            raise WarehouseError("its fail_calc is not a whole number")
        self._found, failures, should_warn, should_error = map(int, numbers)
        return self._with_status(failures, bool(should_warn), bool(should_error))

    def _result_for(self, rows: int) -> Result:
        return self._with_status(rows, rows > 0, rows > 0)

    def _with_status(self, failures: int, should_warn: bool, should_error: bool) -> Result:
        """dbt's own status, unless the count that it judged is no longer the count."""
        said, is_error = self._said, self.test.thresholds.severity_is_error
        if self._is_comparable() and failures == said.failures:
            return said
        warn_error = self._execution.warn_error or (said.status == "fail" and not is_error)
        fails = (should_error and is_error) or (should_warn and warn_error)
        return replace(said, status="fail" if fails else "warn" if should_warn else "pass", failures=failures)

    def _is_comparable(self) -> bool:
        """dbt 1.x reports no failures for a test that passes under its threshold."""
        has_count = self._said.status in ("fail", "warn") or (self._said.status == "pass" and self._rows_give_result())
        return has_count and self.node.config.limit is None

    def _count(self, sql: str) -> int:
        self.result()
        return self._found

    def _select(self, sql: str, most_rows: int | None) -> FailingRows:
        has_none = self._stands and sql == self.rows_sql  # only its columns are needed
        asked = f"select * from (\n{sql}\n) t where 1 = 0" if has_none else sql
        return read_rows(self.store, self._queries, self._column_cache, asked, self._header, most_rows)

    def _rows_give_result(self) -> bool:
        return self.test.thresholds.is_plain

    _may_select_at_once = _rows_give_result


def is_cut(node: Any, thresholds: Thresholds) -> bool:
    """Whether the test's `limit` can make dbt pass it, or only warn, where all its rows would fail it."""
    return node.config.limit is not None and not (node.config.limit and thresholds.is_plain)


def stands(execution: Execution, node: Any, said: Result) -> bool:
    """Whether dbt's result can be taken as it is, without running the test again."""
    test = execution.tests[node.unique_id]
    if said.status not in COMPLETED or is_cut(node, test.thresholds):
        return False
    if not execution.settings.may_store(test):
        return said.status == "pass" or node.config.limit is None
    # Known rows are dropped only on today's evidence.
    is_old = execution.request.from_artifacts and execution.plan.expected_rows.get(test.unique_id)
    return said.status == "pass" and test.thresholds.is_plain and not is_old


def _numbers_sql(thresholds: Thresholds, sql: str) -> str:
    """What dbt asks of a test, and its number of rows."""
    calculation = thresholds.fail_calc
    return (
        f"select count(*) as found, {calculation} as failures,\n"
        f"case when {calculation} {thresholds.warn_if} then 1 else 0 end as should_warn,\n"
        f"case when {calculation} {thresholds.error_if} then 1 else 0 end as should_error\n"
        f"from (\n{sql}\n) dbt_internal_test"
    )
