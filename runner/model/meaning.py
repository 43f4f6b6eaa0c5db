"""What a test's rows stand for, as its SQL shows it."""

from __future__ import annotations

from dataclasses import dataclass

from runner.model.word import Word

# The column that says a measure in words, such as "999 rows; at least 1,000 expected". It is in no key.
MEASURE = "measure"
# Past this many records, bad values are known by their counts instead.
MOST_RECORDS = 100_000
# A stored gap of this size or more is a hash in place of a number, so no tolerance applies to it.
HASHED_GAP = 1e200


class Shape(Word):
    """What one failure is."""

    RECORDS = "records"  # a record of a table
    VALUES = "values"  # a bad value, with each record that has it where those are known
    MEASURE = "measure"  # a group, or the whole table, whose number is out of bounds
    CONSTANT = "constant"  # nothing: the rows would be the same whichever records failed
    ROWS = "rows"  # the whole row, since the SQL shows nothing better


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
