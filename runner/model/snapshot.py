"""One version of a test's known failures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from runner.model.rows import RowIdentity, ValueKind
from runner.model.slice import Slice

if TYPE_CHECKING:
    import polars as pl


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


@dataclass(frozen=True)
class Draft:
    """The content of a version that is yet to be written."""

    header: Header
    rows: pl.LazyFrame


@dataclass(frozen=True)
class Snapshot:
    version: int
    header: Header
    change: Change
    size: int  # keys
    # Lazy, so that a large snapshot stays compressed and only the columns in use are unpacked.
    rows: pl.LazyFrame


@dataclass(frozen=True)
class Shrink:
    """What a run takes out of the version that it compared with."""

    stored_columns: tuple[str, ...]
    identity: RowIdentity
    # row_key, accepted_at, had (its copies in that version), keep (the copies that still fail)
    lowered: pl.DataFrame
    restamp: Slice | None = None
