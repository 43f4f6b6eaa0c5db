"""Invokes dbt: one parse, then at most one `dbt test` or `dbt build`."""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dbt.deprecations
from dbt.cli.exceptions import DbtUsageException
from dbt.cli.main import dbtRunner

from runner.config.settings import Settings
from runner.dbt import arguments, faults
from runner.dbt.artifacts.folder import clear_old_results, is_retry, last_build
from runner.dbt.coverage import CoverageReader, Inputs
from runner.dbt.engine import Ending, Evaluator
from runner.dbt.flags import run_flags
from runner.dbt.in_process import compatibility, speedups
from runner.dbt.in_process.connection import DbtConnection, close_connections, runtime_config
from runner.dbt.in_process.parse_cache import ParseCache
from runner.dbt.models import CompiledModels
from runner.dbt.nodes import read_project
from runner.errors import Fault, WarehouseError
from runner.model.connection import Connection, RowStore
from runner.model.findings import Finding, notice
from runner.model.project import DataTest, Project, TableName
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import without_secrets

# dbt keeps its flags and adapters in globals, so a process runs one session at a time.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def open_session(settings: Settings, verbose: bool = False) -> Iterator[InProcessSession]:
    """Waits for any other session of this process to end."""
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="run-data-tests-") as temp_dir:
        session = InProcessSession(settings, Path(temp_dir), verbose)
        try:
            with speedups.applied():
                yield session
        finally:
            session.close()


