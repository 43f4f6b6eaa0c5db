"""The things that a topic can be told of. Each has a key, under which the topic's memory of it is kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from typing import ClassVar

from runner.alerts.decision import Decision, Memory, Observation, Urgency
from runner.alerts.descriptions import what_it_checks
from runner.model.enums import AlertKind, StrEnum, Verdict
from runner.model.evaluation import Evaluation, Sample
from runner.model.exception_rule import ExceptionRule
from runner.model.result import RowCounts
from runner.model.trace import Trace
from runner.triage.origins import records_noun, table_label


class Section(Enum):
    """The parts of a digest, in order, with their titles."""

    NEW = "NEW FAILURES"
    BROKEN = "COULD NOT BE CHECKED"
    HELD = "NOT REFRESHED"
    STILL = "STILL FAILING"
    ENDING = "ACCEPTANCE ENDS SOON"
    ADOPTED = "NEW CHECKS WITH A BACKLOG"
    FORGIVEN = "ACCEPTED, NOT FIXED"
    MOVED = "MOVED, NOT FIXED"
    UNSEEN = "NO LONGER SEEN"
    RESOLVED = "RESOLVED"
    BUILT = "REFRESHED AGAIN"


@dataclass(frozen=True)
class Item:
    """One entry of a digest. It holds only what a message may show."""

    concern_key: str
    kind: AlertKind
    name: str
    table: str = ""
    checks: str = ""
    verdict: str | None = None  # None for a problem or a model
    counts: RowCounts | None = None
    untold: int | None = None  # new rows that this topic has not heard of, if it has heard of others
    since: datetime | None = None
    samples: Sequence[Sample] = ()
    # The samples' columns that a log may show. The rest are the values that broke the rule.
    logged_columns: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    expired: tuple[ExceptionRule, ...] = ()
    accept_as: str | None = None
    # In records, where one of dbt's rows is a value that many records have. `untold` is then in records too.
    records: RowCounts | None = None
    # Its rows are numbers out of bounds, and not bad records.
    is_measure: bool = False
    # Where its kind does not say, as for a recovery whose rows are not fixed.
    section: Section | None = None
    # The models that were not built because it fails.
    held_back: tuple[str, ...] = ()
    is_warning: bool = False
    # For a model that was not built, the unique ids of the tests that stopped it.
    held_by: tuple[str, ...] = ()
    # The names by which its rows reach this topic. `scope` says which rows, if other topics have the rest.
    topics: tuple[str, ...] = ()
    scope: str | None = None
    unique_id: str = ""
    trace: Trace = field(default_factory=Trace)
    noun: str = "rows"  # what its records are, such as "orders"

    @property
    def is_model(self) -> bool:
        return self.section in (Section.HELD, Section.BUILT)

    def for_log(self) -> Item:
        """A log may be public, so it gets the shown columns alone."""
        rows = (tuple(cell for cell in row.items() if cell[0] in self.logged_columns) for row in self.samples)
        return replace(self, samples=[dict(row) for row in dict.fromkeys(rows) if row])

    @property
    def bad_rows(self) -> RowCounts | None:
        """The counts that people are told, if they are of bad rows."""
        return None if self.is_measure else self.records or self.counts

    @property
    def newly_reported(self) -> int:
        """How many bad rows the topic now hears of for the first time."""
        if self.bad_rows is None:
            return 0
        return self.bad_rows.new if self.untold is None else self.untold


class Concern(ABC):
    """A test's rows, a test's error, a test that goes unchecked, one kind of problem, or a heads-up."""

    @property
    @abstractmethod
    def key(self) -> str: ...

    @property
    @abstractmethod
    def observation(self) -> Observation: ...

    @abstractmethod
    def item(self, decision: Decision, memory: Memory | None) -> Item: ...

    @property
    def urgency(self) -> Urgency:
        """A concern that every test has overrides this, so that a passing test costs no observation."""
        return self.observation.urgency

    def for_topic(self, topic_id: str) -> Concern | None:
        """As that topic is to see it. With None, the topic is told nothing and its memory is left as it is."""
        return self

    def recalled(self, memory: Memory) -> Memory:
        """The memory, in the terms of this run's observation."""
        return memory


class ConcernKind(StrEnum):
    """What a topic can be told about one test. The values are stored."""

    ROWS = "rows"
    ERROR = "error"
    UNCHECKED = "unchecked"  # its rows could not be compared with the known ones
    ENDING = "ending"  # an acceptance ends soon
    ADOPTED = "adopted"  # its first run adopted a backlog

    def key(self, test_key: str) -> str:
        """The alert memory's name for this concern of one test."""
        return f"{self.value} {test_key}"


@dataclass(frozen=True)
class ConcernOfTest(Concern):
    kind: ClassVar[ConcernKind]
    evaluation: Evaluation

    @property
    def key(self) -> str:
        return self.kind.key(self.evaluation.test.key)

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        """What every item about a test starts with."""
        assert decision.kind is not None
        evaluation, test = self.evaluation, self.evaluation.test
        return Item(
            self.key,
            decision.kind,
            test.name,
            table_label(test),
            what_it_checks(test),
            evaluation.verdict.value,
            since=decision.if_sent.first_told if decision.if_sent else None,
            is_warning=evaluation.verdict is Verdict.WARN and not evaluation.lowered,
            logged_columns=evaluation.layout.shown_columns if evaluation.layout else (),
            unique_id=test.unique_id,
            noun=records_noun(evaluation),
        )


def urgency_of(evaluation: Evaluation) -> Urgency:
    """A warning counts as clear unless the test has `notify_on_warn`, or only `block_above` made it one."""
    if evaluation.verdict is Verdict.FAIL or evaluation.lowered:
        return Urgency.FAILING
    warned = evaluation.verdict is Verdict.WARN and evaluation.test.meta.notify_on_warn
    return Urgency.WARNING if warned else Urgency.CLEAR
