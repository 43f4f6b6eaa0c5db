"""The commands about a project's set-up: `init`, `validate`, `routes`, `doctor` and `exceptions`."""

from __future__ import annotations

from typing import Any

import click

from runner.cli import options
from runner.cli.answers import answer_with

_ROW_FLAGS = (
    "target_kind", "exception_kind", "entity_column", "entity_key", "entity_keys_from", "day_from", "day_to",
    "expires_on", "reason", "owner", "ticket", "target_model", "target_column",
)  # fmt: skip


@click.command()
@options.common
def init(**flags: Any) -> int:
    """Write a config, an empty exceptions seed and the qc source."""
    from runner.commands.init import init

    return answer_with(flags, init)


@click.command()
@options.common
def validate(**flags: Any) -> int:
    """Check the config, exceptions and routes, without a warehouse."""
    from runner.commands.validate import validate

    return answer_with(flags, validate, run_id=None, tests=[], notifications=[])


@click.command()
@options.common
def routes(**flags: Any) -> int:
    """Show each test's topics, and what chose them."""
    from runner.commands.routes import routes

    return answer_with(flags, routes)


@click.group()
def exceptions() -> None:
    """Add and list exceptions."""


@exceptions.command()
@click.argument("test", required=False, type=options.test_name)
@click.option("--target-key", help="The test, if it is not given as TEST.")
@click.option("--reason", required=True, help="Why these rows are fine.")
@click.option("--owner", required=True, help="Who answers for this exception.")
@click.option("--expires-on", metavar="DATE", help="Its last day, or a time from today such as 30d or 6w.")
@click.option("--structural", is_flag=True, help="Correct by design, so it never expires.")
@click.option("--entity-column", metavar="COLUMN", help="Cover the rows where this column has the key.")
@click.option("--entity-key", metavar="VALUE")
@click.option("--entity-keys-from", metavar="SEED.COLUMN", help="Cover every key that is listed there.")
@click.option("--day-from", metavar="DATE")
@click.option("--day-to", metavar="DATE")
@click.option("--ticket")
@click.option("--target-model", metavar="MODEL", help="With a generic's name as TEST: its model or source.table.")
@click.option("--target-column", metavar="COLUMN")
@click.option("--target-kind", help="singular, generic or freshness. Default: the test's kind.")
@click.option("--exception-kind", help="temporary or structural. Default: temporary.")
@click.option("--file", type=options.PATH, help="Default: the project's test_exceptions seed.")
@options.dry_run
@options.common
def add(test: str | None, target_key: str | None, structural: bool, **flags: Any) -> int:
    """Append a checked row. Without an entity or days, it covers the whole test."""
    options.exactly_one(TEST=test, target_key=target_key)
    from runner.commands.exceptions import add

    cells = {name: flags[name] for name in _ROW_FLAGS} | {"target_key": test or target_key}
    # An empty value usually comes from an unset shell variable, and would make the row cover more than was meant.
    if empty := [name for name, value in cells.items() if value is not None and not value.strip()]:
        raise click.UsageError(f"--{empty[0].replace('_', '-')} is empty. Give it a value, or leave it out.")
    if structural:
        options.exactly_one(structural=True, exception_kind=flags["exception_kind"])
        cells["exception_kind"] = "structural"
    return answer_with(flags, lambda at: add(at, cells, flags["file"], flags["dry_run"]))


@exceptions.command("list")
@click.option("--expiring", metavar="14d", help="Only those that have expired or will within this time.")
@options.as_of
@options.common
def list_exceptions(expiring: str | None, as_of: str | None, **flags: Any) -> int:
    """List the exceptions, with what each covered in its test's latest run."""
    from runner.commands.exceptions import list_exceptions

    return answer_with(flags, lambda at: list_exceptions(at, expiring, as_of))


@click.command()
@click.option("--send-test", is_flag=True, help="Send a test message to each topic.")
@options.common
def doctor(send_test: bool, **flags: Any) -> int:
    """Try the warehouse, the state and the topics, and leave nothing behind."""
    from runner.commands.doctor.command import doctor

    return answer_with(flags, lambda at: doctor(at, send_test, flags["verbose"]), checks=[])
