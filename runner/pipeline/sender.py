"""Carries out a plan: sends each recipient its digest, and only then remembers it as told."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.digest import Message, compose
from runner.alerts.plan import LazyMemory, PlannedAlert
from runner.alerts.topics import Topic
from runner.alerts.wording import Report, RunFacts
from runner.errors import DeliveryError, NoAnswer, StorageError
from runner.model.enums import AlertKind, DeliveryStatus
from runner.model.findings import ExitCode, Finding, state_write_failed
from runner.model.result import Notification
from runner.state.alert_memory import MemoryStore, Slot, concern_id
from runner.state.storage.base import PARALLEL_REQUESTS, in_parallel
from runner.text.phrases import listed

# After this many in a row, a topic's other messages wait for the next run, as each would cost a whole deadline.
_MOST_UNANSWERED = 2
PUBLISH_FAILED = "publish_failed"


@dataclass(frozen=True)
class Sent:
    """A notification, with the kind of each concern in it, for the history."""

    notification: Notification
    told: Mapping[str, str]


@dataclass
class Delivery:
    """What became of one topic's messages."""

    sent: list[Sent] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class AlertSender:
    memories: MemoryStore
    dispatcher: Dispatcher
    facts: RunFacts
    # DISABLED, DRY_RUN, or None to send.
    withheld: DeliveryStatus | None = None
    # By topic id, the published reports that its digest links to.
    reports: Mapping[str, Sequence[Report]] = field(default_factory=dict)

    def send(self, topics: Iterable[Topic], plan: Sequence[PlannedAlert]) -> list[Delivery]:
        """Topics are served side by side, and a topic's recipients in turn, as mail servers limit connections."""
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            try:
                return list(pool.map(lambda to: self._deliver(to, [a for a in plan if a.topic_id == to.id]), topics))
            except KeyboardInterrupt:
                self.dispatcher.stop()  # or leaving the pool would wait for a slow service
                raise

    def remember(self, changes: Iterable[tuple[PlannedAlert, LazyMemory | None]]) -> dict[str, Finding]:
        """Returns the keys of the concerns whose memory could not be written, all with the first one's problem."""

        def write(change: tuple[PlannedAlert, LazyMemory]) -> StorageError | None:
            alert, memory = change
            try:
                self.memories.write(Slot(alert.recipient_id, concern_id(alert.concern_key)), memory.load())
            except StorageError as error:
                return error
            return None

        due = [(alert, memory) for alert, memory in changes if memory and self.withheld is not DeliveryStatus.DRY_RUN]
        errors = {a.concern_key: error for (a, _), error in zip(due, in_parallel(write, due), strict=True) if error}
        cause = next(iter(errors.values()), None)
        message = f"The alert memory was not saved, so a message may be repeated or come late. {cause}"
        return dict.fromkeys(errors, state_write_failed(message))

    def _deliver(self, topic: Topic, plan: Sequence[PlannedAlert]) -> Delivery:
        # Fixed rows leave the alert memory first. If that write fails, the recovery is not sent: the topic would hear
        # "resolved", and then nothing when the same rows fail again.
        unsaved = self.remember((alert, alert.before_sending) for alert in plan)
        delivery, unanswered = Delivery(findings=list(unsaved.values())), list[NoAnswer]()
        missed: dict[str, set[int]] = defaultdict(set)
        due = [a for a in plan if a.item and not (a.item.kind is AlertKind.RECOVERY and a.concern_key in unsaved)]
        for number, (message, alerts) in enumerate(self._messages(topic, due)):
            status = self.withheld or DeliveryStatus.FAILED
            if self.withheld is None and topic.address:  # a missing address is already reported as unresolved_topic
                try:
                    if len(unanswered) >= _MOST_UNANSWERED:
                        raise unanswered[-1]
                    message_id = f"{self.facts.run_id} {topic.id} {number}"
                    self.dispatcher.publish(topic.address, message, self.facts.settings.env, message_id)
                except DeliveryError as error:
                    missed[str(error)].add(message.recipient or 0)
                    unanswered = [*unanswered, error] if isinstance(error, NoAnswer) else []
                else:
                    status, unanswered = DeliveryStatus.SENT, []
                    delivery.findings += self.remember((alert, alert.once_sent) for alert in alerts).values()
            sent = _as_sent(topic, message, status)
            if sent not in delivery.sent:  # recipients who get the same message are one notification
                delivery.sent.append(sent)
        # `explain` reports a topic's last notification, which must be the failed one if any recipient was missed.
        delivery.sent.sort(key=lambda sent: sent.notification.status == DeliveryStatus.FAILED)
        delivery.findings += [_not_told(topic, recipients, cause) for cause, recipients in missed.items()]
        if not due and any(alert.is_failing for alert in plan):
            status = DeliveryStatus.DISABLED if self.withheld is DeliveryStatus.DISABLED else DeliveryStatus.SUPPRESSED
            delivery.sent.append(Sent(Notification(topic.name, topic.arn, "", "", status.value), {}))
        return delivery

    def _messages(self, topic: Topic, due: Sequence[PlannedAlert]) -> Iterator[tuple[Message, list[PlannedAlert]]]:
        """Each with the alerts that it tells of."""
        facts = replace(self.facts, reports=tuple(self.reports.get(topic.id, ())))
        for each in topic.each_recipient():
            own = {alert.concern_key: alert for alert in due if alert.recipient_id == each.id}
            for message in compose([a.item for a in own.values() if a.item], topic.format, facts, topic.style):
                yield replace(message, recipient=each.recipient), [own[item.concern_key] for item in message.items]


def _as_sent(topic: Topic, message: Message, status: DeliveryStatus) -> Sent:
    said = Notification(topic.name, topic.arn, message.subject, message.readable, status.value, message.kind.value)
    return Sent(said, {item.concern_key: item.kind.value for item in message.items})


def _not_told(topic: Topic, recipients: set[int], cause: str) -> Finding:
    """Recipients are named by their position, since they are a part of the secret URL."""
    positions = listed(str(position + 1) for position in sorted(recipients))
    which = f" (recipient {positions} of {topic.style.recipients})" if len(recipients) < topic.style.recipients else ""
    message = f"The topic '{topic.name}' was not told{which}: {cause} The next run tries again."
    return Finding(PUBLISH_FAILED, message, exit_code=ExitCode.NOT_WRITTEN, seen_by=f"topic {topic.name}")
