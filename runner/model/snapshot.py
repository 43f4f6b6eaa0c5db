"""One version of a test's known failures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from runner.model.coverage import Coverage
from runner.model.moments import MOMENT
from runner.model.rows import RowIdentity, ValueKind

SLICE_COLUMNS = ("sql_hash", "inputs_hash", "places", "slice_window")  # in the order of Slice's fields
KNOWN_ROW = pl.Schema(
    {
        "row_key": pl.String(),
        "copies": pl.Int64(),
        "first_seen": MOMENT,
        "accepted_at": MOMENT,
        "accepted_by": pl.String(),
        "reason": pl.String(),
        **dict.fromkeys(SLICE_COLUMNS, pl.String()),
        "until": pl.Date(),  # the acceptance's last day
        "gaps": pl.String(),  # numbers with commas between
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
    # Lazy, so that a large snapshot stays compressed and only the columns in use are unpacked.
    rows: pl.LazyFrame
    # Those in which its rows were accepted.
    slices: tuple[Coverage, ...] = ()


@dataclass(frozen=True)
class Shrink:
    """What a run takes out of the version that it compared with."""

    stored_columns: tuple[str, ...]
    identity: RowIdentity
    # row_key, accepted_at, had (its copies in that version), keep (the copies that still fail)
    lowered: pl.LazyFrame
    # Under `--shrink`, the slice that the remaining rows move to.
    restamp: Coverage | None = None
