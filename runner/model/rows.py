"""A test's failing rows, and what identifies one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from runner.model.enums import StrEnum

# The column that says a measure in words, such as "999 rows; at least 1,000 expected". It is in no key.
MEASURE = "measure"
# Past this many records, bad values are known by their counts instead.
MOST_RECORDS = 100_000
# A stored gap of this size or more is a hash in place of a number, so no tolerance applies to it.
HASHED_GAP = 1e200
# For each watched value that is a column of the project's tables: its name, the table's unique id and the column.
WatchedOrigins = tuple[tuple[str, str, str], ...]


class Shape(StrEnum):
    """What one failure is."""

    RECORDS = "records"  # a record of a table
    VALUES = "values"  # a bad value, with each record that has it where those are known
    MEASURE = "measure"  # a group, or the whole table, whose number is out of bounds
    CONSTANT = "constant"  # nothing: the rows would be the same whichever records failed
    ROWS = "rows"  # the whole row, since the SQL shows nothing better


class Guarantee(StrEnum):
    """What is sure to be reported once a test's rows are accepted, from the strongest to the weakest."""

    EXACT = "exact"  # any other record that fails
    COUNTED = "counted"  # more records or a worse measure, but not a swap that leaves the numbers equal
    NONE = "none"


# The guarantees under which a rise in failing records is sure to be reported.
COUNTED_OR_BETTER = (Guarantee.EXACT, Guarantee.COUNTED)


@dataclass(frozen=True)
class Meaning:
    """How one test's failures are told apart. Columns are in lower case.

    It is stored in the history as JSON, so a field is never renamed.
    """

    shape: Shape = Shape.ROWS
    # The columns that tell one failure from another. None for the whole row; empty if there is only one failure.
    key: tuple[str, ...] | None = None
    # Whether `key` holds the key of the table's records, so that it means the same record in every run.
    names_records: bool = False
    # For each column of that table's key, the column of these rows that holds it, as (table's name, rows' name).
    record_key: tuple[tuple[str, str], ...] = ()
    # The name of the table that the records are in.
    table: str | None = None
    # One row stands for `n_records` copies.
    weighted: bool = False
    # Set where each of dbt's rows became one row for each record: the columns that make one of dbt's rows.
    value_columns: tuple[str, ...] = ()
    # The columns that dbt's own rows lack.
    added: tuple[str, ...] = ()
    # Added columns that hold personal data. Those in the key hold a hash of it.
    private: tuple[str, ...] = ()
    # Columns that come from the clock or from chance, and in a keyless row those that other rows can change.
    unsteady: tuple[str, ...] = ()
    # A measure that is compared with the clock, as in `recency`.
    by_clock: bool = False
    # What the key can miss, as a sentence for whoever accepts the rows.
    blind_spot: str | None = None
    # None in a run that an older release recorded.
    guarantee: Guarantee | None = None
    # The watched columns that are stored as keyed hashes.
    hashed_watched: tuple[str, ...] = ()
    watched_origins: WatchedOrigins = ()


if TYPE_CHECKING:
    import polars as pl


# The column in which dbt's `unique` and `accepted_values` say how many records have a value.
WEIGHT = "n_records"
# Up to so many rows are read as soon as they are found. More wait in the warehouse for their turn in memory.
FEW_ROWS = 10_000
KEY_FORMAT = 3
# The start of a `record_time` that is of a duplicate's latest copy, and not of one record.
LATEST_COPY = "up to "

# A keyed hash of each text.
Hash = Callable[["pl.Series"], "pl.Series"]


class ValueKind(StrEnum):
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


class KeySource(StrEnum):
    """Where a key's columns came from."""

    DECLARED = "declared"
    BUILT_IN = "built_in"
    TABLE = "table"
    WHOLE_ROW = "whole_row"
    SHAPE = "shape"  # what the test's SQL shows a failure to be
    COUNT = "count"  # no key: the rows are all alike, and only their number is compared


@dataclass(frozen=True)
class Condition:
    """One condition of a test's rule, such as `amount < 0`, with a value for each failing row."""

    name: str  # from `condition_name`
    columns: tuple[str, ...]  # of `Watched.values`
    # Float64. Null where the row does not break it. Otherwise the distance between two numbers or times (in seconds),
    # or 0 for a condition that has no distance.
    gap: pl.Series


def condition_name(sides: Sequence[Sequence[str]], sign: str, tables: Sequence[str]) -> str:
    """The columns of each side, the sign that fails and the tables that it looks into, as in `paid;total|<|`.

    It is stored. It has no literals, so an edit of a bound leaves it the same.
    """
    texts = [",".join(sorted(side)) for side in sides if side]
    if texts != sorted(texts):
        texts, sign = sorted(texts), {"<": ">", ">": "<"}.get(sign, sign)
    return f"{';'.join(texts)}|{sign}|{','.join(sorted(tables))}"


def condition_parts(name: str) -> tuple[list[list[str]], str, list[str]] | None:
    """What `condition_name` was given. None for any other name."""
    if name.count("|") != 2:
        return None
    sides, sign, tables = name.split("|")
    return [side.split(",") for side in sides.split(";")], sign, tables.split(",") if tables else []


@dataclass(frozen=True)
class Watched:
    """What a test's rule reads of each failing record, in the order of the rows."""

    # Canonical text, with personal values still plain. The names are stored.
    values: pl.DataFrame
    conditions: tuple[Condition, ...] = ()
    # The columns that are read only by comparisons with a distance, or by those and null tests.
    compared: frozenset[str] = frozenset()
    private: frozenset[str] = frozenset()
    origins: WatchedOrigins = ()


@dataclass(frozen=True)
class FailingRows:
    """Text columns with lower-case names. A test known to have no rows may also have no columns."""

    values: pl.DataFrame
    kinds: Mapping[str, ValueKind]
    meaning: Meaning = Meaning()
    # For a measure, how far each condition is from passing, as a list of numbers in text. Larger is worse.
    gaps: pl.Series | None = None
    # Columns whose values could not be read or spelled without loss, each with why. They hold nulls.
    unreadable: Mapping[str, str] = field(default_factory=dict)
    # The warehouse's name for each column's type, in lower case, where it is known.
    types: Mapping[str, str] = field(default_factory=dict)
    # For each of a row's gaps, whether it is a plain distance to a fixed bound, which is 0 when the condition passes.
    distances: tuple[bool, ...] = ()
    # None where the rows are not records, or where the extra SQL that fetches the values failed.
    watched: Watched | None = None
    # Each record's values in the columns that the test's windows of time look at, as one text. None without a window.
    times: pl.Series | None = None
    # Set where these rows are the records beneath a `limit` or a count: the number of rows that dbt had.
    dbt_rows: int | None = None


def no_rows() -> FailingRows:
    """Those of a test that is known to have none."""
    import polars as pl  # `--help` imports this file

    return FailingRows(pl.DataFrame(), {})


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
    # The columns that hold personal data, which keys hold as keyed hashes.
    hashed: tuple[str, ...] = ()
    # The secret of those hashes, and of the hashes among the watched values.
    secret_id: str | None = None
    # The format of the state in which the keys were made. Only `state/migrations/` tells the older ones apart.
    key_format: int = KEY_FORMAT

    @property
    def allows_null_key(self) -> bool:
        """A record without a key could be any record. A group without a name is still one group."""
        return self.measured or self.source is KeySource.COUNT
