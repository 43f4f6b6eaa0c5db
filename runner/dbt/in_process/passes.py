"""The passes that one data test takes: as few as give dbt's status and, where there may be any, its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.in_process.job import Job
from runner.errors import TooManyRows, WarehouseError
from runner.model.connection import RowStore
from runner.model.findings import Finding
from runner.model.project import DataTest, TableName
from runner.model.rows import FEW_ROWS, FailingRows

_NO_ROWS = FailingRows(pl.DataFrame(), {})


@dataclass(frozen=True)
class Rows:
    """A test's rows before they are loaded."""

    sql: str
    count: int
    load: Callable[[], FailingRows | Finding]


@dataclass
class Passes:
    """It is also the test's Reader."""

    job: Job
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

    def run(self, expected_rows: int | None, refresh: bool) -> tuple[Any, Rows]:
        """dbt's result and the rows. `refresh` writes the test's own table. Rows that are expected are got at once."""
        job, test = self.job, self.test
        if refresh:
            result = job.run_as_dbt()
            self._result = result if job.node.config.limit is None else None
        if not self.settings.may_store(test):
            return self._status(), Rows(job.sql, 0, partial(faults.storage_refused, test))
        # A test with a header is stored at once, since dbt too sends header and test as one script.
        expects_rows = expected_rows is not None or bool(job.header) or not test.thresholds.counts_rows
        if not expects_rows and self._status().failures == 0:
            return self._result, Rows(job.rows_sql, 0, lambda: _NO_ROWS)
        if not self._rows_give_status():
            self._status()
        rows = self._few_rows(self._known_count() or expected_rows or 0) or self._rows()
        return self._status(), rows

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        """The rows of a select of ours, under the test's header."""
        self.job.renew_session()
        return self._masked(self.store.read(self.connection, sql, self.job.header, most_rows))

    def _status(self) -> Any:
        if self._result is None:
            self._result = self.job.run_plain()
        return self._result

    def _rows_give_status(self) -> bool:
        same_rows = self.job.rows_sql == self.job.sql or self.test.generic == "not_null"
        return same_rows and not self.job.has_custom_materialization

    def _known_count(self) -> int | None:
        is_known = self._result is not None and self.test.thresholds.counts_rows
        return int(self._result.failures) if is_known else None

    def _few_rows(self, expected: int) -> Rows | None:
        """The rows straight from the test's SQL, if that is the shorter way and it works."""
        job, most = self.job, min(FEW_ROWS, self.settings.max_rows)
        if not job.fails_by_any_row or expected > most or self._dialect.measures_first or self.is_stopped():
            return None
        try:
            rows = self.read(job.rows_sql, most)
        except TooManyRows:
            return None
        except WarehouseError as error:
            if self._result is not None and self._dialect.is_lost(error):  # dbt's result stands
                return Rows(job.rows_sql, 0, partial(self._not_read, error))
            self._raise_if_over(error)
            self._status()  # raises if the fault is the test's own
            return None
        if self._rows_give_status():
            self._result = job.result_for(rows.values.height)
        return Rows(job.rows_sql, rows.values.height, lambda: rows)

    def _rows(self) -> Rows:
        sql = self.job.rows_sql
        if (self._known_count() or 0) > self.settings.max_rows:
            return self._too_many(sql)
        try:
            return self._stored(sql)
        except Exception as error:
            self._raise_if_over(error)
        self._status()  # raises if the fault is the test's own
        if (narrower := self._with_readable_columns(sql)) != sql:
            try:
                return self._stored(sql := narrower)
            except Exception as error:
                self._raise_if_over(error)
        return self._unstored(sql)

    def _stored(self, sql: str) -> Rows:
        job, most = self.job, self.settings.max_rows
        if self.is_stopped():
            raise WarehouseError("the run was stopped")
        table = self.store.reserve(self.connection, self.test.unique_id, TableName(job.node.database, job.node.schema))
        stored = job.run_stored(self._dialect.limited(sql, most), table, self._dialect.table_config)
        count = stored.failures
        if not self.test.thresholds.counts_rows:
            count = int(self.connection.query(f"select count(*) as found from {self.connection.render(table)}")[0][0])
        if count > most:  # the table holds only some of the rows, so it can't give the status
            return self._too_many(sql)
        if self._rows_give_status():
            self._result = stored
        return Rows(sql, count, partial(self._loaded, lambda: self._masked(self.store.load(self.connection, table))))

    def _unstored(self, sql: str) -> Rows:
        """For a read-only role, a replica, or a warehouse whose tables can't hold every value."""
        count = self._known_count()
        if count is None:
            try:
                count = self.job.run_counted(self._dialect.limited(sql, self.settings.max_rows))
            except Exception as error:
                self._raise_if_over(error)
                return Rows(sql, 0, partial(self._not_read, WarehouseError(faults.brief(faults.cause_of(error)))))
        if count > self.settings.max_rows:
            return self._too_many(sql)
        return Rows(sql, count, partial(self._loaded, partial(self.read, sql)))

    def _with_readable_columns(self, sql: str) -> str:
        """`not_null` selects `*` for us, and a role may have been granted only some columns.

        The information schema lists only those that the role has a right to.
        """
        at = next((at for at, pair in enumerate(zip(sql, self.job.sql, strict=False)) if pair[0] != pair[1]), len(sql))
        if self.test.generic != "not_null" or sql[at : at + 1] != "*" or len(self.tables_read) != 1:
            return sql
        try:
            names = [self.connection.quote(name) for name, _ in self.connection.columns(self.tables_read[0])]
        except WarehouseError:
            return sql
        return sql[:at] + ", ".join(names) + sql[at + 1 :] if names else sql

    def _too_many(self, sql: str) -> Rows:
        self._status()
        return Rows(sql, 0, partial(faults.too_many_rows, self.test, self._known_count(), self.settings.max_rows))

    def _loaded(self, load: Callable[[], FailingRows]) -> FailingRows | Finding:
        try:
            return load()
        except WarehouseError as error:
            return self._not_read(error)

    def _masked(self, rows: FailingRows) -> FailingRows:
        return faults.with_masked_causes(self.test, rows, self.without_secrets)

    def _not_read(self, error: WarehouseError) -> Finding:
        return faults.rows_not_read(self.test, type(error)(self.without_secrets(str(error))))

    def _raise_if_over(self, error: Exception) -> None:
        if self.is_stopped() or self._dialect.is_lost(error):
            raise error
