"""The step that sends each topic its digest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from runner.alerts.concerns import Item, urgency_of
from runner.alerts.decision import Memory, Urgency
from runner.alerts.faults import ErrorOfTest, Problems, group_problems
from runner.alerts.routes import UNROUTED, Route, route
from runner.alerts.topics import Topic, name_of
from runner.alerts.wording import Report
from runner.config.settings import Settings
from runner.model.enums import DeliveryStatus, Verdict
from runner.model.findings import Finding, notice
from runner.model.project import Project
from runner.pipeline.publish import PUBLISHING, Reporter, publish_reports
from runner.pipeline.router import AlertRouter
from runner.pipeline.run import EvaluatedTest, Run
from runner.pipeline.sender import AlertSender, PendingAlert
from runner.state.alert_memory import concern_id, topic_id
from runner.state.storage.base import in_parallel
from runner.text.phrases import listed
from runner.triage.origins import table_label
from runner.triage.origins_prose import records_noun, shown_trace


def send_alerts(run: Run, router: AlertRouter, reporter: Reporter | None = None) -> Run:
    """Without a `reporter`, no report is published."""
    sender = router.sender_for(run)
    settings, engineers = sender.facts.settings, [topic_id(topic) for topic in router.engineers]
    run = run.noting(*router.findings, *_unheard(run, settings, router.engineers))
    if not run.request.dry_run and run.request.selection.only is None:
        run = run.noting(*settings.unset.values())
    topics = {topic_id(t): t for t in (*(t for test in run.tests or () for t in test.topics), *router.engineers)}
    alerts: dict[str, list[PendingAlert]] = defaultdict(list)
    for alert in _alerts_of_tests(run, router):
        alerts[alert.slot.topic].append(alert)
    run, reports = _published(run, sender, reporter)
    published = bool(reports)

    def deliver(run: Run, places: Sequence[str]) -> Run:
        for sent, findings in in_parallel(lambda to: sender.deliver(topics[to], alerts[to], reports[to]), places):
            run = replace(run, sent=(*run.sent, *sent)).noting(*findings)
        return run

    # The engineers come last, so that their digest can say which other topics could not be told.
    run = deliver(run, [place for place in alerts if place in topics and place not in engineers])
    for place in engineers:
        alerts[place] += [sender.alert(place, problems) for problems in _problems(run, sender, place, published)]
    run = deliver(run, engineers)
    unreached = (alert for place, group in alerts.items() if place not in topics for alert in group)
    run = run.noting(*sender.store((alert.slot, alert.if_not_sent) for alert in unreached).values())
    if settings.state_is_default and any(each.notification.status == DeliveryStatus.SENT for each in run.sent):
        message = (
            f"What was sent is remembered in {settings.state}, which a CI worker loses, and it would then send "
            f"everything again. Set environments.{settings.env}.state to a bucket or a lasting folder."
        )
        run = run.noting(notice("default_state", message))
    return run


def _alerts_of_tests(run: Run, router: AlertRouter) -> Iterator[PendingAlert]:
    for test in run.tests or ():
        alerts = list(test.alerts)
        if test.evaluation.verdict is not Verdict.SKIPPED:
            own_topic = any(topic in test.topics for topic in router.engineers)
            alerts += router.alerts(ErrorOfTest(test.evaluation, own_topic), router.engineers)
        for alert in alerts:
            yield replace(alert, item=_completed(alert.item, test, alert.is_failing)) if alert.item else alert


def _completed(item: Item, judged: EvaluatedTest, is_failing: bool) -> Item:
    """With what is known only now that every test is judged."""
    evaluation = judged.evaluation
    item = replace(item, table=table_label(evaluation.test), unique_id=evaluation.test.unique_id)
    if not is_failing:
        return item
    trace = shown_trace(judged.trace, evaluation)
    return replace(item, held_back=judged.held_back, trace=trace, noun=records_noun(evaluation))


def _published(run: Run, sender: AlertSender, reporter: Reporter | None) -> tuple[Run, dict[str, list[Report]]]:
    """The reports that each topic's digest links to, by the topic's id. Two names can mean one topic."""
    linked: dict[str, list[Report]] = defaultdict(list)
    place = sender.facts.settings.publish_reports
    if place is None or reporter is None or run.workspace is None or not run.recorded or sender.withheld is not None:
        return run, linked
    alerted = {
        topic.name: topic_id(topic)
        for test in run.tests or ()
        for topic in test.topics
        if topic.address and any(e.item and e.is_failing and e.slot.topic == topic_id(topic) for e in test.alerts)
    }
    reports, findings = publish_reports(run, run.workspace, place, alerted, reporter)
    for name, report in reports.items():
        linked[alerted[name]].append(report)
    return run.noting(*findings), linked


def _unheard(run: Run, settings: Settings, engineers: Sequence[Topic]) -> Iterator[Finding]:
    """Notices of failures that reach nobody, where that may not be meant."""
    failing = [test for test in run.tests or () if urgency_of(test.evaluation) is not Urgency.CLEAR]
    errored = [evaluation.test for evaluation in run.evaluations if evaluation.verdict is Verdict.ERROR]
    unrouted = [test.evaluation.test for test in failing if test.route == UNROUTED]
    if unheard := unrouted + (errored if settings.errors_to is None and not engineers else []):
        step = "Set `fallback` in the config" + ("." if errored else ", or meta.notify on each.")
        yield notice("unrouted", f"No topic gets the alerts of {listed(test.name for test in unheard)}. {step}")
    has_topic = any(test.topics for test in failing) or (errored and engineers)
    if has_topic and settings.deliver_is_default and not settings.deliver and not run.request.no_notify:
        message = (
            f"No alert is sent from '{settings.env}': only prod and production deliver by default. "
            f"Set environments.{settings.env}.deliver to true or false."
        )
        yield notice("delivery_off", message)


def _problems(run: Run, sender: AlertSender, place: str, published: bool) -> list[Problems]:
    """This run's, and those that the topic was told of and that this run shows to be gone."""
    problems = group_problems(run.problems)
    if run.tests is None or run.project is None:  # it did not get far enough to see that a problem is gone
        return problems
    current = {concern_id(each.key) for each in problems}
    slots = [slot for slot in sender.slots if slot.topic == place and slot.is_problem and slot.concern not in current]
    unseen = _not_looked_at(run, run.project, sender) if slots else set()
    if sender.facts.settings.publish_reports and not published:
        unseen.add(PUBLISHING)
    memories = (sender.recall(slot) for slot in sorted(slots, key=lambda slot: slot.concern))
    gone = [each for each in memories if isinstance(each, Memory) and each.label and each.seen_by not in unseen]
    return problems + [Problems(memory.label, memory.seen_by) for memory in gone]


def _not_looked_at(run: Run, project: Project, sender: AlertSender) -> set[str]:
    """The tests, models and topics that are still in the project, and whose problems this run could not have shown."""
    settings = sender.facts.settings

    def topics(routes: Iterable[Route]) -> set[str]:
        refs = (
            *(ref for each in routes for ref in each.topics),
            *(settings.fallback or ()),
            *(settings.errors_to or ()),
        )
        return {f"topic {name_of(ref)}" for ref in refs}

    used = set() if sender.withheld is DeliveryStatus.DISABLED else topics(test.route for test in run.tests or ())
    completed = {evaluation.test.key for evaluation in run.evaluations if evaluation.outcome.completed}
    built = {node.unique_id for node in run.built if node.status != "skipped"}
    enabled = [test for test in project.tests if test.enabled]
    everything = {test.key for test in enabled} | project.tables.keys() | topics(route(t, settings) for t in enabled)
    return everything - completed - built - used
