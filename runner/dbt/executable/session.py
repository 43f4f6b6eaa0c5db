"""The Engine over a dbt program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from runner.dbt import artifacts
from runner.dbt.arguments import check_request
from runner.dbt.engine import Ending, Evaluator
from runner.dbt.executable.compile_models import compile_models
from runner.dbt.executable.connection import ExecutableConnection
from runner.dbt.executable.execution import Execution
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.query_project import QueryProject
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.executable.write_artifacts import write_artifacts
from runner.dbt.executable.yaml_tests import YamlTests
from runner.dbt.models import CompiledModels
from runner.dbt.nodes import read_project
from runner.dbt.profile import profile_name
from runner.model.connection import Connection, RowStore
from runner.model.findings import Finding
from runner.model.project import DataTest, Kind, Project
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import looks_secret


class Session:
    """One parse, then at most one run."""

    _project: Project

    def __init__(self, launch: Launch, notices: tuple[Finding, ...]) -> None:
        """`notices` are added to the project's findings."""
        self._launch, self._notices = launch, notices
        self._settings, self._user = launch.settings, launch.user
        profile = profile_name(self._settings.project_dir, self._settings.dbt_vars)
        self._query_project = QueryProject(launch.program, launch.command_line, profile, launch.folder / "queries")
        self._query_runner = QueryRunner(launch.adapter_type, self._query_project.run)
        self._execution: Execution | None = None

    def parse(self, request: RunRequest | None = None) -> Project:
        settings = self._settings
        if request is None:
            self._user.parse(RunRequest())
        else:
            self._launch.listing(request).result()
        manifest = self._user.manifest
        self._launch.column_cache.is_v2 = manifest.is_v2
        self._query_runner.adapter_type = manifest.adapter_type
        public = {key: value for key, value in self._launch.target.items() if not looks_secret(str(key))}
        target = {**public, "name": settings.target, "target_name": settings.target}
        yaml_tests = YamlTests(manifest, settings.project_dir)
        if manifest.is_v2:
            yaml_tests.restore_names()
        project = read_project(manifest, manifest.project_name, settings, target)
        lost = yaml_tests.lost_tests(project) if manifest.is_v2 else ()
        self._project = replace(project, findings=(*self._notices, *project.findings, *lost))
        return self._project

    def select(self, selection: Selection) -> list[DataTest]:
        listed, _ = self._user.list(RunRequest(selection=selection))
        tests = (test for test in self._project.tests if test.enabled and test.kind in (Kind.SINGULAR, Kind.GENERIC))
        return sorted((test for test in tests if test.unique_id in listed), key=lambda test: test.unique_id)

    def run(self, request: RunRequest, store: RowStore, evaluator: Evaluator) -> Ending:
        check_request(request)
        settings, project, launch, runner = self._settings, self._project, self._launch, self._query_runner
        listing, only = launch.listing(request).result(), request.selection.only
        listed, manifest, notices = listing.unique_ids, self._user.manifest, list(listing.notices)
        if artifacts.is_retry(request):
            only = artifacts.last_build(settings).to_retry(project)
        if only is not None:  # the listing then has every node, but no source
            listed = (listed | manifest.sources.keys()) & only
        nodes = {**manifest.nodes, **manifest.sources, **manifest.unit_tests}
        compile_ = partial(compile_models, launch, request)
        models = CompiledModels(manifest, project.tables, manifest.adapter_type, compile_)
        execution = self._execution = Execution(
            settings, request, project, store, evaluator, nodes, models, notices, launch, runner, listing.tested
        )
        self._user.keeps_log, self._query_project.threads = execution.writes_artifacts, request.threads
        execution.select(key for key in listed if key in nodes and (request.freshness or key not in manifest.sources))
        try:
            execution.run()
            ending = execution.end()
        except KeyboardInterrupt:
            launch.program.stop()
            raise
        finally:
            problem = write_artifacts(execution) if execution.writes_artifacts else None
        return replace(ending, findings=(*ending.findings, problem)) if problem else ending

    @contextmanager
    def connection(self) -> Iterator[Connection | None]:
        yield ExecutableConnection(self._query_runner.adapter_type, self._launch.target) if self._has_run else None

    def close(self) -> None:
        """Ends dbt, if it still runs."""
        self._launch.program.stop()
        self._query_runner.close()
        self._launch.close()
        if self._has_run:
            self._launch.column_cache.save()

    @property
    def _has_run(self) -> bool:
        return self._execution is not None and bool(self._execution.stages or self._execution.not_refreshed)
