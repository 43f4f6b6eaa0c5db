"""For one topic: decide, send, and only then remember."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from runner.alerts.concerns import Concern
from runner.alerts.decision import Decision, Gravity, Memory, decide
from runner.alerts.digest import Message, compose
from runner.alerts.prose import RunFacts
from runner.alerts.topics import Topic
from runner.errors import DeliveryError, StorageError
from runner.model.findings import ExitCode, Finding, notice
from runner.model.messages import DeliveryStatus
from runner.model.result import Notification
from runner.state.alert_memory import MemoryStore, Slot, concern_id, topic_id
from runner.storage.base import in_parallel

Publish = Callable[[str, Message, str, str], None]


@dataclass
class Delivery:
    notifications: list[Notification] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # For the history: which concerns each notification held, in the same order.
    contents: list[dict[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Courier:
    memories: MemoryStore
    slots: set[Slot]
    facts: RunFacts
    publish: Publish
    # DISABLED, DRY_RUN, or None to send.
    withheld: DeliveryStatus | None = None

    def recall(self, slot: Slot, findings: list[Finding]) -> Memory | None:
        try:
            return self.memories.read(slot) if slot in self.slots else None
        except StorageError as error:
            findings.append(unreadable_memory(error))
            return None

    def deliver(self, topic: Topic, concerns: Sequence[Concern]) -> Delivery:
        delivery = Delivery()
        slots = {concern.key: Slot(topic_id(topic), concern_id(concern.key)) for concern in concerns}
        recalled = in_parallel(lambda slot: self.recall(slot, delivery.findings), slots.values())
        memories = dict(zip(slots, recalled, strict=True))
        remind_after = self.facts.settings.remind_after
        decisions = {s.key: decide(s.observation, memories[s.key], self.facts.now, remind_after) for s in concerns}
        items = [s.item(decisions[s.key], memories[s.key]) for s in concerns if decisions[s.key].kind]

        def remember(keys: Sequence[str], choose: Callable[[Decision], Memory | None]) -> None:
            changes = [(slots[key], choose(decisions[key])) for key in keys]
            # A slot that is listed and gave no memory is damaged, and is written over or removed.
            changed = [
                (slot, memory)
                for key, (slot, memory) in zip(keys, changes, strict=True)
                if memory is not memories[key] or (memory is None and slot in self.slots)
            ]
            self.store(changed, delivery.findings)

        unsent = dict.fromkeys(slots)
        for number, message in enumerate(compose(items, topic.format, self.facts) if items else []):
            status = self._send(topic, message, number, delivery.findings)
            delivery.notifications.append(
                Notification(topic.name, topic.arn, message.subject, message.text, status.value, message.kind.value)
            )
            delivery.contents.append({item.concern_key: item.kind.value for item in message.items})
            if status is DeliveryStatus.SENT:
                remember(list(delivery.contents[-1]), lambda decision: decision.if_sent)
                unsent = {key: None for key in unsent if key not in delivery.contents[-1]}
        remember(list(unsent), lambda decision: decision.if_not_sent)
        if not items and any(concern.observation.gravity is not Gravity.CLEAR for concern in concerns):
            status = DeliveryStatus.DISABLED if self.withheld is DeliveryStatus.DISABLED else DeliveryStatus.SUPPRESSED
            delivery.notifications.append(Notification(topic.name, topic.arn, "", "", status.value))
            delivery.contents.append({})
        return delivery

    def store(self, changes: Sequence[tuple[Slot, Memory | None]], findings: list[Finding]) -> None:
        if self.withheld is DeliveryStatus.DRY_RUN:
            return
        try:
            in_parallel(lambda change: self.memories.write(*change), changes)
        except StorageError as error:
            message = f"The alert memory was not saved, so a message may be repeated or come late. {error}"
            findings.append(Finding("state_write_failed", message, exit_code=ExitCode.NOT_WRITTEN))

    def _send(self, topic: Topic, message: Message, number: int, findings: list[Finding]) -> DeliveryStatus:
        if self.withheld is not None:
            return self.withheld
        if topic.arn is None:
            return DeliveryStatus.FAILED  # already reported as unresolved_topic
        try:
            message_id = f"{self.facts.run_id} {topic_id(topic)} {number}"
            self.publish(topic.arn, message, self.facts.settings.env, message_id)
        except DeliveryError as error:
            text = f"The topic '{topic.name}' was not told: {error} The next run tries again."
            findings.append(
                Finding("publish_failed", text, exit_code=ExitCode.NOT_WRITTEN, seen_by=f"topic {topic.name}")
            )
            return DeliveryStatus.FAILED
        return DeliveryStatus.SENT


def unreadable_memory(error: StorageError) -> Finding:
    return notice("unreadable_memory", f"What was sent before is not known, so it may be sent again. {error}")
