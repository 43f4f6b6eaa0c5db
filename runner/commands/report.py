"""`report`: writes the page and the workbook, each whole or not at all."""

from __future__ import annotations

import errno
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from runner.commands.answer import Answer
from runner.model.findings import ExitCode, Finding, notice
from runner.model.request import Location
from runner.reports.backlog import read_backlog
from runner.reports.failing_rows import TOLERATED, Where
from runner.text.phrases import plural
from runner.workspace import open_workspace


def write_reports(
    location: Location,
    html: Path | None,
    xlsx: Path | None,
    topic: str | None,
    run_id: str | None,
    where: Sequence[str],
) -> Answer:
    """Writes whichever of the two files is named. One that can't be written does not stop the other."""
    workspace = open_workspace(location)
    settings = workspace.settings
    conditions = Where.parse(where, settings.timezone) if where else None
    backlog, answer = read_backlog(workspace.history, settings, run_id, topic, conditions), Answer(settings.env)
    counts = backlog.overall[-1]
    tolerated = f", {counts.tolerated:,} {TOLERATED}" if counts.tolerated else ""
    answer.parts.append(
        f"{plural(len(backlog.tests), 'test')} as of run {backlog.run_id}: "
        f"{counts.new:,} new, {counts.known:,} known, {counts.excepted:,} excepted{tolerated}."
    )

    # Each imports its own library, which takes time.
    def page(path: Path) -> list[Finding]:
        from runner.reports.page import write_page

        return [notice("partial_report", limit) for limit in write_page(backlog, path, settings.ticket_url)]

    def workbook(path: Path) -> list[Finding]:
        from runner.reports.workbook import write_workbook

        return [notice("workbook_limit", limit) for limit in write_workbook(backlog, path)]

    files: dict[str, str] = {}
    for kind, target, write in (("html", html, page), ("xlsx", xlsx, workbook)):
        if target is None:
            continue
        try:
            answer.findings += _written_whole(target, write)
        except OSError as error:
            message = f"Could not write {target}: {error.strerror or error}. Close it, or choose another path."
            answer.findings.append(Finding("output_not_written", message, exit_code=ExitCode.NOT_WRITTEN))
        else:
            files[kind] = str(target)
            answer.parts.append(f"Wrote {target}")
    answer.fields |= {"run_id": backlog.run_id, "files": files, "rows": counts._asdict()}
    answer.findings += [*(notice("partial_report", caveat) for caveat in backlog.caveats), *workspace.history.skipped]
    return answer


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
