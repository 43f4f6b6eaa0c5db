"""One topic's page and workbook, for a run that publishes them."""

from __future__ import annotations

from pathlib import Path

from runner.config.settings import Settings
from runner.state.history.store import History


def write_topic_report(
    history: History, settings: Settings, run_id: str, topic: str, page: Path, workbook: Path
) -> None:
    """As `report --topic` writes them. Most runs publish nothing, so the report's code is imported here."""
    from runner.reports.backlog import read_backlog
    from runner.reports.page import write_page
    from runner.reports.workbook import write_workbook

    backlog = read_backlog(history, settings, run_id, topic)
    write_page(backlog, page, settings.ticket_url)
    write_workbook(backlog, workbook)
