"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from runner.model.request import Location

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)


def _stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            option(command)
        return command

    return apply


common = _stacked(
    click.option("--env", metavar="NAME", help="Environment. Default: the name of the profile's default target."),
    click.option("--config", type=PATH, metavar="FILE", help="Default: run-data-tests.yml in . or ./config."),
    click.option("--project-dir", type=PATH, metavar="DIR", help="The dbt project."),
    click.option("--profiles-dir", type=PATH, metavar="DIR", help="The folder of profiles.yml."),
    click.option("--vars", metavar="YAML", help="As in dbt."),
    click.option("--json", "json_file", metavar="FILE", help="Write the result as JSON; - is standard output."),
    click.option("--verbose", is_flag=True, help="Show dbt's own log, and the traceback of an unexpected fault."),
)
dry_run = click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
as_of = click.option("--as-of", metavar="DATE", help="The day that expires_on is compared with. Default: today.")
keys = _stacked(
    click.option("--key", "keys", multiple=True, metavar="K", help="col=value[,col=value], or a JSON object."),
    click.option("--keys-file", type=PATH, metavar="CSV", help="A key in each row, under its columns' names."),
)


def intent(reason_required: bool) -> Callable[[Command], Command]:
    return _stacked(
        click.option("--reason", required=reason_required, help="Why. It is stored with the version."),
        click.option("--by", metavar="WHO", help="Default: the CI actor, then git's user, then the login."),
        dry_run,
    )


def location_of(flags: dict[str, Any]) -> Location:
    return Location(flags["env"], flags["config"], flags["project_dir"], flags["profiles_dir"], flags["vars"] or {})


def exactly_one(**choices: object) -> None:
    if sum(bool(value) for value in choices.values()) != 1:
        names = [name if name.isupper() else "--" + name.replace("_", "-") for name in choices]
        raise click.UsageError(f"Give exactly one of {', '.join(names[:-1])} or {names[-1]}.")
