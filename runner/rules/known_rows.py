"""Compares a test's rows with its snapshot."""

from __future__ import annotations

from collections.abc import Collection

import polars as pl

from runner.identity.keys import make_keys, narrowed_keys, null_key
from runner.model.data_test import DataTest
from runner.model.moments import MOMENT
from runner.model.rows import WEIGHT, FailingRows, RowIdentity
from runner.model.snapshot import Header, Snapshot
from runner.model.statuses import RowStatus
from runner.text.phrases import listed

ROW_STATUS = pl.Enum([status.value for status in RowStatus])
_MARKS = pl.Schema(
    {
        "row_key": pl.String(),
        "copies": pl.Int64(),
        "row_status": ROW_STATUS,
        "waiver": pl.UInt32(),
        "first_seen": MOMENT,
        "position": pl.UInt32(),
    }
)


def mismatch(test: DataTest, header: Header, identity: RowIdentity, columns: Collection[str]) -> str | None:
    """Why a snapshot's keys can't be compared with these rows. Without columns, there are no rows to lack one."""
    if test.name_is_generated and header.arguments_hash not in (None, test.arguments_hash):
        return "the test has other arguments than it had when its rows were accepted"
    if extra := [name for name in test.meta.primary_key if name not in header.identity.columns]:
        return f"meta.primary_key has {listed(extra)}, and the snapshot's key is {listed(header.identity.columns)}"
    if columns and (lacking := [name for name in identity.columns if name not in columns]):
        return f"the rows no longer have {listed(lacking)}, which the snapshot's key needs"
    return None


def rows_under(snapshot: Snapshot, columns: tuple[str, ...]) -> pl.LazyFrame:
    """The snapshot's rows, with their keys narrowed to `columns`. Keys that become one add up their copies."""
    if columns == snapshot.header.identity.columns:
        return snapshot.rows
    return (
        snapshot.rows.with_columns(row_key=narrowed_keys(pl.col("row_key"), columns))
        .sort("accepted_at", "sql_hash", "inputs_hash")
        .group_by("row_key")
        .agg(pl.col("copies").sum(), pl.col("first_seen").min(), pl.exclude("row_key", "copies", "first_seen").last())
        .collect()  # so that every reader of the result finds the rows in one order
        .lazy()
    )


def mark_rows(rows: FailingRows, identity: RowIdentity, waiver: pl.Series, known: pl.LazyFrame | None) -> pl.DataFrame:
    """Each row's key, copies and status: excepted, else known, else new. `position` is its key's in `known`."""
    values = rows.values
    if not values.height:
        return pl.DataFrame(schema=_MARKS)
    weighted = identity.weighted and WEIGHT in values.columns
    keys = make_keys(values, rows.kinds, identity.columns)
    marks = pl.DataFrame([keys, waiver.alias("waiver")]).with_columns(
        copies=values[WEIGHT].cast(pl.Int64, strict=False).fill_null(1) if weighted else pl.lit(1, pl.Int64)
    )
    excepted = pl.col("waiver").is_not_null()
    if known is None:
        marks = marks.with_columns(first_seen=pl.lit(None, MOMENT), position=pl.lit(None, pl.UInt32))
        is_known = pl.lit(False)
    else:
        positions = _positions(keys, known.select("row_key").collect().to_series())
        marks = marks.hstack([positions, *known.select("first_seen", allowed="copies").collect()[positions]])
        used = pl.when(excepted).then(0).otherwise("copies")
        if (found := positions.drop_nulls()).n_unique() < len(found):
            # A weight is all known or all new. Of plain copies, as many are known as were accepted.
            used = (used.sum() if weighted else used.cum_sum()).over("position")
        is_known = (used <= pl.col("allowed")) & (pl.col("row_key") != null_key(identity.columns))
    new, old, waived = (pl.lit(s.value, ROW_STATUS) for s in (RowStatus.NEW, RowStatus.KNOWN, RowStatus.EXCEPTED))
    status = pl.when(excepted).then(waived).when(is_known).then(old).otherwise(new)
    return marks.with_columns(row_status=status).select(_MARKS.names())


def _positions(keys: pl.Series, known: pl.Series) -> pl.Series:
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
