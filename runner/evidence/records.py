"""Finds the columns that tell one row from another: tables' keys, groups and labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from runner.evidence.extra_query import Disagreement, ExtraQuery
from runner.evidence.watched import watch
from runner.identity.forms import duplicates
from runner.identity.forms.records import copy_numbers
from runner.model.connection import Reader
from runner.model.rows import MOST_RECORDS, WEIGHT, FailingRows, Guarantee, Meaning, Shape, ValueKind
from runner.sql.blocks import Source, Term
from runner.sql.expression_info import info_of
from runner.sql.grain import Family, Grain, lies_in
from runner.sql.outline import column_of, number_of_branch
from runner.sql.rewrite import PREFIX, AtGroups
from runner.sql.table_selects import column_named
from runner.text.phrases import listed

# Which branch of a union a row is from, where the test has no label of its own for that.
RULE = "rule"


def records(extra: ExtraQuery) -> FailingRows:
    """One row for each of dbt's, known by the record that it is of."""
    outline = extra.outline
    meaning = identify(extra, outline.grain)
    if not meaning.key:
        return extra.finish(extra.rows, Meaning(Shape.CONSTANT))
    if extra.can_add and not extra.context.as_format_2 and (by_value := _settle_ties(extra, meaning)):
        return by_value
    add_wanted(extra, outline.grain)
    if not meaning.names_records:
        moved = (name for name in outline.columns if outline.depends_on_other_rows(name) and name not in meaning.key)
        meaning = replace(meaning, unsteady=tuple(moved))
    weighted = WEIGHT in outline.columns and any(
        outline.counts_rows_of(WEIGHT, each.block) for each in outline.own_groupings
    )
    shape = Shape.RECORDS if outline.grain.tables else Shape.ROWS
    count = _count_behind_key(extra)
    with_watched = watch(extra, outline.grain)
    fetched = _each_record(extra, count, weighted) if count else extra.fetch()
    rows = extra.finish(with_watched(fetched), replace(meaning, shape=shape, weighted=weighted))
    is_whole_row = set(meaning.key or ()) == set(rows.kinds) - set(rows.meaning.unsteady)
    return (
        replace(rows, meaning=replace(rows.meaning, key=None)) if is_whole_row and not meaning.names_records else rows
    )


def _count_behind_key(extra: ExtraQuery) -> str | None:
    """Adds a count to a `group by` of a table's key, since a declared key may not be unique. Returns its column."""
    outline, grain = extra.outline, extra.outline.grain
    if extra.context.as_format_2 or not (extra.can_add and len(outline.own_groupings) == 1 and grain.tables):
        return None
    block = outline.own_groupings[0].block
    is_plain = not (outline.own_groupings[0].merges_rows or grain.branches or outline.has_window_above(block))
    return outline.rewrite.count(block) if is_plain else None


def _each_record(extra: ExtraQuery, count: str, is_weighted: bool) -> FailingRows:
    rows, own = extra.read(), extra.rows.values.height
    if not is_weighted:
        rows = replace(rows, values=each_copy(rows.values, count))
    if rows.values.height < own and not extra.asked:
        raise Disagreement(f"it gave {rows.values.height:,} rows where dbt had {own:,}")
    return replace(rows, dbt_rows=own) if rows.values.height > own else rows


def each_copy(values: pl.DataFrame, count: str) -> pl.DataFrame:
    """Each row as many times as its column `count` says."""
    places = pl.int_range(pl.len()).repeat_by(pl.col(count).cast(pl.Int64)).explode().drop_nulls()
    return values.select(pl.all().gather(places))


