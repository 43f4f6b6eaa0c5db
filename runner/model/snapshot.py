"""One version of a test's known failures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from runner.model.coverage import COVERAGE_COLUMNS, Coverage
from runner.model.moments import MOMENT
from runner.model.rows import Guarantee, RowIdentity, ValueKind

# `accepted_by` of the rows that a run takes from its baseline's failures. They are never stored.
INHERITED = "(inherited)"
KNOWN_ROW = pl.Schema(
    {
        "row_key": pl.String(),
        "copies": pl.Int64(),
        "first_seen": MOMENT,
        "accepted_at": MOMENT,
        "accepted_by": pl.String(),
        "reason": pl.String(),
        **dict.fromkeys(COVERAGE_COLUMNS, pl.String()),
        "until": pl.Date(),  # the acceptance's last day
        "gaps": pl.String(),  # numbers with commas between
        "watched": pl.String(),  # as `triage/watched.py` writes them. Null until a run has seen the row.
        "record_time": pl.String(),  # its values in the columns that the test's window of time looks at
        "acceptances": pl.Int64(),  # how often it has been accepted without being fixed in between
        "old_key": pl.Boolean(),  # its `row_key` is made as `Header.old_key` says
        "downstream": pl.String(),  # with `--downstream`: the run whose skipped tests may accept this record too
    }
)


@dataclass(frozen=True)
class Change:
    """The operation that made a version, by whom, when and why."""

    operation: str
    by: str
    at: datetime
    reason: str


@dataclass(frozen=True)
class Header:
    """The test that a snapshot belongs to, and how its keys are made."""

    package: str
    name: str
    identity: RowIdentity
    key_kinds: Mapping[str, ValueKind] = field(default_factory=dict)
    pii_columns: tuple[str, ...] = ()
    arguments_hash: str | None = None
    generic: str | None = None
    column: str | None = None
    table: str | None = None
    # The key's columns that the test does not select, and extra SQL brings.
    carried: tuple[str, ...] = ()
    # None until a run of this release has seen the test's rows.
    guarantee: Guarantee | None = None
    blind_spot: str | None = None
    # The watched columns that hold personal data, and so are stored as keyed hashes.
    hashed_watched: tuple[str, ...] = ()
    # The key that the snapshot had before. Rows that no run has seen since still have it.
    old_key: RowIdentity | None = None


@dataclass(frozen=True)
class Draft:
    """The content of a version that is yet to be written."""

    header: Header
    rows: pl.LazyFrame


@dataclass(frozen=True)
class Snapshot:
    """One stored version."""

    version: int
    header: Header
    change: Change
    size: int  # keys
    # Lazy, so that a large one stays compressed and only the columns in use are unpacked.
    rows: pl.LazyFrame
    # Those in which its rows were accepted.
    coverages: tuple[Coverage, ...] = ()


@dataclass(frozen=True)
class Revision:
    """What a run changes in the version that it compared with."""

    # That version as the run used it: under today's key, with today's guarantee and limits.
    base: Draft
    # The rows that lose copies: row_key, accepted_at, had (their copies) and keep (those that stay).
    lowered: pl.LazyFrame
    shrinks: bool  # whether there are any
