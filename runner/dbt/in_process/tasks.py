"""Makes `dbt test` and `dbt build` hand each test to us. `compatibility.py` lists what this relies on.

Our verdict replaces the status in dbt's own result. So dbt itself skips a failing test's children, stops under
`--fail-fast`, writes the artifacts and runs the hooks, all by our verdicts.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import dbt.task.build
import dbt.task.test
from dbt.adapters.factory import get_adapter
from dbt.artifacts.schemas.results import RunStatus
from dbt.artifacts.schemas.run import RunResult, RunResultsArtifact
from dbt.flags import get_flags
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.exceptions import DbtRuntimeError
from dbt_common.invocation import get_invocation_id

from runner.dbt.artifacts.folder import LastBuild, is_retry, last_build
from runner.dbt.faults import bad_selection, cause_of
from runner.dbt.in_process import source_freshness, speedups
from runner.dbt.in_process.batching import BatchingTask
from runner.dbt.in_process.compiled_test import CompiledTest, Materializations
from runner.dbt.in_process.connection import anchor_duckdb_path, query_tag, watch_connections
from runner.dbt.in_process.execution import TaskExecution

_TEMP_TABLE = re.compile(r"run_data_tests_\d{14}_", re.IGNORECASE)


@contextmanager
def reporting_to(execution: TaskExecution) -> Iterator[None]:
    """For as long as the block lasts, the command that the request asks for reports to `execution`."""
    module, name = (dbt.task.build, "BuildTask") if execution.request.build else (dbt.task.test, "TestTask")
    ours = (BatchingTask, _Task) if execution.settings.batch_tests and not execution.request.no_batch else (_Task,)
    with patch.object(module, name, type(name, (*ours, getattr(module, name)), {"execution": execution})):
        yield


class _Runner(dbt.task.test.TestRunner):  # type: ignore[misc]
    """For data tests. dbt's own runner takes the unit tests."""

    execution: TaskExecution
    materializations: Materializations
    compiled: CompiledTest
    may_skip_materialization = False  # batching sets it, once it has checked the test's config

    def compile(self, manifest: Any) -> Any:
        if not hasattr(self, "compiled"):  # a test that waited for a batch is compiled already
            self.compiled = CompiledTest(self, manifest, self.materializations, self.execution.wants_rows(self.node))
        return self.node

    def execute_data_test(self, data_test: Any, manifest: Any) -> Any:
        return self.execution.execute(self.compiled)

    def execute(self, test: Any, manifest: Any) -> Any:
        started = time.monotonic()
        with query_tag(self.adapter, test.config.get("query_tag")):
            result = super().execute(test, manifest)
            in_batch = self.compiled.batch.seconds if self.compiled.batch else 0.0
            self.execution.completed(result, time.monotonic() - started + in_batch)
        return result


