"""Routes the tests, and sends each topic its digest."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from runner.alerts.concerns import Concern, ErrorOfTest, Problems, RowsOfTest, gravity_of, group_problems
from runner.alerts.decision import Gravity, decide
from runner.alerts.digest import Message
from runner.alerts.prose import RunFacts
from runner.alerts.routes import UNROUTED, Route, route
from runner.alerts.topics import Topic, TopicBook, name_of
from runner.dbt.profile import project_vars
from runner.errors import StorageError
from runner.model.findings import notice
from runner.model.messages import DeliveryStatus
from runner.model.moments import now
from runner.model.project import Project
from runner.model.statuses import Verdict
from runner.pipeline import provenance
from runner.pipeline.courier import Courier, Delivery, unreadable_memory
from runner.pipeline.state import Run
from runner.state.alert_memory import Slot, concern_id, topic_id
from runner.storage.base import in_parallel
from runner.text.phrases import listed
from runner.workspace import Workspace


def list_memories(run: Run, workspace: Workspace) -> set[Slot]:
    try:
        return workspace.memories.slots()
    except StorageError as error:
        run.findings.append(unreadable_memory(error))
        return set()


def route_tests(run: Run, workspace: Workspace) -> list[Topic]:
    """Notes each test's topics, and returns those of `errors_to`."""
    settings = workspace.settings
    book = TopicBook(settings, os.environ, project_vars(settings), settings.deliver and not run.request.no_notify)
    for judgement in run.judgements:
        chosen = run.routes[judgement.test.unique_id] = route(judgement.test, settings)
        run.topics[judgement.test.unique_id] = book.destinations(chosen.topics)
    book.destinations(settings.fallback)  # so that a fallback without an ARN is found before it is needed
    engineers = book.destinations(settings.errors_to)
    run.findings += book.findings

    failing = [judgement.test for judgement in run.judgements if gravity_of(judgement) is not Gravity.CLEAR]
    errored = [judgement.test for judgement in run.judgements if judgement.verdict is Verdict.ERROR]
    unrouted = [test for test in failing if run.routes[test.unique_id] == UNROUTED]
    if unheard := unrouted + (errored if settings.errors_to is None else []):
        names = listed(test.name for test in unheard)
        step = "Set `fallback` in the config" + ("." if errored else ", or meta.notify on each.")
        run.findings.append(notice("unrouted", f"No topic gets the alerts of {names}. {step}"))
    has_topic = any(run.topics[test.unique_id] for test in failing) or (errored and engineers)
    if has_topic and settings.deliver_is_default and not settings.deliver and not run.request.no_notify:
        message = (
            f"No alert is sent from '{settings.env}': only prod and production deliver by default. "
            f"Set environments.{settings.env}.deliver to true or false."
        )
        run.findings.append(notice("delivery_off", message))
    return engineers


def notify(run: Run, workspace: Workspace, engineers: list[Topic]) -> None:
    settings, request = workspace.settings, run.request
    # Listed again, since another run may have sent something while the tests ran
    slots = list_memories(run, workspace)
    delivers = settings.deliver and not request.no_notify
    withheld = DeliveryStatus.DRY_RUN if request.dry_run else None if delivers else DeliveryStatus.DISABLED
    facts = RunFacts(settings, run.run_id, now(), provenance.ci_url(), run.recorded or request.dry_run)
    courier = Courier(workspace.memories, slots, facts, _publisher(), withheld)

    topics: dict[str, Topic] = {topic_id(topic): topic for topic in engineers}
    for_engineers = list(topics)
    concerns: dict[str, list[Concern]] = defaultdict(list)
    tested = [RowsOfTest(j, request.shrink) for j in run.judgements if j.outcome.completed]
    for concern in tested:
        for topic in run.topics[concern.judgement.test.unique_id]:
            place = topic_id(topic)
            topics.setdefault(place, topic)
            if gravity_of(concern.judgement) is not Gravity.CLEAR or Slot(place, concern_id(concern.key)) in slots:
                concerns[place].append(concern)

    def deliver(places: Sequence[str]) -> None:
        for delivery in in_parallel(lambda place: courier.deliver(topics[place], concerns[place]), places):
            _add(run, delivery)

    # The engineers come last, so that their digest can say which other topics could not be told.
    deliver([place for place in concerns if place not in for_engineers])
    for place in for_engineers:
        concerns[place] += _errors_and_problems(run, courier, place)
    deliver(for_engineers)
    _forget_elsewhere(run, courier, [*tested, *_errors(run)], concerns)

    if settings.state_is_default and any(n.status == DeliveryStatus.SENT for n in run.delivery.notifications):
        message = (
            f"What was sent is remembered in {settings.state}, which a CI worker loses, and it would then send "
            f"everything again. Set environments.{settings.env}.state to a bucket or a lasting folder."
        )
        run.findings.append(notice("default_state", message))


