"""The `build` and `retry` commands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from runner.cli import options
from runner.errors import Fault
from runner.model.request import RunRequest


@click.command(options_metavar="[OPTIONS] [-- DBT_ARGS]")
@click.option("--full-refresh", "-f", is_flag=True, help="As in dbt.")
@click.option("--defer", is_flag=True, help="As in dbt.")
@click.option("--state", metavar="DIR", help="As in dbt: the artifacts to compare with or defer to.")
@click.option("--fail-fast", "-x", is_flag=True, help="Stop at the first new failure or error.")
@options.run
@options.common
@click.pass_obj
def build(
    dbt_args: tuple[str, ...], /, full_refresh: bool, defer: bool, state: str | None, fail_fast: bool, **flags: Any
) -> int:
    """Do what `dbt build` does. Known and excepted rows let the models downstream run, and new rows stop them."""
    from runner.cli.start import request_of, start_run

    own = (*["--defer"] * defer, *([f"--state={state}"] if state else []), *["--fail-fast"] * fail_fast)
    return start_run(replace(request_of(flags, (*own, *dbt_args)), build=True, full_refresh=full_refresh), flags)


@click.command(options_metavar="[OPTIONS] [-- DBT_ARGS]")
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="Default: as in the last build.")
@click.option("--no-notify", is_flag=True, help="Write state, but send nothing.")
@options.as_of
@click.option("--junit", metavar="FILE", help="Write the result as JUnit XML.")
@options.common
@click.pass_obj
def retry(dbt_args: tuple[str, ...], /, **flags: Any) -> int:
    """Go on with the last build: run what failed or was skipped in it, with its flags and vars."""
    from runner.cli.answers import answer_with
    from runner.cli.start import start_run
    from runner.commands.answer import CommandResult
    from runner.commands.retry import retry_request

    given = {name: flags[name] for name in ("threads", "no_notify", "as_of", "verbose")}
    try:
        planned = retry_request(RunRequest(options.location_of(flags), dbt_args=dbt_args, **given))
    except Fault as fault:
        planned = CommandResult(flags["env"], findings=list(fault.findings))
    if isinstance(planned, RunRequest):
        return start_run(planned, flags)
    return answer_with(flags, lambda _: planned, tests=[], models=[])
