"""The `history` commands."""

from __future__ import annotations

from typing import Any

import click

from runner.cli import options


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
    from runner.cli.answers import answer_with
    from runner.commands.history import prune

    return answer_with(flags, lambda at: prune(at, keep, keep_daily, flags["dry_run"]))


@history.command()
@options.common
def index(**flags: Any) -> int:
    """Bring the index up to date now. Runs do the same, a little at a time."""
    from runner.cli.answers import answer_with
    from runner.commands.history import index

    return answer_with(flags, index)
