"""The `known import` command."""

from __future__ import annotations

from typing import Any

import click

from runner.cli import options


@click.command("import")
@options.dry_run
@options.common
def known_import(dry_run: bool, **flags: Any) -> int:
    """Bring the known rows in .data-tests into the config's `state`."""
    from runner.cli.answers import answer_with
    from runner.commands.known_import import import_known_rows

    return answer_with(flags, lambda at: import_known_rows(at, dry_run))
