"""The Engine over a dbt program."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.config.settings import Settings
from runner.dbt.engine import Ending, Engine, Referee
from runner.dbt.executable.command_line import CommandLine, check_passed_on, warns_as_errors
from runner.dbt.executable.connection import RelayedConnection
from runner.dbt.executable.errands import Errands
from runner.dbt.executable.execution import Execution
from runner.dbt.executable.inputs import read_inputs
from runner.dbt.executable.manifest import Manifest
from runner.dbt.executable.outcomes import Outcomes
from runner.dbt.executable.program import Program
from runner.dbt.executable.relay import Relay
from runner.dbt.executable.user_project import UserProject
from runner.dbt.nodes import read_project
from runner.dbt.profile import Templates, profile_name, project_vars, target_as_written, target_settings
from runner.dbt.slices import Slices
from runner.model.connection import Connection, RowStore, TableName
from runner.model.data_test import DataTest, Kind
from runner.model.findings import Finding
from runner.model.project import Project
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import looks_secret, without_secrets

_BUILT = ("seed", "snapshot", "model", "function")


@contextmanager
def open_executable(name: str, settings: Settings, verbose: bool, *notices: Finding) -> Iterator[Engine]:
    """`name` is a path, or a name to find on the PATH. The notices become the project's."""
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as scratch:
        session = Session(name, settings, Path(scratch), verbose, notices)
        try:
            yield session
        finally:
            session.close()


class Session:
    """One parse, then at most one run."""

    def __init__(
        self, name: str, settings: Settings, scratch: Path, verbose: bool, notices: tuple[Finding, ...]
    ) -> None:
        self._settings = settings
        self._notices = notices
        self._target = target_settings(settings)
        self._program = Program(name, _working_folder(settings.project_dir, self._target), self._clean, verbose)
        command_line = CommandLine(settings)
        self._user = UserProject(self._program, command_line, settings, scratch / "target")
        profile = profile_name(settings.project_dir, settings.dbt_vars)
        self._errands = Errands(self._program, command_line, profile, scratch / "errands")
        self._relay = Relay(str(self._target.get("type")), self._errands.run)
        self._listed: tuple[RunRequest, set[str], tuple[Finding, ...]] | None = None
        self._reached_warehouse = False

    def parse(self, request: RunRequest | None = None) -> Project:
        if request is None:
            self._user.parse(RunRequest())
        else:
            check_passed_on(request)
            self._listed = request, *self._user.list(request)
        settings, manifest = self._settings, self._user.manifest
        self._relay.adapter_type = manifest.adapter_type
        public = {key: value for key, value in self._target.items() if not looks_secret(str(key))}
        target = {**public, "name": settings.target, "target_name": settings.target}
        templates = Templates({**project_vars(settings), **settings.dbt_vars}, target)
        project = self._project = read_project(manifest, manifest.project_name, settings.project_dir, templates)
        self._tests = {test.unique_id: test for test in project.tests if test.enabled}
        return replace(project, findings=(*self._notices, *project.findings))

    def select(self, selection: Selection) -> list[DataTest]:
        listed, _ = self._user.list(RunRequest(selection=selection))
        return [test for key, test in sorted(self._tests.items()) if key in listed and test.kind is not Kind.UNIT]

    def run(self, request: RunRequest, store: RowStore, referee: Referee) -> Ending:
        listed, notices = self._listed[1:] if self._listed and self._listed[0] == request else self._user.list(request)
        only = request.selection.only
        chosen = sorted(key for key in listed if (only is None or key in only) and self._is_run(key, request.build))
        plan = referee.selected([self._tests[key] for key in chosen if key in self._tests])
        self._errands.threads = request.threads
        inputs = read_inputs(self._settings, self._user.manifest, target_as_written(self._settings))
        place, flags = TableName(self._target["database"], self._target["schema"] or ""), self._user.flags

        def outcomes(manifest: Manifest) -> Outcomes:
            self._reached_warehouse = True
            slices = Slices({**manifest.nodes, **manifest.sources}, self._project.tables, place, inputs)
            return Outcomes(self._settings, slices, store, self._relay, plan, flags, warns_as_errors(request, flags))

        try:
            ending = Execution(self._user, request, chosen, self._tests, referee).run(outcomes)
        except KeyboardInterrupt:
            self._program.stop()
            raise
        return replace(ending, findings=(*notices, *ending.findings))

    @contextmanager
    def connection(self) -> Iterator[Connection | None]:
        """None if the warehouse was never reached."""
        yield RelayedConnection(self._relay, self._target) if self._reached_warehouse else None

    def close(self) -> None:
        """Ends dbt, if it still runs."""
        self._program.stop()
        self._relay.close()

    def _is_run(self, unique_id: str, build: bool) -> bool:
        node = self._user.manifest.nodes.get(unique_id)
        return unique_id in self._tests or bool(
            build and node and node.resource_type in _BUILT and not node.is_ephemeral_model
        )

    def _clean(self, text: str) -> str:
        return without_secrets(text, {**os.environ, **self._settings.dbt_vars})


def _working_folder(project_dir: Path, target: dict[str, Any]) -> Path:
    """DuckDB reads a relative path from the working directory, and makes an empty database if none is there."""
    path = Path(str(target.get("path")))
    is_in_project = target.get("type") == "duckdb" and not path.exists() and (project_dir / path).is_file()
    return project_dir if is_in_project else Path.cwd()
