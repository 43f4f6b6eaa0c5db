"""The `doctor` command."""

from __future__ import annotations

from typing import Any

import click

from runner.cli import options


@click.command()
@click.option("--send-test", is_flag=True, help="Send a test message to each topic.")
@options.common
def doctor(send_test: bool, **flags: Any) -> int:
    """Try the warehouse, the state and the topics, and leave nothing behind."""
    from runner.cli.answers import answer_with
    from runner.commands.doctor.command import doctor

    return answer_with(flags, lambda at: doctor(at, send_test, flags["verbose"]), checks=[])
