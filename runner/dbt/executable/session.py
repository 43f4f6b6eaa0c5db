"""The Engine over a dbt program: it runs dbt, unless someone else has, and judges the artifacts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from runner.dbt import faults
from runner.dbt.arguments import check_request
from runner.dbt.artifacts.folder import is_retry, last_build
from runner.dbt.artifacts.inputs import read_inputs
from runner.dbt.artifacts.run_results import RunResults
from runner.dbt.artifacts.yaml_tests import YamlTests
from runner.dbt.coverage import CoverageReader
from runner.dbt.engine import Ending, Evaluator
from runner.dbt.executable.batching import Batcher
from runner.dbt.executable.compile_models import compile_models
from runner.dbt.executable.connection import ExecutableConnection
from runner.dbt.executable.judge import Judge
from runner.dbt.executable.launch import Launch, Listing
from runner.dbt.executable.query_project import QueryProject
from runner.dbt.executable.query_runner import QueryRunner
from runner.dbt.executable.stages import Stages
from runner.dbt.executable.write_artifacts import write_artifacts
from runner.dbt.execution import Execution
from runner.dbt.flags import warns_as_errors
from runner.dbt.models import CompiledModels
from runner.dbt.nodes import read_project
from runner.dbt.profile import target_as_written
from runner.errors import bad_input
from runner.model.connection import Connection, RowStore
from runner.model.findings import Finding
from runner.model.project import DataTest, Kind, Project, TableName
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import looks_secret


class ExecutableSession:
    """One parse, then at most one run."""

    _project: Project

    def __init__(self, launch: Launch, notices: tuple[Finding, ...]) -> None:
        """`notices` are added to the project's findings."""
        self._launch, self._notices = launch, notices
        self._settings, self._user = launch.settings, launch.user
        self._query_project = QueryProject(
            launch.program, launch.command_line, self._settings, launch.folder / "queries"
        )
        self._query_runner = QueryRunner(str(launch.target.get("type")), self._query_project.run)
        self._has_run = False

    def parse(self, request: RunRequest | None = None) -> Project:
        settings = self._settings
        if request is None:
            self._user.parse(RunRequest())
        else:
            self._launch.listing(request).result()
        manifest = self._query_project.manifest = self._user.manifest
        self._query_runner.adapter_type = manifest.adapter_type
        public = {key: value for key, value in self._launch.target.items() if not looks_secret(str(key))}
        target = {**public, "name": settings.target, "target_name": settings.target}
        yaml_tests = YamlTests(manifest, settings.project_dir)
        if manifest.is_v2:
            yaml_tests.restore_names()
        project = read_project(manifest, manifest.project_name, settings, target)
        self._lost_tests = cache(lambda: tuple(yaml_tests.lost_tests(project)) if manifest.is_v2 else ())
        lost = self._lost_tests() if request is None else ()  # a run reads the YAML files while it waits for dbt
        self._project = replace(project, findings=(*self._notices, *project.findings, *lost))
        return self._project

    def select(self, selection: Selection) -> list[DataTest]:
        listed, _ = self._user.list(RunRequest(selection=selection))
        tests = (test for test in self._project.tests if test.enabled and test.kind in (Kind.SINGULAR, Kind.GENERIC))
        return sorted((test for test in tests if test.unique_id in listed), key=lambda test: test.unique_id)

    def run(self, request: RunRequest, store: RowStore, evaluator: Evaluator) -> Ending:
        check_request(request)
        listing = self._launch.listing(request).result()
        if finished := listing.finished:
            is_build = finished.arguments["which"] != "test"
            request = replace(request, build=is_build, dbt_args=tuple(finished.flags))
        execution = self._execution(request, store, evaluator, list(listing.notices))
        judge = Judge(execution, self._launch, self._query_runner)
        self._query_project.threads = request.threads
        self._query_runner.meanwhile(self._lost_tests)
        try:
            if finished:
                ending = _judge_finished(execution, judge, finished)
            else:
                ending = self._run_dbt(execution, judge, listing)
            return replace(ending, findings=(*self._lost_tests(), *ending.findings))
        except KeyboardInterrupt:
            self._launch.program.stop()
            raise
        finally:
            self._has_run = bool(execution.judged or execution.built)
            self._launch.discard_output()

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

    def _execution(
        self, request: RunRequest, store: RowStore, evaluator: Evaluator, notices: list[Finding]
    ) -> Execution:
        settings, project, manifest, target = self._settings, self._project, self._user.manifest, self._launch.target
        nodes = {**manifest.nodes, **manifest.sources, **manifest.unit_tests}
        compile_ = partial(compile_models, self._launch, request)
        models = CompiledModels(manifest, project.tables, manifest.adapter_type, compile_)
        place = TableName(target["database"], target["schema"] or "")
        inputs = read_inputs(settings, manifest, target_as_written(settings))
        coverage = CoverageReader(settings, nodes, manifest.macros, project.tables, place, inputs)
        warn_error = warns_as_errors(request, self._user.flags)
        return Execution(settings, request, project, store, evaluator, nodes, models, coverage, notices, {}, warn_error)

    def _run_dbt(self, execution: Execution, judge: Judge, listing: Listing) -> Ending:
        request, sources, listed = execution.request, self._user.manifest.sources.keys(), listing.unique_ids
        only = last_build(self._settings).to_retry(self._project) if is_retry(request) else request.selection.only
        if only is not None:  # the listing then has every node, but no source
            listed = (listed | sources) & only
        execution.select(listed if request.freshness else listed - sources, listing.since)
        stages = Stages(execution, self._user, judge, Batcher(execution, self._launch, judge, self._query_runner))
        try:
            stages.run(listing)
            ending = execution.end()
        finally:
            problem = write_artifacts(execution, self._user, stages.results) if execution.writes_artifacts else None
        return replace(ending, findings=(*ending.findings, problem)) if problem else ending


def _judge_finished(execution: Execution, judge: Judge, finished: RunResults) -> Ending:
    """Tasks run side by side and are judged in any order, so a test's result is left out if a later one is recorded."""
    times = {key: finished.tested_at(key) for key in finished.by_id if key in execution.tests}
    if not (times or execution.request.allow_empty or (execution.request.build and finished.by_id)):
        raise bad_input(
            "no_tests_selected", f"{finished.path} has no test. Check dbt's selection, or pass --allow-empty."
        )
    recorded = execution.evaluator.recorded(min(times.values())) if times else []
    if any(each.tested_at == times.get(each.unique_id) for each in recorded):
        execution.findings.append(faults.judged_before(finished.finished_at))
    later = (each for each in recorded if each.tested_at > times.get(each.unique_id, each.tested_at))
    latest = {each.unique_id: each.status for each in later if each.query == judge.query_of(each.unique_id)}
    # One that failed both times is judged by today's rows, or this task would pass and let its models go on.
    superseded = {key for key, status in latest.items() if not status == finished.by_id[key].status == "fail"}
    execution.findings += [faults.superseded([execution.tests[key] for key in superseded])] if superseded else []
    execution.findings += [faults.not_gated()] if execution.request.build else []
    execution.select(finished.by_id.keys() - superseded)
    judge.take(finished.by_id)
    return execution.end()
