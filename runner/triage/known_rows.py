"""Gives each failing row its status, by comparing it with the known row that has its key.

failing  id=5 amount=-1    known  id=5 amount=-1    ->  known
failing  id=6 amount=-900  known  id=6 amount=-1    ->  new: its watched value is worse
failing  id=9 amount=-1                             ->  new
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from runner.identity.keys import counts_values, keyed, narrowed_keys, null_key
from runner.model.coverage import Coverage
from runner.model.enums import RowStatus
from runner.model.frames import empty_frame, whole
from runner.model.meta import Meta
from runner.model.moments import MOMENT
from runner.model.rows import LATEST_COPY, FailingRows, Hash, RowIdentity
from runner.model.snapshot import KNOWN_ROW, Snapshot
from runner.triage.coverage import forgives, found_in
from runner.triage.gaps import is_wider
from runner.triage.watched import CHANGE, changes, one_for_each_key, watched_text

# From the gravest, so that the least of several rows' statuses is that of them all.
ROW_STATUS = pl.Enum([status.value for status in RowStatus])
IS_NEW, IS_KNOWN, IS_EXCEPTED = (pl.col("row_status") == status.value for status in RowStatus)
HAS_OLD_KEY = pl.col("old_key").fill_null(False)
HAS_DOWNSTREAM = pl.col("downstream").is_not_null()
MARKS = pl.Schema(
    {
        "row_key": pl.String(),
        "copies": pl.Int64(),
        "gaps": pl.String(),
        "watched": pl.String(),
        "record_time": pl.String(),
        "exception": pl.UInt32(),  # an index into the exceptions in force
        "row_status": ROW_STATUS,
        # Of the known row that has its key, if there is one. `position` is an index into the known rows.
        "position": pl.UInt32(),
        "first_seen": MOMENT,
        "accepted_at": MOMENT,
    }
)


@dataclass(frozen=True)
class Hashing:
    """How one test's personal values are stored."""

    hasher: Hash | None = None
    secret_id: str | None = None
    columns: Collection[str] = ()  # of the rows
    watched: Collection[str] = ()


def rows_under(snapshot: Snapshot, columns: tuple[str, ...]) -> pl.LazyFrame:
    """The snapshot's rows, with their keys narrowed to `columns`. Keys that become one add up their copies."""
    if columns == snapshot.header.identity.columns:
        return snapshot.rows
    summed = (pl.col("copies", "acceptances").sum(), pl.col("first_seen", "until").min())
    rest = pl.exclude("row_key", "places", "copies", "acceptances", "first_seen", "until", "watched").last()
    narrowed = (
        snapshot.rows.filter(~HAS_OLD_KEY)
        .with_columns(row_key=narrowed_keys(pl.col("row_key"), columns))
        .sort("accepted_at", "sql_hash", "inputs_hash")
        .group_by("row_key", "places")
        .agg(*summed, one_for_each_key(pl.col("watched")), rest)
        .select(KNOWN_ROW.names())
    )
    # Collected, so that every reader of the result finds the rows in one order.
    return pl.concat([narrowed, snapshot.rows.filter(HAS_OLD_KEY)]).collect().lazy()


def rows_that_apply(snapshot: Snapshot, now: Coverage) -> pl.LazyFrame:
    """The known rows that can forgive in this run, with each key once."""
    identity, coverages = snapshot.header.identity, snapshot.coverages
    rows = snapshot.rows.filter(found_in(coverages, lambda then: forgives(identity, now, then)))
    rows = rows.filter(~HAS_OLD_KEY) if snapshot.header.old_key else rows
    # Two overlapping windows may each have accepted a key, and so may two tenants whose rows were then copied.
    if len(coverages) > 1 and rows.select(pl.col("row_key").hash().n_unique() < pl.len()).collect().item():
        rows = rows.sort("accepted_at").unique("row_key", keep="last", maintain_order=True).collect().lazy()
    return rows


def under_old_key(snapshot: Snapshot) -> Snapshot:
    """The rows that still have the old key, as a snapshot with that key."""
    assert snapshot.header.old_key is not None
    header = replace(snapshot.header, identity=snapshot.header.old_key, old_key=None)
    return replace(snapshot, header=header, rows=snapshot.rows.filter(HAS_OLD_KEY))


def is_nameless(identity: RowIdentity) -> pl.Expr:
    """Which keys identify nothing, and so can't be known."""
    return (pl.col("row_key") == null_key(identity.columns)) & (not identity.allows_null_key)


def is_hash(record_time: str) -> pl.Expr:
    """Whether a column of record times holds the keyed hash of a personal time."""
    return pl.col(record_time).str.contains("^[0-9a-f]{24}$")


def is_another_time(now: str, then: str) -> pl.Expr:
    """Whether a record's time has surely changed, or a duplicate has gained a later copy.

    A plain time can't be compared with one that was hashed since.
    """
    differs = pl.when(is_of_copies(now)).then(pl.col(now) > pl.col(then)).otherwise(pl.col(now) != pl.col(then))
    return (differs & (is_hash(now) == is_hash(then))).fill_null(False)