def once_for_each_record(extra: ExtraQuery, reader: Reader, values: pl.DataFrame) -> pl.DataFrame:
    """Each row once more for every further record of its table that has its key, whether or not that one fails."""
    outline, count = extra.outline, f"{PREFIX}count"
    copies = pl.repeat(1, values.height, dtype=pl.Int64, eager=True)
    for family in (each for each in outline.grain.tables if not outline.selects_whole(each[0])):
        key = record_key(extra, family, outline.grain)
        if key and len(key) == len(dict(key)) == len({column for _, column in key}):
            ours, theirs = [column for _, column in key], [column_named(name, outline.query) for name, _ in key]
            repeats = reader.read(outline.rewrite.sql_for_repeats(family[0], theirs), MOST_RECORDS).values
            repeats.columns = [*ours, count]
            found = values.select(ours).join(repeats, on=ours, how="left", nulls_equal=True, maintain_order="left")
            copies += found[count].cast(pl.Int64).fill_null(1) - 1
    return each_copy(values.with_columns(copies.alias(count)), count).drop(count)


def _settle_ties(extra: ExtraQuery, meaning: Meaning) -> FailingRows | None:
    """For `row_number() > 1`: which copy gets number 1 is arbitrary, so the table's key is added to the order.

    Without a key, it returns the rows keyed by the partition's values, so that only their number is compared.
    """
    outline, windows = extra.outline, copy_numbers(extra.outline)
    key = [term for family in outline.grain.tables for source in family for term in outline.key_of(source)]
    for window in windows:
        outline.rewrite.break_ties(window, [term for term in key if window.block in term.block.ancestors])
    if meaning.names_records or len(windows) != 1 or outline.grain.branches or outline.own_groupings:
        return None
    groups = group_columns(extra, [windows[0].part(node) for node in windows[0].node.args.get("partition_by") or ()])
    if not groups or not all(groups):
        return None
    add_wanted(extra, outline.grain)
    rows, columns = without_case(extra, extra.fetch(), [name for found in groups for name in found])
    return extra.finish(rows, Meaning(Shape.ROWS, columns, table=meaning.table, blind_spot=duplicates.BLIND_SPOT))


def without_case(extra: ExtraQuery, rows: FailingRows, key: Sequence[str]) -> tuple[FailingRows, tuple[str, ...]]:
    """A group of `citext` values may show any of their spellings, so the key uses a lower-case copy of the column."""
    names = {
        name: f"{name}_lower" for name in key if not extra.context.as_format_2 and "citext" in rows.types.get(name, "")
    }
    extra.add_private(new for name, new in names.items() if extra.is_personal(name))
    values = rows.values.with_columns(pl.col(name).str.to_lowercase().alias(new) for name, new in names.items())
    rows = replace(rows, values=values, kinds={**rows.kinds, **dict.fromkeys(names.values(), ValueKind.TEXT)})
    return rows, tuple(dict.fromkeys(names.get(name, name) for name in key))


def identify(extra: ExtraQuery, grain: Grain) -> Meaning:
    """Asks for the columns that tell the rows of a grain apart. The key is empty if nothing does."""
    keys = [record_key(extra, family, grain) for family in grain.tables]
    key = [name for found in keys for _, name in found]
    blind_spots = []
    keyed = [source for family, found in zip(grain.tables, keys, strict=True) if found for source in family]
    for family in (family for family in grain.tables if family[0] not in keyed):
        columns, blind_spot = _without_key(extra, family, grain, keyed)
        key += columns
        blind_spots += [blind_spot] if blind_spot else []
    groups = group_columns(extra, grain.terms)
    key += [name for found in groups for name in found]
    if not all(groups):
        blind_spots.append("Its rows do not say which group each is of, so one can take another's place.")
    if key or not (grain.tables or grain.terms):
        key += extra.outline.labels
        if not grain.set_operations and not extra.outline.branches_differ():
            rule = _rule(extra, grain)
            key += rule
            blind_spots += [] if rule else ["Its rows do not say which of its selects each is from. Give each a label."]
    first = grain.tables[0][0].table if grain.tables else None
    is_one_table = first is not None and (len(grain.tables) == 1 or not grain.branches)
    return Meaning(
        key=tuple(dict.fromkeys(key)),
        names_records=bool(keys and (all(keys) if grain.branches else keys[0])),
        record_key=tuple(keys[0]) if is_one_table and len(keys[0]) == len(dict(keys[0])) else (),
        table=first.name if first and is_one_table else None,
        blind_spot=" ".join(blind_spots) or None,
        guarantee=None if all(groups) else Guarantee.NONE,
    )