def _errors(run: Run, place: str | None = None) -> list[ErrorOfTest]:
    return [
        ErrorOfTest(judgement, own_topic=any(topic_id(t) == place for t in run.topics[judgement.test.unique_id]))
        for judgement in run.judgements
        if judgement.verdict is not Verdict.SKIPPED
    ]


def _errors_and_problems(run: Run, courier: Courier, place: str) -> list[Concern]:
    remembered = {slot.concern: slot for slot in courier.slots if slot.topic == place}
    concerns: list[Concern] = [
        error
        for error in _errors(run, place)
        if error.judgement.verdict is Verdict.ERROR or concern_id(error.key) in remembered
    ]
    concerns += group_problems(run.problems)
    if not run.tests_ran or run.project is None:  # it did not get far enough to see that a problem is gone
        return concerns
    current, unseen = {concern_id(concern.key) for concern in concerns}, _not_looked_at(run, run.project, courier)
    for name, slot in sorted(remembered.items()):
        memory = courier.recall(slot, run.findings) if slot.is_problem and name not in current else None
        if memory and memory.label.partition(" ")[2] not in unseen:
            concerns.append(Problems(f"problem {memory.label}", ()))
    return concerns


def _not_looked_at(run: Run, project: Project, courier: Courier) -> set[str]:
    """The tests and topics that are still in the project, and whose problems this run could not have shown."""
    settings = courier.facts.settings

    def topics(routes: Iterable[Route]) -> set[str]:
        refs = [
            *(ref for each in routes for ref in each.topics),
            *(settings.fallback or ()),
            *(settings.errors_to or ()),
        ]
        return {f"topic {name_of(ref)}" for ref in refs}

    used = set() if courier.withheld is DeliveryStatus.DISABLED else topics(run.routes.values())
    completed = {judgement.test.key for judgement in run.judgements if judgement.outcome.completed}
    enabled = [test for test in project.tests if test.enabled]
    return ({test.key for test in enabled} - completed) | (topics(route(test, settings) for test in enabled) - used)


def _forget_elsewhere(run: Run, courier: Courier, seen: Sequence[Concern], handled: dict[str, list[Concern]]) -> None:
    """Topics that this run does not reach still forget the rows that stopped failing, so a relapse is news."""
    by_id = {concern_id(concern.key): concern for concern in seen}
    reached = {Slot(place, concern_id(concern.key)) for place, group in handled.items() for concern in group}
    rerouted = courier.withheld is None and not any(problem.code == "unresolved_topic" for problem in run.problems)
    changes = []
    for slot in courier.slots - reached:
        if slot.concern in by_id and (memory := courier.recall(slot, run.findings)):
            kept = decide(by_id[slot.concern].observation, memory, courier.facts.now, None).if_not_sent
            if rerouted or kept is not memory:
                changes.append((slot, None if rerouted else kept))
    courier.store(changes, run.findings)


def _add(run: Run, delivery: Delivery) -> None:
    run.delivery.notifications += delivery.notifications
    run.delivery.contents += delivery.contents
    run.findings += delivery.findings


def _publisher() -> Callable[[str, Message, str, str], None]:
    @cache
    def client() -> Callable[[str, Message, str, str], None]:
        from runner.channels.sns import Sns  # boto3 is slow to import, and most runs send nothing

        return Sns().publish

    return lambda arn, message, env, message_id: client()(arn, message, env, message_id)
