"""The things that a topic can be told of. Each has a key, under which the topic's memory of it is kept."""

from __future__ import annotations

from typing import Protocol

from runner.alerts.decision import Decision, Memory, Observation, Urgency
from runner.alerts.descriptions import what_it_checks
from runner.alerts.items import Item
from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation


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
    """A warning counts as clear unless the test has `notify_on_warn`."""
    if evaluation.verdict is Verdict.FAIL:
        return Urgency.FAILING
    warned = evaluation.verdict is Verdict.WARN and evaluation.test.meta.notify_on_warn
    return Urgency.WARNING if warned else Urgency.CLEAR


def item_of_test(key: str, decision: Decision, evaluation: Evaluation) -> Item:
    """What every item about a test starts with."""
    assert decision.kind is not None
    test, since = evaluation.test, decision.if_sent.first_told if decision.if_sent else None
    return Item(
        key, decision.kind, test.name, test.table_label, what_it_checks(test), evaluation.verdict.value, since=since
    )
