"""Judges the results that a dbt program has left, whether this run started it or someone else did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from runner.dbt.artifacts.stored_sql import StoredSql
from runner.dbt.executable.batchable import ASKS_FOR_COMMAND, why_custom
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.executable.row_reader import RowReader, stands
from runner.dbt.execution import Execution
from runner.dbt.profile import query_tag_sql
from runner.dbt.results import COMPLETED, NOT_RUN, REUSED, Result, status_of
from runner.errors import WarehouseError
from runner.model.enums import DbtStatus
from runner.model.project import Kind


class Judge:
    """dbt stores nothing for us: a test's rows are read afterwards, from the SQL that dbt compiled."""

    def __init__(self, execution: Execution, launch: Launch, queries: QueryRunner) -> None:
        self._execution, self._launch, self._queries = execution, launch, queries
        self._manifest = launch.user.manifest
        self._stored_sql = StoredSql(self._manifest.macros)
        # A hook has a connection of its own, but DuckDB's connections share their settings and attached files.
        has_hooks = any(key.startswith("operation.") for key in self._manifest.nodes)
        self._may_differ = bool(why_custom(self._manifest)) or (has_hooks and self._manifest.adapter_type == "duckdb")
        has_tags = any(execution.nodes[key].config.query_tag for key in execution.tests)
        self._has_tags = has_tags and self._manifest.adapter_type == "snowflake"

    def take(self, results: Mapping[str, Result]) -> None:
        """Hands them to the evaluator. Those that dbt skipped are left, as a later stage may run them."""
        with self._queries.working():
            self.start(results)

    def start(self, results: Mapping[str, Result], dbt_may_follow: bool = False) -> None:
        """As `take`, inside `QueryRunner.working`. With `dbt_may_follow`, a test whose SQL we can't run is left."""
        execution, tests = self._execution, dict[str, Result]()
        for key, result in sorted(self._with_reused_passes(results).items()):
            if result.status == "skipped" or (execution.is_judged_kind(key) and key not in execution.left):
                continue
            if key.startswith("test.") and key in execution.left and result.status in (*COMPLETED, REUSED, NOT_RUN):
                tests[key] = result
            else:
                execution.take(key, result)
        passed = {key for key, result in tests.items() if self._needs_no_sql(key, result)}
        # Both now, since only one dbt can run at a time.
        if lacking := [key for key in tests.keys() - passed if not execution.nodes[key].compiled_code]:
            for key, error in self._launch.user.compile(lacking, execution.request).items():
                execution.take(key, error)
                del tests[key]
        execution.models.compile_for(tests.keys() - passed)

        def judge(*keys: str) -> None:
            for key in keys:
                try:
                    self._judge(key, tests[key])
                except WarehouseError as error:
                    if not dbt_may_follow:
                        execution.take(key, replace(tests[key], status="error", failures=0, message=str(error)))

        for key in sorted(tests.keys() - passed):
            self._queries.start(partial(judge, key))
        self._queries.start(partial(judge, *sorted(passed)), is_awaited=False)

    def needs_dbt(self, unique_id: str) -> bool:
        """Whether the SQL that `dbt compile` gives, run by us, may find fewer rows than `dbt test` does."""
        models = self._execution.models
        asks_for_command = ASKS_FOR_COMMAND.search(models.jinja_of(unique_id)) is not None
        return self._may_differ or asks_for_command or models.sends_statements(unique_id)

    def tag_header(self, tag: str | None) -> str:
        """Where tests have query tags, each query sets its own, as they share connections."""
        return query_tag_sql(tag or self._launch.target.get("query_tag")) if self._has_tags else ""

    def query_of(self, unique_id: str) -> tuple[str, str]:
        """What two results must share to be about the same rows."""
        coverage = self._execution.coverage.coverage_of(self._execution.nodes[unique_id], {}, self.rows_sql(unique_id))
        return coverage.sql_hash, coverage.places

    def _with_reused_passes(self, results: Mapping[str, Result]) -> dict[str, Result]:
        """dbt State reuses a test with its model, even one that fails. We run it, unless we last saw it pass here."""
        execution = self._execution
        reused = {key for key, each in results.items() if each.status == REUSED and key in execution.tests}
        latest = {(r.unique_id, r.query): r.status for r in execution.evaluator.recorded(None)} if reused else {}
        doubted = {key for (key, _), status in latest.items() if status is not DbtStatus.PASS}
        here = {key for key, (_, places) in latest if key in reused and places == self.query_of(key)[1]}
        passed = here - doubted - execution.plan.expected_rows.keys()
        passed |= {key for key in reused if execution.tests[key].kind is Kind.UNIT}  # it reads no data
        return {**results, **{key: replace(results[key], status="pass") for key in reused & passed}}

    def _needs_no_sql(self, unique_id: str, result: Result) -> bool:
        execution = self._execution
        is_clean = result.status == "pass" and unique_id not in execution.plan.expected_rows
        return is_clean and stands(execution, execution.nodes[unique_id], result)

    def rows_sql(self, unique_id: str) -> str:
        node, may_store = self._execution.nodes[unique_id], self._execution.settings.may_store
        return self._stored_sql.of(node) if may_store(self._execution.tests[unique_id]) else node.compiled_code or ""

    def _judge(self, unique_id: str, said: Result) -> None:
        execution, node = self._execution, self._execution.nodes[unique_id]
        if said.status == "warn" and execution.warn_error:  # v2 leaves it a warning
            said = replace(said, status="fail")
        has_header = node.config.store_failures or self._launch.user.flags.get("require_sql_header_in_test_configs")
        header = (has_header and node.config.sql_header) or ""  # only then has dbt run it
        differs = said.status in COMPLETED and self._may_differ
        needs_session = not self._needs_no_sql(unique_id, said) and (
            differs or execution.models.sends_statements(unique_id)
        )
        header = self.tag_header(node.config.query_tag) + header
        sql, cache = self.rows_sql(unique_id), self._launch.column_cache
        reader = RowReader(execution, node, sql, header, said, needs_session, self._queries, cache)
        before = self._queries.seconds()
        outcome, handle = execution.load(reader, {})
        status = status_of(reader.result().status)
        elapsed = said.elapsed + (0 if said.status in COMPLETED else self._queries.seconds() - before)
        execution.judge(replace(outcome, status=status, elapsed=elapsed, tested_at=said.tested_at), handle)
