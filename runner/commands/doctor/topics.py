"""Whether each topic that the project uses can be found, and on request whether it takes a message."""

from __future__ import annotations

import secrets

from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.digest import trial_message
from runner.alerts.routes import route, topics_in_use
from runner.alerts.topics import Topic
from runner.commands.doctor.check import Check, failed, noted, passed
from runner.commands.routes import topic_book
from runner.config.settings import Settings
from runner.errors import DeliveryError
from runner.model.findings import ExitCode
from runner.model.project import Project
from runner.workspace import Workspace


def check_topics(workspace: Workspace, project: Project, send_test: bool) -> list[Check]:
    """Nothing is sent, and no service is asked, without `send_test`."""
    settings, book = workspace.settings, topic_book(workspace)
    checks = [
        failed("topics", finding.message, finding.exit_code) for finding in (*book.findings, *settings.unset.values())
    ]
    routes = (route(test, settings) for test in project.tests if test.enabled)
    topics = {*map(book.topic, topics_in_use(routes, settings)), *book.errors_to()}
    checks += [_check(topic, settings, send_test) for topic in sorted(topics, key=lambda t: (t.name, t.format))]
    return checks or [noted("topics", "Nobody would be told of a failure. Set `fallback` in the config.")]


def _check(topic: Topic, settings: Settings, send_test: bool) -> Check:
    name = f"topic: {topic.name}"
    if topic.address is None:
        if settings.deliver or send_test:
            return failed(name, f"It has no address. {topic.source}", ExitCode.BAD_INPUT)
        return noted(name, f"It has no address, which {settings.env} does not need, as it sends no alerts.")
    if not send_test:
        return passed(name, f"From {topic.source}. --send-test would send it a message.")
    if not topic.style.takes_recoveries:
        return noted(name, "No test message was sent, as it would page somebody.")
    message = trial_message(topic.format, topic.style, settings.env)
    try:
        Dispatcher().publish(topic.address, message, settings.env, secrets.token_hex(8))
    except DeliveryError as error:
        return failed(name, str(error), ExitCode.NOT_WRITTEN)
    if topic.style.pages:
        return passed(name, "It took a request to resolve an incident that does not exist, which pages nobody.")
    return passed(name, "It took a test message. See that it arrives.")
