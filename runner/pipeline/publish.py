"""Writes each alerted topic's page and workbook where `publish_reports` says, before the digest that links to them."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import polars as pl

from runner.alerts.wording import Report
from runner.config.settings import ReportsPlace
from runner.errors import Fault, StorageError, unexpected
from runner.model.findings import ExitCode, Finding
from runner.model.stored_names import slug
from runner.pipeline.record import record_end
from runner.pipeline.run import Run
from runner.state.history.store import History
from runner.state.history.tables import RUNS
from runner.state.storage.locations import open_storage
from runner.state.storage.overlay import Overlay
from runner.workspace import Workspace

# Only a run that publishes can see that a problem with this `seen_by` is gone.
PUBLISHING = "publish_reports"


def publish_reports(
    run: Run, workspace: Workspace, place: ReportsPlace, topics: Iterable[str]
) -> tuple[dict[str, Report], list[Finding]]:
    """The reports that were written, by topic. No fault is raised, as none may stop the alerts."""
    reports, findings = {}, []
    for topic in topics:
        try:
            reports[topic] = _publish(run, workspace, place, topic)
        except (Exception, pl.exceptions.PanicException) as error:
            message = f"A report was not published, so its digest has no link to it. {_cause(error)}"
            findings.append(
                Finding("report_not_published", message, exit_code=ExitCode.NOT_WRITTEN, seen_by=PUBLISHING)
            )
            if isinstance(error, StorageError):  # the other topics' alerts must not wait for the same answer
                break
    return reports, findings


def _publish(run: Run, workspace: Workspace, place: ReportsPlace, topic: str) -> Report:
    # Most runs publish nothing, so they need not import the reports.
    from runner.reports.backlog import read_backlog
    from runner.reports.page import write_page
    from runner.reports.workbook import write_workbook

    settings, history = workspace.settings, _PreviewHistory(Overlay(workspace.history.storage))
    record_end(run, replace(workspace, history=history))
    storage, folder = open_storage(place.to, settings.env), f"{slug(topic)}/{run.run_id}"
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as temporary:
        page, workbook = Path(temporary, "report.html"), Path(temporary, "report.xlsx")
        backlog = read_backlog(history, settings, run.run_id, topic)
        write_page(backlog, page, settings.ticket_url)
        write_workbook(backlog, workbook)
        for path in (page, workbook):
            with path.open("rb") as data:
                storage.replace(f"{folder}/{path.name}", data)
    address = f"{place.url}/{quote(settings.env)}/{folder}"
    return Report(topic, f"{address}/{page.name}", f"{address}/{workbook.name}")


def _cause(error: BaseException) -> str:
    if isinstance(error, StorageError):
        return str(error).replace("`state`", "`publish_reports.to`")
    return " ".join(each.message for each in (error.findings if isinstance(error, Fault) else [unexpected(error)]))


class _PreviewHistory(History):
    """A report needs a finished run, but a run finishes after its alerts. This records the end in memory only."""

    def finish(self, run_id: str, run: pl.LazyFrame) -> None:
        self.write(RUNS, run_id, run)
