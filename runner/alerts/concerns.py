"""The things that a topic can be told of. Each has a key, under which the topic's memory of it is kept."""

from __future__ import annotations

from typing import Protocol

from runner.alerts.decision import Decision, Gravity, Memory, Observation
from runner.alerts.descriptions import what_it_checks
from runner.alerts.items import Item
from runner.model.judgement import Judgement
from runner.model.statuses import Verdict


class Concern(Protocol):
    """A test's rows, a test's error, a test that goes unchecked, or one kind of problem."""

    @property
    def key(self) -> str: ...

    @property
    def gravity(self) -> Gravity: ...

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


def gravity_of(judgement: Judgement) -> Gravity:
    """A warning counts as clear unless the test has `notify_on_warn`."""
    if judgement.verdict is Verdict.FAIL:
        return Gravity.FAILING
    warned = judgement.verdict is Verdict.WARN and judgement.test.meta.notify_on_warn
    return Gravity.WARNING if warned else Gravity.CLEAR


def item_of_test(key: str, decision: Decision, judgement: Judgement) -> Item:
    """What every item about a test starts with."""
    assert decision.kind is not None
    test, since = judgement.test, decision.if_sent.first_told if decision.if_sent else None
    return Item(
        key, decision.kind, test.name, test.table_label, what_it_checks(test), judgement.verdict.value, since=since
    )
