"""A test's failing rows, and what identifies one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from runner.model.meaning import Meaning
from runner.model.word import Word

if TYPE_CHECKING:
    import polars as pl


# The column in which dbt's `unique` and `accepted_values` say how many records have a value.
WEIGHT = "n_records"
# Up to so many rows are read as soon as they are found. More wait in the warehouse for their turn in memory.
FEW_ROWS = 10_000


class ValueKind(Word):
    """The families of column types that have a spelling of their own."""

    TEXT = "text"
    BOOLEAN = "boolean"
    INTEGER = "integer"
    NUMBER = "number"
    UUID = "uuid"
    DATE = "date"
    TIMESTAMP = "timestamp"
    INSTANT = "timestamptz"
    JSON = "json"
    TIMESTAMP_ARRAY = "timestamp_array"


class KeySource(Word):
    """Where a key's columns came from."""

    DECLARED = "declared"
    BUILT_IN = "built_in"
    TABLE = "table"
    WHOLE_ROW = "whole_row"
    SHAPE = "shape"  # what the test's SQL shows a failure to be
    COUNT = "count"  # no key: the rows are all alike, and only their number is compared


@dataclass(frozen=True)
class FailingRows:
    """Text columns with lower-case names. A test known to have no rows may also have no columns."""

    values: pl.DataFrame
    kinds: Mapping[str, ValueKind]
    meaning: Meaning = Meaning()
    # For a measure, a list of floats in each row: how far each of its conditions is from passing. Larger is worse.
    gaps: pl.Series | None = None
    # Columns whose values could not be read or spelled without loss, each with why. They hold nulls.
    unreadable: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RowIdentity:
    """What makes two failing rows of a test the same failure."""

    columns: tuple[str, ...]  # sorted
    source: KeySource
    # One stored row stands for `n_records` copies.
    weighted: bool = False
    # Each key has gaps, and is known only while they are no wider than were accepted.
    measured: bool = False
    # Where the key is a value and a record that has it: the value's columns.
    value_columns: tuple[str, ...] = ()
    # Times are cut to microseconds, as in a snapshot that was started in format 1.
    cuts_times: bool = False

    @property
    def allows_null_key(self) -> bool:
        """A record without a key could be any record. A group without a name is still one group."""
        return self.measured or self.source is KeySource.COUNT
