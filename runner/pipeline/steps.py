"""The order of a run's steps.

prepare:    config → parse → exceptions → baseline → renames → snapshots
each test:  run → load rows → match → look up absent rows → judge → record   (evaluator.py)
conclude:   trace → revise snapshots → record → plan alerts → send → heartbeat
"""

from __future__ import annotations

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from runner.alerts.topics import ERRORS_TO_VARIABLE
from runner.config.settings import Settings
from runner.dbt.engine import Engine
from runner.dbt.engines import open_engine
from runner.dbt.flags import selects_every_test
from runner.dbt.profile import check_target
from runner.errors import Fault, bad_input, unexpected
from runner.evidence.traits import TraitFinder
from runner.exceptions.files import ExceptionRules, read_exceptions
from runner.model.progress import Progress
from runner.model.project import Project, Renames
from runner.model.stored_names import slug
from runner.pipeline.alerts import send_alerts
from runner.pipeline.baseline import Baseline, open_baseline
from runner.pipeline.checkpoints import RunCheckpoints
from runner.pipeline.early_launch import read_settings
from runner.pipeline.evaluator import RunEvaluator
from runner.pipeline.heartbeat import call_heartbeat
from runner.pipeline.record import publish_mirror, record_end, record_results
from runner.pipeline.renames import carry_over
from runner.pipeline.router import AlertRouter
from runner.pipeline.run import Run
from runner.pipeline.snapshots import revise_snapshots
from runner.pipeline.spill import Spill
from runner.state.history.row_log import RowLog
from runner.state.history.store import History
from runner.triage.evidence import RunContext
from runner.triage.origins import trace_origins
from runner.warehouse.temp_tables import TempTableStore
from runner.workspace import Workspace, day_in_force


def configure(run: Run, progress: Progress) -> Run:
    """The first step by itself, for a caller that wants the environment even if a signal stops the rest."""
    return _attempt(run, progress, _configure)


def execute(run: Run, progress: Progress | None = None, trial_history: History | None = None) -> Run:
    """Every fault becomes a finding of the run; only a signal is raised.

    A dry run is recorded in `trial_history`, if there is one.
    """
    _let_ctrl_c_end_waits()
    progress = progress or Progress()
    with ExitStack() as stack:

        def whole(run: Run) -> Run:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="run-data-tests-")))
            run = run if run.workspace or run.problems else configure(run, progress)
            workspace = run.workspace or _last_resort(run, folder)
            if workspace is None:
                return run
            spill, log = Spill(folder), stack.enter_context(closing(RowLog(run.run_id)))
            history = trial_history or (None if run.request.dry_run else workspace.history)
            return _Steps(workspace, history, AlertRouter(run, workspace, spill), log, spill, progress, stack).take(run)

        return _attempt(run, progress, whole)


