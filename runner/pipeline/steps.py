"""The order of a run's steps.

prepare:    config → parse → exceptions → snapshots
each test:  run → load rows → identify → except → match known → verdict → write rows   (evaluator.py)
conclude:   shrink → record → send → heartbeat
"""

from __future__ import annotations

import os
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from runner.alerts.topics import ERRORS_TO_VARIABLE
from runner.config.settings import Settings
from runner.dbt.engine import Engine
from runner.dbt.engines import open_engine
from runner.dbt.profile import check_target
from runner.errors import Fault, bad_input, unexpected
from runner.evidence.examine import import_sql_readers
from runner.evidence.traits import TraitFinder
from runner.exceptions.files import ExceptionRules, read_exceptions
from runner.model.enums import Verdict
from runner.model.findings import ExitCode, Finding
from runner.model.progress import Progress
from runner.model.stored_names import slug
from runner.pipeline.alerts import send_alerts
from runner.pipeline.early_launch import read_settings
from runner.pipeline.evaluator import RunEvaluator
from runner.pipeline.heartbeat import call_heartbeat
from runner.pipeline.publish import Reporter
from runner.pipeline.record import publish_mirror, record_end, record_results
from runner.pipeline.router import AlertRouter
from runner.pipeline.run import Run
from runner.pipeline.snapshots import orphan_notices, shrink_snapshots
from runner.pipeline.spill import Spill
from runner.state.history.row_log import RowLog
from runner.state.history.store import History
from runner.text.phrases import plural
from runner.triage.origins import trace_origins
from runner.triage.verdict import Rules
from runner.warehouse.scratch import Scratch
from runner.workspace import Workspace, day_in_force


def configure(run: Run, progress: Progress) -> Run:
    """The first step by itself, for a caller that wants the environment even if a signal stops the rest."""
    return _attempt(run, progress, _configure)


def execute(
    run: Run, progress: Progress | None = None, trial_history: History | None = None, reporter: Reporter | None = None
) -> Run:
    """Every fault becomes a finding of the run; only a signal is raised.

    A dry run is recorded in `trial_history`, if there is one. `reporter` writes what `publish_reports` asks for.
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
            return _Steps(
                workspace, history, AlertRouter(run, workspace, spill), log, spill, progress, stack, reporter
            ).take(run)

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
    reporter: Reporter | None
    engine: Engine | None = None

    def take(self, run: Run) -> Run:
        """A fault in one step must not stop the alerts, so each stands alone."""
        for step in (self._parse, self._test, self._shrink, self._record, self._mirror, self._alert, self._finish):
            run = _attempt(run, self.progress, step)
        return run

    def _parse(self, run: Run) -> Run:
        if run.problems:
            return run
        settings, launch = self.workspace.settings, run.early_launch.launch if run.early_launch else None
        check_target(settings)
        self.progress.step("Waiting for dbt" if settings.dbt_executable else "Reading the dbt project")
        self.engine = self.stack.enter_context(open_engine(settings, run.request.verbose, launch))
        if launch:  # this process has nothing else to do until dbt answers
            import_sql_readers(launch.adapter_type)
        project = self.engine.parse(run.request)
        exceptions = read_exceptions(project, settings.exception_files, settings.require_scope)
        return replace(run, project=project, exceptions=tuple(exceptions.valid)).noting(
            *project.findings, *exceptions.findings
        )

    def _test(self, run: Run) -> Run:
        if self.engine is None or run.project is None:
            return run
        request, project, settings = run.request, run.project, self.workspace.settings
        rules = Rules(settings, run.as_of, request.shrink, None if request.dry_run else run.run_id)
        exceptions = ExceptionRules(list(run.exceptions)).by_test()
        log = self.log if self.history else None
        traits = TraitFinder(settings) if request.selection.only is None else None
        evaluator = RunEvaluator(
            self.workspace, rules, exceptions, self.router, log, self.spill, self.progress, traits, request.afresh
        )
        ending = self.engine.run(request, Scratch(settings.max_rows, settings.max_bytes), evaluator)
        run = replace(run, built=tuple(evaluator.nodes)).noting(*evaluator.known.findings, *ending.findings)
        if not evaluator.judged and not run.built and not request.allow_empty:
            message = "No test was selected. Check the selection with `dbt ls`, or pass --allow-empty."
            return run.noting(*bad_input("no_tests_selected", message).findings)
        judged = {test.evaluation.test.unique_id: test for test in evaluator.judged}
        origins = trace_origins(project, (test.failure() for test in judged.values() if test.failure))
        tests = tuple(
            replace(test, held_back=ending.held_back.get(unique_id, ()), trace=origins.traces.get(unique_id))
            for unique_id, test in sorted(judged.items())
        )
        findings = (finding for test in tests for finding in test.evaluation.findings)
        run = replace(run, tests=tests, origins=origins).noting(*findings)
        return run.noting(_skipped_unexplained(run), *orphan_notices(self.workspace, project, evaluator.known.catalog))

    def _shrink(self, run: Run) -> Run:
        self.progress.step("Recording the run")
        return shrink_snapshots(run, self.workspace)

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
        return send_alerts(run, self.router, self.reporter)

    def _finish(self, run: Run) -> Run:
        if run.recorded and self.history:
            workspace = replace(self.workspace, history=self.history)
            ended = record_end(run, workspace)
            run = _attempt(ended, self.progress, self._mirror)
            if run.exit_code != ended.exit_code:
                run = record_end(run, workspace)  # with the exit code that the mirror's failure gives
        url, request = self.workspace.settings.heartbeat_url, run.request
        is_routine = run.tests is not None and not request.dry_run and request.selection.only is None
        return run.noting(call_heartbeat(url)) if url and is_routine else run


def _configure(run: Run) -> Run:
    settings = run.early_launch.settings if run.early_launch else read_settings(run.request)
    if isinstance(settings, Exception):
        raise settings
    as_of = day_in_force(run.request.as_of, settings)
    return replace(run, workspace=Workspace.of(settings), as_of=as_of).noting(*settings.findings)


def _last_resort(run: Run, folder: Path) -> Workspace | None:
    """Enough to tell the topic in the environment variable that the config can't be read. It remembers nothing."""
    if not os.environ.get(ERRORS_TO_VARIABLE, "").strip():
        return None
    env = slug(run.request.location.env or "default")
    return Workspace.of(Settings(env, state=str(folder), state_is_default=False, deliver=True, project_dir=folder))


def _skipped_unexplained(run: Run) -> Finding | None:
    """A run must not look green because dbt skipped the tests that would have failed."""
    verdicts = [evaluation.verdict for evaluation in run.evaluations]
    explained = (
        Verdict.FAIL in verdicts or Verdict.ERROR in verdicts or any(f.code == "model_failed" for f in run.findings)
    )
    if explained or not (skipped := verdicts.count(Verdict.SKIPPED)):
        return None
    message = f"dbt skipped {plural(skipped, 'test')}, after a failed hook or under --fail-fast. Run them again."
    return Finding("tests_skipped", message, exit_code=ExitCode.NOT_JUDGED)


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
