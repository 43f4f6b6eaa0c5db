"""Makes every check, and reports them."""

from __future__ import annotations

from runner.commands.answer import CommandResult
from runner.commands.doctor.check import CheckStatus
from runner.commands.doctor.state import check_state
from runner.commands.doctor.topics import check_topics
from runner.commands.doctor.warehouse import check_warehouse
from runner.model.findings import Finding
from runner.model.request import Location
from runner.text.phrases import listed, one_line, plural
from runner.workspace import open_workspace


def doctor(location: Location, send_test: bool = False, verbose: bool = False) -> CommandResult:
    """Every check is made, even after one fails."""
    workspace = open_workspace(location)
    settings, project = workspace.settings, workspace.parse()
    checks = [
        *check_warehouse(settings, project, verbose),
        *check_state(settings),
        *check_topics(workspace, project, send_test),
    ]
    answer = CommandResult(settings.env, project_dir=project.root)
    width = max(len(check.name) for check in checks)
    answer.parts += [f"{c.result.value:4}  {c.name:{width}}  {one_line(c.detail)}".rstrip() for c in checks]
    answer.fields["checks"] = [{"name": c.name, "result": c.result.value, "detail": c.detail} for c in checks]
    if failures := [check for check in checks if check.result is CheckStatus.FAIL]:
        message = f"{plural(len(failures), 'check')} failed: {listed([check.name for check in failures], 5)}."
        answer.findings.append(Finding("check_failed", message, exit_code=max(c.exit_code for c in failures)))
    return answer
