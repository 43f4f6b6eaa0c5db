"""`exceptions add` and `exceptions list`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import polars as pl

from runner.commands.answer import CommandResult, Grid
from runner.errors import StorageError, bad_input
from runner.exceptions.files import append_exception, exception_files, read_exceptions
from runner.exceptions.targets import NoSingleTarget, Targets
from runner.exceptions.validation import FORMULA
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import notice
from runner.model.project import Project
from runner.model.request import Location
from runner.privacy.samples import describe_scope
from runner.state.history.files import newest_first
from runner.state.history.tables import EXCEPTIONS
from runner.text.dates import parse_day, parse_duration, parse_last_day
from runner.text.phrases import listed
from runner.workspace import Workspace, day_in_force, open_workspace

_DAYS = ("day_from", "day_to", "expires_on")
_RUNS_SEARCHED = 100


def add(location: Location, given: Mapping[str, str | None], file: Path | None, dry_run: bool) -> CommandResult:
    """`exceptions add`. `given` has the new row's cells by column."""
    workspace = open_workspace(location)
    settings, project = workspace.settings, workspace.parse()
    today = day_in_force(None, settings)
    cells = {name: value or "" for name, value in given.items()} | {"created_on": today.isoformat()}
    for name in ("reason", "owner", "ticket"):
        if FORMULA.match(cells[name]):  # keys get no such quote, since it would change their value
            cells[name] = "'" + cells[name]
    for name in _DAYS:
        with suppress(ValueError):  # append_exception reports a bad date
            cells[name] = (
                parse_last_day(cells[name], today) if name == "expires_on" else parse_day(cells[name])
            ).isoformat()
    cells["exception_kind"] = cells["exception_kind"] or "temporary"
    path = _file_to_change(workspace, project, file)
    if not cells["target_kind"]:
        cells["target_kind"] = "generic"
        with suppress(NoSingleTarget):
            targets = Targets(project, exception_files(project, [path]).get(path, project.name))
            cells["target_kind"] = targets.find(
                None, cells["target_key"], cells["target_model"], cells["target_column"]
            ).kind.value

    exception, findings = append_exception(project, path, cells, settings.require_scope, dry_run)
    if exception.expired(today):
        findings.append(notice("exception_expired", "The row has already expired, so it covers nothing."))
    until = f" until {exception.expires_on}" if exception.expires_on else ""
    verb = "Would add" if dry_run else "Added"
    covers = f"{describe_scope(exception)} of {exception.test.name}"
    line = f"{verb} {exception.file}:{exception.line}, which covers {covers}{until}."
    return CommandResult(settings.env, [line], {"exception": _fields(exception), "dry_run": dry_run}, findings)


def _file_to_change(workspace: Workspace, project: Project, file: Path | None) -> Path:
    files = exception_files(project, workspace.settings.exception_files)
    if file is not None:
        for path in files:
            if path.resolve() in (file.resolve(), (project.root / file).resolve()):
                return path
        message = "Runs don't read this file. Name a seed *test_exceptions, or list it under `exceptions`."
        raise bad_input("usage", message, str(file))
    own = [path for path, package in files.items() if package == project.name]
    if not own:
        raise bad_input("usage", f"The project has no exceptions file. Make one: {workspace.settings.command('init')}")
    plain = [path for path in own if path.stem == "test_exceptions"]
    if len(plain or own) > 1:
        raise bad_input("usage", f"Choose a file with --file: {listed(path.name for path in own)}.")
    return (plain or own)[0]


def list_exceptions(location: Location, expiring: str | None, as_of: str | None) -> CommandResult:
    """`exceptions list`."""
    workspace = open_workspace(location)
    settings = workspace.settings
    today = day_in_force(as_of, settings)
    try:
        within = timedelta.max if expiring is None else parse_duration(expiring)
    except ValueError as error:
        raise bad_input("usage", f"--expiring {error}.") from None
    exceptions = read_exceptions(workspace.parse(), settings.exception_files, settings.require_scope)
    chosen = [
        rule for rule in exceptions.valid if expiring is None or (rule.expires_on and rule.expires_on - today <= within)
    ]
    answer = CommandResult(settings.env, findings=exceptions.findings)
    try:
        covered = _covered(workspace, chosen)
    except StorageError as error:
        answer.findings.append(notice("unreadable_history", f"What each row covered is not known. {error}"))
        covered = [None] * len(chosen)
    answer.fields["exceptions"] = [
        _fields(exception) | {"expired": exception.expired(today), "covered": count}
        for exception, count in zip(chosen, covered, strict=True)
    ]
    rows: list[tuple[object, ...]] = [
        (
            f"{rule.file}:{rule.line}",
            rule.test.handle,
            describe_scope(rule),
            "never" if rule.expires_on is None else f"{rule.expires_on}{' (expired)' * rule.expired(today)}",
            rule.owner,
            "not run" if count is None else count,
        )
        for rule, count in zip(chosen, covered, strict=True)
    ]
    nothing = "There are no exceptions." if expiring is None else f"No exception expires within {expiring}."
    answer.parts.append(Grid(("Row", "Test", "Covers", "Expires", "Owner", "Rows covered"), rows) if rows else nothing)
    return answer


def _covered(workspace: Workspace, exceptions: list[ExceptionRule]) -> list[int | None]:
    """From the latest run of each test. Rows are matched by what they say, as lines move when a file is edited."""
    history, names = workspace.history, ("exception_file", "package", "test_name", "scope")
    wanted = [(rule.file, rule.test.package, rule.test.name, describe_scope(rule)) for rule in exceptions]
    found: dict[tuple[str, ...], list[int]] = {}
    for batch in newest_first(history.run_ids()[-_RUNS_SEARCHED:]):
        if all(key in found for key in wanted):
            break
        rows = history.read(EXCEPTIONS, batch, lambda rows: rows.filter(pl.col("num_covered").is_not_null()))
        for _, *key, counts in rows.group_by("run_id", *names, maintain_order=True).agg("num_covered").iter_rows():
            found.setdefault(tuple(key), counts)
    return [found[key].pop(0) if found.get(key) else None for key in wanted]


def _fields(exception: ExceptionRule) -> dict[str, object]:
    return {
        "file": exception.file,
        "line": exception.line,
        "test": exception.test.name,
        "unique_id": exception.test.unique_id,
        "exception_kind": exception.exception_kind,
        "scope": describe_scope(exception),
        **{name: getattr(exception, name) or None for name in ("expires_on", "reason", "owner", "ticket")},
    }
