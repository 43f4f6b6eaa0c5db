"""A test's verdict, and the status of each of its rows."""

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
from runner.model.rows import FailingRows, Guarantee, KeySource, Meaning, RowIdentity, ValueKind
from runner.model.snapshot import Revision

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
    # In the order of the rows: `MARKS` of `triage/known_rows.py`.
    marks: pl.DataFrame
    exceptions: tuple[ExceptionRule, ...] = ()
    # The known rows that they were compared with, which `position` in `marks` points into.
    known: pl.LazyFrame | None = None
    # In the order of the rows: a column for each grouping that applies. Null where a row has no value, or several.
    groups: pl.DataFrame | None = None
    # The groupings whose values could not be had in this run.
    failed_groupings: tuple[str, ...] = ()
    # The names of each row's topics, where `notify_by` chose them.
    topics: pl.Series | None = None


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
    revision: Revision | None = None
    # `LOWERED`: the known and alerted rows that are proved to be fixed. They may wait on disk.
    fixed_rows: pl.LazyFrame | None = None
    # For each known row that is new because of its watched values, what they were and are. Not for a log.
    changed_values: tuple[str, ...] = ()
    # Whether `known accept` can take any of the new rows.
    acceptable: bool = False
    # `block_above` made a `warn` of its `fail`. Its topics hear of it as of a failure.
    lowered: bool = False
    # What its first run adopted, in a sentence, for as long as the known rows are just those.
    adopted: str | None = None
    # A few of the rows that count as known because they fail in the baseline too.
    inherited_samples: tuple[Sample, ...] = ()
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
    def shrink(self) -> bool:
        """Whether the run takes rows out of the snapshot."""
        return self.revision is not None and self.revision.shrinks

    @property
    def counts_for_people(self) -> RowCounts | None:
        return self.records or self.counts

    @property
    def is_measure(self) -> bool:
        """Whether its rows are numbers out of bounds, and not bad records."""
        return self.layout is not None and self.layout.identity.measured

    @property
    def needs_end(self) -> bool:
        """Whether its rows have no guarantee, and so can be accepted only for a time."""
        layout = self.layout
        return layout is not None and (
            layout.meaning.guarantee is Guarantee.NONE or layout.identity.source is KeySource.COUNT
        )

    def shown_samples(self, whole_rows: bool = False, inherited: bool = False) -> list[Sample]:
        """A log may be public, so it gets the shown columns alone."""
        shown = self.layout.shown_columns if self.layout else ()
        samples = self.inherited_samples if inherited else self.samples
        rows = ({name: row[name] for name in row if whole_rows or name in shown} for row in samples)
        return [row for row in rows if row]
