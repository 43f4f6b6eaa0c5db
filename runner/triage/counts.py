"""Counts a test's rows in dbt's unit, and in records."""

from __future__ import annotations

import polars as pl

from runner.identity.keys import narrowed_keys, stored_keys
from runner.model.enums import RowStatus
from runner.model.result import RowCounts
from runner.model.rows import FailingRows, Hash, RowIdentity, Shape


def count_rows(
    rows: FailingRows, identity: RowIdentity, marks: pl.DataFrame, lowered: pl.DataFrame, hasher: Hash | None
) -> tuple[RowCounts, RowCounts | None]:
    """dbt's rows, and the records where those are values. `lowered` holds the known keys that have fewer copies."""
    fewer = int((lowered["had"] - lowered["keep"]).sum())
    gone = lowered.filter(pl.col("keep") == 0)
    fixed = gone.height if identity.weighted else fewer
    if identity.value_columns:  # a value is fixed once no record has it
        values = gone.select(narrowed_keys(pl.col("row_key"), identity.value_columns).unique()).to_series()
        failing = stored_keys(rows, identity.value_columns, identity.hashed, hasher) if marks.height else values.clear()
        fixed = int((~values.is_in(failing.implode())).sum())
    each = marks.select("row_status").with_columns(count=1)
    if rows.dbt_rows is not None:
        # dbt's rows stand for the records in no way that we can follow, so as many of them as can be are new.
        records = _tally(each, fewer)
        new = min(rows.dbt_rows, records.new)
        known = min(rows.dbt_rows - new, records.known) if records.excepted else rows.dbt_rows - new
        return RowCounts(rows.dbt_rows, rows.dbt_rows - new - known, known, new, fixed), records
    if rows.meaning.value_columns and marks.height:
        # A value is new if any of its records is, and excepted only if all are.
        by_value = marks.group_by(rows.values.select(pl.struct(rows.meaning.value_columns)).to_series().alias("value"))
        return _tally(by_value.agg(pl.col("row_status").min()).with_columns(count=1), fixed), _tally(each, fewer)
    if identity.value_columns or (rows.meaning.shape is Shape.VALUES and identity.weighted):
        return _tally(each, fixed), _tally(marks.select("row_status", count="copies"), fewer)
    return _tally(each, fixed), None


def _tally(counted: pl.DataFrame, fixed: int) -> RowCounts:
    sums = dict(counted.group_by("row_status").agg(pl.col("count").sum()).iter_rows())
    return RowCounts(
        sum(sums.values()), **{status.value: sums.get(status.value, 0) for status in RowStatus}, fixed=fixed
    )
