"""The RowLoader on dbt's own connection. Many rows wait in a temporary table or a local file until they are loaded."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from runner.dbt.execution import Execution
from runner.dbt.in_process.compiled_test import CompiledTest
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.rows import PendingRows, RowLoader
from runner.errors import TooManyRows, WarehouseError
from runner.model.project import TableName
from runner.model.rows import FEW_ROWS, FailingRows


class RowFetcher(RowLoader):
    """Its result is what dbt's materialization gave. `refresh` writes the test's own table."""

    def __init__(
        self,
        execution: Execution,
        compiled: CompiledTest,
        connection: DbtConnection,
        refresh: bool,
        is_stopped: Callable[[], bool],
    ) -> None:
        super().__init__(execution, compiled.node, connection.adapter_type, compiled.rows_sql)
        self._compiled, self._connection, self._refresh, self._is_stopped = compiled, connection, refresh, is_stopped
        self._tables_read = execution.coverage.places_read(compiled.node)
        self._known_rows = execution.plan.expected_rows.get(self.test.unique_id, 0)

    def run(self, expected_rows: int | None) -> PendingRows:
        compiled = self._compiled
        if self._refresh:
            result = compiled.run_as_dbt()
            self._result = result if self.node.config.limit is None else None
        # A test with a header is stored at once, since dbt too sends header and test as one script.
        expected = (compiled.batch and compiled.batch.most_rows) or expected_rows
        return super().run(expected or 0 if compiled.header else expected)

    def _run_test(self) -> Any:
        return self._compiled.run_plain()

    def _result_for(self, rows: int) -> Any:
        return self._compiled.result_for(rows)

    def _count(self, sql: str) -> int:
        return self._compiled.run_counted(sql)

    def _select(self, sql: str, most_rows: int | None) -> FailingRows:
        self._compiled.renew_session()
        return self.store.read(self._connection, sql, self._compiled.header, most_rows)

    def _rows_give_result(self) -> bool:
        same_rows = self.rows_sql == self._compiled.sql or self.test.generic == "not_null"
        return same_rows and not self._compiled.needs_own_run

    def _may_select_at_once(self) -> bool:
        return self._compiled.may_skip_materialization and not (self._dialect.measures_first or self._is_stopped())

    def _many_rows(self, expected: int) -> PendingRows:
        """A read-only role, a replica, or a warehouse whose tables can't hold these rows, can't store them."""
        sql = self.rows_sql
        if (self._known_count() or 0) > self.settings.max_rows:
            return self._too_many(sql)
        if expected > self._dialect.most_stored_rows:
            self.result()
            return self._counted(sql)
        # Only a backlog: in an outage, each thread's file would fill the disk while it waits for its turn.
        downloads = self._known_rows > FEW_ROWS and self._dialect.downloads and self._may_select_at_once()
        if rows := (downloads and self._attempt(self._downloaded, sql)) or self._attempt(self._stored, sql):
            return rows
        self.result()  # raises if the fault is the test's own
        narrower = self._with_readable_columns(sql)
        return (narrower != sql and self._attempt(self._stored, narrower)) or self._counted(narrower)

    def _attempt(self, way: Callable[[str], PendingRows], sql: str) -> PendingRows | None:
        try:
            return way(sql)
        except Exception as error:
            self._raise_if_fatal(error)
            return None

    def _downloaded(self, sql: str) -> PendingRows:
        self._compiled.renew_session()
        try:
            count, load = self.store.download(self._connection, sql, self._compiled.header)
        except TooManyRows:
            self.result()
            return self._counted(sql)
        if self._rows_give_result():
            self._result = self._result_for(count)
        return self._later(sql, count, load)

    def _stored(self, sql: str) -> PendingRows:
        connection, most = self._connection, self.settings.max_rows
        if self._is_stopped():
            raise WarehouseError("the run was stopped")
        table = self.store.reserve(connection, self.test.unique_id, TableName(self.node.database, self.node.schema))
        stored = self._compiled.run_stored(self._dialect.sql_to_store(sql, most), table, self._dialect.table_config)
        count = stored.failures
        if not self.test.thresholds.counts_rows:
            count = int(connection.query(f"select count(*) as found from {connection.render(table)}")[0][0])
        if count > most:  # the table holds only some of the rows, so it can't give the result
            return self._too_many(sql)
        if self._rows_give_result():
            self._result = stored
        return self._later(sql, count, partial(self.store.load, connection, table))

    def _with_readable_columns(self, sql: str) -> str:
        """`not_null` selects `*` for us, and a role may have been granted only some columns.

        The information schema lists only those that the role has a right to.
        """
        pairs = enumerate(zip(sql, self._compiled.sql, strict=False))
        at = next((at for at, (ours, dbts) in pairs if ours != dbts), len(sql))
        if self.test.generic != "not_null" or sql[at : at + 1] != "*" or len(self._tables_read) != 1:
            return sql
        try:
            names = [self._connection.quote(name) for name, _ in self._connection.columns(self._tables_read[0])]
        except WarehouseError:
            return sql
        return sql[:at] + ", ".join(names) + sql[at + 1 :] if names else sql

    def _raise_if_fatal(self, error: Exception) -> None:
        if self._is_stopped() or self._dialect.is_lost(error):
            raise error
