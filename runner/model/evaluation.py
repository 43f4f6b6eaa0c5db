"""What the rules make of a test: its verdict, and each row's status."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from runner.model.enums import Verdict
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest
from runner.model.result import RowCounts
from runner.model.rows import FailingRows, KeySource, Meaning, RowIdentity, ValueKind
from runner.model.snapshot import Shrink

Sample = Mapping[str, str | None]


@dataclass(frozen=True)
class Layout:
    """The columns of a test's rows, and what each is for."""

    kinds: Mapping[str, ValueKind]
    identity: RowIdentity
    meaning: Meaning
    pii_columns: tuple[str, ...] = ()
    # What a message or a log may show.
    shown_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class SortedRows:
    """All of a test's rows with their statuses. They are let go as soon as the test is judged and recorded."""

    rows: FailingRows
    layout: Layout
    # In the order of the rows: row_key, copies, gaps, row_status, exception (an index into `exceptions`), first_seen,
    # position.
    marks: pl.DataFrame
    exceptions: tuple[ExceptionRule, ...] = ()
    # The known rows that they were compared with, which `position` in `marks` points into.
    known: pl.LazyFrame | None = None


@dataclass(frozen=True)
class Evaluation:
    """What is kept of a test until the run ends. Its size does not grow with the rows."""

    outcome: Outcome
    verdict: Verdict
    # In dbt's unit. None, like `layout`, where the rows were not loaded.
    counts: RowCounts | None = None
    # In records, where one of dbt's rows is a value that many records have.
    records: RowCounts | None = None
    layout: Layout | None = None
    # A few new rows, with personal data masked.
    samples: tuple[Sample, ...] = ()
    compared: int | None = None
    # The test fails, and it is not known which of its rows are forgiven. A problem says why.
    uncompared: bool = False
    oldest_known: datetime | None = None
    shrink: Shrink | None = None
    # The known keys that are absent, and are kept because of a doubt about the data.
    held: int = 0
    # The known keys that are dropped and not counted as fixed, since they may only have left the test's window.
    unseen: int = 0
    # Whether `known accept` can take any of the new rows.
    acceptable: bool = False
    wholesale: ExceptionRule | None = None
    # Rows that each exception in force covered, by its file and line.
    covered: Mapping[tuple[str, int], int] = field(default_factory=dict)
    expired: tuple[ExceptionRule, ...] = ()
    # Why the verdict may not be what a reader expects.
    remarks: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def test(self) -> DataTest:
        return self.outcome.test

    @property
    def counts_for_people(self) -> RowCounts | None:
        return self.records or self.counts

    @property
    def is_measure(self) -> bool:
        """Whether its rows are numbers out of bounds, and not bad records."""
        return self.layout is not None and self.layout.identity.measured

    @property
    def needs_end(self) -> bool:
        """Whether its rows identify nothing, and so can be accepted only by their number and for a time."""
        return self.layout is not None and self.layout.identity.source is KeySource.COUNT

    def shown_samples(self, whole_rows: bool = False) -> list[Sample]:
        """A log may be public, so it gets the shown columns alone."""
        shown = self.layout.shown_columns if self.layout else ()
        rows = ({name: row[name] for name in row if whole_rows or name in shown} for row in self.samples)
        return [row for row in rows if row]
