"""The records that fail a test, as a scan of their table found them, and what one run leaves for the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from runner.model.frames import whole
from runner.model.rows import FailingRows, ValueKind

# In a frame of records, the start of the name of a column that the test selects. The others are the table's own.
SELECTED = "#"


@dataclass(frozen=True)
class Checkpoint:
    """What a run of a test saw of a table that has a `changed_at`. Later runs need only test what has changed since."""

    # A hash of the test's SQL and inputs, and of the code that builds its table.
    fingerprint: str
    # The newest `changed_at` before the test ran, to the minute, and that column's kind.
    newest: datetime
    kind: ValueKind
    # When the test last ran on the whole table.
    whole_at: datetime
    # The columns by which a failing record can be tested again.
    key: tuple[str, ...]
    run_id: str = ""
    # How many records failed, and those records if they could be stored.
    failing: int = 0
    records: FailingRecords | None = None
    # A hash of what forgave them. None if they must be tested again by key, as when one was new.
    forgiven_by: str | None = None
    # A hash of the models' code alone, and when a run first saw it, if the tables may still be those of older code.
    code_hash: str = ""
    unbuilt_since: datetime | None = None


@dataclass(frozen=True)
class FailingRecords:
    """One row for each record, with text columns in lower case. A column that could not be read is left out."""

    values: pl.LazyFrame  # it may wait on disk
    kinds: Mapping[str, ValueKind]
    types: Mapping[str, str]
    # The test's own columns, each with the one of `values` that holds it, or None for a count of records.
    # It is None if the test's rows can't be made from these.
    own: Mapping[str, str | None] | None = None
    is_grouped: bool = False
    # The columns that rows were asked for with, whether or not they are there.
    asked: set[str] = field(default_factory=set)

    def sources_of(self, added: Mapping[str, str | None]) -> list[str] | None:
        """The columns of `values` that make the test's rows, with these added. None if the records can't make them."""
        columns = {**(self.own or {}), **added}
        sources = list(dict.fromkeys(filter(None, columns.values())))
        self.asked.update(sources)
        if not self.own or not self.kinds.keys() >= set(sources) or (None in columns.values() and not self.is_grouped):
            return None
        return sources

    def rows(self, added: Mapping[str, str | None] | None = None) -> FailingRows | None:
        """What the test's SQL would give with these columns added. None if that can't be told from the records."""
        if (sources := self.sources_of(added or {})) is None:
            return None
        columns = {**(self.own or {}), **(added or {})}
        values, count = self.values.select(sources), f"{SELECTED}{SELECTED}count"
        if self.is_grouped:
            values = values.group_by(sources, maintain_order=True).agg(pl.len().cast(pl.String).alias(count))
        return FailingRows(
            whole(values.select(pl.col(source or count).alias(name) for name, source in columns.items())),
            {name: self.kinds[source] if source else ValueKind.INTEGER for name, source in columns.items()},
            types={name: self.types[source] if source else "bigint" for name, source in columns.items()},
        )


@dataclass(frozen=True)
class Scanned:
    """What a scan found out about one test."""

    records: FailingRecords
    # The number of records, and the number of rows that the test makes of them. None if `records` can't give those.
    failing: int
    row_count: int | None
    seconds: float = 0.0  # the test's share of the scan's time
    # Set where the table has a `changed_at`.
    checkpoint: Checkpoint | None = None
    # Only changed records were read. The other failing ones are from the last run.
    in_part: bool = False
    # How many records have come to fail with a `changed_at` so old that a run in part would not have read them.
    unmarked: int = 0
