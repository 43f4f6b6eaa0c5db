"""The step that alerts: plan the tests' alerts, publish their reports, send, and then tell `errors_to` of problems."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from runner.alerts.bad_rows import RowsOfTest
from runner.alerts.concerns import urgency_of
from runner.alerts.decision import Urgency
from runner.alerts.faults import ErrorOfTest, Problems, UncheckedTest, group_problems
from runner.alerts.groupings import grouping_problems
from runner.alerts.heads_up import AdoptedBacklog, EndingAcceptances, HeldModel, held_key
from runner.alerts.plan import PlannedAlert
from runner.alerts.routes import Route, route, topics_in_use
from runner.alerts.topics import Topic, topic_name
from runner.alerts.wording import Report
from runner.dbt.coverage import is_sampled
from runner.errors import unexpected
from runner.model.enums import DeliveryStatus, Verdict
from runner.model.findings import Finding, notice
from runner.model.outcome import Outcome
from runner.model.progress import Progress
from runner.model.project import Project
from runner.pipeline.publish import PUBLISHING, publish_reports
from runner.pipeline.router import AlertRouter
from runner.pipeline.run import EvaluatedTest, Run
from runner.pipeline.sender import PUBLISH_FAILED, AlertSender
from runner.text.phrases import listed
from runner.triage.origins import shown_trace, table_label


def send_alerts(run: Run, router: AlertRouter, progress: Progress) -> Run:
    """Returns the run with what was sent, and with the problems of sending."""
    plans = []
    for test in run.tests or ():
        try:
            plans.append((test, _plan_test(run, test, router)))
        except (Exception, pl.exceptions.PanicException) as error:  # the other tests' alerts must still go out
            progress.crashed(error)
            fault, named = unexpected(error), test.evaluation.test
            message = f"No alert was written for {named.name} (verdict: {test.evaluation.verdict}). {fault.message}"
            run = run.noting(replace(fault, message=message, seen_by=named.key))
    model_topics, model_plan = _plan_models(run, router)
    plan = [*(alert for _, alerts in plans for alert in alerts), *model_plan]
    run = run.noting(*router.findings, *_setup_findings(run, router))
    run, reports = _publish_reports(run, router, plans)
    facts = replace(router.facts, recorded=run.recorded or run.request.dry_run, origins=run.origins)
    sender = AlertSender(router.store, router.dispatcher, facts, router.withheld, reports)

    # `errors_to` comes last, so that its digest can say which other topics could not be told.
    errors_to = {topic.id: topic for topic in router.engineers}
    reached = (topic for test, _ in plans for topic in (*test.topics, *router.audience(test.evaluation.test)))
    topics = {topic.id: topic for topic in (*model_topics, *reached) if topic.id not in errors_to}
    run = _send(run, sender, topics.values(), plan)
    for problems in _problems(run, router, published=bool(reports)):
        plan += router.plan(problems, router.engineers)
    run = _send(run, sender, errors_to.values(), plan)

    former = (alert for alert in plan if alert.topic_id not in topics and alert.topic_id not in errors_to)
    unsaved = sender.remember((alert, alert.before_sending) for alert in former)
    return run.noting(*router.findings, *unsaved.values(), _default_state_notice(run, router))


def _plan_test(run: Run, test: EvaluatedTest, router: AlertRouter) -> list[PlannedAlert]:
    """Its rows go to their own topics, and its error to `errors_to`."""
    evaluation, observed, plan = test.evaluation, test.observed, []
    usual, audience = router.route(evaluation.test)[1], router.audience(evaluation.test)
    trace = shown_trace(test.trace, evaluation)
    if evaluation.outcome.completed:
        if not evaluation.uncompared or observed.gone is not None:
            owners = frozenset(topic.id for topic in audience) - {topic.id for topic in usual}
            plan += router.plan(RowsOfTest(evaluation, observed, trace, owners), audience, test.held_back)
        unchecked = UncheckedTest(evaluation, observed.accounted_for, trace, observed.table_shrank)
        plan += router.plan(unchecked, usual, test.held_back)
    parts = {topic.id: observed for topic in usual} if observed.shares is None else observed.shares
    if endings := {topic_id: part.endings for topic_id, part in parts.items() if part.endings}:
        plan += router.plan(EndingAcceptances(evaluation, run.as_of, endings), _without_pagers(audience))
    if evaluation.adopted:
        adopted = AdoptedBacklog(evaluation, frozenset(topic.id for topic in test.topics))
        plan += router.plan(adopted, _without_pagers(audience))
    if evaluation.verdict is not Verdict.SKIPPED:
        error = ErrorOfTest(evaluation, own_topic=any(topic in test.topics for topic in router.engineers))
        plan += router.plan(error, router.engineers, test.held_back)
    return plan


def _plan_models(run: Run, router: AlertRouter) -> tuple[list[Topic], list[PlannedAlert]]:
    """For the models that tests held back, and those that were held back before and are now built."""
    causes: dict[str, dict[str, str]] = defaultdict(dict)
    for test in run.tests or ():
        for name in test.held_back:
            causes[name][test.evaluation.test.unique_id] = _as_cause(test, router)
    topics, plan = [], []
    for node in () if is_sampled(run.request) else sorted(run.built, key=lambda node: node.name):
        held_by = causes.get(node.name, {}) if node.status == "skipped" else {}
        is_built = node.status == "success" and router.is_remembered(held_key(node.unique_id))
        if (held_by or is_built) and run.project and (table := run.project.tables.get(node.unique_id)):
            own = _without_pagers(router.topics_of_table(table))
            topics += own
            plan += router.plan(HeldModel(node.unique_id, node.name, held_by), own)
    return topics, plan


def _as_cause(test: EvaluatedTest, router: AlertRouter) -> str:
    evaluation, shares = test.evaluation, test.observed.shares
    topics, what = test.topics, "fails"
    if evaluation.verdict is Verdict.ERROR:
        topics, what = tuple(router.engineers), "could not run"
    elif shares:
        topics = tuple(topic for topic in topics if shares[topic.id].keys is not None)
    team = f" (team {listed(topic.name for topic in topics)})" if topics else ""
    return f"The check {evaluation.test.name} {what} on {table_label(evaluation.test) or 'its data'}{team}."


def _without_pagers(topics: Iterable[Topic]) -> list[Topic]:
    """A heads-up is no failure of the topic's own, so it pages nobody."""
    return [topic for topic in topics if not topic.style.pages]