class InProcessSession:
    """The in-process Engine."""

    _project: Project

    def __init__(self, settings: Settings, temp_dir: Path, verbose: bool) -> None:
        self._settings = settings
        self._temp_dir = temp_dir
        self._verbose = verbose
        self._manifest: Any = None
        self._config: Any = None
        self._adapter: Any = None
        self._findings: list[Finding] = []
        self._logged_errors: dict[str, str] = {}

    def parse(self, request: RunRequest | None = None) -> Project:
        if request:
            clear_old_results(self._settings, request)
        settings, request = self._settings, request or RunRequest()
        cache = ParseCache(settings, self._temp_dir, request.full_refresh)
        # dbt counts them for the life of the process, and --warn-error would fail one project for another's.
        dbt.deprecations.reset_deprecations()
        # `dbt parse` has no such flag, but a model's config may ask for it.
        flags = {"full_refresh": True} if request.full_refresh else {}
        with cache.in_use():
            invocation = self._invoke("parse", arguments.parse_arguments(request), **flags)
        if invocation.exception is not None:
            is_encoding = isinstance(invocation.exception, UnicodeError)
            raise faults.parse_failed(settings, self._cause(invocation.exception), is_encoding)
        manifest, config = self._manifest, self._config = invocation.result, runtime_config()
        cache.keep(manifest)
        self._project = read_project(manifest, config.project_name, settings, config.to_target_dict())
        for node in (*manifest.nodes.values(), *manifest.sources.values()):
            for meta in (node.meta, getattr(node.config, "meta", None) or {}):
                if "known_failures" in meta:  # it may hold a date, which dbt's log events can't
                    meta["known_failures"] = json.loads(json.dumps(meta["known_failures"], default=str))
        return self._project

    def select(self, selection: Selection) -> list[DataTest]:
        flags = ["--resource-type=test", "--output-keys=unique_id", "--output=json"]
        invocation = self._invoke("ls", [*arguments.selection_arguments(selection), *flags])
        if invocation.exception is not None:
            raise faults.bad_selection(self._cause(invocation.exception))
        tests = {test.unique_id: test for test in self._project.tests if test.enabled}
        return [tests[json.loads(line)["unique_id"]] for line in invocation.result]

    def run(self, request: RunRequest, store: RowStore, evaluator: Evaluator) -> Ending:
        arguments.check_request(request)
        if reason := compatibility.incompatibility():
            raise compatibility.unsupported(reason)
        # Not at the top: a command that only parses must work with a dbt that lacks what these import.
        from runner.dbt.in_process.compile_models import compile_models
        from runner.dbt.in_process.execution import TaskExecution
        from runner.dbt.in_process.tasks import reporting_to

        settings, project, manifest, config = self._settings, self._project, self._manifest, self._config
        if is_retry(request):
            request = replace(request, selection=Selection(only=last_build(settings).to_retry(project)))
        nodes = {**manifest.nodes, **manifest.sources, **manifest.unit_tests, **getattr(manifest, "functions", {})}
        models = CompiledModels(manifest, project.tables, config.credentials.type, partial(compile_models, manifest))
        env_vars = {**config.project_env_vars, **manifest.env_vars}
        inputs = Inputs(config.cli_vars, config.vars.to_dict(), env_vars, config.profile_env_vars)
        target = TableName(config.credentials.database, config.credentials.schema)
        coverage = CoverageReader(settings, nodes, manifest.macros, project.tables, target, inputs)
        execution = TaskExecution(
            settings, request, project, store, evaluator, nodes, models, coverage, self._findings, self._logged_errors
        )
        command, selection = "build" if request.build else "test", arguments.selection_arguments(request.selection)
        try:
            with reporting_to(execution):
                invocation = self._invoke(command, [*selection, *run_flags(request)], execution.writes_artifacts)
        finally:
            execution.stopped = True
            self._adapter = execution.adapter
            self._drop_tables(store)
            close_connections()  # DuckDB keeps what it read in memory until it is closed
        # Under --warn-error, dbt raises for an empty selection. That is for the caller to judge.
        if execution.chosen is None or (invocation.exception is not None and execution.chosen):
            fault = self._run_fault(invocation.exception, started=execution.adapter is not None)
            if not execution.judged and not execution.built:
                raise Fault(*dict.fromkeys(self._findings), *fault.findings)
            self._findings += fault.findings  # the tests that did finish must still be reported
        for result in getattr(invocation.result, "results", ()):
            if result.node.resource_type == "operation":
                execution.finished(result)
        return execution.end()

    @contextmanager
    def connection(self) -> Iterator[Connection | None]:
        if self._adapter is None:
            yield None
            return
        with self._adapter.connection_named("run_data_tests"):
            yield DbtConnection(self._adapter)

    def close(self) -> None:
        if self._config is not None:
            close_connections()

    def _drop_tables(self, store: RowStore) -> None:
        try:
            with self.connection() as connection:
                if connection is not None:
                    store.drop_all(connection)
        except WarehouseError as error:
            message = f"The run's own tables could not be dropped ({error}). A later run removes them."
            self._findings.append(notice("tables_left_behind", message))

    def _invoke(self, command: str, words: Sequence[str], writes_artifacts: bool = False, **flags: object) -> Any:
        temp_dir = None if writes_artifacts else self._temp_dir
        runner = dbtRunner(manifest=self._manifest, callbacks=[self._note_event])
        common = arguments.common_arguments(self._settings, temp_dir, self._verbose)
        invocation = runner.invoke([command, *common, *words], **flags)
        if invocation.exception is not None and not isinstance(invocation.exception, Exception):
            raise invocation.exception  # Ctrl-C, or a scheduler's signal, which dbt hands back as a value
        return invocation

    def _cause(self, error: object) -> str:
        return without_secrets(faults.cause_of(error), self._settings.dbt_vars)

    def _note_event(self, event: Any) -> None:
        if event.info.name in ("GenericExceptionOnRun", "CatchableExceptionOnRun"):
            self._logged_errors.setdefault(event.data.node_info.unique_id, event.data.exc)
        if event.info.name == "NoNodesForSelectionCriteria":
            self._findings.append(faults.selects_nothing(event.data.spec_raw))

    def _run_fault(self, error: Exception | None, started: bool) -> Fault:
        if isinstance(error, Fault):
            return error
        if isinstance(error, DbtUsageException):
            return faults.bad_arguments(self._cause(error))
        return faults.run_failed(self._settings, self._cause(error), started)
