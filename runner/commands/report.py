"""`report`: writes the page and the workbook, each whole or not at all."""

from __future__ import annotations

import errno
import re
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from runner.commands.answer import CommandResult
from runner.errors import bad_input
from runner.model.findings import ExitCode, Finding, notice
from runner.model.request import Location
from runner.model.stored_names import short_hash
from runner.reports.backlog import backlog_of
from runner.reports.failing_rows import TOLERATED, Where
from runner.reports.timeline import read_timeline
from runner.text.phrases import did_you_mean, plural
from runner.workspace import open_workspace

_MOST_VALUES = 500


def write_reports(
    location: Location,
    html: Path | None,
    xlsx: Path | None,
    topic: str | None,
    run_id: str | None,
    where: Sequence[str],
    by: str | None = None,
) -> CommandResult:
    """Writes whichever of the files are named. One that can't be written does not stop the others."""
    workspace = open_workspace(location)
    settings, history, by = workspace.settings, workspace.history, by and by.lower()
    if by is not None and by not in settings.groupings:
        hint = did_you_mean(by, settings.groupings) or " Add it under `groupings` in the config."
        raise bad_input("usage", f"--by '{by}' is not a grouping.{hint}")
    conditions = Where.parse(where, settings.timezone) if where else None
    timeline, answer = read_timeline(history, run_id, settings.timezone.key), CommandResult(settings.env)
    backlog = backlog_of(timeline, history, settings, topic, conditions)
    values = [each.owner for each in backlog.by_grouping.get(by or "", ())]
    if len(values) > _MOST_VALUES:
        raise bad_input("usage", f"--by {by} has {len(values):,} values, and takes {_MOST_VALUES}. Add --where.")
    if by and not values:
        answer.findings.append(notice("partial_report", f"No row of this report has a recorded {by} to split it by."))
    counts = backlog.counts
    tolerated = f", {counts.tolerated:,} {TOLERATED}" if counts.tolerated else ""
    answer.parts.append(
        f"{plural(len(backlog.tests), 'test')} as of run {backlog.run_id}: "
        f"{counts.new:,} new, {counts.known:,} known, {counts.excepted:,} excepted{tolerated}."
    )

    # Each imports its own library, which takes time.
    def page(path: Path) -> list[Finding]:
        from runner.reports.page import write_page

        return [notice("partial_report", limit) for limit in write_page(backlog, path, settings.ticket_url, by)]

    def workbook(path: Path, value: str | None = None) -> list[Finding]:
        from runner.reports.workbook import write_workbook

        part = backlog
        if by and value is not None:
            only = Where({**(conditions.values if conditions else {}), by: [value]}, settings.timezone)
            part = backlog_of(timeline, history, settings, topic, only)
        return [notice("workbook_limit", limit) for limit in write_workbook(part, path)]

    def written(target: Path, write: Callable[[Path], list[Finding]]) -> bool:
        try:
            answer.findings += _written_whole(target, write)
        except OSError as error:
            message = f"Could not write {target}: {error.strerror or error}. Close it, or choose another path."
            answer.findings.append(Finding("output_not_written", message, exit_code=ExitCode.NOT_WRITTEN))
            return False
        answer.parts.append(f"Wrote {target}")
        return True

    named = (("html", html, page), ("xlsx", xlsx, workbook))
    files = {kind: str(target) for kind, target, write in named if target and written(target, write)}
    answer.fields |= {"run_id": backlog.run_id, "files": files, "rows": counts._asdict()}
    if by and xlsx:
        paths = _paths_of_values(xlsx, sorted(values)).items()
        answer.fields["workbooks"] = {v: str(path) for v, path in paths if written(path, partial(workbook, value=v))}
    answer.findings += [*(notice("partial_report", caveat) for caveat in backlog.caveats), *history.skipped]
    return answer


def _paths_of_values(whole: Path, values: Sequence[str]) -> dict[str, Path]:
    """As in `backlog-N.xlsx`. A value that a file name can't hold, or that differs only in case, gains a hash."""
    plain = {value: re.sub(r"[^A-Za-z0-9_-]+", "_", value)[:60].strip("_") or "no_value" for value in values}
    taken = Counter(name.lower() for name in plain.values())
    names = {
        value: name if value in (name, "") and taken[name.lower()] == 1 else f"{name}.{short_hash(value, 8)}"
        for value, name in plain.items()
    }
    return {value: whole.parent / f"{whole.stem}-{name}{whole.suffix}" for value, name in names.items()}


def _written_whole(target: Path, write: Callable[[Path], list[Finding]]) -> list[Finding]:
    if target.exists() and not target.is_file():  # a rename would put a file in a device's place
        raise OSError(errno.EINVAL, "It is not a regular file")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        staged.touch()
        if target.exists():
            staged.chmod(target.stat().st_mode | 0o200)
        findings = write(staged)
        staged.replace(target)
        return findings
    finally:
        with suppress(OSError):
            staged.unlink()
