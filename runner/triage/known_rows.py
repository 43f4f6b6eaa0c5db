"""Compares a test's rows with its snapshot."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date

import polars as pl

from runner.identity.keys import counts_values, keyed, narrowed_keys, null_key
from runner.model.coverage import Coverage
from runner.model.enums import RowStatus
from runner.model.meta import Meta
from runner.model.moments import MOMENT
from runner.model.rows import FailingRows, KeySource, RowIdentity
from runner.model.snapshot import KNOWN_ROW, Snapshot
from runner.triage.coverage import is_another_place, is_another_slice, is_moved_window, stored_in
from runner.triage.gaps import is_wider

# From the gravest, so that the least of several rows' statuses is that of them all.
ROW_STATUS = pl.Enum([status.value for status in RowStatus])
IS_NEW, IS_KNOWN, IS_EXCEPTED = (pl.col("row_status") == status.value for status in RowStatus)
_MARKS = pl.Schema(
    {
        "row_key": pl.String(),
        "copies": pl.Int64(),
        "gaps": pl.String(),
        "row_status": ROW_STATUS,
        "exception": pl.UInt32(),
        "first_seen": MOMENT,
        "position": pl.UInt32(),
    }
)


def rows_under(snapshot: Snapshot, columns: tuple[str, ...]) -> pl.LazyFrame:
    """The snapshot's rows, with their keys narrowed to `columns`. Keys that become one add up their copies."""
    return _narrowed(snapshot.rows, snapshot, columns)


def about_other_data(identity: RowIdentity, now: Coverage) -> Callable[[Coverage], bool]:
    """Whether rows that were accepted in a slice say nothing of this one.

    A record is the same record whichever filter found it. A count for `region: eu` is not the count for `us`.
    """
    if identity.measured or identity.source is KeySource.COUNT:
        return lambda then: is_another_slice(now, then) and not is_moved_window(now, then)
    return lambda then: is_another_place(now, then)


def rows_that_apply(snapshot: Snapshot, identity: RowIdentity, now: Coverage) -> pl.LazyFrame:
    """The known rows that can forgive in this slice, under this key, with each key once."""
    rows = snapshot.rows.filter(~stored_in(snapshot.slices, about_other_data(identity, now)))
    if len(snapshot.slices) > 1 and (identity.allows_null_key or len({each.places for each in snapshot.slices}) > 1):
        # Two slices may each have accepted the same key.
        rows = rows.sort("accepted_at").unique("row_key", keep="last", maintain_order=True).collect().lazy()
    return _narrowed(rows, snapshot, identity.columns)


def is_nameless(identity: RowIdentity) -> pl.Expr:
    """Which keys identify nothing, and so can't be known."""
    return (pl.col("row_key") == null_key(identity.columns)) & (not identity.allows_null_key)


def mark_rows(
    rows: FailingRows, identity: RowIdentity, exception: pl.Series, known: pl.LazyFrame | None, meta: Meta, today: date
) -> pl.DataFrame:
    """Each row's key, copies and status: excepted, else known, else new. `position` is its key's in `known`."""
    if not rows.values.height:
        return pl.DataFrame(schema=_MARKS)
    marks = keyed(rows, identity).with_columns(exception=exception)
    excepted = pl.col("exception").is_not_null()
    if known is None:
        marks = marks.with_columns(first_seen=pl.lit(None, MOMENT), position=pl.lit(None, pl.UInt32))
        is_known = pl.lit(False)
    else:
        positions = positions_in(marks["row_key"], known.select("row_key").collect().to_series())
        marks = marks.hstack([positions, *known.select("first_seen", "until", allowed="copies").collect()[positions]])
        used = pl.when(excepted).then(0).otherwise("copies")
        if (found := positions.drop_nulls()).n_unique() < len(found):
            # A value with a count is all known or all new. Of 3 equal rows where 2 were accepted, 1 is new.
            together = identity.weighted or counts_values(rows, identity)
            used = (used.sum() if together else used.cum_sum()).over("position")
        is_known = (used <= pl.col("allowed")) & ~is_nameless(identity) & (pl.col("until").fill_null(today) >= today)
        if identity.measured:
            is_known &= ~is_wider(marks["gaps"], known.select("gaps").collect().to_series().gather(positions), meta)
    new, old, waived = (pl.lit(s.value, ROW_STATUS) for s in (RowStatus.NEW, RowStatus.KNOWN, RowStatus.EXCEPTED))
    status = pl.when(excepted).then(waived).when(is_known).then(old).otherwise(new)
    return marks.with_columns(row_status=status).select(_MARKS.names())


def acceptances_of(known: pl.LazyFrame, positions: pl.Series, which: pl.Expr) -> pl.DataFrame:
    """Who accepted the known rows at these positions, why and until when: the largest groups, with their `keys`."""
    terms = ("accepted_by", "reason", "until")
    chosen = known.select(terms).with_row_index("position").filter(which, pl.col("position").is_in(positions.implode()))
    return chosen.group_by(terms).len("keys").sort("keys", "accepted_by", descending=True).head(5).collect()


def _narrowed(rows: pl.LazyFrame, snapshot: Snapshot, columns: tuple[str, ...]) -> pl.LazyFrame:
    if columns == snapshot.header.identity.columns:
        return rows
    merged = (pl.col("copies").sum(), pl.col("first_seen", "until").min())
    return (
        rows.with_columns(row_key=narrowed_keys(pl.col("row_key"), columns))
        .sort("accepted_at", "sql_hash", "inputs_hash")
        .group_by("row_key")
        .agg(*merged, pl.exclude("row_key", "copies", "first_seen", "until").last())
        .select(KNOWN_ROW.names())
        .collect()  # so that every reader of the result finds the rows in one order
        .lazy()
    )


def positions_in(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Where each key is in `known`, or null. Joining on hashes takes a third of the memory of joining on text."""

    def joined(left: pl.Series, right: pl.Series) -> pl.Series:
        numbered = right.to_frame("key").lazy().with_row_index("position")
        both = left.to_frame("key").lazy().join(numbered, on="key", how="left", maintain_order="left")
        return both.select("position").collect(engine="streaming").to_series()

    positions = joined(_hashed(keys), _hashed(known))
    collided = len(positions) != len(keys) or (known.gather(positions) != keys).any()
    return joined(keys, known) if collided else positions


def _hashed(keys: pl.Series) -> pl.Series:
    return keys.hash()
