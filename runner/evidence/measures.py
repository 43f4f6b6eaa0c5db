"""Tests that judge a number, for the whole table or for each group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.evidence import gaps
from runner.evidence.draft import Draft
from runner.evidence.gaps import Side
from runner.evidence.records import add_wanted, identify
from runner.evidence.words import expected, said
from runner.model.rows import MEASURE, FailingRows, Meaning, Shape, ValueKind
from runner.sql.blocks import Term
from runner.sql.comparisons import CHANGED, IS_NULL, Comparison, mean_of_peers, number_of
from runner.sql.expression_info import info_of
from runner.sql.fail_calc import Share, Worse
from runner.sql.measure_labels import words_around
from runner.sql.outline import branch_of, number_of_branch

_UNSEEN = "Its rows do not hold the number that it judges, so a group that gets worse is not seen."
_HASHED = "Its number is personal, so only a hash of it is kept: any change is new, even one for the better."
Sides = Callable[[Term], Side]


@dataclass(frozen=True)
class _Reading:
    gaps: list[pl.Expr]
    words: pl.Expr  # null where this is not why the row fails
    terms: Sequence[Term] = ()  # those that the gaps are made of


@dataclass(frozen=True)
class _Gauge:
    """The terms to fetch for one condition, and how to read them."""

    terms: list[Term]
    read: Callable[[Sides], _Reading]


def measure(draft: Draft, comparisons: Sequence[Comparison], shares: Sequence[Share]) -> FailingRows:
    """Each group with its gaps to passing."""
    outline = draft.outline
    meaning = identify(draft, outline.grain)
    by_clock = any(comparison.is_by_clock for comparison in comparisons)
    # A label that grades the number changes as it gets better, and the gaps show when it gets worse.
    grades = [name for name in outline.labels if comparisons and outline.infos[name].aggregates]
    key = tuple(name for name in meaning.key or () if name not in grades and not outline.is_written_number)
    meaning = replace(
        meaning, shape=Shape.MEASURE, key=key, by_clock=by_clock, table=meaning.table or outline.table_name
    )
    if not shares and all(comparison.is_yes_or_no for comparison in comparisons):
        return by_numbers(draft, meaning)
    gauges = [*(_of_comparison(draft, each) for each in comparisons), *(_of_share(draft, share) for share in shares)]
    gauges = [_within_branch(draft, gauge) for gauge in gauges]
    columns = {term: draft.working_column(term) for gauge in gauges for term in gauge.terms if number_of(term) is None}
    needs_sql = any(info.clock and info.reads_data for info in map(info_of, columns))
    if not all(columns.values()) or (needs_sql and not draft.can_add):
        return by_numbers(draft, meaning, instead_of_gaps=True)
    if meaning.names_records:
        add_wanted(draft, outline.grain)
    rows = draft.fetch()

    def side(term: Term) -> Side:
        if name := columns.get(term):
            return Side(pl.col(name), rows.kinds[name], draft.is_private(term))
        return Side(pl.lit(repr(number_of(term))), ValueKind.NUMBER)

    if shares and all(share.zero_passes for share in shares):
        counts = pl.any_horizontal(side(share.term).number.fill_null(0) != 0 for share in shares)
        rows = replace(rows, values=rows.values.filter(counts))
    return _finish(draft, rows, meaning, [replace(gauge.read(side), terms=gauge.terms) for gauge in gauges])


def by_numbers(draft: Draft, meaning: Meaning, instead_of_gaps: bool = False) -> FailingRows:
    """Where no gap can be found, any change in the numbers that the rows hold is worse."""
    rows, outline = draft.fetch(), draft.outline
    numbers = [name for name in outline.numbers if name not in outline.unsteady and name not in (meaning.key or ())]
    if not numbers:
        unseen = replace(meaning, shape=Shape.ROWS, blind_spot=_UNSEEN)
        return draft.finish(rows, unseen if set(meaning.key or ()) - set(outline.labels) else Meaning(Shape.CONSTANT))
    # Three extra gaps make these unlike any that were accepted while extra SQL worked, so none is taken for known.
    readings = [_Reading([pl.lit(gaps.FLAG)] * 3, pl.lit(None, pl.String))] if instead_of_gaps else []
    for name in numbers:
        terms = outline.columns[name]
        side = Side(pl.col(name), rows.kinds[name], draft.is_private(*terms))
        if outline.is_two_way_difference:
            reading = _difference(side, name, [each for each in meaning.key or () if each not in outline.labels])
        else:
            reading = _Reading(gaps.changed(side), said(side, (f"{name} is ", "")))
        readings.append(replace(reading, terms=terms))
    return _finish(draft, rows, meaning, readings)


def _difference(side: Side, name: str, group: Sequence[str]) -> _Reading:
    """A group that both sides have is in two rows, and one that only one side has is in one."""
    if side.kind is ValueKind.TEXT:
        return _Reading(gaps.changed(side), pl.lit(f"{name} differs"))
    number, by = side.number, [pl.col(each) for each in group] or [pl.lit(1)]
    gap = pl.when(pl.len() > 1).then(number.max() - number.min()).otherwise(number.abs().max()).over(by)
    return _Reading([gap], said(Side(gap.cast(pl.String), ValueKind.NUMBER, side.private), (f"{name} differs by ", "")))


def _finish(draft: Draft, rows: FailingRows, meaning: Meaning, readings: Sequence[_Reading]) -> FailingRows:
    name = draft.free_name(MEASURE, "test")
    phrases = pl.concat_list(reading.words for reading in readings).list.drop_nulls().list.unique(maintain_order=True)
    words = phrases.list.join(". ").replace("", "out of bounds")
    stored: list[pl.Expr] = []
    for reading in readings:
        # With the test's bound, the gap of `max(salary)` would tell the highest salary.
        if draft.quotes_a_person(*reading.terms):
            stored += [part for gap in reading.gaps for part in gaps.hashed(gap, draft.inquiry.hash)]
            meaning = replace(meaning, blind_spot=meaning.blind_spot or _HASHED)
        else:
            stored += reading.gaps
    # Adding zero turns -0.0 into 0.0.
    widths = pl.concat_list(gap.cast(pl.Float64) + 0.0 for gap in stored)
    widths_of_rows = rows.values.with_columns(widths.alias(name))[name].alias("gaps")
    values = rows.values.with_columns(words.alias(name))
    rows = replace(rows, values=values, kinds={**rows.kinds, name: ValueKind.TEXT}, gaps=widths_of_rows)
    return draft.finish(rows, meaning)


def _of_comparison(draft: Draft, comparison: Comparison) -> _Gauge:
    left, sign, right = comparison.left, comparison.sign, comparison.right
    around = words_around(left, draft.outline.dialect)
    if sign == CHANGED:
        return _Gauge([left], lambda side: _Reading(gaps.changed(side(left)), said(side(left), around)))
    if right is None:

        def read_null(side: Sides) -> _Reading:
            holds = side(left).text.is_null() == (sign == IS_NULL)
            return _Reading([gaps.flag(holds)], pl.when(holds & (sign == IS_NULL)).then(said(side(left), around)))

        return _Gauge([left], read_null)
    terms, widths = _widths(draft, comparison, right)

    def read(side: Sides) -> _Reading:
        ours, bound = side(left), side(right)
        words = said(ours, around) + expected(ours, sign, bound)
        return _Reading(widths(side), pl.when(gaps.fails(ours, sign, bound)).then(words))

    return _Gauge([left, right, *terms], read)


def _widths(draft: Draft, comparison: Comparison, right: Term) -> tuple[list[Term], Callable[[Sides], list[pl.Expr]]]:
    """A bound that moves with the clock, or with the other groups, is no part of the gap."""
    left, sign = comparison.left, comparison.sign
    if peers := mean_of_peers(comparison):
        own, mean = peers

        def from_peers(side: Sides) -> list[pl.Expr]:
            value, is_high = side(own).number, side(own).number > side(mean).number
            return [gaps.flag(is_high), gaps.flag(~is_high), pl.when(is_high).then(value).otherwise(-value)]

        return [own, mean], from_peers
    if not comparison.is_by_clock:
        return [], lambda side: gaps.between(side(left), sign, side(right))
    ways = [(term, way) for term, way in ((left, 1), (right, -1)) if info_of(term).reads_data]
    if draft.can_add:
        ways = [(draft.outline.rewrite.with_clock_stopped(t) if info_of(t).clock else t, way) for t, way in ways]

    def from_data(side: Sides) -> list[pl.Expr]:
        over = pl.sum_horizontal((side(term).number * way for term, way in ways), ignore_nulls=False)
        turned = [over] if ">" in sign else [-over] if "<" in sign else [over, -over]
        return [gap for value in turned for gap in gaps.one_way(value, gaps.fails(side(left), sign, side(right)))]

    return [term for term, _ in ways], from_data


def _of_share(draft: Draft, share: Share) -> _Gauge:
    def read(side: Sides) -> _Reading:
        ours = side(share.term)
        value = ours.number
        widths = {
            Worse.FURTHER_FROM_ZERO: [value.clip(0), (-value).clip(0)],
            Worse.LARGER: [value, (-value).clip(0)],
            Worse.SMALLER: [-value],
            Worse.ANY: gaps.changed(ours),
        }[share.worse]
        words = said(ours, words_around(share.term, draft.outline.dialect))
        return _Reading(widths, words + "; 0 expected" if share.worse is Worse.FURTHER_FROM_ZERO else words)

    return _Gauge([share.term], read)


def _within_branch(draft: Draft, gauge: _Gauge) -> _Gauge:
    """A condition in one branch of a union says nothing of the other branches' rows."""
    branch, branches = branch_of(gauge.terms[0]), draft.outline.grain.branches
    if branch is None or branch not in branches:
        return gauge
    number = number_of_branch(branch, branches)

    def read(side: Sides) -> _Reading:
        inside, reading = side(number).text.is_not_null(), gauge.read(side)
        return _Reading(
            [pl.when(inside).then(gap).otherwise(0.0) for gap in reading.gaps], pl.when(inside).then(reading.words)
        )

    return _Gauge([*gauge.terms, number], read)
