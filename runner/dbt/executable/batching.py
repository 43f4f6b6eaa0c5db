"""Runs a plain run's tests from the SQL that dbt compiled, and leaves to `dbt test` what it can't settle.

    dbt compile:          not_null_id, not_null_amount, unique_id, has_known_rows
    the query project:    a batch of the first three, and a scan for the records of has_known_rows
    the query project:    the rows of not_null_amount, for which the batch found some
    dbt test:             has_header, and the tests of a batch that errored

`batchable.py` says which tests may take part, `runner.dbt.scans` which are scanned, and `runner.sql.batch` writes
the queries.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from polars.exceptions import PanicException

from runner.dbt.executable.batchable import ManifestRules
from runner.dbt.executable.column_cache import read_rows
from runner.dbt.executable.judge import Judge
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.query_project import QueryJob
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.execution import CompiledSql, Execution
from runner.dbt.results import NOT_RUN, Result
from runner.errors import WarehouseError

if TYPE_CHECKING:
    from runner.dbt.scans import Scan
    from runner.sql.batch.query import Batch

# Fewer tests don't repay the start of dbt that would compile them, unless they can be run on the changed rows alone.
_FEWEST_TO_COMPILE = 20


class Batcher:
    """A test that it does not have judged stays in `execution.left`."""

    def __init__(self, execution: Execution, launch: Launch, judge: Judge, queries: QueryRunner) -> None:
        self._execution, self._launch, self._judge, self._queries = execution, launch, judge, queries
        self._manifest, self._say = launch.user.manifest, launch.program.say
        self._found: dict[str, Result] = {}
        self._unscanned = set[str]()  # the tests of scans that did not work
        self._judges_at_once = True

    def run(self, unique_ids: set[str], why_not: str | None) -> None:
        """`why_not` is what was known against batches before dbt was started."""
        execution, rules = self._execution, ManifestRules(self._manifest)
        if reason := why_not or rules.why_no_batches:
            self._say(f"No test is batched: {reason}.")
            return
        tests = self._compiled(self._batchable(unique_ids, rules))
        # The models behind personal data are compiled in one start of dbt, for which all failures must be known.
        self._judges_at_once = not execution.models.to_follow(tests)
        self._queries.meanwhile(partial(self._prepare, tests))
        self._query(tests, self._scans({key: self._sql_of(key) for key in tests}))
        self._query(self._unscanned, ())
        if not self._judges_at_once:
            with self._queries.working():
                self._judge.start(self._found, dbt_may_follow=True)
        self._leave(dict.fromkeys(self._found.keys() & execution.left, "its query errored"))

    def _prepare(self, tests: set[str]) -> None:
        """Does the part of judging that needs no answer."""
        from runner.sql.filters import filters_of

        execution, adapter = self._execution, self._manifest.adapter_type
        for key in sorted(tests):
            _, query = execution.describe(execution.nodes[key], self._judge.rows_sql(key), adapter, {})
            if execution.expects_rows(key):
                filters_of(query)

    def _sql_of(self, unique_id: str) -> CompiledSql:
        """The one way by which a test's SQL enters a scan or a batch."""
        return CompiledSql(self._execution.nodes[unique_id].compiled_code, self._judge.rows_sql(unique_id))

    def _query(self, tests: set[str], scans: Sequence[Scan]) -> None:
        """Runs the scans, and batches of the other tests. One that is in neither gets a query of its own."""
        tests = tests.difference(*(scan.names for scan in scans))
        batches = self._planned(
            {key: self._sql_of(key).sql for key in sorted(tests) if not self._execution.expects_rows(key)}
        )
        header = self._judge.tag_header(None)
        with self._queries.working():
            for work in (*(partial(self._scan, s) for s in scans), *(partial(self._batch, b) for b in batches)):
                self._queries.start(partial(work, header))
            apart = dict.fromkeys(tests.difference(*(batch.names for batch in batches)), Result(NOT_RUN))
            self._judge.start(apart, dbt_may_follow=True)
        self._leave(dict.fromkeys(apart.keys() & self._execution.left, "its query errored"))

    def _result(self, unique_id: str, most_rows: int, seconds: float) -> Result:
        """Only no rows settles a test. One that has some gets its status from them."""
        return Result(
            NOT_RUN if most_rows or self._execution.expects_rows(unique_id) else "pass", most_rows, elapsed=seconds
        )

    def _scans(self, tests: Mapping[str, CompiledSql]) -> list[Scan]:
        try:
            return self._execution.plan_scans(tests, self._manifest.adapter_type)
        except Exception as error:
            self._say(f"No scan could be planned ({type(error).__name__}).")
            return []

    def _scan(self, scan: Scan, header: str) -> None:
        store, cache = self._execution.store, self._launch.column_cache
        try:
            self._say(scan.run(lambda sql, most: read_rows(store, self._queries, cache, sql, header, most)))
        except (Exception, PanicException) as error:
            self._say(f"A scan for {len(scan.names)} tests did not work ({type(error).__name__}).")
            self._unscanned.update(scan.names)
            return
        scanned = self._execution.scanned
        self._take({key: self._result(key, scanned[key].failing, scanned[key].seconds) for key in scan.names})

    def _batchable(self, unique_ids: set[str], rules: ManifestRules) -> set[str]:
        execution, reasons = self._execution, dict[str, str]()
        for key in unique_ids:
            if reason := rules.why_alone(execution.tests[key]):
                reasons[key] = reason
            elif execution.refreshes and execution.nodes[key].config.store_failures:
                reasons[key] = "dbt refreshes its table"
        self._leave(reasons)
        return unique_ids - reasons.keys()

    def _compiled(self, tests: set[str]) -> set[str]:
        lacking = {key for key in tests if not self._execution.nodes[key].compiled_code}
        tables = (self._execution.tests[key].table for key in lacking)
        if len(lacking) < _FEWEST_TO_COMPILE and not any(table and table.changed_at for table in tables):
            self._leave(dict.fromkeys(lacking, "too few tests were there to share with"))
            return tests - lacking
        errors = self._launch.user.compile(lacking, self._execution.request, introspects=False)
        self._leave(dict.fromkeys(errors, "`dbt compile` failed"))
        return tests - errors.keys()

    def _planned(self, tests: Mapping[str, str]) -> tuple[Batch, ...]:
        """A test that is in none of them is counted by a query of its own."""
        if len(tests) < 2:  # which spares importing sqlglot
            return ()
        from runner.sql.batch.plan import plan_batches

        execution, adapter = self._execution, self._manifest.adapter_type
        threads = str(execution.request.threads or self._launch.target.get("threads"))
        most_bytes = execution.store.dialect(adapter).most_statement_bytes
        try:
            planned = plan_batches(tests, adapter, max(1, int(threads)) if threads.isdigit() else 1, most_bytes)
        except Exception as error:
            self._leave(dict.fromkeys(tests, f"no batch could be planned ({type(error).__name__})"))
            return ()
        self._leave(planned.alone)
        return planned.batches

    def _batch(self, batch: Batch, header: str) -> None:
        names = batch.names
        try:
            answer = self._queries.ask(QueryJob("count", batch.sql, header))
            with_rows = batch.tests_with_rows(list(zip(*answer.columns, strict=True)))
        except (WarehouseError, LookupError, TypeError, ValueError):
            # Not the message, which may quote any of the tests' data.
            self._leave(dict.fromkeys(names, f"its batch of {len(names)} tests errored"))
            return
        self._say(f"A batch of {len(names)} tests took {answer.seconds:.2f} s, and found rows for {len(with_rows)}.")
        self._take({key: self._result(key, with_rows.get(key, 0), answer.seconds / len(names)) for key in names})

    def _take(self, results: Mapping[str, Result]) -> None:
        """Has them judged while dbt still works on the other queries."""
        self._found.update(results)
        if self._judges_at_once:
            self._judge.start(results, dbt_may_follow=True)

    def _leave(self, reasons: Mapping[str, str]) -> None:
        for key, reason in sorted(reasons.items()):
            self._say(f"{self._execution.tests[key].name} runs alone: {reason}.")
