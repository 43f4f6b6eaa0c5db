"""Plans what each recipient hears of one concern, and what is then remembered. It reads and sends nothing.

rows 1 and 2 fail; finance remembers row 1, and ops nothing
→  finance: an item for row 2        ops: an item for rows 1 and 2        if sent, both remember rows 1 and 2
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from runner.alerts.concerns import Concern, Item
from runner.alerts.decision import Memory, Urgency, decide
from runner.alerts.topics import Topic
from runner.alerts.wording import RunFacts
from runner.model.enums import AlertKind


@dataclass(frozen=True)
class LazyMemory:
    """A memory whose rows can wait on disk, so that a run holds only one test's at a time. `FORGET` stands for none."""

    without_rows: Memory | None = None
    told: pl.LazyFrame = field(default_factory=pl.LazyFrame)

    @classmethod
    def of(cls, memory: Memory | None) -> LazyMemory:
        return cls(replace(memory, told=pl.DataFrame()), memory.told.lazy()) if memory else FORGET

    def load(self) -> Memory | None:
        return self.without_rows and replace(self.without_rows, told=self.told.collect())


FORGET = LazyMemory()


@dataclass(frozen=True)
class PlannedAlert:
    """What one recipient is to hear of one concern, if anything. A memory of None leaves the stored one as it is."""

    topic_id: str
    recipient_id: str
    concern_key: str
    is_failing: bool = False
    item: Item | None = None
    before_sending: LazyMemory | None = None
    once_sent: LazyMemory | None = None


def plan_alerts(
    concern: Concern,
    topics: Sequence[Topic],
    memories: Mapping[str, Memory | None],
    facts: RunFacts,
    routes_are_final: bool,
    held_back: tuple[str, ...] = (),
) -> list[PlannedAlert]:
    """`memories` are the stored ones by recipient id, with None for one that is damaged.

    A topic that remembers the concern and no longer gets it is sent nothing, and its memory is cleared. That waits
    until `routes_are_final`: on a laptop, a topic may be missing only because its secret is.
    """
    key = concern.key
    if concern.urgency is Urgency.CLEAR and not memories:
        return []

    def plan(topic: Topic | None, topic_id: str, recipient_id: str) -> PlannedAlert:
        # An earlier release kept one memory for all of a topic's recipients. Each starts from it.
        source = recipient_id if recipient_id in memories else topic_id
        own = concern.for_topic(topic_id)
        if own is None:
            return PlannedAlert(topic_id, recipient_id, key)
        stored, seen = memories.get(source), own.observation
        is_failing = own.urgency is not Urgency.CLEAR and seen.reminds
        if topic and topic.style.pages:  # an open incident must be resolved, whatever else the topic hears
            seen = replace(seen, announces_recovery=True)
        memory = stored and own.recalled(stored)
        decision = decide(seen, memory, facts.now, facts.settings.remind_after)
        must_rewrite = source in memories and (stored is None or source != recipient_id)
        before = LazyMemory.of(decision.if_not_sent) if must_rewrite or decision.if_not_sent is not stored else None
        alert = PlannedAlert(topic_id, recipient_id, key, is_failing, before_sending=before)
        if topic is None or decision.kind is None:
            return alert
        if decision.kind is AlertKind.RECOVERY and not topic.style.takes_recoveries:
            return replace(alert, before_sending=LazyMemory.of(decision.if_sent))
        item = own.item(decision, memory)
        item = replace(item, topics=item.topics or (topic.name,), held_back=held_back if is_failing else ())
        return replace(alert, item=item, once_sent=LazyMemory.of(decision.if_sent))

    alerts = {each.id: plan(topic, topic.id, each.id) for topic in topics for each in topic.each_recipient()}
    for former in sorted(memories.keys() - alerts.keys()):
        is_obsolete = routes_are_final or any(topic.id == former for topic in topics)
        if any(topic.id == former for topic in topics) and concern.for_topic(former) is None:
            continue  # keep the topic's shared memory until each recipient has a copy
        forget = PlannedAlert(former, former, key, before_sending=FORGET)
        alerts[former] = forget if is_obsolete else replace(plan(None, former, former), is_failing=False)
    return list(alerts.values())