@dataclass
class _Steps:
    """What the steps work with. What they find out is in the Run that each returns."""

    workspace: Workspace
    history: History | None  # None if the run is not recorded
    router: AlertRouter
    log: RowLog
    spill: Spill
    progress: Progress
    stack: ExitStack
    engine: Engine | None = None
    baseline: Baseline | None = None
    checkpoints: RunCheckpoints | None = None

    def take(self, run: Run) -> Run:
        """A fault in one step must not stop the alerts, so each stands alone."""
        prepare = (self._parse, self._open_baseline, self._carry_renames)
        for step in (*prepare, self._test, self._revise, self._record, self._mirror, self._alert, self._finish):
            run = _attempt(run, self.progress, step)
        return run

    def _parse(self, run: Run) -> Run:
        if run.problems:
            return run
        settings = self.workspace.settings
        check_target(settings)
        self.progress.step("Waiting for dbt" if settings.dbt_executable else "Reading the dbt project")
        self.engine = self.stack.enter_context(open_engine(settings, run.request.verbose))
        if selects_every_test(run.request, settings.project_dir):
            self.workspace.snapshots.read_ahead()  # while dbt parses
        project = self.engine.parse(run.request)
        exceptions = read_exceptions(project, settings.exception_files, settings.require_scope)
        return replace(run, project=project, exceptions=tuple(exceptions.valid)).noting(
            *project.findings, *exceptions.findings
        )

    def _open_baseline(self, run: Run) -> Run:
        if self.workspace.settings.baseline and run.project:
            self.baseline = open_baseline(run.request.location, self.workspace)
        return run

    def _carry_renames(self, run: Run) -> Run:
        project, workspaces = run.project, [self.workspace, *([self.baseline.workspace] if self.baseline else [])]
        if project is None or all(test.renames == Renames() for test in project.tests):
            return run
        run = run.noting(*(finding for each in workspaces for finding in carry_over(each, project, run.run_id)))
        self.router.list_memories()
        return run

    def _test(self, run: Run) -> Run:
        if self.engine is None or run.project is None:
            return run
        request, project, settings = run.request, run.project, self.workspace.settings
        run_id = None if request.dry_run else run.run_id
        context = RunContext(settings, run.as_of, self.router.facts.now, request.shrink, run_id)
        exceptions = ExceptionRules(list(run.exceptions)).by_test()
        log = self.log if self.history else None
        traits = TraitFinder(settings) if request.selection.only is None else None
        self.checkpoints = RunCheckpoints(self.workspace, request, run.run_id, context.now)
        evaluator = RunEvaluator(
            self.workspace,
            project,
            context,
            exceptions,
            self.router,
            log,
            self.spill,
            self.progress,
            self.checkpoints,
            traits,
            request.afresh,
            self.baseline,
        )
        ending = self.engine.run(request, TempTableStore(settings.max_rows, settings.max_bytes), evaluator)
        run = replace(run, built=tuple(evaluator.nodes)).noting(*evaluator.findings(), *ending.findings)
        if not evaluator.tests and not run.built and not (request.allow_empty or request.from_artifacts):
            message = "No test was selected. Check the selection with `dbt ls`, or pass --allow-empty."
            return run.noting(*bad_input("no_tests_selected", message).findings)
        tests = sorted(evaluator.tests, key=lambda test: test.evaluation.test.unique_id)
        run = _traced(replace(run, tests=tuple(tests)), project, ending.held_back)
        return run.noting(*(finding for test in tests for finding in test.evaluation.findings))

    def _revise(self, run: Run) -> Run:
        self.progress.step("Recording the run")
        run = revise_snapshots(run, self.workspace)
        return run.noting(*self.checkpoints.write()) if self.checkpoints else run

    def _record(self, run: Run) -> Run:
        # Without an engine the environment itself is in doubt, and gets no state.
        return record_results(run, self.history, self.log) if self.history and self.engine else run

    def _mirror(self, run: Run) -> Run:
        """Once before the alerts, so that they can report a broken mirror, and again to add this run."""
        schema = self.workspace.settings.publish_schema
        if schema is None or self.engine is None or not run.recorded or run.request.dry_run:
            return run
        if any(finding.code in ("publish_schema_failed", "publish_not_supported") for finding in run.findings):
            return run
        with self.engine.connection() as connection:
            return run.noting(publish_mirror(self.workspace, connection, schema)) if connection else run

    def _alert(self, run: Run) -> Run:
        self.progress.step("Sending alerts")
        return send_alerts(run, self.router, self.progress)

    def _finish(self, run: Run) -> Run:
        if run.recorded and self.history:
            workspace = replace(self.workspace, history=self.history)
            ended = record_end(run, workspace)
            run = _attempt(ended, self.progress, self._mirror)
            if run.exit_code != ended.exit_code:
                run = record_end(run, workspace)  # with the exit code that the mirror's failure gives
        url, request = self.workspace.settings.heartbeat_url, run.request
        is_routine = run.tests is not None and not request.dry_run and request.selection.only is None
        is_routine &= not self.workspace.settings.baseline  # a pull request must not stand in for the schedule
        return run.noting(call_heartbeat(url)) if url and is_routine else run


def _traced(run: Run, project: Project, held_back: Mapping[str, tuple[str, ...]]) -> Run:
    """Adds what is known only once every test is judged: where each failure began, and which models it stopped."""
    tests = run.tests or ()
    spilled = {id(test.failing_records): test.failing_records for test in tests if test.failing_records is not None}
    records = {place: frame.collect().to_series() for place, frame in spilled.items()}
    failures = (replace(t.failure, records=records.get(id(t.failing_records))) for t in tests if t.failure)
    origins = trace_origins(project, failures)
    ids = (test.evaluation.test.unique_id for test in tests)
    traced = (
        replace(test, held_back=held_back.get(unique_id, ()), trace=origins.traces.get(unique_id))
        for test, unique_id in zip(tests, ids, strict=True)
    )
    return replace(run, tests=tuple(traced), origins=origins)


def _configure(run: Run) -> Run:
    settings = run.settings or read_settings(run.request)
    if isinstance(settings, Exception):
        raise settings
    as_of = day_in_force(run.request.as_of, settings)
    return replace(run, workspace=Workspace.of(settings, run.request.dry_run), as_of=as_of).noting(*settings.findings)


def _last_resort(run: Run, folder: Path) -> Workspace | None:
    """Enough to tell the topic in the environment variable that the config can't be read. It remembers nothing."""
    if not os.environ.get(ERRORS_TO_VARIABLE, "").strip():
        return None
    env = slug(run.request.location.env or "default")
    settings = Settings(env, state=str(folder), state_is_default=False, deliver=True, project_dir=folder)
    # The state's name is part of an incident's key, so this folder's would open a new incident in every run.
    return replace(Workspace.of(settings), settings=replace(settings, state=""))


def _attempt(run: Run, progress: Progress, step: Callable[[Run], Run]) -> Run:
    try:
        return step(run)
    except Fault as fault:
        return run.noting(*fault.findings)
    except (Exception, pl.exceptions.PanicException) as error:
        progress.crashed(error)
        return run.noting(unexpected(error))


def _let_ctrl_c_end_waits() -> None:
    """Importing Polars replaces Python's handler with one under which a waiting thread sleeps on."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)
