"""Makes dbt hand each test to us. `fit.py` lists what this relies on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import dbt.task.test
from dbt.flags import get_flags
from dbt_common.exceptions import DbtRuntimeError

from runner.dbt.faults import bad_selection, cause_of
from runner.dbt.in_process import speedups
from runner.dbt.in_process.adapters import anchor_duckdb_path
from runner.dbt.in_process.patches import replaced
from runner.model.connection import TableName


@dataclass
class Job:
    """One compiled data test, on its worker thread. Each method runs dbt's own test materialization."""

    node: Any
    _materialize: Callable[[], Any]
    env_vars: Mapping[str, str] = field(default_factory=dict)

    def run_plain(self) -> Any:
        return self._materialize()

    def run_stored(self, table: TableName, adapter_type: str) -> Any:
        node, config = self.node, self.node.config
        before = node.database, node.schema, node.alias
        node.database, node.schema, node.alias = table.database, table.schema, table.name
        config.store_failures, config.store_failures_as = True, "table"
        if adapter_type == "spark":  # in a Hive text table, a newline in a value splits the row
            config._extra.setdefault("file_format", "parquet")
        try:
            return self._materialize()
        finally:
            # on-run-end hooks see the node, and must not be sent to a table that is about to go.
            node.database, node.schema, node.alias = before
            _store_nothing(node)


class Hooks(Protocol):
    @property
    def only(self) -> frozenset[str] | None: ...

    def selected(self, unique_ids: list[str], warn_error: bool) -> None: ...

    def connected(self, adapter: Any) -> None: ...

    def may_store(self, unique_id: str) -> bool: ...

    def execute(self, job: Job) -> Any: ...

    def completed(self, result: Any, elapsed: float) -> None: ...

    def finished(self, result: Any) -> None: ...


def _store_nothing(node: Any) -> None:
    node.config.store_failures, node.config.store_failures_as, node.relation_name = False, "ephemeral", None


@contextmanager
def hooked_tests(hooks: Hooks) -> Iterator[None]:
    """Makes `dbt test` ask `hooks` how to run each data test."""

    class Runner(dbt.task.test.TestRunner):  # type: ignore[misc]
        def compile(self, manifest: Any) -> Any:
            self.env_vars: dict[str, str] = {}
            if self.node.resource_type != "test":
                return super().compile(manifest)
            self.node.config.limit = None  # a cut list would make rows look fixed
            # not_null selects every column only when it is compiled for storage.
            self.node.config.store_failures = hooks.may_store(self.node.unique_id)
            try:
                with _noting_env_vars(self.compiler, self.env_vars):
                    return super().compile(manifest)
            finally:
                _store_nothing(self.node)

        def execute(self, test: Any, manifest: Any) -> Any:
            started = time.monotonic()
            result = super().execute(test, manifest)
            if test.resource_type == "test":
                hooks.completed(result, time.monotonic() - started)
            return result

        def execute_data_test(self, data_test: Any, manifest: Any) -> Any:
            materialize = super().execute_data_test
            return hooks.execute(Job(data_test, lambda: materialize(data_test, manifest), self.env_vars))

    class Task(dbt.task.test.TestTask):  # type: ignore[misc]
        def call_runner(self, runner: Any) -> Any:
            with speedups.for_node(runner.node):
                return super().call_runner(runner)

        def get_runner_type(self, _: Any) -> Any:
            return Runner

        def get_node_selector(self) -> Any:
            selector = super().get_node_selector()
            if (only := hooks.only) is not None:
                is_match = selector.node_is_match
                selector.node_is_match = lambda node: node.unique_id in only and is_match(node)
            return selector

        def get_graph_queue(self) -> Any:
            try:
                queue = super().get_graph_queue()
            except DbtRuntimeError as error:
                raise bad_selection(cause_of(error.msg)) from error
            flags = get_flags()
            warn_error = bool(flags.WARN_ERROR or flags.WARN_ERROR_OPTIONS.includes("LogTestResult"))
            hooks.selected(sorted(queue.get_selected_nodes()), warn_error)
            return queue

        def get_model_schemas(self, adapter: Any, selected_uids: Any) -> set[Any]:
            return set()  # a schema is made only when a test has rows to store

        def before_run(self, adapter: Any, selected_uids: Any) -> Any:
            anchor_duckdb_path(self.config)
            status = super().before_run(adapter, selected_uids)
            with adapter.connection_named("run_data_tests"):
                hooks.connected(adapter)
            return status

        def _handle_result(self, result: Any) -> None:
            super()._handle_result(result)
            hooks.finished(result)

    with replaced(dbt.task.test, "TestTask", Task):
        yield


@contextmanager
def _noting_env_vars(compiler: Any, noted: dict[str, str]) -> Iterator[None]:
    """dbt records the variables that it reads while parsing, but not those that it reads while compiling."""
    create = compiler._create_node_context

    def create_noting(node: Any, manifest: Any, extra_context: Any) -> Any:
        context = create(node, manifest, extra_context)
        read = context["env_var"]

        def env_var(var: str, *args: Any, **kwargs: Any) -> Any:
            value = read(var, *args, **kwargs)
            noted[var] = str(value)
            return value

        context["env_var"] = env_var
        return context

    with replaced(compiler, "_create_node_context", create_noting):
        yield
