"""What a topic is told once, with no reminders: an acceptance that ends soon, an adopted backlog, a held table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

import polars as pl

from runner.alerts.bad_rows import EndingAcceptance
from runner.alerts.concerns import Concern, ConcernKind, ConcernOfTest, Item, Section
from runner.alerts.decision import SEEN_ROW, Decision, Memory, Observation, Urgency
from runner.model.enums import AlertKind, DbtStatus
from runner.model.evaluation import Evaluation, SortedRows
from runner.text.phrases import plural
from runner.triage.evidence import RunContext
from runner.triage.known_rows import IS_KNOWN, acceptances_of

_DAYS_AHEAD = 3


def endings_of(evaluation: Evaluation, rows: SortedRows | None, run: RunContext) -> tuple[EndingAcceptance, ...]:
    """The acceptances that end soon, and whose rows would then be alerted. One made today needs no reminder yet."""
    status = evaluation.outcome.status
    would_alert = status is DbtStatus.FAIL or (status is DbtStatus.WARN and evaluation.test.meta.notify_on_warn)
    if rows is None or rows.known is None or not would_alert or evaluation.wholesale:
        return ()
    is_soon = pl.col("until") <= run.as_of + timedelta(days=_DAYS_AHEAD)
    if not rows.known.select(is_soon.any()).collect().item():
        return ()
    day = pl.col("accepted_at").dt.convert_time_zone(run.settings.timezone.key).dt.date()
    positions = rows.marks.filter(IS_KNOWN, day != run.as_of)["position"]
    acceptances = acceptances_of(rows.known, positions, is_soon).sort("until")
    return tuple(EndingAcceptance(*each) for each in acceptances.iter_rows())


@dataclass(frozen=True)
class EndingAcceptances(ConcernOfTest):
    """A test's known rows that will soon be new again. A topic is told once of each last day."""

    kind = ConcernKind.ENDING
    today: date
    by_topic: Mapping[str, tuple[EndingAcceptance, ...]]
    endings: tuple[EndingAcceptance, ...] = ()

    def for_topic(self, topic_id: str) -> Concern | None:
        endings = self.by_topic.get(topic_id)
        return replace(self, endings=endings) if endings else None

    @cached_property
    def observation(self) -> Observation:
        # Another job may be the one that sees a day's rows, so a day is remembered until it has passed.
        ahead = pl.Series([str(self.today + timedelta(days=days)) for days in range(_DAYS_AHEAD + 1)])
        days = _once(*{str(each.until) for each in self.endings})
        return Observation(Urgency.FAILING, days, unresolved=ahead, reminds=False, label=self.evaluation.test.name)

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        details = tuple(
            f"{plural(each.rows, 'row still fails', 'rows still fail')}, accepted by {each.by} until {each.until}: "
            f"{each.reason}"
            for each in self.endings
        )
        item = super().item(decision, memory)
        return replace(item, kind=AlertKind.REMINDER, section=Section.ENDING, since=None, details=details)


@dataclass(frozen=True)
class AdoptedBacklog(ConcernOfTest):
    """The backlog that a new test began with."""

    kind = ConcernKind.ADOPTED
    topic_ids: frozenset[str]  # those that have rows of it

    def for_topic(self, topic_id: str) -> Concern | None:
        return self if topic_id in self.topic_ids else None

    @cached_property
    def observation(self) -> Observation:
        return Observation(Urgency.FAILING, _once("adopted"), reminds=False, label=self.evaluation.test.name)

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        item, details = super().item(decision, memory), (self.evaluation.adopted or "",)
        return replace(item, kind=AlertKind.REMINDER, section=Section.ADOPTED, since=None, details=details)


@dataclass(frozen=True)
class HeldModel(Concern):
    """A model that a build skipped because of some tests. Without any, it has been built."""

    unique_id: str
    name: str
    # For each of those tests, by unique id, a sentence that names it and its team.
    causes: Mapping[str, str]

    @property
    def key(self) -> str:
        return held_key(self.unique_id)

    @cached_property
    def observation(self) -> Observation:
        urgency, rows = (Urgency.FAILING, _once("held")) if self.causes else (Urgency.CLEAR, _once())
        return Observation(urgency, rows, reminds=False, label=self.name)

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        assert decision.kind is not None
        section = Section.HELD if self.causes else Section.BUILT
        details = tuple(self.causes.values())
        return Item(self.key, decision.kind, self.name, section=section, details=details, held_by=tuple(self.causes))


def held_key(unique_id: str) -> str:
    """The alert memory's name for a model that is held back."""
    return f"held {unique_id}"


def _once(*keys: str) -> pl.DataFrame:
    return pl.DataFrame([(key, 1, None) for key in keys], SEEN_ROW, orient="row")
