"""The things that a topic can be told of. Each has a key, under which the topic's memory of it is kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from runner.alerts.decision import Decision, Memory, Observation, Urgency
from runner.alerts.descriptions import what_it_checks
from runner.model.enums import AlertKind, Verdict
from runner.model.evaluation import Evaluation, Sample
from runner.model.exception_rule import ExceptionRule
from runner.model.result import RowCounts
from runner.model.trace import Trace
from runner.triage.origins import records_noun, table_label


@dataclass(frozen=True)
class Item:
    """One entry of a digest. It holds only what a message may show."""

    concern_key: str
    kind: AlertKind
    name: str
    table: str = ""
    checks: str = ""
    verdict: str | None = None  # None for a problem
    counts: RowCounts | None = None
    untold: int | None = None  # new rows that this topic has not heard of, if it has heard of others
    since: datetime | None = None
    samples: Sequence[Sample] = ()
    details: tuple[str, ...] = ()
    expired: tuple[ExceptionRule, ...] = ()
    accept_as: str | None = None
    # In records, where one of dbt's rows is a value that many records have. `untold` is then in records too.
    records: RowCounts | None = None
    # Its rows are numbers out of bounds, and not bad records.
    is_measure: bool = False
    # A recovery whose rows are accepted or excepted, and not fixed.
    still_bad: bool = False
    # A recovery of a test that looks only at recent data, whose rows may just have become too old.
    out_of_sight: bool = False
    # The models that were not built because it fails.
    held_back: tuple[str, ...] = ()
    is_warning: bool = False
    unique_id: str = ""
    trace: Trace = field(default_factory=Trace)
    noun: str = "rows"  # what its records are, such as "orders"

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


class Concern(Protocol):
    """A test's rows, a test's error, a test that goes unchecked, or one kind of problem."""

    @property
    def key(self) -> str: ...

    @property
    def urgency(self) -> Urgency: ...

    @property
    def observation(self) -> Observation: ...

    def recalled(self, memory: Memory) -> Memory:
        """The memory, in the terms of this run's observation."""
        return memory

    def item(self, decision: Decision, memory: Memory | None) -> Item: ...


def rows_key(test_key: str) -> str:
    """The alert memory's name for a test's failing rows."""
    return f"rows {test_key}"


def error_key(test_key: str) -> str:
    """The alert memory's name for a test's error."""
    return f"error {test_key}"


def unchecked_key(test_key: str) -> str:
    """The alert memory's name for a test whose rows could not be compared."""
    return f"unchecked {test_key}"


def urgency_of(evaluation: Evaluation) -> Urgency:
    """A warning counts as clear unless the test has `notify_on_warn`, or only `block_above` made it one."""
    if evaluation.verdict is Verdict.FAIL or evaluation.lowered:
        return Urgency.FAILING
    warned = evaluation.verdict is Verdict.WARN and evaluation.test.meta.notify_on_warn
    return Urgency.WARNING if warned else Urgency.CLEAR


def item_of_test(key: str, decision: Decision, evaluation: Evaluation) -> Item:
    """What every item about a test starts with."""
    assert decision.kind is not None
    test, since = evaluation.test, decision.if_sent.first_told if decision.if_sent else None
    return Item(
        key,
        decision.kind,
        test.name,
        table_label(test),
        what_it_checks(test),
        evaluation.verdict.value,
        since=since,
        is_warning=evaluation.verdict is Verdict.WARN and not evaluation.lowered,
        unique_id=test.unique_id,
        noun=records_noun(evaluation),
    )
