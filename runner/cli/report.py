"""The `report` command."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from runner.cli import options


@click.command()
@click.option("--html", type=options.PATH, metavar="FILE", help="Write a page that works offline.")
@click.option("--xlsx", type=options.PATH, metavar="FILE", help="Write a workbook of the failing rows.")
@click.option("--topic", metavar="NAME", help="Only the tests and rows that are routed to this topic.")
@click.option("--run", "run_id", metavar="ID", help="As things stood after this run. Default: the newest.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Only the rows with this value. Repeatable.")
@click.option("--by", metavar="GROUPING", help="Add a section, and a workbook, for each value of this grouping.")
@options.common
def report(
    html: Path | None,
    xlsx: Path | None,
    topic: str | None,
    run_id: str | None,
    where: tuple[str, ...],
    by: str | None,
    **flags: Any,
) -> int:
    """Write the backlog as a page or a workbook, from the history alone."""
    if not html and not xlsx:
        raise click.UsageError("Give --html FILE, --xlsx FILE or both.")
    if html and xlsx and html.resolve() == xlsx.resolve():
        raise click.UsageError("--html and --xlsx name the same file. Give each its own.")
    from runner.cli.answers import answer_with
    from runner.commands.report import write_reports

    return answer_with(flags, lambda at: write_reports(at, html, xlsx, topic, run_id, where, by))
