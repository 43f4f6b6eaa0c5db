"""Writes what each topic is to hear, sends it, and only then remembers it as told."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.alerts.concerns import Concern, Item
from runner.alerts.decision import Memory, Urgency, decide
from runner.alerts.digest import Message, compose
from runner.alerts.topics import Topic
from runner.alerts.wording import Report, RunFacts
from runner.errors import DeliveryError, StorageError
from runner.model.enums import AlertKind, DeliveryStatus
from runner.model.findings import ExitCode, Finding, notice
from runner.model.result import Notification
from runner.pipeline.spill import Spill
from runner.state.alert_memory import MemoryStore, Slot, concern_id, topic_id
from runner.state.storage.base import in_parallel

Publish = Callable[[str, Message, str, str], None]
# Fetches a memory to store from where it waits. None from it deletes the stored one.
Pending = Callable[[], Memory | None]


@dataclass(frozen=True)
class PendingAlert:
    """What one topic is to hear of one concern, if anything, and how its memory changes. None changes nothing."""

    slot: Slot
    is_failing: bool = False
    item: Item | None = None
    if_not_sent: Pending | None = None
    if_sent: Pending | None = None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Sent:
    """A notification, with the kind of each concern in it, for the history."""

    notification: Notification
    told: Mapping[str, str]


@dataclass(frozen=True)
class AlertSender:
    """Decides what each topic hears, sends it, and stores what was told.

    `slots` are the memories that existed when the run began.
    """

    memories: MemoryStore
    slots: frozenset[Slot]
    facts: RunFacts
    spill: Spill
    publish: Publish
    # DISABLED, DRY_RUN, or None to send.
    withheld: DeliveryStatus | None = None

    def recall(self, slot: Slot) -> Memory | Finding | None:
        try:
            return self.memories.read(slot) if slot in self.slots else None
        except StorageError as error:
            return unreadable_memory(error)

    def alert(self, topic: str, concern: Concern) -> PendingAlert:
        """`topic` is a topic's id."""
        slot, failing = Slot(topic, concern_id(concern.key)), concern.urgency is not Urgency.CLEAR
        if slot not in self.slots and not failing:
            return PendingAlert(slot)
        found = self.recall(slot)
        stored = found if isinstance(found, Memory) else None
        memory = stored and concern.recalled(stored)
        decision = decide(concern.observation, memory, self.facts.now, self.facts.settings.remind_after)
        # A slot that is listed and gave no memory is damaged, and is written over or removed.
        changes = decision.if_not_sent is not stored or (stored is None and slot in self.slots)
        return PendingAlert(
            slot,
            failing,
            concern.item(decision, memory) if decision.kind else None,
            self._spilled(decision.if_not_sent) if changes else None,
            self._spilled(decision.if_sent) if decision.kind and self.withheld is None else None,
            (found,) if isinstance(found, Finding) else (),
        )

    def deliver(
        self, topic: Topic, alerts: Sequence[PendingAlert], reports: Sequence[Report] = ()
    ) -> tuple[list[Sent], list[Finding]]:
        """Rows that have gone are forgotten first. If that fails, no recovery is sent, or a relapse would go untold."""
        unsaved = self.store((alert.slot, alert.if_not_sent) for alert in alerts)
        findings, sent = [*(f for alert in alerts for f in alert.findings), *unsaved.values()], []
        due = {
            alert.item.concern_key: alert
            for alert in alerts
            if alert.item and not (alert.item.kind is AlertKind.RECOVERY and alert.slot in unsaved)
        }
        items = [alert.item for alert in due.values() if alert.item]
        facts = replace(self.facts, reports=tuple(reports))
        for number, message in enumerate(compose(items, topic.format, facts, topic.style) if items else []):
            status = self._send(topic, message, number, findings)
            notification = Notification(
                topic.name, topic.arn, message.subject, message.readable, status.value, message.kind.value
            )
            told = {item.concern_key: item.kind.value for item in message.items}
            sent.append(Sent(notification, told))
            if status is DeliveryStatus.SENT:
                findings += self.store((due[key].slot, due[key].if_sent) for key in told).values()
        if not items and any(alert.is_failing for alert in alerts):
            status = DeliveryStatus.DISABLED if self.withheld is DeliveryStatus.DISABLED else DeliveryStatus.SUPPRESSED
            sent.append(Sent(Notification(topic.name, topic.arn, "", "", status.value), {}))
        return sent, findings

    def store(self, changes: Iterable[tuple[Slot, Pending | None]]) -> dict[Slot, Finding]:
        """The slots that could not be written, all with the first one's problem."""

        def write(change: tuple[Slot, Pending]) -> StorageError | None:
            try:
                self.memories.write(change[0], change[1]())
            except StorageError as error:
                return error
            return None

        due = [(slot, pending) for slot, pending in changes if pending and self.withheld is not DeliveryStatus.DRY_RUN]
        faults = {slot: error for (slot, _), error in zip(due, in_parallel(write, due), strict=True) if error}
        cause = next(iter(faults.values()), None)
        message = f"The alert memory was not saved, so a message may be repeated or come late. {cause}"
        return dict.fromkeys(faults, Finding("state_write_failed", message, exit_code=ExitCode.NOT_WRITTEN))

    def _spilled(self, memory: Memory | None) -> Pending:
        if memory is None:
            return lambda: None
        told, rest = self.spill.put(memory.told), replace(memory, told=pl.DataFrame())
        return lambda: replace(rest, told=told.collect())

    def _send(self, topic: Topic, message: Message, number: int, findings: list[Finding]) -> DeliveryStatus:
        if self.withheld is not None:
            return self.withheld
        if topic.address is None:
            return DeliveryStatus.FAILED  # already reported as unresolved_topic
        try:
            message_id = f"{self.facts.run_id} {topic_id(topic)} {number}"
            self.publish(topic.address, message, self.facts.settings.env, message_id)
        except DeliveryError as error:
            text = f"The topic '{topic.name}' was not told: {error} The next run tries again."
            findings.append(
                Finding("publish_failed", text, exit_code=ExitCode.NOT_WRITTEN, seen_by=f"topic {topic.name}")
            )
            return DeliveryStatus.FAILED
        return DeliveryStatus.SENT


def unreadable_memory(error: StorageError) -> Finding:
    """The notice that a message may be repeated."""
    return notice("unreadable_memory", f"What was sent before is not known, so it may be sent again. {error}")
