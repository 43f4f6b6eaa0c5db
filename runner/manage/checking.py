"""`validate` and `routes`: what can be checked without a warehouse."""

from __future__ import annotations

import os

from runner.alerts.routing import UNROUTED, route
from runner.alerts.topics import Topic, TopicBook
from runner.dbt.profile import project_vars
from runner.manage.answer import Answer, Grid
from runner.model.findings import notice
from runner.model.request import Location
from runner.phrases import listed, plural
from runner.waivers.files import exception_files, read_waivers
from runner.workspace import Workspace, open_workspace


def validate(location: Location) -> Answer:
    workspace = open_workspace(location)
    settings, project = workspace.settings, workspace.parse()
    waivers, book = read_waivers(project, settings.exception_files, settings.require_scope), _book(workspace)
    tests = [test for test in project.tests if test.enabled]
    routes = [route(test, settings) for test in tests]
    for topics in (settings.fallback, settings.errors_to, *(each.topics for each in routes)):
        book.destinations(topics)
    answer = Answer(settings.env, findings=[*settings.findings, *project.findings, *waivers.findings, *book.findings])
    unrouted = [test.name for test, each in zip(tests, routes, strict=True) if each == UNROUTED]
    if unrouted and settings.deliver:
        message = f"No topic would get the alerts of {listed(unrouted, 5)}. Set `fallback` in the config."
        answer.findings.append(notice("unrouted", message))
    files = plural(len(exception_files(project, settings.exception_files)), "file")
    problems = sum(finding.is_problem for finding in answer.findings)
    answer.parts.append(
        f"{settings.env}: {plural(len(tests), 'test')}, {plural(len(waivers.valid), 'valid exception')} in {files}, "
        f"{plural(problems, 'problem') if problems else 'no problems'}."
    )
    answer.project_dir = project.root
    return answer


def routes(location: Location) -> Answer:
    workspace = open_workspace(location)
    settings, project, book = workspace.settings, workspace.parse(), _book(workspace)
    routed = [
        (test, each, book.destinations(each.topics))
        for test in sorted(project.tests, key=lambda test: test.handle)
        if test.enabled
        for each in [route(test, settings)]
    ]
    engineers = book.destinations(settings.errors_to)
    refs = [
        *(ref for _, each, _ in routed for ref in each.topics),
        *(settings.fallback or ()),
        *(settings.errors_to or ()),
    ]
    topics = sorted({book.topic(ref) for ref in refs}, key=lambda topic: topic.name)
    answer = Answer(settings.env, findings=[*project.findings, *book.findings])
    chosen = Grid(("Test", "Topics", "Chosen by"), [(t.handle, _names(to), each.rule) for t, each, to in routed])
    answer.parts += [chosen, ""]
    if topics:
        answer.parts += [Grid(("Topic", "ARN", "From"), [(t.name, t.arn or "none", t.source) for t in topics]), ""]
    sends = "sends alerts" if settings.deliver else "sends no alerts"
    answer.parts.append(f"Errors and problems go to {_names(engineers)}. {settings.env} {sends}.")
    answer.fields |= {
        "deliver": settings.deliver,
        "errors_to": [_topic_fields(topic) for topic in engineers],
        "routes": [
            {"test": test.name, "unique_id": test.unique_id, "rule": each.rule, "topics": list(map(_topic_fields, to))}
            for test, each, to in routed
        ],
    }
    return answer


def _book(workspace: Workspace) -> TopicBook:
    settings = workspace.settings
    return TopicBook(settings, os.environ, project_vars(settings), settings.deliver)


def _names(topics: list[Topic]) -> str:
    return ", ".join(topic.name for topic in topics) or "nobody"


def _topic_fields(topic: Topic) -> dict[str, object]:
    return {"topic": topic.name, "topic_arn": topic.arn, "format": topic.format, "source": topic.source}