def is_of_copies(record_time: str) -> pl.Expr:
    """Whether a column of record times holds that of a duplicate's latest copy."""
    return pl.col(record_time).str.starts_with(LATEST_COPY)


def describe_rows(rows: FailingRows, identity: RowIdentity, hashing: Hashing) -> pl.DataFrame:
    """`row_key`, `copies`, `gaps`, `watched` and `record_time`: all that is stored of a row when it is accepted."""
    if not rows.values.height:
        return empty_frame(MARKS).select("row_key", "copies", "gaps", "watched", "record_time")
    watched = None if rows.watched is None else watched_text(rows.watched, hashing.watched, hashing.hasher)
    return keyed(rows, identity, hashing.hasher).with_columns(
        watched=pl.lit(watched if watched is None or len(watched) > 1 else watched[0], pl.String),
        record_time=pl.lit(rows.times, pl.String),
    )


def mark_rows(
    rows: FailingRows,
    identity: RowIdentity,
    exception: pl.Series,
    known: pl.LazyFrame | None,
    hashing: Hashing,
    meta: Meta,
    today: date,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`MARKS` for each row: excepted, else known, else new. And `CHANGE` for those that their values make new."""
    changed = empty_frame(CHANGE)
    if not rows.values.height:
        return empty_frame(MARKS), changed
    marks = describe_rows(rows, identity, hashing).with_columns(exception=exception)
    excepted = pl.col("exception").is_not_null()
    if known is None:
        nulls = (pl.lit(None, MARKS[name]).alias(name) for name in ("position", "first_seen", "accepted_at"))
        marks, is_known = marks.with_columns(nulls), pl.lit(False)
    else:
        positions = positions_in(marks["row_key"], whole(known.select("row_key")).to_series())

        def accepted(column: str) -> pl.Series:
            return whole(known.select(column)).to_series().gather(positions)

        terms = whole(known.select("first_seen", "accepted_at", "until", allowed="copies"))[positions]
        marks = marks.hstack([positions, *terms])
        same_fault = pl.lit(True)
        if rows.watched is not None and not _all_are_equal(marks["watched"], known):
            changed = changes(rows.watched, hashing.watched, marks["watched"], accepted("watched"), meta)
            changed = changed.filter(exception.gather(changed["row"]).is_null())
            same_fault = ~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(changed["row"].implode())
        if identity.measured:
            same_fault &= ~is_wider(marks["gaps"], accepted("gaps"), meta)
        used = pl.when(excepted | ~same_fault).then(0).otherwise("copies")
        if (found := positions.drop_nulls()).n_unique() < len(found):
            # A value with a count is all known or all new. Of 3 equal rows where 2 were accepted, 1 is new.
            together = identity.weighted or counts_values(rows, identity)
            marks = marks.with_columns(used=used)
            used = (pl.col("used").sum() if together else pl.col("used").cum_sum()).over("position")
        in_force = pl.col("until").fill_null(today) >= today
        is_known = same_fault & (used <= pl.col("allowed")) & ~is_nameless(identity) & in_force
    as_new, as_known, as_excepted = (pl.lit(status.value, ROW_STATUS) for status in RowStatus)
    status = pl.when(excepted).then(as_excepted).when(is_known).then(as_known).otherwise(as_new)
    return marks.with_columns(row_status=status).select(MARKS.names()), changed


def _all_are_equal(watched: pl.Series, known: pl.LazyFrame) -> bool:
    """Whether all rows and known rows have one value, as those of `not_null` do. None need then be paired."""
    if watched[0] is None or not watched.eq_missing(watched[0]).all():
        return False
    return (
        known.select("watched").filter(pl.col("watched") != watched[0]).head(1).collect(engine="streaming").is_empty()
    )


def acceptances_of(known: pl.LazyFrame, positions: pl.Series, which: pl.Expr) -> pl.DataFrame:
    """Who accepted the known rows at these positions, why and until when: the largest groups, with their `keys`."""
    terms = ("accepted_by", "reason", "until")
    chosen = known.select(terms).with_row_index("position").filter(which, pl.col("position").is_in(positions.implode()))
    return chosen.group_by(terms).len("keys").sort("keys", "accepted_by", descending=True).head(5).collect()


def positions_in(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Where each key is in `known`, or null. Joining on hashes takes a third of the memory of joining on text."""

    def joined(left: pl.Series, right: pl.Series) -> pl.Series:
        rows = left.to_frame("key").lazy().with_row_index("row")
        pairs = rows.join(right.to_frame("key").lazy().with_row_index("position"), on="key").drop("key")
        found = pairs.collect(engine="streaming")  # a join that keeps the order takes twice as long
        return found["position"].clear(len(left)).scatter(found["row"], found["position"])

    positions = joined(_hashed(keys), _hashed(known))
    return joined(keys, known) if (known.gather(positions) != keys).any() else positions


def _hashed(keys: pl.Series) -> pl.Series:
    return keys.hash()
