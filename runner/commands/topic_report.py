"""One topic's page and workbook, for a run that publishes them."""

from __future__ import annotations

from pathlib import Path

from runner.config.settings import Settings
from runner.state.history.store import History


def write_topic_report(
    history: History, settings: Settings, run_id: str, topic: str, page: Path, workbook: Path
) -> None:
    """As `report --topic` writes them. Most runs publish nothing, so the report's code is imported here."""
    from runner.commands.report.backlog import gather
    from runner.reports.backlog import MOST_BYTES
    from runner.reports.page import write_page
    from runner.reports.workbook import write_workbook

    gathered = gather(history, settings, run_id, topic, None)
    write_page(gathered.backlog, gathered.rows(MOST_BYTES), page, settings.ticket_url)
    write_workbook(gathered.backlog, gathered.rows(), workbook)
