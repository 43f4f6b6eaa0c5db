"""What runs remember of a test between them, beside its snapshot. Losing it costs a query or restarts a hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime

import polars as pl

from runner.model.coverage import Coverage
from runner.model.enums import StrEnum
from runner.model.frames import empty_frame
from runner.model.moments import MOMENT


class Absence(StrEnum):
    """Why a row that failed before does not fail in this run."""

    FIXED = "fixed"
    OUTSIDE_WINDOW = "outside_window"  # its record is still bad, and the test's window of time has left it
    FILTERED_OUT = "filtered_out"  # its record is still bad, and another `where` or var leaves it out
    TABLE_SHRANK = "table_shrank"  # a table is empty or half loaded
    KEY_CHANGED = "key_changed"  # the same rows seem to fail under other keys
    OTHER_SQL = "other_sql"  # the SQL is not what it was, and the record could not be looked up
    NOT_IN_RUN = "not_in_run"  # a measure of another window, or a run under `--empty` or `--sample`
    MAYBE_TOO_OLD = "maybe_too_old"  # it is dropped, but is not called fixed: the window moves, and we may not look


# A row is named by its key and, if it is a known row, by when it was accepted.
ROW_ID = ("row_key", "accepted_at")
TRACKED_ROW = pl.Schema(
    {
        "row_key": pl.String(),
        "accepted_at": MOMENT,
        # Null while it fails.
        "absence": pl.String(),
        "held_since": MOMENT,
        # As they were when it last failed. `table_rows` is JSON.
        "sql_hash": pl.String(),
        "slice_window": pl.String(),
        "record_time": pl.String(),
        "table_rows": pl.String(),
        # The day's first look-up that found it out of view, and the hashes of the SQL and the rules that asked.
        "asked_at": MOMENT,
        "asked_by": pl.String(),
        # For each gap of a measure: since when it has been under half of its limit, and its widest since.
        "narrow_since": pl.String(),
        "widest": pl.String(),
    }
)


@dataclass(frozen=True)
class Tracking:
    """One test, on one set of tables."""

    # Only the rows that are absent, or of which the snapshot says something outdated. The rest failed in the last run.
    rows: pl.DataFrame = field(default_factory=lambda: empty_frame(TRACKED_ROW))
    # That run's, and when a run first had it.
    coverage: Coverage | None = None
    seen_at: datetime | None = None
    # The rows of each table that the rule needs, by its unique id.
    table_rows: Mapping[str, int] = field(default_factory=dict)
    counted_on: date | None = None
    # The last day of rows that have neither a guarantee nor an end. A pinned snapshot can't be given one.
    ends: date | None = None
    # The start of a hold whose rows are not listed.
    held_since: datetime | None = None