def record_key(extra: ExtraQuery, family: Family, grain: Grain) -> list[tuple[str, str]]:
    """Each column of a table's key with the column of the rows that holds it. Empty if there is none to be had."""
    table = family[0].table
    if table is None or not all(map(extra.outline.key_of, family)):
        return []
    found = [(name, _table_column(extra, family, name, grain)) for name in table.primary_key]
    return [(name, column) for name, columns in found for column in columns] if all(each for _, each in found) else []


def group_columns(extra: ExtraQuery, terms: Sequence[Term]) -> list[list[str]]:
    """For each term, the columns that hold it. None do if it comes from the clock, or can't be had."""
    found = []
    for term in terms:
        info = info_of(term)
        name = min((name for _, name in info.columns), default="value")
        found.append([] if info.is_unsteady else extra.key_columns([term], name, "group", AtGroups.PASS))
    return found


def add_wanted(extra: ExtraQuery, grain: Grain) -> list[str]:
    """Carries the columns that the project names and the test does not select, from the first table that has each."""
    if not extra.can_add or grain.numberings:
        return []
    added = []
    for family in (
        family for family in grain.tables if family[0].is_table and not extra.outline.selects_whole(family[0])
    ):
        lacking = [name for name in sorted(extra.context.wanted) if not extra.has(name)]
        columns = extra.columns_of(family[0]) if lacking else []
        for name in (name for name in lacking if columns is None or name in columns):
            terms = [column_of(source, name) for source in family]
            added.append(extra.add(terms, name, _name_of(family[0]), AtGroups.SPLIT))
    return added


def without_key_advice(source: Source, columns: Sequence[str]) -> str:
    """What is missed when rows are known by their values alone."""
    name = _name_of(source)
    cause = f"The rows lack the key of {name}" if source.table and source.table.primary_key else f"{name} has no key"
    step = "" if source.table is None or source.table.primary_key else f" Give {name} a meta.primary_key."
    return (
        f"{cause}, so they are known by {listed(columns) or 'their number'} alone: "
        f"a record that fails in the same way as one that was fixed is not seen.{step}"
    )


def _without_key(
    extra: ExtraQuery, family: Family, grain: Grain, keyed: Sequence[Source]
) -> tuple[list[str], str | None]:
    """The values that the test selects stand in for a key. If it selects none, the whole record does."""
    outline, source = extra.outline, family[0]
    steady = [
        name
        for name, info in outline.infos.items()
        if name not in outline.unsteady and not outline.depends_on_other_rows(name)
        if not (keyed and info.columns and all(table in keyed for table, _ in info.columns))
    ]
    values = [name for name in steady if outline.holds_a_value(name)]
    if all(map(outline.selects_whole, family)):
        return steady, None
    if values:
        return steady, without_key_advice(source, values) if source.is_table else None
    if not (extra.can_add and source.is_table):
        return [], without_key_advice(source, ())
    columns = extra.columns_of(source)
    if columns is None:  # no rows, so nothing was asked
        return steady, None
    return [*steady, *(column for name in columns for column in _table_column(extra, family, name, grain))], None


def _table_column(extra: ExtraQuery, family: Family, name: str, grain: Grain) -> list[str]:
    terms = [column_of(source, name) for source in family]
    windows = [
        (window, term)
        for window in grain.numberings
        for term in terms
        if any(lies_in(term, s) for s in window.block.sources)
    ]
    for window, term in windows if extra.can_add else ():
        extra.outline.rewrite.break_ties(window, [term])
    return extra.key_columns(terms, name, _name_of(family[0]), AtGroups.PICK if windows else AtGroups.SPLIT)


def _rule(extra: ExtraQuery, grain: Grain) -> list[str]:
    terms = [number_of_branch(branch, grain.branches) for branch in reversed(grain.branches)]
    return [extra.add(terms, RULE, "test", AtGroups.PASS)] if extra.can_add else []


def _name_of(source: Source) -> str:
    return source.table.name if source.table else source.node.name or source.name or "a source"
