"""Tests whose rows are bad values, or values that are there more than once."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from runner.errors import TooManyRows
from runner.evidence.extra_query import Disagreement, ExtraQuery
from runner.evidence.records import (
    add_wanted,
    each_copy,
    group_columns,
    identify,
    record_key,
    without_case,
    without_key_advice,
)
from runner.evidence.watched import watch, watch_latest_copy
from runner.model.findings import Finding, notice
from runner.model.project import DataTest
from runner.model.rows import MOST_RECORDS, WEIGHT, FailingRows, Guarantee, Meaning, Shape, ValueKind
from runner.sql.comparisons import Comparison
from runner.sql.grain import GroupBy
from runner.text.phrases import listed

# More excepted values than this are fetched with the others, as the SQL that names them would be too long.
_MOST_LEFT_OUT = 5_000
_UNCOUNTED = "Its rows do not say how many records have each value. Add `count(*) as n_records`."


def duplicates(extra: ExtraQuery, grouping: GroupBy, comparison: Comparison) -> FailingRows | None:
    """Each value with its number of copies. None if the rows can't say that under the usual name."""
    count = extra.outline.column_with(comparison.left)
    if (extra.has(WEIGHT) and count != WEIGHT) or not (count or extra.can_add):
        return None
    groups = group_columns(extra, grouping.terms)
    if not all(groups):
        return None
    if count is None:
        extra.add_carried(extra.outline.rewrite.carry(comparison.left), WEIGHT)
    with_times = watch_latest_copy(extra, grouping.block)
    rows, key = without_case(extra, with_times(extra.fetch()), [name for found in groups for name in found])
    meaning = Meaning(Shape.VALUES, key, table=_table_name(grouping), weighted=True)
    return extra.finish(_with_weight(rows, count), meaning)


def values(extra: ExtraQuery, grouping: GroupBy) -> tuple[FailingRows, tuple[Finding, ...]]:
    """One row for each record that has a bad value. Where those can't be had, each value with their number."""
    outline, below = extra.outline, grouping.below
    by_value = identify(extra, outline.grain)
    if not by_value.key:
        return extra.finish(extra.rows, Meaning(Shape.CONSTANT)), ()
    key, table = by_value.key, _table_name(grouping)
    count = next((name for name in outline.columns if outline.counts_rows_of(name, grouping.block)), None)
    if count is None and extra.can_add:
        count = extra.free_name(WEIGHT, "table")
        extra.add_carried(outline.rewrite.count(grouping.block), count)
    counted = extra.fetch()
    weighted = count is not None and (count == WEIGHT or not extra.has(WEIGHT))
    blind_spot = without_key_advice(below.tables[0][0], key) if below.tables else _by_count(key)
    summary = Meaning(Shape.VALUES, key, table=table, weighted=weighted, blind_spot=blind_spot)
    uncounted = replace(summary, guarantee=Guarantee.NONE, blind_spot=_UNCOUNTED)
    rows = extra.finish(_with_weight(counted, count), summary) if weighted else extra.finish(counted, uncounted)
    if count is None or not extra.can_add or not below.is_of_records:
        return rows, ()
    keys = [record_key(extra, family, below) for family in below.tables]
    if not (add_wanted(extra, below) or any(keys)):
        return rows, ()
    with_watched = watch(extra, below) if all(keys) else lambda rows: rows
    try:
        expanded = (
            extra.fetch() if extra.asked else _with_records(extra, counted, key, count, extra.context.excepted(rows))
        )
    except TooManyRows:
        why = "have its values, so they are known by value and count. Fix some, or write an exception for a value."
        too_many = replace(rows, meaning=replace(rows.meaning, blind_spot=_by_count(key) if weighted else _UNCOUNTED))
        return too_many, (too_many_records(extra.context.test, why),)
    record_columns = set(extra.context.test.meta.primary_key) or {name for found in keys for _, name in found}
    if not extra.context.as_format_2 and record_columns <= set(key):  # so each record is one copy of its value
        rows = replace(with_watched(expanded), dbt_rows=counted.values.height)
        return extra.finish(rows, replace(summary, weighted=False)), ()
    meaning = Meaning(
        Shape.VALUES,
        tuple(dict.fromkeys((*key, *(name for found in keys for _, name in found)))),
        names_records=all(keys),
        record_key=tuple(keys[0]),
        table=table,
        value_columns=key,
        blind_spot=None if all(keys) else without_key_advice(below.tables[keys.index([])][0], key),
    )
    return extra.finish(with_watched(expanded), meaning), ()


def too_many_records(test: DataTest, what: str) -> Finding:
    return notice("too_many_records", f"{test.name}: more than {MOST_RECORDS:,} records {what}", test.file)


def _with_records(
    extra: ExtraQuery, rows: FailingRows, key: tuple[str, ...], count: str, excepted: pl.Series
) -> FailingRows:
    """Joins each value that no exception covers to its records."""
    copies = pl.col(count).cast(pl.Int64)
    # A row without a count is a value that the table lacks, from the other side of a full join.
    is_left = excepted | rows.values[count].is_null()
    covered, open_ = rows.values.filter(is_left), rows.values.filter(~is_left)
    if open_.select(copies.sum()).item() > MOST_RECORDS:
        raise TooManyRows
    but_for = covered.select(key) if 0 < covered.height <= _MOST_LEFT_OUT else None
    found = extra.read(MOST_RECORDS + covered.height, but_for)
    added = [name for name in found.values.columns if name not in rows.kinds]
    # A key that is not unique after all makes a group of several records.
    each_record = each_copy(found.values, count).select(*key, *added)
    joined = open_.join(each_record, on=key, nulls_equal=True, maintain_order="left")
    agreed = joined.group_by(key).agg((copies == pl.len()).all().alias(count))[count]
    if len(agreed) != open_.height or not agreed.all():
        raise Disagreement("it gave other numbers of records than dbt had")
    every = pl.concat([joined, covered], how="diagonal")
    return FailingRows(every, {**found.kinds, **rows.kinds}, unreadable={**found.unreadable, **rows.unreadable})


def _with_weight(rows: FailingRows, count: str | None) -> FailingRows:
    values = rows.values.with_columns(pl.col(count or WEIGHT).fill_null("1").alias(WEIGHT))
    return replace(rows, values=values, kinds={**rows.kinds, WEIGHT: ValueKind.INTEGER})


def _table_name(grouping: GroupBy) -> str | None:
    tables = grouping.below.tables
    return tables[0][0].table.name if len(tables) == 1 and tables[0][0].table else None


def _by_count(key: tuple[str, ...]) -> str:
    return (
        f"Its rows are known by {listed(key)} and their number of records: "
        "a record that gets the value of one that was fixed is not seen."
    )
