"""What the page and the workbook are drawn from. Nothing here holds personal data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from runner.model.enums import Verdict
from runner.model.rows import MEASURE, Meaning, Shape, ValueKind
from runner.model.trace import Trace

SOON_DAYS = 14
NO_TOPIC = "(no topic)"
# A new row of a test that passed. It is no alarm, so the reports keep it apart.
TOLERATED = "under threshold"
# The bytes of rows that a page holds, as the history's JSON. Excepted rows get a share of that on top.
MOST_BYTES = 100_000_000
EXCEPTED_SHARE = 0.05
_GRAVEST_FIRST = (Verdict.FAIL, Verdict.ERROR, Verdict.WARN, Verdict.SKIPPED, Verdict.FORGIVEN, Verdict.PASS)


class Counts(NamedTuple):
    """Failing rows by status."""

    new: int = 0
    known: int = 0
    tolerated: int = 0
    excepted: int = 0

    @property
    def total(self) -> int:
        return sum(self)


def added_up(counts: Iterable[Counts]) -> Counts:
    """The sum of each status."""
    return Counts(*(sum(column) for column in zip(*counts, strict=True)))


@dataclass(frozen=True)
class Standing:
    """A test's latest verdict, and its latest loaded rows, which may be from an earlier run."""

    id: str
    unique_id: str
    name: str
    table: str | None
    category: str | None
    description: str
    topics: tuple[str, ...]
    verdict: Verdict
    judged_on: date
    in_this_run: bool
    notes: tuple[str, ...]
    # Set when the verdict came without rows: what dbt counted, if anything.
    status_only: bool
    dbt_count: int | None
    counts: Counts | None
    counted_on: date | None
    trend: Sequence[int]
    oldest_known: date | None
    columns: Mapping[str, ValueKind]
    key_columns: tuple[str, ...]
    shown_columns: tuple[str, ...]
    masked_columns: frozenset[str]
    meaning: Meaning
    # Its rows identify nothing, so they can be accepted only until some day.
    needs_end: bool
    trace: Trace
    # It takes all the new rows, also those that `--where` leaves out.
    accept_command: str | None
    # It fails or warns, but only on rows that `--where` leaves out.
    fails_elsewhere: bool

    @property
    def needs_attention(self) -> bool:
        return self.verdict in (Verdict.FAIL, Verdict.WARN, Verdict.ERROR) and not self.fails_elsewhere

    @property
    def is_measure(self) -> bool:
        """Whether a row is a number that is out of bounds, not a record."""
        return self.meaning.shape is Shape.MEASURE

    @property
    def key_is_masked(self) -> bool:
        """Then a report can't name a row to `known accept`."""
        return not self.masked_columns.isdisjoint(self.key_columns)

    @property
    def urgency(self) -> tuple[object, ...]:
        """Sorts the test that someone should look at first to the top: the gravest, then the furthest upstream."""
        upstream = math.inf if self.trace.position is None else self.trace.position
        most_rows = [-count for count in self.counts or Counts()]
        return not self.needs_attention, _GRAVEST_FIRST.index(self.verdict), upstream, most_rows, self.name

    @property
    def columns_by_weight(self) -> list[str]:
        """What identifies a row comes first, after a measure in words."""
        measure = (MEASURE,) if self.is_measure else ()
        leading = (name for name in (*measure, *self.shown_columns, *self.key_columns) if name in self.columns)
        return list(dict.fromkeys((*leading, *self.columns)))


@dataclass(frozen=True)
class ExceptionUse:
    """One row of an exceptions file."""

    place: str
    tests: tuple[str, ...]
    scope: str
    reason: str
    owner: str
    ticket: str | None
    expires_on: date | None
    days_left: int | None
    covered: int | None
    covers_nothing: bool

    @property
    def expired(self) -> bool:
        return self.days_left is not None and self.days_left < 0

    @property
    def expires_soon(self) -> bool:
        return self.days_left is not None and 0 <= self.days_left <= SOON_DAYS


@dataclass(frozen=True)
class Backlog:
    """How things stood after one run."""

    env: str
    project: str | None
    run_id: str
    started_at: datetime
    as_of: date
    # The run's place on the chart, which ages are counted from.
    day: date
    ci_url: str | None
    topic: str | None
    where: str | None
    # The chart's steps: days, or the moments of runs if all were on one day.
    steps: Sequence[date]
    overall: Sequence[Counts]
    by_topic: Mapping[str, Sequence[Counts]]
    fixed: int | None
    tests: Sequence[Standing]
    exceptions: Sequence[ExceptionUse]
    problems: Sequence[str]
    caveats: Sequence[str]

    @property
    def title(self) -> str:
        return " · ".join(filter(None, ("Data tests", self.project, self.env, self.topic, self.where)))
