"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from runner.model.request import Location

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)


def test_name(typed: str) -> str:
    """A name that was copied from a chat alert has look-alikes, which kept it from being read as markup."""
    return typed.replace("\uff3f", "_").replace("\u200b", "")


def _combine(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            option(command)
        return command

    return apply


common = _combine(
    click.option("--env", metavar="NAME", help="Environment. Default: the name of the profile's default target."),
    click.option(
        "--config", type=PATH, metavar="FILE", help="Default: run-data-tests.yml in ., ./config or the project."
    ),
    click.option("--project-dir", type=PATH, metavar="DIR", help="The dbt project."),
    click.option("--profiles-dir", type=PATH, metavar="DIR", help="The folder of profiles.yml."),
    click.option("--dbt-executable", metavar="PATH", help="Drive this dbt program, not the installed dbt-core."),
    click.option("--vars", metavar="YAML", help="As in dbt."),
    click.option("--json", "json_file", metavar="FILE", help="Write the result as JSON; - is standard output."),
    click.option("--verbose", is_flag=True, help="Show dbt's own log, and the traceback of an unexpected fault."),
)
baseline = click.option("--baseline", metavar="ENV", help="Fail only for rows that do not fail in this environment.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
as_of = click.option("--as-of", metavar="DATE", help="The day that expires_on is compared with. Default: today.")
run = _combine(
    click.option("--select", "-s", multiple=True, help="As in dbt."),
    click.option("--exclude", multiple=True, help="As in dbt."),
    click.option("--selector", help="As in dbt."),
    click.option("--threads", type=click.IntRange(min=1), metavar="N", help="As in dbt."),
    click.option("--warn-error", is_flag=True, help="As in dbt."),
    click.option("--allow-empty", is_flag=True, help="Do not fail if no test is selected."),
    click.option("--dry-run", is_flag=True, help="Run and judge the tests, but write no state and send nothing."),
    click.option("--no-notify", is_flag=True, help="Write state, but send nothing."),
    as_of,
    baseline,
    click.option("--shrink", is_flag=True, help="Count every absent known row as fixed, even a held one."),
    click.option("--freshness", is_flag=True, help="Check the freshness of the selected sources first."),
    click.option("--write-artifacts", is_flag=True, help="Write run_results.json and the rest, as dbt does."),
    click.option("--no-batch", is_flag=True, help="Run each test in a query of its own."),
    click.option(
        "--changed-only/--no-changed-only", default=None, help="Test only changed rows of tables with meta.changed_at."
    ),
    click.option("--junit", metavar="FILE", help="Write the result as JUnit XML."),
)
keys = _combine(
    click.option("--key", "keys", multiple=True, metavar="K", help="col=value[,col=value], or a JSON object."),
    click.option("--keys-file", type=PATH, metavar="CSV", help="A key in each row, under its columns' names."),
)


def intent(reason_required: bool) -> Callable[[Command], Command]:
    """The flags of every command that changes known rows."""
    return _combine(
        click.option("--reason", required=reason_required, help="Why. It is stored with the version."),
        click.option("--by", metavar="WHO", help="Default: the CI actor, then git's user, then the login."),
        dry_run,
    )


def location_of(flags: dict[str, Any]) -> Location:
    """The flags that every command takes, as a value."""
    env, config, project, profiles = (flags[name] for name in ("env", "config", "project_dir", "profiles_dir"))
    return Location(env, config, project, profiles, flags["vars"] or {}, flags["dbt_executable"], flags.get("baseline"))


def exactly_one(**choices: object) -> None:
    """Refuses the command unless just one of these arguments was given."""
    if sum(bool(value) for value in choices.values()) != 1:
        names = [name if name.isupper() else "--" + name.replace("_", "-") for name in choices]
        raise click.UsageError(f"Give exactly one of {', '.join(names[:-1])} or {names[-1]}.")