def _send(run: Run, sender: AlertSender, topics: Iterable[Topic], plan: Sequence[PlannedAlert]) -> Run:
    for delivery in sender.send(topics, plan):
        run = replace(run, sent=(*run.sent, *delivery.sent)).noting(*delivery.findings)
    return run


def _publish_reports(
    run: Run, router: AlertRouter, plans: list[tuple[EvaluatedTest, list[PlannedAlert]]]
) -> tuple[Run, dict[str, list[Report]]]:
    """The reports that each topic's digest links to, by the topic's id. Two names can mean one topic."""
    linked: dict[str, list[Report]] = defaultdict(list)
    place = router.facts.settings.publish_reports
    if place is None or run.workspace is None or not run.recorded or router.withheld is not None:
        return run, linked
    alerted = {
        topic.name: topic.id
        for test, alerts in plans
        for topic in test.topics
        if topic.address and test.evaluation.verdict is not Verdict.ERROR
        if any(alert.item and alert.is_failing and alert.topic_id == topic.id for alert in alerts)
    }
    reports, findings = publish_reports(run, run.workspace, place, alerted)
    for name, report in reports.items():
        linked[alerted[name]].append(report)
    return run.noting(*findings), linked


def _problems(run: Run, router: AlertRouter, published: bool) -> list[Problems]:
    """This run's problems, and the earlier ones that `errors_to` was told of and that are now resolved."""
    current = {each.key: each for each in group_problems(run.problems)}
    if run.tests is None or run.project is None:  # it did not get far enough to see that a problem is gone
        return list(current.values())
    told = [Problems(memory.label, memory.seen_by) for memory in router.problem_memories() if memory.label]
    absent = {each.key: each for each in told if each.key not in current}
    gone = _resolved(run, run.project, router, absent.values(), published) if absent else []
    outcomes: dict[str | None, Outcome] = {each.test.key: each.outcome for each in run.evaluations}
    return [replace(each, outcome=outcomes.get(each.seen_by)) for each in (*current.values(), *gone)]


