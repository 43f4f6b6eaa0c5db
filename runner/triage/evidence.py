"""All that a test is judged by. `pipeline/` gathers it, so that nothing here calls the warehouse or the state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

import polars as pl

from runner.config.settings import Settings
from runner.model.coverage import COVERAGE_COLUMNS
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding
from runner.model.frames import empty_frame
from runner.model.moments import MOMENT
from runner.model.outcome import Outcome
from runner.model.rows import FailingRows, RowIdentity, ValueKind
from runner.model.snapshot import Snapshot
from runner.model.tracking import Tracking
from runner.triage.known_rows import Hashing

LOWERED = pl.Schema({"row_key": pl.String(), "accepted_at": MOMENT, "had": pl.Int64(), "keep": pl.Int64()})
ALERTED_ROW = pl.Schema(
    {"row_key": pl.String(), "copies": pl.Int64(), **dict.fromkeys(("record_time", *COVERAGE_COLUMNS), pl.String())}
)


@dataclass(frozen=True)
class RunContext:
    """What is the same for every test of a run."""

    settings: Settings
    as_of: date
    now: datetime
    force_shrink: bool = False
    # None if the run won't be recorded.
    run_id: str | None = None
    # From when dbt started to when the known rows were read. A row accepted then may have broken after dbt looked.
    racing: tuple[datetime, datetime] | None = None


@dataclass(frozen=True)
class Suppressions:
    """What may forgive one test's rows."""

    exceptions: Sequence[ExceptionRule] = ()  # expired or not
    snapshot: Snapshot | None = None  # the version in force
    snapshot_is_unreadable: bool = False
    # `LOWERED`: rows that an earlier run found fixed, and could not take out of the snapshot.
    unsaved_fixes: pl.DataFrame = field(default_factory=lambda: empty_frame(LOWERED))

    @property
    def known(self) -> Snapshot | None:
        """The snapshot, if it has any rows."""
        return self.snapshot if self.snapshot and self.snapshot.size else None


@dataclass(frozen=True)
class OlderRows:
    """A test's rows as an older release saw them, to compare with the keys that it stored."""

    rows: FailingRows  # in the order of today's
    # The rows that it judged instead, where that was not one for each of today's.
    reported: FailingRows | None = None


@dataclass(frozen=True)
class Evidence:
    """One run of one test."""

    outcome: Outcome
    # A finding says why there are no rows.
    rows: FailingRows | Finding | None
    suppressions: Suppressions = field(default_factory=Suppressions)
    # The extra SQL failed or found too much, so the rows say less than they usually do.
    is_partial: bool = False
    older: OlderRows | None = None
    hashing: Hashing = field(default_factory=Hashing)
    tracking: Tracking = field(default_factory=Tracking)


@dataclass(frozen=True)
class Alerted:
    """The rows of a test that any topic has been told of, so that their end is judged like a known row's."""

    rows: pl.DataFrame = field(default_factory=lambda: empty_frame(ALERTED_ROW))
    identity: RowIdentity | None = None
    key_kinds: Mapping[str, ValueKind] = field(default_factory=dict)


@dataclass(frozen=True)
class LookUps:
    """What may show that rows which seem fixed are not."""

    # By the table's unique id. None if the tables were not counted.
    table_rows: Mapping[str, int] | None = None
    table_names: Mapping[str, str] = field(default_factory=dict)
    # Set if the known rows seem to have come back under other keys.
    key_changed: bool = False
