"""Gets one data test's result and its rows, in as few statements as it can. Each engine says how a statement is run.

scanned                nothing: its rows are made from the records that a scan of its table fetched
likely to pass         its count; if that is 0, nothing more
a few rows expected    one select, whose number of rows is the result
more                   its count, and the rows when the evaluator has room for them
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from runner.dbt import faults
from runner.dbt.execution import Execution
from runner.errors import TooManyRows, WarehouseError
from runner.model.findings import Finding
from runner.model.rows import FEW_ROWS, FailingRows, no_rows
from runner.privacy.database_errors import masked_error
from runner.sql.volatile import may_be_random


@dataclass(frozen=True)
class PendingRows:
    """A test's rows before they are loaded."""

    sql: str
    count: int
    load: Callable[[], FailingRows | Finding]


class RowLoader(ABC):
    """It is also the Reader that runs our extra SQL for the test.

    `rows_sql` is the test's SQL as dbt compiles it for storing rows: `not_null` selects every column only then.
    """

    def __init__(self, execution: Execution, node: Any, adapter_type: str, rows_sql: str) -> None:
        self.node, self.adapter_type, self.rows_sql = node, adapter_type, rows_sql
        self.test, self.settings, self.store = execution.tests[node.unique_id], execution.settings, execution.store
        self._dialect = self.store.dialect(adapter_type)
        self._without_secrets = partial(execution.coverage.without_secrets, node)
        self._result: Any = None
        self.scanned = execution.scanned.pop(node.unique_id, None)

    def run(self, expected_rows: int | None) -> PendingRows:
        """Rows that are expected are got at once. Raises if the test's own SQL is at fault."""
        if not self.settings.may_store(self.test):
            self.result()
            return PendingRows(self.rows_sql, 0, partial(faults.storage_refused, self.test))
        if rows := self._scanned_rows(expected_rows):
            return rows
        if expected_rows is None and self._result is None and may_be_random(self.rows_sql):
            expected_rows = 0  # a second sample could miss the rows that the first had counted
        if expected_rows is None and self.test.thresholds.counts_rows and self.result().failures == 0:
            return PendingRows(self.rows_sql, 0, no_rows)
        if not self._rows_give_result():
            self.result()
        expected = self._known_count() or expected_rows or 0
        rows = self._few_rows(expected) or self._many_rows(expected)
        self.result()
        return rows

    def result(self) -> Any:
        """What the test gives without its `limit`, as a cut list would make rows look fixed. It has `failures`."""
        if self._result is None:
            self._result = self._run_test()
        return self._result

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        """The rows of a select of ours, under the test's header."""
        return self._masked(partial(self._select, sql, most_rows))

    @abstractmethod
    def _run_test(self) -> Any: ...

    @abstractmethod
    def _result_for(self, rows: int) -> Any:
        """The result of a test that any row fails."""

    @abstractmethod
    def _count(self, sql: str) -> int: ...

    @abstractmethod
    def _select(self, sql: str, most_rows: int | None) -> FailingRows: ...

    @abstractmethod
    def _rows_give_result(self) -> bool: ...

    @abstractmethod
    def _may_select_at_once(self) -> bool:
        """Whether selecting the rows before they are counted is the shorter way."""

    def _scanned_rows(self, expected_rows: int | None) -> PendingRows | None:
        scanned = self.scanned
        if scanned and not scanned.failing and expected_rows is None:
            self._result = self._result_for(0)
            return PendingRows(self.rows_sql, 0, no_rows)
        if scanned is None or scanned.row_count is None:
            # The test's own SQL may find records that a scan of the changed rows did not, and its checkpoint lacks.
            self.scanned = None if scanned is None or scanned.in_part else scanned
            return None
        self._result = self._result_for(scanned.row_count)
        return PendingRows(self.rows_sql, scanned.row_count, lambda: scanned.records.rows() or no_rows())

    def _few_rows(self, expected: int) -> PendingRows | None:
        most = min(FEW_ROWS, self.settings.max_rows)
        if expected > most or not self._may_select_at_once():
            return None
        try:
            rows = self.read(self.rows_sql, most)
        except TooManyRows:
            return None
        except WarehouseError as error:
            if self._result is not None and self._dialect.is_lost(error):  # dbt's result stands
                return self._not_read(self.rows_sql, error)
            self._raise_if_fatal(error)
            self.result()  # raises if the fault is the test's own
            return None
        if self._rows_give_result():
            self._result = self._result_for(rows.values.height)
        return PendingRows(self.rows_sql, rows.values.height, lambda: rows)

    def _many_rows(self, expected: int) -> PendingRows:
        return self._counted(self.rows_sql)

    def _counted(self, sql: str) -> PendingRows:
        count = self._known_count()
        if count is None:
            try:
                count = self._count(sql)
            except Exception as error:
                self._raise_if_fatal(error)
                return self._not_read(sql, error)
        if count > self.settings.max_rows:
            return self._too_many(sql)
        return self._later(sql, count, partial(self._select, sql, None))

    def _known_count(self) -> int | None:
        is_known = self._result is not None and self.test.thresholds.counts_rows
        return int(self._result.failures) if is_known else None

    def _later(self, sql: str, count: int, read: Callable[[], FailingRows]) -> PendingRows:
        def load() -> FailingRows | Finding:
            try:
                return self._masked(read)
            except WarehouseError as error:
                return faults.rows_not_read(self.test, error)

        return PendingRows(sql, count, load)

    def _too_many(self, sql: str) -> PendingRows:
        self.result()
        why = faults.too_many_rows(self.test, self._known_count(), self.settings.max_rows)
        return PendingRows(sql, 0, lambda: why)

    def _not_read(self, sql: str, error: Exception) -> PendingRows:
        cause = WarehouseError(faults.brief(self._without_secrets(faults.cause_of(error))))
        return PendingRows(sql, 0, partial(faults.rows_not_read, self.test, cause))

    def _masked(self, read: Callable[[], FailingRows]) -> FailingRows:
        """A database's error may quote a value, whether it is raised or only costs a column."""
        try:
            rows = read()
        except WarehouseError as error:
            error.args = (self._without_secrets(str(error)),)
            raise
        causes = {name: masked_error(self.test, self._without_secrets(why)) for name, why in rows.unreadable.items()}
        return replace(rows, unreadable=causes)

    def _raise_if_fatal(self, error: Exception) -> None:
        if self._dialect.is_lost(error):
            raise error
