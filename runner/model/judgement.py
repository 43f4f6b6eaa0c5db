"""A test's outcome after its rows are sorted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from runner.model.data_test import DataTest
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.result import RowCounts
from runner.model.rows import RowIdentity, ValueKind
from runner.model.snapshot import Shrink
from runner.model.statuses import Verdict
from runner.model.waiver import Waiver

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class SortedRows:
    values: pl.DataFrame
    kinds: Mapping[str, ValueKind]
    # In the order of `values`: row_key, copies, row_status, waiver (an index into `waivers`), first_seen.
    marks: pl.DataFrame
    identity: RowIdentity
    waivers: tuple[Waiver, ...] = ()
    pii_columns: tuple[str, ...] = ()
    # What a message or a log may show.
    shown_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    verdict: Verdict
    counts: RowCounts | None = None
    rows: SortedRows | None = None
    compared: int | None = None
    oldest_known: datetime | None = None
    shrink: Shrink | None = None
    # Whether `known accept` can take any of the new rows.
    acceptable: bool = False
    wholesale: Waiver | None = None
    # Rows that each waiver in force covered, by its file and line.
    covered: Mapping[tuple[str, int], int] = field(default_factory=dict)
    expired: tuple[Waiver, ...] = ()
    # Why the verdict may not be what a reader expects.
    remarks: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def test(self) -> DataTest:
        return self.outcome.test