def _resolved(
    run: Run, project: Project, router: AlertRouter, absent: Iterable[Problems], published: bool
) -> list[Problems]:
    """Those that this run would have shown, and those whose test, model or topic has left the project."""
    settings = router.facts.settings

    def topics(routes: Iterable[Route]) -> set[str]:
        return {f"topic {topic_name(ref)}" for ref in topics_in_use(routes, settings)}

    used = set() if router.withheld is DeliveryStatus.DISABLED else topics(test.route for test in run.tests or ())
    completed = {evaluation.test.key for evaluation in run.evaluations if evaluation.outcome.completed}
    built = {node.unique_id for node in run.built if node.status != "skipped" and not is_sampled(run.request)}
    enabled = [test for test in project.tests if test.enabled]
    everything = {test.key for test in enabled} | project.tables.keys() | topics(route(t, settings) for t in enabled)
    unseen = everything - completed - built - used
    unseen |= {PUBLISHING} if settings.publish_reports and not published else set()
    # Only a message that a topic took shows that it can be reached.
    sent = (each.notification for each in run.sent if each.notification.status == DeliveryStatus.SENT)
    unreached = everything - {f"topic {each.topic}" for each in sent}
    # A retry does not report the problems of the setup, which may still be there.
    remaining = {each.key for each in group_problems([*settings.unset.values(), *grouping_problems(project, settings)])}
    return [
        each
        for each in absent
        if each.key not in remaining and each.seen_by not in (unreached if each.code == PUBLISH_FAILED else unseen)
    ]


def _setup_findings(run: Run, router: AlertRouter) -> Iterator[Finding]:
    """Failures that reach nobody, where that may not be meant, and settings that can't be used."""
    settings = router.facts.settings
    if not run.request.dry_run and run.request.selection.only is None:
        yield from settings.unset.values()
    if run.project and run.request.selection.only is None:
        yield from grouping_problems(run.project, settings)
    failing = [test for test in run.tests or () if urgency_of(test.evaluation) is not Urgency.CLEAR]
    errored = [evaluation.test for evaluation in run.evaluations if evaluation.verdict is Verdict.ERROR]
    unrouted = [
        test.evaluation.test for test in failing if not test.route.is_decided and test.observed.has_unowned_rows
    ]
    if unheard := unrouted + (errored if settings.errors_to is None and not router.engineers else []):
        step = "Set `fallback` in the config" + ("." if errored else ", or meta.notify on each.")
        yield notice("unrouted", f"No topic gets the alerts of {listed(test.name for test in unheard)}. {step}")
    has_topic = any(test.topics for test in failing) or (errored and router.engineers)
    if has_topic and settings.deliver_is_default and not settings.deliver and not run.request.no_notify:
        message = (
            f"No alert is sent from '{settings.env}': only prod and production deliver by default. "
            f"Set environments.{settings.env}.deliver to true or false."
        )
        yield notice("delivery_off", message)


def _default_state_notice(run: Run, router: AlertRouter) -> Finding | None:
    settings = router.facts.settings
    if not settings.state_is_default or all(each.notification.status != DeliveryStatus.SENT for each in run.sent):
        return None
    message = (
        f"What was sent is remembered in {settings.state}, which a CI worker loses, and it would then send "
        f"everything again. Set environments.{settings.env}.state to a bucket or a lasting folder."
    )
    return notice("default_state", message)
