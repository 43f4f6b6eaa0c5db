"""Runs a plain run's tests from the SQL that dbt compiled, and leaves to `dbt test` what it can't settle.

    dbt compile:          not_null_id, not_null_amount, unique_id, has_known_rows
    the query project:    a batch of the first three, and the rows of has_known_rows
    the query project:    the rows of not_null_amount, for which the batch found some
    dbt test:             has_header, and the tests of a batch that errored

`batchable.py` says which tests may take part, and `runner.sql.batch` writes the queries.
"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING

from runner.dbt.executable.batchable import ManifestRules
from runner.dbt.executable.judge import Judge
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.query_project import Answer, QueryJob
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.execution import Execution
from runner.dbt.results import NOT_RUN, Result
from runner.errors import WarehouseError

if TYPE_CHECKING:
    from runner.sql.batch.query import Batch

# Fewer tests don't repay the start of dbt that would compile them.
_FEWEST_TO_COMPILE = 20


class Batcher:
    """A test that it does not have judged stays in `execution.left`."""

    def __init__(self, execution: Execution, launch: Launch, judge: Judge, queries: QueryRunner) -> None:
        self._execution, self._launch, self._judge, self._queries = execution, launch, judge, queries
        self._manifest = launch.user.manifest

    def run(self, unique_ids: set[str], why_not: str | None) -> None:
        """`why_not` is what was known against batches before dbt was started."""
        execution, rules = self._execution, ManifestRules(self._manifest)
        if reason := why_not or rules.why_no_batches:
            self._launch.program.say(f"No test is batched: {reason}.")
            return
        tests = self._compiled(self._batchable(unique_ids, rules))
        may_store, expected = execution.settings.may_store, execution.plan.expected_rows
        read = {key for key in tests if key in expected and may_store(execution.tests[key])}
        batches = self._planned({key: self._sql_to_count(key) for key in sorted(tests - read)})
        asked = [(batch, self._queries.enqueue(self._job(batch))) for batch in batches]
        apart = tests.difference(*(batch.names for batch in batches))
        self._take(dict.fromkeys(apart, Result(NOT_RUN)))  # their first queries share a start with the batches
        self._queries.flush()
        self._take({key: result for batch, answer in asked for key, result in self._results(batch, answer).items()})

    def _sql_to_count(self, unique_id: str) -> str:
        """The one way by which a test's SQL enters a batch."""
        return str(self._execution.nodes[unique_id].compiled_code)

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
        if len(lacking) < _FEWEST_TO_COMPILE:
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

    def _job(self, batch: Batch) -> QueryJob:
        return QueryJob("count", batch.sql, self._judge.tag_header(None))

    def _results(self, batch: Batch, asked: Future[Answer]) -> dict[str, Result]:
        """Only no rows settles a test. One that has some gets its status from reading them."""
        names = batch.names
        try:
            answer = asked.result()
            with_rows = batch.tests_with_rows(list(zip(*answer.columns, strict=True)))
        except (WarehouseError, LookupError, TypeError, ValueError):
            # Not the message, which may quote any of the tests' data.
            self._leave(dict.fromkeys(names, f"its batch of {len(names)} tests errored"))
            return {}
        said = f"A batch of {len(names)} tests took {answer.seconds:.2f} s, and found rows for {len(with_rows)}."
        self._launch.program.say(said)
        passed = Result("pass", elapsed=answer.seconds / len(names))
        return {key: Result(NOT_RUN, with_rows[key]) if key in with_rows else passed for key in names}

    def _take(self, results: Mapping[str, Result]) -> None:
        self._judge.take(results, dbt_may_follow=True)
        self._leave({key: "its query errored" for key in results if key in self._execution.left})

    def _leave(self, reasons: Mapping[str, str]) -> None:
        for key, reason in sorted(reasons.items()):
            self._launch.program.say(f"{self._execution.tests[key].name} runs alone: {reason}.")
