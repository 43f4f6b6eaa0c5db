"""What running a test gives: dbt's outcome, and the failing rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.model.findings import Finding
from runner.model.project import DataTest
from runner.model.words import DbtStatus, KeySource, ValueKind

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class FailingRows:
    """Text columns with lower-case names. A test known to have no rows may also have no columns."""

    values: pl.DataFrame
    kinds: Mapping[str, ValueKind]


@dataclass(frozen=True)
class Slice:
    """Which part of the data a run of a test looked at."""

    sql_hash: str = ""
    inputs_hash: str = ""


@dataclass(frozen=True)
class Outcome:
    test: DataTest
    status: DbtStatus
    failures: int = 0
    message: str = ""
    elapsed: float = 0.0
    rows: FailingRows | None = None
    # Why `rows` is None although the test completed.
    status_only: Finding | None = None
    slice: Slice = Slice()
    empty_tables: tuple[str, ...] = ()
    warn_error: bool = False

    @property
    def completed(self) -> bool:
        return self.status not in (DbtStatus.ERROR, DbtStatus.SKIPPED)

    @property
    def failing(self) -> bool:
        return self.status in (DbtStatus.FAIL, DbtStatus.WARN)


@dataclass(frozen=True)
class RowIdentity:
    columns: tuple[str, ...]  # sorted
    source: KeySource
    # One stored row stands for `n_records` copies.
    weighted: bool = False
