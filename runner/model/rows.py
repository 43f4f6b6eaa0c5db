"""A test's failing rows, and what identifies one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from runner.model.meaning import Meaning
from runner.model.word import Word

if TYPE_CHECKING:
    import polars as pl


# The column in which dbt's `unique` and `accepted_values` say how many records have a value.
WEIGHT = "n_records"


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
    DECLARED = "declared"
    BUILT_IN = "built_in"
    TABLE = "table"
    WHOLE_ROW = "whole_row"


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
    columns: tuple[str, ...]  # sorted
    source: KeySource
    # One stored row stands for `n_records` copies.
    weighted: bool = False
