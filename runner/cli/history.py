"""The commands that work on the history alone: `explain`, `report` and `history`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from runner.cli import options
from runner.cli.answers import answer_with


@click.group()
def history() -> None:
    """Keep the record of past runs small and quick."""


@history.command()
@click.option("--keep", required=True, metavar="TIME", help="Keep every run of this period, such as 30d.")
@click.option("--keep-daily", metavar="TIME", help="Also keep each day's last run of this period, such as 400d.")
@options.dry_run
@options.common
def prune(keep: str, keep_daily: str | None, **flags: Any) -> int:
    """Delete old runs. Reports and first-seen dates stay true."""
    from runner.commands.history import prune

    return answer_with(flags, lambda at: prune(at, keep, keep_daily, flags["dry_run"]))


@history.command()
@options.common
def index(**flags: Any) -> int:
    """Bring the index up to date now. Runs do the same, a little at a time."""
    from runner.commands.history import index

    return answer_with(flags, index)


@click.command()
@click.argument("test", type=options.test_name)
@click.option("--key", metavar="K", help="A row: col=value[,col=value], or a JSON object. It may be part of the key.")
@click.option("--run", "run_id", metavar="ID", help="Default: the test's latest finished run.")
@options.common
def explain(test: str, key: str | None, run_id: str | None, **flags: Any) -> int:
    """Say why a test, or one of its rows, got its verdict, and who was told."""
    from runner.cli.output import at_terminal, open_console
    from runner.commands.explain import explain

    in_full = at_terminal(open_console(flags["json_file"]))
    return answer_with(flags, lambda at: explain(at, test, key, run_id, in_full))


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
    from runner.commands.report import write_reports

    return answer_with(flags, lambda at: write_reports(at, html, xlsx, topic, run_id, where, by))
