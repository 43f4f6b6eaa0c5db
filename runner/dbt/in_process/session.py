"""Invokes dbt: one parse, then at most one `dbt test`."""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dbt.deprecations
from dbt.cli.exceptions import DbtUsageException
from dbt.cli.main import dbtRunner

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.arguments import common_arguments, parse_arguments, selection_arguments
from runner.dbt.engine import Ending, Referee
from runner.dbt.in_process import adapters, fit, speedups
from runner.dbt.in_process.connection import DbtConnection
from runner.dbt.in_process.parse_cache import ParseCache
from runner.dbt.nodes import read_project
from runner.dbt.profile import Templates, project_vars
from runner.dbt.slices import Inputs, Slices
from runner.errors import Fault, WarehouseError
from runner.model.connection import Connection, RowStore, TableName
from runner.model.data_test import DataTest
from runner.model.findings import Finding, notice
from runner.model.project import Project
from runner.model.request import RunRequest, Selection
from runner.model.table import Table
from runner.privacy.secrets import without_secrets

# dbt keeps its flags and adapters in globals, so a process runs one session at a time.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def open_session(settings: Settings, verbose: bool = False) -> Iterator[Session]:
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="run-data-tests-") as scratch:
        session = Session(settings, Path(scratch), verbose)
        try:
            with speedups.applied():
                yield session
        finally:
            session.close()


class Session:
    def __init__(self, settings: Settings, scratch: Path, verbose: bool) -> None:
        self._settings = settings
        self._scratch = scratch
        self._arguments = common_arguments(settings, scratch, verbose)
        self._manifest: Any = None
        self._config: Any = None
        self._adapter: Any = None
        self._tests: dict[str, DataTest] = {}
        self._tables: Mapping[str, Table] = {}
        self.findings: list[Finding] = []

    def parse(self, request: RunRequest | None = None) -> Project:
        settings, cache = self._settings, ParseCache(self._settings, self._scratch)
        # dbt counts them for the life of the process, and --warn-error would fail one project for another's.
        dbt.deprecations.reset_deprecations()
        with cache.offered():
            invocation = self._invoke("parse", parse_arguments(request or RunRequest()))
        if invocation.exception is not None:
            raise self._parse_fault(invocation.exception)
        self._manifest, self._config = invocation.result, adapters.runtime_config()
        name = self._config.project_name
        cache.keep(self._manifest, name)
        templates = Templates({**project_vars(settings), **settings.dbt_vars}, self._config.to_target_dict())
        project = read_project(self._manifest, name, settings.project_dir, templates)
        self._tests = {test.unique_id: test for test in project.tests if test.enabled}
        self._tables = project.tables
        return project

    def select(self, selection: Selection) -> list[DataTest]:
        """The tests that a run would choose, without a warehouse."""
        flags = ["--resource-type=test", "--output-keys=unique_id", "--output=json"]
        invocation = self._invoke("ls", [*selection_arguments(selection), *flags])
        if invocation.exception is not None:
            raise faults.bad_selection(self._cause(invocation.exception))
        return [self._tests[json.loads(line)["unique_id"]] for line in invocation.result]

    def run(self, request: RunRequest, store: RowStore, referee: Referee) -> Ending:
        if reason := fit.misfit():
            raise fit.unsupported(reason)
        # Not at the top: a command that only parses must work with a dbt that lacks what these import.
        from runner.dbt.in_process.execution import Execution
        from runner.dbt.in_process.hooks import hooked_tests

        nodes = (self._manifest.nodes.get(unique_id) for unique_id in self._tests)
        audit_schemas = {node.unique_id: TableName(node.database, node.schema) for node in nodes if node}
        slices, only = self._slices(), request.selection.only
        execution = Execution(self._settings, self._tests, slices, store, audit_schemas, referee, only)
        flags = [
            *selection_arguments(request.selection),
            *([f"--threads={request.threads}"] if request.threads else []),
            *(["--warn-error"] if request.warn_error else []),
            *request.dbt_args,
        ]
        try:
            with hooked_tests(execution):
                invocation = self._invoke("test", flags)
        finally:
            execution.stopped = True
            self._adapter = execution.adapter
            self._drop_tables(store)
            adapters.release()  # DuckDB keeps what it read in memory until it is closed
        if execution.chosen == []:
            return Ending(tuple(self.findings))
        if invocation.exception is not None or execution.chosen is None:
            fault = self._run_fault(invocation.exception, started=execution.adapter is not None)
            if not execution.judged or execution.chosen is None:
                raise Fault(*self.findings, *fault.findings)
            self.findings += fault.findings  # the tests that did finish must still be heard of
        self.findings += [
            faults.hook_failed(self._cause(result.message))
            for result in getattr(invocation.result, "results", ())
            if result.node.unique_id not in self._tests and result.status == "error"
        ]
        execution.skip_the_rest()
        return Ending(tuple(self.findings))

    @contextmanager
    def connection(self) -> Iterator[Connection | None]:
        """None if the warehouse was never reached."""
        if self._adapter is None:
            yield None
            return
        with self._adapter.connection_named("run_data_tests"):
            yield DbtConnection(self._adapter)

    def close(self) -> None:
        if self._config is not None:
            adapters.release()

    def _drop_tables(self, store: RowStore) -> None:
        try:
            with self.connection() as connection:
                if connection is not None:
                    store.drop_all(connection)
        except WarehouseError as error:
            message = f"The run's own tables could not be dropped ({error}). A later run removes them."
            self.findings.append(notice("tables_left_behind", message))

    def _invoke(self, command: str, flags: Sequence[str]) -> Any:
        runner = dbtRunner(manifest=self._manifest, callbacks=[self._note_event])
        invocation = runner.invoke([command, *self._arguments, *flags])
        if invocation.exception is not None and not isinstance(invocation.exception, Exception):
            raise invocation.exception  # Ctrl-C, or a scheduler's signal, which dbt hands back as a value
        return invocation

    def _cause(self, error: object) -> str:
        return without_secrets(faults.cause_of(error), self._settings.dbt_vars)

    def _note_event(self, event: Any) -> None:
        if event.info.name == "NoNodesForSelectionCriteria":
            self.findings.append(faults.selects_nothing(event.data.spec_raw))

    def _slices(self) -> Slices:
        manifest, config = self._manifest, self._config
        env_vars = {**config.project_env_vars, **manifest.env_vars}
        inputs = Inputs(config.cli_vars, config.vars.to_dict(), env_vars, config.profile_env_vars)
        target = TableName(config.credentials.database, config.credentials.schema)
        return Slices({**manifest.nodes, **manifest.sources}, self._tables, target, inputs)

    def _parse_fault(self, error: Exception) -> Fault:
        if isinstance(error, UnicodeError) and (files := faults.files_not_utf8(self._settings.project_dir)):
            return Fault(*files)
        return faults.parse_failed(self._cause(error))

    def _run_fault(self, error: Exception | None, started: bool) -> Fault:
        if isinstance(error, Fault):
            return error
        if isinstance(error, DbtUsageException):
            return faults.bad_arguments(self._cause(error))
        return faults.run_failed(self._settings, self._cause(error), started)
