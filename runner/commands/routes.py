"""`routes`: each test's topics, and what chose them."""

from __future__ import annotations

import os

from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.groupings import grouping_problems
from runner.alerts.routes import route, topics_in_use
from runner.alerts.topics import Topic, TopicBook
from runner.commands.answer import CommandResult, Grid
from runner.dbt.profile import project_vars
from runner.model.request import Location
from runner.workspace import Workspace, open_workspace


def routes(location: Location) -> CommandResult:
    """Each test's topics, and the rule that chose them."""
    workspace = open_workspace(location)
    settings, project, book = workspace.settings, workspace.parse(), topic_book(workspace)
    routed = [
        (test, each, book.destinations(each.topics))
        for test in sorted(project.tests, key=lambda test: test.handle)
        if test.enabled
        for each in [route(test, settings)]
    ]
    errors_to = book.errors_to()
    refs = topics_in_use((each for _, each, _ in routed), settings)
    topics = sorted({book.topic(ref) for ref in refs}, key=lambda topic: topic.name)
    by_value = [
        (name, value, book.destinations(refs))
        for name in sorted({each.grouping for _, each, _ in routed} - {""})
        for value, refs in settings.groupings[name].notify.items()
    ]
    findings = [*project.findings, *grouping_problems(project, settings), *book.findings]
    answer = CommandResult(settings.env, findings=findings)
    chosen: list[tuple[object, ...]] = [
        (test.handle, f"by {each.grouping}, else " * bool(each.grouping) + _names(to), each.rule)
        for test, each, to in routed
    ]
    answer.parts += [Grid(("Test", "Topics", "Chosen by"), chosen), ""]
    if by_value:
        answer.parts += [Grid(("Grouping", "Value", "Topics"), [(n, v, _names(to)) for n, v, to in by_value]), ""]
    if topics:
        answer.parts += [Grid(("Topic", "Address", "From"), [(t.name, _address(t), t.source) for t in topics]), ""]
    sends = "sends alerts" if settings.deliver else "sends no alerts"
    answer.parts.append(f"Errors and problems go to {_names(errors_to)}. {settings.env} {sends}.")
    answer.fields |= {
        "deliver": settings.deliver,
        "errors_to": [_topic_fields(topic) for topic in errors_to],
        "routes": [
            {"test": test.name, "unique_id": test.unique_id, "rule": each.rule, "topics": list(map(_topic_fields, to))}
            | {"notify_by": each.grouping or None}
            for test, each, to in routed
        ],
        "groupings": [
            {"grouping": name, "value": value, "topics": list(map(_topic_fields, to))} for name, value, to in by_value
        ],
    }
    return answer


def topic_book(workspace: Workspace) -> TopicBook:
    """The topics as a run would find them."""
    settings = workspace.settings
    return TopicBook(settings, os.environ, project_vars(settings), settings.deliver, Dispatcher().style)


def _address(topic: Topic) -> str:
    return topic.arn or ("a URL, not shown" if topic.address else "none")


def _names(topics: list[Topic]) -> str:
    return ", ".join(topic.name for topic in topics) or "nobody"


def _topic_fields(topic: Topic) -> dict[str, object]:
    channel = topic.address and ("sns" if topic.arn else "url")
    return {
        "topic": topic.name,
        "topic_arn": topic.arn,
        "channel": channel,
        "format": topic.format,
        "source": topic.source,
    }
