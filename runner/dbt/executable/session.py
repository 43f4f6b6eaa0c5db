"""The Engine over a dbt program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from runner.dbt import artifacts
from runner.dbt.arguments import check_request
from runner.dbt.coverage import CoverageReader, is_sampled
from runner.dbt.engine import Ending, Evaluator, Plan
from runner.dbt.executable.command_line import warns_as_errors
from runner.dbt.executable.compile_models import compile_models
from runner.dbt.executable.connection import ExecutableConnection
from runner.dbt.executable.execution import Execution
from runner.dbt.executable.inputs import read_inputs
from runner.dbt.executable.launch import Launch
from runner.dbt.executable.manifest import Manifest
from runner.dbt.executable.outcomes import Outcomes
from runner.dbt.executable.query_project import QueryProject
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.executable.stored_sql import StoredSql
from runner.dbt.executable.write_artifacts import write_artifacts
from runner.dbt.executable.yaml_tests import YamlTests
from runner.dbt.freshness import no_source_selected, with_freshness_checks
from runner.dbt.models import CompiledModels
from runner.dbt.nodes import read_project
from runner.dbt.profile import Templates, profile_name, project_vars, target_as_written
from runner.dbt.results import BUILT_KINDS
from runner.model.connection import Connection, RowStore
from runner.model.findings import Finding
from runner.model.project import DataTest, Kind, Project, TableName
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import looks_secret


class Session:
    """One parse, then at most one run."""

    _project: Project

    def __init__(self, launch: Launch, notices: tuple[Finding, ...]) -> None:
        """The notices become the project's."""
        self._launch, self._notices = launch, notices
        self._settings, self._target = launch.settings, launch.target
        self._user, self._column_cache = launch.user, launch.column_cache
        profile = profile_name(self._settings.project_dir, self._settings.dbt_vars)
        self._query_project = QueryProject(launch.program, launch.command_line, profile, launch.folder / "queries")
        self._query_runner = QueryRunner(launch.adapter_type, self._query_project.run)
        self._reached_warehouse = False

    def parse(self, request: RunRequest | None = None) -> Project:
        settings = self._settings
        if request is None:
            self._user.parse(RunRequest())
        else:
            self._launch.listing(request).result()
        manifest = self._user.manifest
        self._column_cache.is_v2 = manifest.is_v2
        self._query_runner.adapter_type = manifest.adapter_type
        public = {key: value for key, value in self._target.items() if not looks_secret(str(key))}
        target = {**public, "name": settings.target, "target_name": settings.target}
        templates = Templates({**project_vars(settings), **settings.dbt_vars}, target)
        declared = YamlTests(manifest, settings.project_dir)
        if manifest.is_v2:
            declared.restore_names()
        project = read_project(manifest, manifest.project_name, settings.project_dir, templates)
        project = with_freshness_checks(project, manifest)
        lost = declared.lost_tests(project) if manifest.is_v2 else ()
        self._project = replace(project, findings=(*self._notices, *project.findings, *lost))
        return self._project

    def select(self, selection: Selection) -> list[DataTest]:
        listed, _ = self._user.list(RunRequest(selection=selection))
        return [test for test in self._among(listed) if test.kind in (Kind.SINGULAR, Kind.GENERIC)]

    def run(self, request: RunRequest, store: RowStore, evaluator: Evaluator) -> Ending:
        check_request(request)
        settings, user = self._settings, self._user
        listing = self._launch.listing(request).result()
        listed, findings, only = listing.unique_ids, list(listing.notices), request.selection.only
        if artifacts.is_retry(request):
            only = artifacts.last_build(settings).to_retry(self._project)
        if only is not None:  # the listing then has every node, but no source
            listed = (listed | user.manifest.sources.keys()) & only
        tests = [test for test in self._among(listed) if request.freshness or test.kind is not Kind.FRESHNESS]
        if request.freshness and not any(test.kind is Kind.FRESHNESS for test in tests):
            findings.append(no_source_selected())
        nodes = filter(None, map(user.manifest.nodes.get, listed if request.build else ()))
        to_build = [
            node.unique_id for node in nodes if node.resource_type in BUILT_KINDS and not node.is_ephemeral_model
        ]
        writes = artifacts.writes_artifacts(settings, request)
        if writes and (problem := artifacts.unwritable(settings)):
            findings.append(problem)
            writes = False
        user.keeps_log, self._query_project.threads = writes, request.threads
        plan = evaluator.selected(tests)
        models = CompiledModels(
            user.manifest,
            self._project.tables,
            user.manifest.adapter_type,
            partial(compile_models, self._launch, request),
        )
        outcomes = partial(self._outcomes, request, store, plan, models)
        execution = Execution(user, request, self._project, evaluator, outcomes, listing.tested)
        try:
            ending = execution.run([*(test.unique_id for test in tests), *to_build])
        except KeyboardInterrupt:
            self._launch.program.stop()
            raise
        finally:
            if writes and (problem := write_artifacts(execution)):
                findings.append(problem)
        return replace(ending, findings=(*findings, *ending.findings))

    @contextmanager
    def connection(self) -> Iterator[Connection | None]:
        """None if the warehouse was never reached."""
        yield ExecutableConnection(self._query_runner, self._target) if self._reached_warehouse else None

    def close(self) -> None:
        """Ends dbt, if it still runs."""
        self._launch.program.stop()
        self._query_runner.close()
        self._launch.close()
        if self._reached_warehouse:
            self._column_cache.save()

    def _among(self, unique_ids: set[str]) -> list[DataTest]:
        tests = (test for test in self._project.tests if test.enabled and test.unique_id in unique_ids)
        return sorted(tests, key=lambda test: test.unique_id)

    def _outcomes(
        self, request: RunRequest, store: RowStore, plan: Plan, models: CompiledModels, manifest: Manifest
    ) -> Outcomes:
        self._reached_warehouse = True
        settings, flags = self._settings, self._user.flags
        coverage = CoverageReader(
            settings,
            {**manifest.nodes, **manifest.sources},
            manifest.macros,
            self._project.tables,
            TableName(self._target["database"], self._target["schema"] or ""),
            read_inputs(settings, manifest, target_as_written(settings)),
        )
        warn_error = warns_as_errors(request, flags)
        stored_sql = StoredSql(manifest.macros)
        return Outcomes(
            settings,
            coverage,
            stored_sql,
            store,
            self._query_runner,
            self._column_cache,
            plan,
            flags,
            warn_error,
            is_sampled(request),
            models,
        )
