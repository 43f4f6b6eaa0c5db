"""The step that sends each topic its digest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from runner.alerts.concerns import gravity_of
from runner.alerts.decision import Gravity, Memory
from runner.alerts.faults import ErrorOfTest, Problems, group_problems
from runner.alerts.items import Item
from runner.alerts.prose import Report
from runner.alerts.routes import UNROUTED, Route, route
from runner.alerts.topics import Topic, name_of
from runner.config.settings import Settings
from runner.model.findings import Finding, notice
from runner.model.messages import DeliveryStatus
from runner.model.project import Project
from runner.model.statuses import Verdict
from runner.pipeline.courier import Courier, Letter
from runner.pipeline.post import Post
from runner.pipeline.publish import PUBLISHING, Reporter, publish_reports
from runner.pipeline.run import Judged, Run
from runner.rules.origins import table_label
from runner.rules.origins_prose import records_noun, shown_trace
from runner.state.alert_memory import concern_id, topic_id
from runner.storage.base import in_parallel
from runner.text.phrases import listed


def send_alerts(run: Run, post: Post, reporter: Reporter | None = None) -> Run:
    """Without a `reporter`, no report is published."""
    courier = post.courier_for(run)
    settings, engineers = courier.facts.settings, [topic_id(topic) for topic in post.engineers]
    run = run.noting(*post.findings, *_unheard(run, settings, post.engineers))
    topics = {topic_id(t): t for t in (*(t for test in run.tests or () for t in test.topics), *post.engineers)}
    letters: dict[str, list[Letter]] = defaultdict(list)
    for letter in _letters_of_tests(run, post):
        letters[letter.slot.topic].append(letter)
    run, reports = _published(run, courier, reporter)
    published = bool(reports)

    def deliver(run: Run, places: Sequence[str]) -> Run:
        for sent, findings in in_parallel(lambda to: courier.deliver(topics[to], letters[to], reports[to]), places):
            run = replace(run, sent=(*run.sent, *sent)).noting(*findings)
        return run

    # The engineers come last, so that their digest can say which other topics could not be told.
    run = deliver(run, [place for place in letters if place in topics and place not in engineers])
    for place in engineers:
        letters[place] += [courier.letter(place, problems) for problems in _problems(run, courier, place, published)]
    run = deliver(run, engineers)
    unreached = (letter for place, group in letters.items() if place not in topics for letter in group)
    run = run.noting(*courier.store((letter.slot, letter.if_not_sent) for letter in unreached).values())
    if settings.state_is_default and any(each.notification.status == DeliveryStatus.SENT for each in run.sent):
        message = (
            f"What was sent is remembered in {settings.state}, which a CI worker loses, and it would then send "
            f"everything again. Set environments.{settings.env}.state to a bucket or a lasting folder."
        )
        run = run.noting(notice("default_state", message))
    return run


def _letters_of_tests(run: Run, post: Post) -> Iterator[Letter]:
    for test in run.tests or ():
        letters = list(test.letters)
        if test.judgement.verdict is not Verdict.SKIPPED:
            own_topic = any(topic in test.topics for topic in post.engineers)
            letters += post.letters(ErrorOfTest(test.judgement, own_topic), post.engineers)
        for letter in letters:
            yield replace(letter, item=_completed(letter.item, test, letter.is_failing)) if letter.item else letter


def _completed(item: Item, judged: Judged, is_failing: bool) -> Item:
    """With what is known only now that every test is judged."""
    judgement = judged.judgement
    item = replace(item, table=table_label(judgement.test), unique_id=judgement.test.unique_id)
    if not is_failing:
        return item
    trace = shown_trace(judged.trace, judgement)
    return replace(item, held_back=judged.held_back, trace=trace, noun=records_noun(judgement))


def _published(run: Run, courier: Courier, reporter: Reporter | None) -> tuple[Run, dict[str, list[Report]]]:
    """The reports that each topic's digest links to, by the topic's id. Two names can mean one topic."""
    linked: dict[str, list[Report]] = defaultdict(list)
    place = courier.facts.settings.publish_reports
    if place is None or reporter is None or run.workspace is None or not run.recorded or courier.withheld is not None:
        return run, linked
    alerted = {
        topic.name: topic_id(topic)
        for test in run.tests or ()
        for topic in test.topics
        if topic.address and any(e.item and e.is_failing and e.slot.topic == topic_id(topic) for e in test.letters)
    }
    reports, findings = publish_reports(run, run.workspace, place, alerted, reporter)
    for name, report in reports.items():
        linked[alerted[name]].append(report)
    return run.noting(*findings), linked


def _unheard(run: Run, settings: Settings, engineers: Sequence[Topic]) -> Iterator[Finding]:
    """Notices of failures that reach nobody, where that may not be meant."""
    failing = [test for test in run.tests or () if gravity_of(test.judgement) is not Gravity.CLEAR]
    errored = [judgement.test for judgement in run.judgements if judgement.verdict is Verdict.ERROR]
    unrouted = [test.judgement.test for test in failing if test.route == UNROUTED]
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


def _problems(run: Run, courier: Courier, place: str, published: bool) -> list[Problems]:
    """This run's, and those that the topic was told of and that this run shows to be gone."""
    problems = group_problems(run.problems)
    if run.tests is None or run.project is None:  # it did not get far enough to see that a problem is gone
        return problems
    current = {concern_id(each.key) for each in problems}
    slots = [slot for slot in courier.slots if slot.topic == place and slot.is_problem and slot.concern not in current]
    unseen = _not_looked_at(run, run.project, courier) if slots else set()
    if courier.facts.settings.publish_reports and not published:
        unseen.add(PUBLISHING)
    memories = (courier.recall(slot) for slot in sorted(slots, key=lambda slot: slot.concern))
    gone = [each for each in memories if isinstance(each, Memory) and each.label and each.seen_by not in unseen]
    return problems + [Problems(memory.label, memory.seen_by) for memory in gone]


def _not_looked_at(run: Run, project: Project, courier: Courier) -> set[str]:
    """The tests, models and topics that are still in the project, and whose problems this run could not have shown."""
    settings = courier.facts.settings

    def topics(routes: Iterable[Route]) -> set[str]:
        refs = (
            *(ref for each in routes for ref in each.topics),
            *(settings.fallback or ()),
            *(settings.errors_to or ()),
        )
        return {f"topic {name_of(ref)}" for ref in refs}

    used = set() if courier.withheld is DeliveryStatus.DISABLED else topics(test.route for test in run.tests or ())
    completed = {judgement.test.key for judgement in run.judgements if judgement.outcome.completed}
    built = {node.unique_id for node in run.built if node.status != "skipped"}
    enabled = [test for test in project.tests if test.enabled]
    everything = {test.key for test in enabled} | project.tables.keys() | topics(route(t, settings) for t in enabled)
    return everything - completed - built - used
