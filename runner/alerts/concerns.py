"""The things that a run may alert on: a test's rows, a test's error, and each kind of problem."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import polars as pl

from runner.alerts.decision import Decision, Gravity, Memory, Observation, digests
from runner.alerts.descriptions import what_it_checks
from runner.alerts.items import MOST_SAMPLES, Item
from runner.model.findings import Finding
from runner.model.judgement import Judgement
from runner.model.messages import AlertKind
from runner.model.meta import ShrinkPolicy
from runner.model.statuses import RowStatus, Verdict
from runner.privacy.samples import sample_rows
from runner.text.phrases import plural

_NO_ROWS = pl.DataFrame(schema={"digest": pl.String, "copies": pl.Int64})
_STATUS = pl.col("row_status")
_MOST_DETAILS = 20


class Concern(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def observation(self) -> Observation: ...

    def item(self, decision: Decision, memory: Memory | None) -> Item: ...


def rows_key(test_key: str) -> str:
    return f"rows {test_key}"


def error_key(test_key: str) -> str:
    return f"error {test_key}"


def problem_key(problem: Finding) -> str:
    return f"problem {problem.code} {problem.seen_by or ''}".strip()


def gravity_of(judgement: Judgement) -> Gravity:
    if judgement.verdict is Verdict.FAIL:
        return Gravity.FAILING
    warned = judgement.verdict is Verdict.WARN and judgement.test.meta.notify_on_warn
    return Gravity.WARNING if warned else Gravity.CLEAR


@dataclass(frozen=True)
class RowsOfTest:
    judgement: Judgement
    force_shrink: bool = False

    @property
    def key(self) -> str:
        return rows_key(self.judgement.test.key)

    @cached_property
    def _new_keys(self) -> pl.DataFrame:
        """Keys with a new row. Their known copies count too, so that one more is news after an accept."""
        rows, counts = self.judgement.rows, self.judgement.counts
        if rows is None or counts is None or not counts.new:
            keys = pl.DataFrame({"row_key": ["count"], "copies": [max(self.judgement.outcome.failures, 1)]})
        else:
            marks = rows.marks.lazy().filter(_STATUS != RowStatus.EXCEPTED.value)
            new = marks.filter(_STATUS == RowStatus.NEW.value)
            sums = marks.join(new, on="row_key", how="semi").group_by("row_key").agg(pl.col("copies").sum())
            keys = sums.collect()
        return keys.with_columns(digests(keys["row_key"]))

    @cached_property
    def observation(self) -> Observation:
        judgement, gravity = self.judgement, gravity_of(self.judgement)
        return Observation(
            gravity,
            _NO_ROWS if gravity is Gravity.CLEAR else self._new_keys,
            judgement.outcome.slice,
            saw_empty_table=bool(judgement.outcome.empty_tables),
            holds_lifted=self.force_shrink or judgement.test.meta.shrink is ShrinkPolicy.ALWAYS,
            label=judgement.test.name,
            key_columns=judgement.rows.identity.columns if judgement.rows else (),
        )

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        judgement, rows, counts = self.judgement, self.judgement.rows, self.judgement.counts
        item = replace(_test_item(self.key, decision, judgement), counts=counts)
        if decision.kind is AlertKind.RECOVERY:
            return replace(item, details=(self._how_it_recovered(memory),))
        details = judgement.remarks
        if rows is None or counts is None or not counts.total:
            failures = judgement.outcome.failures
            found = f"It found {plural(failures, 'failure')}." if failures else "It expected rows, and found none."
            return replace(item, details=(found, *details), expired=judgement.expired)
        untold = self._new_keys.filter(pl.col("digest").is_in(decision.untold.implode()))["row_key"]
        is_untold = (_STATUS == RowStatus.NEW.value) & pl.col("row_key").is_in(untold.implode())
        return replace(
            item,
            untold=rows.marks.select(is_untold.sum()).item() if memory and memory.told.height else None,
            samples=sample_rows(rows, rows.shown_columns, MOST_SAMPLES, first=untold),
            details=details,
            expired=judgement.expired,
            accept_as=judgement.test.handle if judgement.acceptable else None,
        )

    def _how_it_recovered(self, memory: Memory | None) -> str:
        judgement, rows = self.judgement, self.judgement.rows
        if judgement.wholesale:
            return "The check still finds failures, and an exception now covers it."
        if rows is None or not rows.marks.height:
            under = judgement.verdict is Verdict.WARN or judgement.outcome.failures > 0
            return "The failures are now under the check's threshold." if under else "The rows were fixed."
        told = memory.told if memory else _NO_ROWS
        if not told.height or (memory and memory.key_columns != rows.identity.columns):
            if judgement.counts and judgement.counts.new:
                return "The rows that still fail are under the check's threshold."
            return "No new rows are left: those that still fail are accepted or covered by an exception."
        failing = rows.marks.group_by("row_key").agg(now=pl.col("copies").sum(), status=_STATUS.min())
        still = told.join(failing.with_columns(digests(failing["row_key"])), on="digest")
        still = still.filter((pl.col("now") >= pl.col("copies")) | (pl.col("status") == RowStatus.NEW.value))
        fates = dict(still["status"].value_counts().iter_rows())
        parts = [
            (told.height - still.height, "fixed"),
            (fates.get(RowStatus.KNOWN.value, 0), "accepted as known"),
            (fates.get(RowStatus.EXCEPTED.value, 0), "covered by an exception"),
            (fates.get(RowStatus.NEW.value, 0), "still failing, under the check's threshold"),
        ]
        return "Of the rows reported: " + "; ".join(f"{count:,} {fate}" for count, fate in parts if count) + "."


@dataclass(frozen=True)
class ErrorOfTest:
    judgement: Judgement
    own_topic: bool = False  # whether its readers also get the test's failures

    @property
    def key(self) -> str:
        return error_key(self.judgement.test.key)

    @cached_property
    def observation(self) -> Observation:
        errored = self.judgement.verdict is Verdict.ERROR
        causes = [_steady(self.judgement.outcome.message)] if errored else []
        # "Resolved" must not reach a topic whose last word on the test is that it fails.
        quiet = self.own_topic and gravity_of(self.judgement) is not Gravity.CLEAR
        return replace(_observed(causes, self.judgement.test.name), announces_recovery=not quiet)

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        recovered = decision.kind is AlertKind.RECOVERY
        runs = "The check runs again" + (", and finds bad rows." if self.judgement.verdict is Verdict.FAIL else ".")
        details = [runs] if recovered else self.judgement.outcome.message.splitlines()
        item = _test_item(self.key, decision, self.judgement)
        return replace(item, kind=_error_kind(decision), details=tuple(details[:_MOST_DETAILS]))


@dataclass(frozen=True)
class Problems:
    """The problems with one code. None at all means that it is solved."""

    key: str
    problems: Sequence[Finding]

    @cached_property
    def observation(self) -> Observation:
        causes = [f"{problem.file} {_steady(problem.message)}" for problem in self.problems]
        return _observed(causes, self.key.removeprefix("problem "))

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        details = [
            line
            for problem in self.problems[:_MOST_DETAILS]
            for line in (f"{problem.place}: {problem.message}" if problem.file else problem.message).splitlines()
        ]
        if len(self.problems) > _MOST_DETAILS:
            details.append(f"… and {len(self.problems) - _MOST_DETAILS:,} more.")
        return Item(
            self.key,
            _error_kind(decision),
            name=self.key.removeprefix("problem "),
            since=decision.if_sent.first_told if decision.if_sent else None,
            details=tuple(details) or ("This problem is gone.",),
        )


def group_problems(problems: Sequence[Finding]) -> list[Problems]:
    grouped = defaultdict(list)
    for problem in problems:
        grouped[problem_key(problem)].append(problem)
    return [Problems(key, group) for key, group in grouped.items()]


def _test_item(key: str, decision: Decision, judgement: Judgement) -> Item:
    assert decision.kind is not None
    test, since = judgement.test, decision.if_sent.first_told if decision.if_sent else None
    return Item(
        key, decision.kind, test.name, test.table_label, what_it_checks(test), judgement.verdict.value, since=since
    )


def _error_kind(decision: Decision) -> AlertKind:
    return AlertKind.RECOVERY if decision.kind is AlertKind.RECOVERY else AlertKind.ERROR


def _observed(causes: list[str], label: str) -> Observation:
    counted = pl.Series("cause", causes, pl.String).value_counts(name="copies")
    rows = pl.DataFrame([digests(counted["cause"]), counted["copies"].cast(pl.Int64)])
    return Observation(Gravity.FAILING if causes else Gravity.CLEAR, rows, label=label)


def _steady(message: str) -> str:
    """Without the ids, times and counts that would make the same fault look new on every run."""
    return re.sub(r"\b[0-9a-fTZ.:-]*\d[0-9a-fTZ.:-]*\b", "#", message)
