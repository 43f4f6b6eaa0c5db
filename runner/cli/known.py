"""The `known` commands. Each imports its work when it is called, so that `--help` stays quick."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from runner.cli import options
from runner.cli.answers import answer_with
from runner.commands.answer import CommandResult
from runner.model.request import Location

if TYPE_CHECKING:
    from runner.commands.known.writer import Intent

_VERSION = click.IntRange(min=1)


def _intent(flags: dict[str, Any]) -> Intent:
    from runner.commands.known.writer import Intent

    return Intent(flags["reason"], flags["by"], flags["dry_run"])


@click.group()
def known() -> None:
    """Accept, inspect and edit the known failures."""


@known.command()
@click.argument("tests", nargs=-1, type=options.test_name)
@click.option("--select", "-s", multiple=True, help="The tests that this dbt selection chooses.")
@click.option("--all", "every", is_flag=True, help="Every test.")
@options.keys
@click.option("--topic", "topics", multiple=True, metavar="NAME", help="Only the rows that went to this topic.")
@click.option("--exclude-key", "exclude_keys", multiple=True, metavar="K", help="Leave out this key.")
@click.option("--run", "run_id", metavar="ID", help="The run to take rows from. Default: each test's latest.")
@click.option("--rerun", is_flag=True, help="Run the tests first, sending nothing.")
@click.option("--replace", is_flag=True, help="Start the test's known rows again from these rows.")
@click.option("--yes", is_flag=True, help="Let --replace take in more rows than were known.")
@click.option("--downstream", is_flag=True, help="Also accept these records in the tests that they held back.")
@click.option("--until", metavar="DATE", help="Their last day as known, or a time from today such as 3d.")
@options.intent(reason_required=True)
@options.common
def accept(every: bool, **flags: Any) -> int:
    """Accept the new rows of a recorded run as known."""
    options.exactly_one(TESTS=flags["tests"], select=flags["select"], all=every)
    if flags["run_id"] and flags["rerun"]:
        raise click.UsageError("Give --run or --rerun, not both.")
    from runner.cli.output import open_console
    from runner.cli.progress import shown_progress
    from runner.commands.known import accept as accepting

    asked = accepting.Acceptance(**{field.name: flags[field.name] for field in fields(accepting.Acceptance)})

    def command(location: Location) -> CommandResult:
        with shown_progress(open_console(flags["json_file"]), flags["verbose"]) as progress:
            return accepting.accept(location, asked, _intent(flags), progress)

    return answer_with(flags, command)


@known.command()
@click.argument("test", type=options.test_name)
@options.keys
@click.option("--all", "every", is_flag=True, help="Every key.")
@options.intent(reason_required=True)
@options.common
def revoke(test: str, every: bool, **flags: Any) -> int:
    """Take known rows off the list, so that they are new again."""
    options.exactly_one(key=flags["keys"], keys_file=flags["keys_file"], all=every)
    from runner.commands.known.revoke import revoke

    return answer_with(flags, lambda at: revoke(at, test, flags["keys"], flags["keys_file"], _intent(flags)))


@known.command("list")
@click.option("--expiring", metavar="7d", help="Only those with an acceptance that has ended or will within this time.")
@options.common
def list_snapshots(expiring: str | None, **flags: Any) -> int:
    """List the tests that have known rows."""
    from runner.commands.known import views

    return answer_with(flags, lambda at: views.list_snapshots(at, expiring))


@known.command()
@click.argument("test", type=options.test_name)
@click.option("--version", type=_VERSION, help="Default: the one that runs use.")
@options.common
def show(test: str, version: int | None, **flags: Any) -> int:
    """Show a test's known rows, and who made each version, when and why."""
    from runner.commands.known import views

    return answer_with(flags, lambda at: views.show(at, test, version, all_rows=bool(flags["json_file"])))


@known.command()
@click.argument("test", type=options.test_name)
@click.argument("a", type=_VERSION)
@click.argument("b", type=_VERSION)
@options.common
def diff(test: str, a: int, b: int, **flags: Any) -> int:
    """Show what changed from version A to version B."""
    from runner.commands.known import views

    return answer_with(flags, lambda at: views.diff(at, test, a, b, all_rows=bool(flags["json_file"])))


@known.command()
@click.argument("test", type=options.test_name)
@click.option("--version", type=_VERSION, required=True, help="The version to go back to.")
@options.intent(reason_required=True)
@options.common
def restore(test: str, version: int, **flags: Any) -> int:
    """Undo: make an older version's rows the newest version."""
    from runner.commands.known.restore import restore

    return answer_with(flags, lambda at: restore(at, test, version, _intent(flags)))


@known.command()
@click.argument("tests", nargs=-1, type=options.test_name)
@click.option("--from", "source", required=True, metavar="ENV", help="It is only read.")
@click.option("--to", "target", required=True, metavar="ENV")
@click.option("--yes", is_flag=True, help="Needed when the target sends alerts.")
@options.intent(reason_required=False)
@options.common
def copy(tests: tuple[str, ...], source: str, target: str, yes: bool, **flags: Any) -> int:
    """Make one environment's known rows equal to another's."""
    from runner.commands.known.copy import copy

    return answer_with(flags, lambda at: copy(at, source, target, tests, yes, _intent(flags)))


@known.command()
@click.argument("old", type=options.test_name)
@click.argument("new", type=options.test_name)
@click.option("--yes", is_flag=True, help="Needed when the new test fails on none of the keys.")
@options.intent(reason_required=False)
@options.common
def move(old: str, new: str, yes: bool, **flags: Any) -> int:
    """Give a renamed test the known rows of its old name."""
    from runner.commands.known.move import move

    return answer_with(flags, lambda at: move(at, old, new, yes, _intent(flags)))


@known.command()
@click.option(
    "--run", "run_id", metavar="ID", help="A run that saw the tables in their new place. Default: the latest."
)
@options.intent(reason_required=False)
@options.common
def relocate(run_id: str | None, **flags: Any) -> int:
    """Say that the data has moved, as to another host, and is still the same data."""
    from runner.commands.known.relocate import relocate

    return answer_with(flags, lambda at: relocate(at, run_id, _intent(flags)))


@known.command("import")
@options.dry_run
@options.common
def import_local(**flags: Any) -> int:
    """Bring the known rows in .data-tests into the config's `state`."""
    from runner.commands.known.import_local import import_known_rows

    return answer_with(flags, lambda at: import_known_rows(at, flags["dry_run"]))


@known.command()
@click.option("--keep", type=_VERSION, required=True, metavar="N", help="How many of each test's newest to keep.")
@options.dry_run
@options.common
def prune(keep: int, **flags: Any) -> int:
    """Delete old versions, but none that is pinned or under a day old."""
    from runner.commands.known.prune import prune

    return answer_with(flags, lambda at: prune(at, keep, flags["dry_run"]))
