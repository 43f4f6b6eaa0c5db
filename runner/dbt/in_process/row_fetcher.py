"""Gets one data test's status and its rows, in as few statements as it can.

likely to pass         dbt's count; if that is 0, nothing more
a few rows expected    one select, whose number of rows is the status
more                   stored in a temporary table by dbt, then loaded
storing is refused     dbt's count, then a select
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.in_process.compiled_test import CompiledTest
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.results import NO_ROWS, masked_read, rows_or_cause
from runner.errors import TooManyRows, WarehouseError
from runner.model.connection import RowStore
from runner.model.findings import Finding
from runner.model.project import DataTest, TableName
from runner.model.rows import FEW_ROWS, FailingRows


@dataclass(frozen=True)
class PendingRows:
    """A test's rows before they are loaded."""

    sql: str
    count: int
    load: Callable[[], FailingRows | Finding]


@dataclass
class RowFetcher:
    """It is also the Reader that runs our extra SQL for the test."""

    compiled: CompiledTest
    test: DataTest
    settings: Settings
    store: RowStore
    connection: DbtConnection
    tables_read: list[TableName]
    # Takes the secrets out of a database's message.
    without_secrets: Callable[[str], str]
    is_stopped: Callable[[], bool]

    def __post_init__(self) -> None:
        self._dialect = self.store.dialect(self.connection.adapter_type)
        self._result: Any = None

    def run(self, expected_rows: int | None, refresh: bool) -> tuple[Any, PendingRows]:
        """dbt's result and the rows. `refresh` writes the test's own table. Rows that are expected are got at once."""
        compiled, test = self.compiled, self.test
        if refresh:
            result = compiled.run_as_dbt()
            self._result = result if compiled.node.config.limit is None else None
        if not self.settings.may_store(test):
            return self._status(), PendingRows(compiled.sql, 0, partial(faults.storage_refused, test))
        # A test with a header is stored at once, since dbt too sends header and test as one script.
        expects_rows = expected_rows is not None or bool(compiled.header) or not test.thresholds.counts_rows
        if not expects_rows and self._status().failures == 0:
            return self._result, PendingRows(compiled.rows_sql, 0, lambda: NO_ROWS)
        if not self._rows_give_status():
            self._status()
        rows = self._few_rows(self._known_count() or expected_rows or 0) or self._rows()
        return self._status(), rows

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        """The rows of a select of ours, under the test's header."""
        self.compiled.renew_session()
        read = partial(self.store.read, self.connection, sql, self.compiled.header, most_rows)
        return masked_read(self.test, self.without_secrets, read)

    def _status(self) -> Any:
        if self._result is None:
            self._result = self.compiled.run_plain()
        return self._result

    def _rows_give_status(self) -> bool:
        same_rows = self.compiled.rows_sql == self.compiled.sql or self.test.generic == "not_null"
        return same_rows and not self.compiled.needs_own_run

    def _known_count(self) -> int | None:
        is_known = self._result is not None and self.test.thresholds.counts_rows
        return int(self._result.failures) if is_known else None

    def _few_rows(self, expected: int) -> PendingRows | None:
        """The rows straight from the test's SQL, if that is the shorter way and it works."""
        compiled, most = self.compiled, min(FEW_ROWS, self.settings.max_rows)
        if (
            not compiled.may_skip_materialization
            or expected > most
            or self._dialect.measures_first
            or self.is_stopped()
        ):
            return None
        try:
            rows = self.read(compiled.rows_sql, most)
        except TooManyRows:
            return None
        except WarehouseError as error:
            if self._result is not None and self._dialect.is_lost(error):  # dbt's result stands
                return self._not_read(compiled.rows_sql, error)
            self._raise_if_fatal(error)
            self._status()  # raises if the fault is the test's own
            return None
        if self._rows_give_status():
            self._result = compiled.result_for(rows.values.height)
        return PendingRows(compiled.rows_sql, rows.values.height, lambda: rows)

    def _rows(self) -> PendingRows:
        sql = self.compiled.rows_sql
        if (self._known_count() or 0) > self.settings.max_rows:
            return self._too_many(sql)
        try:
            return self._stored(sql)
        except Exception as error:
            self._raise_if_fatal(error)
        self._status()  # raises if the fault is the test's own
        if (narrower := self._with_readable_columns(sql)) != sql:
            try:
                return self._stored(sql := narrower)
            except Exception as error:
                self._raise_if_fatal(error)
        return self._unstored(sql)

    def _stored(self, sql: str) -> PendingRows:
        compiled, most = self.compiled, self.settings.max_rows
        if self.is_stopped():
            raise WarehouseError("the run was stopped")
        table = self.store.reserve(
            self.connection, self.test.unique_id, TableName(compiled.node.database, compiled.node.schema)
        )
        stored = compiled.run_stored(self._dialect.sql_to_store(sql, most), table, self._dialect.table_config)
        count = stored.failures
        if not self.test.thresholds.counts_rows:
            count = int(self.connection.query(f"select count(*) as found from {self.connection.render(table)}")[0][0])
        if count > most:  # the table holds only some of the rows, so it can't give the status
            return self._too_many(sql)
        if self._rows_give_status():
            self._result = stored
        load = partial(masked_read, self.test, self.without_secrets, partial(self.store.load, self.connection, table))
        return PendingRows(sql, count, partial(rows_or_cause, self.test, load))

    def _unstored(self, sql: str) -> PendingRows:
        """For a read-only role, a replica, or a warehouse whose tables can't hold these rows."""
        count = self._known_count()
        if count is None:
            try:
                count = self.compiled.run_counted(sql)
            except Exception as error:
                self._raise_if_fatal(error)
                return self._not_read(sql, error)
        if count > self.settings.max_rows:
            return self._too_many(sql)
        return PendingRows(sql, count, partial(rows_or_cause, self.test, partial(self.read, sql)))

    def _with_readable_columns(self, sql: str) -> str:
        """`not_null` selects `*` for us, and a role may have been granted only some columns.

        The information schema lists only those that the role has a right to.
        """
        at = next(
            (at for at, pair in enumerate(zip(sql, self.compiled.sql, strict=False)) if pair[0] != pair[1]), len(sql)
        )
        if self.test.generic != "not_null" or sql[at : at + 1] != "*" or len(self.tables_read) != 1:
            return sql
        try:
            names = [self.connection.quote(name) for name, _ in self.connection.columns(self.tables_read[0])]
        except WarehouseError:
            return sql
        return sql[:at] + ", ".join(names) + sql[at + 1 :] if names else sql

    def _too_many(self, sql: str) -> PendingRows:
        self._status()
        return PendingRows(
            sql, 0, partial(faults.too_many_rows, self.test, self._known_count(), self.settings.max_rows)
        )

    def _not_read(self, sql: str, error: Exception) -> PendingRows:
        cause = WarehouseError(faults.brief(self.without_secrets(faults.cause_of(error))))
        return PendingRows(sql, 0, partial(faults.rows_not_read, self.test, cause))

    def _raise_if_fatal(self, error: Exception) -> None:
        if self.is_stopped() or self._dialect.is_lost(error):
            raise error
