"""`validate`: checks the config, exceptions and routes without a warehouse."""

from __future__ import annotations

from runner.alerts.groupings import grouping_problems
from runner.alerts.routes import route, topics_in_use
from runner.commands.answer import CommandResult
from runner.commands.routes import topic_book
from runner.exceptions.files import exception_files, read_exceptions
from runner.model.findings import notice
from runner.model.request import Location
from runner.text.phrases import listed, plural
from runner.workspace import open_workspace


def validate(location: Location) -> CommandResult:
    """Checks the config, the exceptions and the routes."""
    workspace = open_workspace(location)
    settings, project = workspace.settings, workspace.parse()
    exceptions, book = read_exceptions(project, settings.exception_files, settings.require_scope), topic_book(workspace)
    tests = [test for test in project.tests if test.enabled]
    routes = [route(test, settings) for test in tests]
    book.destinations(topics_in_use(routes, settings))  # for its findings
    answer = CommandResult(
        settings.env,
        findings=[
            *settings.findings,
            *settings.unset.values(),
            *project.findings,
            *exceptions.findings,
            *grouping_problems(project, settings),
            *book.findings,
        ],
    )
    unrouted = [test.name for test, each in zip(tests, routes, strict=True) if not each.is_decided]
    if unrouted and settings.deliver:
        message = f"No topic would get the alerts of {listed(unrouted, 5)}. Set `fallback` in the config."
        answer.findings.append(notice("unrouted", message))
    files = plural(len(exception_files(project, settings.exception_files)), "file")
    problems = sum(finding.is_problem for finding in answer.findings)
    answer.parts.append(
        f"{settings.env}: {plural(len(tests), 'test')}, {plural(len(exceptions.valid), 'valid exception')} in {files}, "
        f"{plural(problems, 'problem') if problems else 'no problems'}."
    )
    answer.project_dir = project.root
    return answer
