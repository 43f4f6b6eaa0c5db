"""Finds the new rows of a test that are a fault which was accepted upstream, seen again.

accepted on stg_orders:  id=7 breaks `total != subtotal + tax`
orders:  select id as order_id, total * 100 as cents, status from stg_orders

order_id=7 breaks `cents % 5 != 0`     followed
order_id=7 breaks `status is null`     new: `status` does not come from the accepted columns
order_id=8 breaks `cents % 5 != 0`     new: another record
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from runner.identity.keys import key_fields
from runner.model.project import DataTest, Table
from runner.model.rows import COUNTED_OR_BETTER, Meaning, RowIdentity, Watched, condition_parts
from runner.sql.lineage import ANY, Origin
from runner.sql.model_lineage import ModelLineage
from runner.triage.known_rows import IS_NEW

_BROKEN = r'"[^"|]*\|[^"|]*\|[^"|]*":\d'
_TERMS = ("accepted_by", "reason", "until")


@dataclass(frozen=True)
class TestedColumns:
    """Where a test's rows get their record's key and their watched values from, by the names that the rows use."""

    key: Mapping[str, Origin]
    watched: Mapping[str, frozenset[Origin]]
    # The fault is that the key is repeated.
    is_duplicate: bool = False


def tested_columns(test: DataTest, meaning: Meaning, identity: RowIdentity) -> TestedColumns | None:
    """None unless each row is a record with its table's key, or a repeated value of one column."""
    if meaning.guarantee not in COUNTED_OR_BETTER or identity.measured:
        return None
    if (test.generic or "").removeprefix("dbt.") == "unique" and test.table and identity.columns == (test.column,):
        return TestedColumns({name: Origin(test.table.unique_id, name) for name in identity.columns}, {}, True)
    tables: list[Table] = [table for table in test.tables if table.name == (meaning.table or test.table_name)]
    key = {ours: Origin(table.unique_id, theirs) for table in tables for theirs, ours in meaning.record_key}
    origins = meaning.watched_origins
    watched = {name: frozenset(Origin(*each[1:]) for each in origins if each[0] == name) for name, *_ in origins}
    is_keyed = len(tables) == 1 and key and key.keys() <= set(identity.columns)
    return TestedColumns(key, watched) if is_keyed and watched else None


def followed_keys(
    accepted: pl.DataFrame,
    theirs: TestedColumns,
    marks: pl.DataFrame,
    watched: Watched | None,
    ours: TestedColumns,
    lineage: ModelLineage,
    between: frozenset[str],
) -> pl.DataFrame:
    """The `row_key` of each of our new rows that an `accepted` row explains, with that row's terms.

    `between` are the models from the upstream table, which is not among them, down to ours.
    """
    nothing = accepted.select("row_key", *_TERMS).clear()
    originals = {name: lineage.originals(origin, between) for name, origin in ours.key.items()}
    same = {name: other for name in ours.key for other, origin in theirs.key.items() if origin in originals[name]}
    if ours.is_duplicate != theirs.is_duplicate or not len(ours.key) == len(theirs.key) == len({*same.values()}):
        return nothing
    rows = marks.with_row_index("at").filter(IS_NEW).with_columns(pl.sum("copies").over("row_key"))
    pairs = rows.select("at", "row_key", "copies", "watched", record=_record(list(same))).join(
        accepted.select("copies", "watched", *_TERMS, record=_record(list(same.values()))), on="record", suffix="_up"
    )
    pairs = pairs.filter(pl.col("copies") <= pl.col("copies_up"))
    if not ours.is_duplicate:
        broken = pl.col("watched_up").str.split('"broken":').list.last().str.extract_all(_BROKEN).list.join("\n")
        groups = pairs.drop_nulls("watched_up").group_by(broken.alias("broken")) if watched else ()
        explained = (
            _with_the_same_fault(group, _columns_of(str(names), theirs), watched, ours, lineage, between)
            for (names,), group in groups
            if watched
        )
        pairs = pl.concat([pairs.clear(), *explained])
    # A key is accepted whole, so each of its rows must be explained.
    left = rows.filter(~pl.col("at").is_in(pairs["at"].implode()))
    return pairs.join(left, on="row_key", how="anti").select(nothing.columns).unique("row_key")


def _record(columns: list[str]) -> pl.Expr:
    """A key's values in this order. A null makes it null, and so equal to none."""
    fields = key_fields(pl.col("row_key"), columns).struct
    return pl.concat_str((fields.field(name) for name in columns), separator="\x1f")


def _columns_of(broken: str, theirs: TestedColumns) -> dict[str, frozenset[Origin]]:
    """The watched columns of the conditions that a row broke, or all of them if those were not stored."""
    parts = filter(None, (condition_parts(line.split('"')[1]) for line in broken.splitlines()))
    names = {name for sides, _, _ in parts for side in sides for name in side if name}
    return {name: origins for name, origins in theirs.watched.items() if name in names or not names}


def _with_the_same_fault(
    pairs: pl.DataFrame,
    faulty: Mapping[str, frozenset[Origin]],
    watched: Watched,
    ours: TestedColumns,
    lineage: ModelLineage,
    between: frozenset[str],
) -> pl.DataFrame:
    """Those in which every broken condition reads a column derived from a `faulty` one, and no copy of one differs."""
    sources = frozenset[Origin]().union(*faulty.values())

    def is_derived(origin: Origin) -> bool:
        # A whole row, or a model that can't be read, only may hold the column.
        ancestors = lineage.ancestors([origin], lambda c: c if c.relation in between and c.column != ANY else None)
        return not sources.isdisjoint(ancestors)

    derived = {name for name, origins in ours.watched.items() if all(map(is_derived, origins))}
    judged = {name for condition in watched.conditions for name in condition.columns}
    if not derived or not set(watched.values.columns) <= judged | derived:
        return pairs.clear()
    unexplained = (each.gap.gather(pairs["at"]) for each in watched.conditions if derived.isdisjoint(each.columns))
    copies = (
        _value("watched", name).eq_missing(_value("watched_up", other))
        for name in derived
        for other, origins in faulty.items()
        if all(origins.intersection(lineage.originals(origin, between)) for origin in ours.watched[name])
    )
    return pairs.filter(True, *(gap.is_null() for gap in unexplained), *copies)


def _value(stored: str, name: str) -> pl.Expr:
    line = pl.col(stored).str.split("\n").list.first()
    return line.str.json_decode(pl.Struct({"values": pl.Struct({name: pl.String})})).struct[0].struct[0]
