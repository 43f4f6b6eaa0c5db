"""What keeps a run from judging the data: a test's error, a test that goes unchecked, and problems."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from runner.alerts.concerns import Concern, ConcernKind, ConcernOfTest, Item, urgency_of
from runner.alerts.decision import SEEN_ROW, Decision, Memory, Observation, Urgency, digests
from runner.model.coverage import Coverage
from runner.model.enums import AlertKind, Verdict
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.trace import Trace
from runner.text.phrases import plural

_MOST_DETAILS = 20


@dataclass(frozen=True)
class ErrorOfTest(ConcernOfTest):
    """A test that dbt could not run."""

    kind = ConcernKind.ERROR
    own_topic: bool = False  # whether `errors_to` also gets the test's failures

    @property
    def urgency(self) -> Urgency:
        return Urgency.FAILING if self.evaluation.verdict is Verdict.ERROR else Urgency.CLEAR

    @cached_property
    def observation(self) -> Observation:
        causes = [] if self.urgency is Urgency.CLEAR else [_without_numbers(self.evaluation.outcome.message)]
        # A topic that is being told that the test fails must not also be told "resolved".
        quiet = self.own_topic and urgency_of(self.evaluation) is not Urgency.CLEAR
        return Observation(
            self.urgency,
            _counted(causes),
            in_doubt=self.evaluation.outcome.sampled,
            announces_recovery=not quiet,
            label=self.evaluation.test.name,
            is_fault=True,
        )

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        recovered = decision.kind is AlertKind.RECOVERY
        runs = "The check runs again" + (", and finds bad rows." if self.evaluation.verdict is Verdict.FAIL else ".")
        details = [runs] if recovered else self.evaluation.outcome.message.splitlines()
        item = super().item(decision, memory)
        return replace(item, kind=_error_kind(decision), details=tuple(details[:_MOST_DETAILS]))


@dataclass(frozen=True)
class UncheckedTest(ConcernOfTest):
    """A failing test whose rows could not be compared with the forgiven ones.

    That is no fault in the data, so `errors_to` is told. The test's own topic hears only if more rows fail than
    were known, or once the fault has lasted for `remind_after`.
    """

    kind = ConcernKind.UNCHECKED
    # The most rows that can have been forgiven or told. None if that is not known, or if there is no `errors_to`.
    accounted_for: int | None = None
    trace: Trace = field(default_factory=Trace)
    table_shrank: bool = False

    @property
    def urgency(self) -> Urgency:
        return urgency_of(self.evaluation) if self.evaluation.uncompared else Urgency.CLEAR

    @cached_property
    def observation(self) -> Observation:
        outcome, is_clear = self.evaluation.outcome, self.urgency is Urgency.CLEAR
        surplus = [] if is_clear else [("surplus", self._surplus, None)]
        return Observation(
            self.urgency,
            pl.DataFrame(surplus, SEEN_ROW, orient="row"),
            outcome.coverage,
            in_doubt=outcome.sampled or self.table_shrank,
            is_fault=True,
            announces_recovery=urgency_of(self.evaluation) is Urgency.CLEAR,
            waits=self.accounted_for is not None,
            label=self.evaluation.test.name,
        )

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        item = super().item(decision, memory)
        if decision.kind is AlertKind.RECOVERY:
            return replace(item, details=("The check works again, and finds nothing new.",))
        item = replace(item, trace=self.trace)
        found = f"It finds {plural(self._found, 'failure')}, which could not be compared with those already known."
        if self._surplus:
            more = f"That is more than were known, so at least {self._surplus:,} must be new."
            return replace(item, details=(found, more))
        samples = self.evaluation.shown_samples() if self.accounted_for is None else []
        return replace(item, kind=AlertKind.ERROR, details=(found, "New bad rows may be among them."), samples=samples)

    @property
    def _found(self) -> int:
        return self.evaluation.counts.total if self.evaluation.counts else self.evaluation.outcome.failures

    @property
    def _surplus(self) -> int:
        return 0 if self.accounted_for is None else max(0, self._found - self.accounted_for)


@dataclass(frozen=True)
class Problems(Concern):
    """The problems with one code, about one test, model or topic. Empty `problems` means that it is resolved."""

    code: str
    seen_by: str | None
    problems: Sequence[Finding] = ()
    outcome: Outcome | None = None  # of the test that it is about, if that ran

    @property
    def key(self) -> str:
        return f"problem {self._name}"

    @cached_property
    def observation(self) -> Observation:
        causes = [f"{problem.file} {_without_numbers(problem.message)}" for problem in self.problems]
        urgency = Urgency.FAILING if self.problems else Urgency.CLEAR
        return Observation(
            urgency,
            _counted(causes),
            self.outcome.coverage if self.outcome else Coverage(),
            in_doubt=bool(self.outcome and self.outcome.sampled),
            label=self.code,
            seen_by=self.seen_by,
            is_fault=True,
        )

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        details = [
            line
            for problem in self.problems[:_MOST_DETAILS]
            for line in (f"{problem.place}: {problem.message}" if problem.file else problem.message).splitlines()
        ]
        if len(self.problems) > _MOST_DETAILS:
            details.append(f"… and {len(self.problems) - _MOST_DETAILS:,} more.")
        since = decision.if_sent.first_told if decision.if_sent else None
        details = details or ["This problem is gone."]
        return Item(self.key, _error_kind(decision), self._name, since=since, details=tuple(details))

    @property
    def _name(self) -> str:
        return f"{self.code} {self.seen_by or ''}".strip()


def group_problems(problems: Sequence[Finding]) -> list[Problems]:
    """One concern for each code and each thing that it is about."""
    grouped = defaultdict(list)
    for problem in problems:
        grouped[problem.code, problem.seen_by].append(problem)
    return [Problems(code, seen_by, group) for (code, seen_by), group in grouped.items()]


def _error_kind(decision: Decision) -> AlertKind:
    return AlertKind.RECOVERY if decision.kind is AlertKind.RECOVERY else AlertKind.ERROR


def _counted(causes: list[str]) -> pl.DataFrame:
    counted = pl.Series("cause", causes, pl.String).value_counts(name="copies")
    return counted.select(digests(counted["cause"]), pl.col("copies").cast(pl.Int64), gaps=pl.lit(None, pl.String))


def _without_numbers(message: str) -> str:
    """Ids, times and counts would make the same fault look new on every run."""
    return re.sub(r"\b[0-9a-fTZ.:-]*\d[0-9a-fTZ.:-]*\b", "#", message)