class _Task:
    """A mixin for dbt's TestTask or BuildTask."""

    execution: TaskExecution

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._selected = set[str]()
        self._sources = list[str]()
        self._materializations = Materializations(self.manifest, self.config)
        self.manifest.metadata.invocation_id = get_invocation_id()  # tools pair the artifacts by it
        anchor_duckdb_path(self.config)
        watch_connections(get_adapter(self.config))
        _keep_temp_tables_out_of_the_log()
        if is_retry(self.execution.request):
            _resume_microbatches(self, last_build(self.execution.settings))

    def get_node_selector(self, *args: Any, **kwargs: Any) -> Any:
        selector = _super(self).get_node_selector(*args, **kwargs)
        if (only := self.execution.request.selection.only) is not None:
            is_match = selector.node_is_match
            selector.node_is_match = lambda node: node.unique_id in only and is_match(node)
        return selector

    def get_graph_queue(self: Any) -> Any:
        request = self.execution.request
        try:
            queue = _super(self).get_graph_queue()
            self._sources = source_freshness.selected_sources(self, request.selection.only) if request.freshness else []
        except DbtRuntimeError as error:
            raise bad_selection(cause_of(error.msg)) from error
        self._selected = nodes = set(queue.get_selected_nodes())
        for model, unit_tests in getattr(self, "model_to_unit_test_map", {}).items():
            nodes.update(unit_tests if model in nodes else ())  # a build runs them with their model, or not at all
        flags = get_flags()
        self.execution.warn_error = bool(flags.WARN_ERROR or flags.WARN_ERROR_OPTIONS.includes("LogTestResult"))
        self.execution.chosen = [*self._sources, *nodes]
        self.execution.select(self.execution.chosen)
        if self._sources and not nodes:  # dbt sees nothing to do, and will not call before_run
            self._start(get_adapter(self.config))
        return queue

    def get_model_schemas(self, adapter: Any, selected_uids: Any) -> Any:
        return _super(self).get_model_schemas(adapter, selected_uids) if self.execution.refreshes else set()

    def before_run(self, adapter: Any, selected_uids: Any) -> Any:
        status = _super(self).before_run(adapter, selected_uids)
        self._start(adapter)
        return status

    def get_runner_type(self, node: Any) -> Any:
        return _Runner if node.resource_type == "test" else _super(self).get_runner_type(node)

    def get_runner(self: Any, node: Any) -> Any:
        runner = _super(self).get_runner(node)
        if isinstance(runner, _Runner):
            runner.execution, runner.materializations = self.execution, self._materializations
        return runner

    def call_runner(self, runner: Any) -> Any:
        try:
            with speedups.for_node(runner.node):
                return _super(self).call_runner(runner)
        except Exception as error:  # dbt would wait for ever for the node's result
            return RunResult.from_node(runner.node, RunStatus.Error, f"dbt failed as it ran this: {error}")

    def _handle_result(self, result: Any) -> None:
        _super(self)._handle_result(result)
        self.execution.finished(result)

    def _cancel_connections(self, pool: Any) -> None:
        self.execution.stopped = True
        _super(self)._cancel_connections(pool)

    def get_result(self: Any, results: list[Any], **kwargs: Any) -> Any:
        """After Ctrl-C dbt records only the nodes that it reached, and a retry would miss the others."""
        unreached = sorted(self._selected - {result.node.unique_id for result in results})
        nodes = [node for node in map(self.manifest.expect, unreached) if not node.is_ephemeral_model]
        skipped = [RunResult.from_node(node, RunStatus.Skipped, None) for node in nodes]
        result = _super(self).get_result(results=[*results, *skipped], **kwargs)
        result.args.update(self.execution.kept_for_retry())
        return result

    def _start(self: Any, adapter: Any) -> None:
        with adapter.connection_named("run_data_tests"):
            self.execution.connected(adapter)
        for result in source_freshness.check_sources(self, adapter, self._sources) if self._sources else ():
            self.execution.checked(result)
        for source in self.execution.stale_sources():
            if get_flags().FAIL_FAST:
                self._skipped_children.update(dict.fromkeys(self._selected))
            elif self.execution.request.build:
                self._skipped_children.update(dict.fromkeys(source_freshness.built_from(self, source)))


def _super(task: _Task) -> Any:
    """`super()`, typed as Any because the mixin's base is chosen at run time."""
    return super(_Task, task)


def _resume_microbatches(task: Any, build: LastBuild) -> None:
    """As in `dbt retry`. Otherwise a microbatch model would run its latest batches, not those that failed."""
    before = RunResultsArtifact.read_and_check_versions(str(build.results.path))
    batches = {result.unique_id: result.batch_results for result in before.results if result.batch_results}
    task.batch_map = {unique_id: each for unique_id, each in batches.items() if each.successful and each.failed}
    task.original_invocation_started_at = before.metadata.invocation_started_at or before.metadata.generated_at


def _keep_temp_tables_out_of_the_log() -> None:
    """dbt sets its loggers up anew for each command, so this needs no undoing."""
    for logger in get_event_manager().loggers:
        if logger.name == "file_log":
            write = logger.write_line
            logger.write_line = lambda event, write=write: _TEMP_TABLE.search(event.info.msg) or write(event)
