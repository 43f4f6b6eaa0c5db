"""config → parse → run tests → load rows → except → match known → verdict → record → alert."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from runner.config.load import load_settings
from runner.dbt.arguments import check_passed_on
from runner.dbt.profile import check_target, default_target
from runner.errors import Fault, unexpected
from runner.model.moments import now
from runner.model.progress import Progress
from runner.model.request import RunRequest
from runner.model.snapshot import Change
from runner.pipeline import provenance
from runner.pipeline.alerts import notify, route_tests
from runner.pipeline.record import publish_mirror, record_end, record_results
from runner.pipeline.snapshots import shrink_snapshots
from runner.pipeline.state import Run
from runner.state.history.store import History
from runner.state.history.tables import new_run_id
from runner.workspace import Workspace, day_in_force

if TYPE_CHECKING:
    from runner.dbt.engine import Engine as Session


def new_run(request: RunRequest, progress: Progress | None = None) -> Run:
    started_at = now()
    return Run(request, new_run_id(started_at), started_at, progress or Progress())


def execute(run: Run, trial_history: History | None = None) -> Run:
    """Every fault becomes a finding of the run; only a signal is raised.

    A dry run is recorded in `trial_history`, if there is one.
    """
    _let_ctrl_c_end_waits()
    with _faults_as_findings(run):
        check_passed_on(run.request.dbt_args)
        settings = load_settings(run.request.location, default_target)
        run.as_of = day_in_force(run.request.as_of, settings)
        run.workspace = Workspace.of(settings)
        run.findings += settings.findings
    if run.workspace is not None:
        with _faults_as_findings(run), ExitStack() as stack:
            session = _test(run, run.workspace, stack)
            workspace = replace(run.workspace, history=trial_history or run.workspace.history)
            # Without a session the environment itself is in doubt, and gets no state.
            records = session is not None and (trial_history is not None or not run.request.dry_run)
            _conclude(run, workspace, session, records)
    return run


def _let_ctrl_c_end_waits() -> None:
    """Importing Polars replaces Python's handler with one under which a waiting thread sleeps on."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)


def _test(run: Run, workspace: Workspace, stack: ExitStack) -> Session | None:
    session = None
    with _faults_as_findings(run):
        if not run.problems:
            check_target(workspace.settings)
            run.progress.step("Reading the dbt project")
            # dbt takes seconds to import, and bad input is refused before that.
            from runner.dbt.engines import open_engine
            from runner.pipeline.referee import run_and_judge

            session = stack.enter_context(open_engine(workspace.settings, run.request.verbose))
            run_and_judge(run, workspace, session)
    return session


def _conclude(run: Run, workspace: Workspace, session: Session | None, records: bool) -> None:
    """A fault in the state must not stop the alerts, so each step stands alone."""
    settings, dry_run = workspace.settings, run.request.dry_run
    engineers = route_tests(run, workspace)
    run.progress.step("Recording the run")
    with _faults_as_findings(run):
        if not dry_run and any(judgement.shrink for judgement in run.judgements):
            change = Change("shrink", provenance.actor(settings.project_dir), now(), f"Fixed in run {run.run_id}")
            shrink_snapshots(run, workspace, change)
    with _faults_as_findings(run):
        if records:
            record_results(run, workspace)
    # Once before the alerts, so that they can report a broken mirror, and again to add this run.
    mirrors = run.recorded and not dry_run and _mirror(run, workspace, session)
    run.progress.step("Sending alerts")
    with _faults_as_findings(run):
        notify(run, workspace, engineers)
    if run.recorded:
        record_end(run, workspace)
    if mirrors and not _mirror(run, workspace, session):
        record_end(run, workspace)  # with the exit code that the failure gives


def _mirror(run: Run, workspace: Workspace, session: Session | None) -> bool:
    schema = workspace.settings.publish_schema
    if schema is not None and session is not None:
        with _faults_as_findings(run), session.connection() as connection:
            return connection is not None and publish_mirror(run, workspace, connection, schema)
    return False


@contextmanager
def _faults_as_findings(run: Run) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        run.findings += fault.findings
    except (Exception, pl.exceptions.PanicException) as error:
        run.progress.crashed(error)
        run.findings.append(unexpected(error))
