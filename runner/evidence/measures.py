"""Tests that judge a number, for the whole table or for each group."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from runner.evidence import gaps
from runner.evidence.extra_query import ExtraQuery
from runner.evidence.gaps import Side
from runner.evidence.records import add_wanted, identify
from runner.evidence.words import expected, said
from runner.identity.forms.clauses import NUMBER_IS_HIDDEN
from runner.model.rows import MEASURE, FailingRows, Guarantee, Meaning, Shape, ValueKind
from runner.sql.blocks import Term
from runner.sql.comparisons import CHANGED, IS_NULL, Comparison, mean_of_peers, number_of, written_value
from runner.sql.expression_info import info_of
from runner.sql.fail_calc import Contribution, Worse
from runner.sql.measure_labels import words_around
from runner.sql.outline import branch_of, number_of_branch

_HASHED = "Its number is personal, so only a hash of it is kept: any change is new, even one for the better."
_EXACT_TYPE = re.compile(r"(big)?(numeric|decimal)|number|money")
_MOST_BRANCHES = 20
Sides = Callable[[Term], Side]


@dataclass(frozen=True)
class _Reading:
    gaps: list[pl.Expr]
    words: pl.Expr  # null where this is not why the row fails
    # How many of the gaps, from the first, are distances that are 0 where the condition passes.
    distances: int = 0
    terms: Sequence[Term] = ()  # those that the gaps are made of
    is_exact: bool = False


@dataclass(frozen=True)
class _Gauge:
    """The terms to fetch for one condition, and how to read them."""

    terms: list[Term]
    read: Callable[[Sides], _Reading]
    numbers: int | None = None  # how many of the terms, from the first, are its numbers. None for all.
    # For a term that stands for one in each of several selects of a union, all of those.
    families: Mapping[Term, Sequence[Term]] = field(default_factory=dict)


def measure(extra: ExtraQuery, comparisons: Sequence[Comparison], shares: Sequence[Contribution]) -> FailingRows:
    """Each group with its gaps to passing."""
    outline = extra.outline
    meaning = identify(extra, outline.grain)
    by_clock = outline.has_moving_window or any(each.is_by_clock(outline.as_format_2) for each in comparisons)
    # A label that grades the number changes as it gets better, and the gaps show when it gets worse.
    grades = [name for name in outline.labels if comparisons and outline.infos[name].aggregates]
    key = tuple(name for name in meaning.key or () if name not in grades and not outline.is_written_number)
    meaning = replace(
        meaning, shape=Shape.MEASURE, key=key, by_clock=by_clock, table=meaning.table or outline.table_name
    )
    unproved = replace(meaning, guarantee=Guarantee.NONE, blind_spot=NUMBER_IS_HIDDEN)
    if not shares and all(comparison.is_yes_or_no for comparison in comparisons):
        return by_numbers(extra, unproved)
    families = _families(extra, comparisons)
    gauges = [_within_branch(extra, _of_comparison(extra, family), family) for family in families]
    gauges += [_of_share(extra, share) for share in shares]
    columns: dict[Term, str | None] = {}
    for gauge in gauges:
        for term in gauge.terms:
            if family := gauge.families.get(term):
                columns[term] = outline.rewrite.carry(*family)
            elif number_of(term) is None:
                columns[term] = extra.working_column(term)
    needs_sql = any(info.clock and info.reads_data for info in map(info_of, columns))
    if not all(columns.values()) or (needs_sql and not extra.can_add):
        return by_numbers(extra, unproved, instead_of_gaps=True)
    if meaning.names_records:
        add_wanted(extra, outline.grain)
    rows = extra.fetch()
    private = {columns.get(term) for gauge in gauges for term in gauge.terms if extra.is_private(term)}

    def side(term: Term, is_exact: bool = False) -> Side:
        if name := columns.get(term):
            return Side(pl.col(name), rows.kinds[name], name in private, is_exact, rows.values[name])
        return Side(pl.lit(written_value(term)), ValueKind.NUMBER, is_exact=is_exact)

    def read(gauge: _Gauge) -> _Reading:
        is_exact = all(_is_exact(extra, rows, name) for name in map(columns.get, gauge.terms[: gauge.numbers]) if name)
        return replace(gauge.read(lambda term: side(term, is_exact)), terms=gauge.terms, is_exact=is_exact)

    if shares and all(share.zero_passes for share in shares):
        counts = pl.any_horizontal(side(share.term).number.fill_null(0) != 0 for share in shares)
        rows = replace(rows, values=rows.values.filter(counts))
    return _finish(extra, rows, meaning, list(map(read, gauges)))


def _families(extra: ExtraQuery, comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    """Each comparison alone. In a long union, like ones of different selects share their columns and their gap."""
    branches = set(extra.outline.grain.branches)
    if len(branches) <= _MOST_BRANCHES or not extra.can_add or extra.context.as_format_2:
        return [[each] for each in comparisons]
    families: dict[object, list[Comparison]] = defaultdict(list)
    seen: Counter[object] = Counter()
    for each in comparisons:
        kind = (each.sign, bool(each.signed))
        seen[kind, (branch := branch_of(each.left))] += 1
        is_plain = branch in branches and not (
            each.is_by_clock(as_format_2=False) or mean_of_peers(each) or extra.is_private(*each.sides)
        )
        families[(kind, seen[kind, branch]) if is_plain else each].append(each)
    return list(families.values())


def _is_exact(extra: ExtraQuery, rows: FailingRows, name: str) -> bool:
    is_exact = rows.kinds[name] is ValueKind.INTEGER or bool(_EXACT_TYPE.match(rows.types.get(name, "")))
    return is_exact and not extra.outline.as_format_2


def by_row_count(extra: ExtraQuery, worse: Worse) -> FailingRows:
    """Under a threshold such as `error_if: "<5"` the rows are not failures. Their number is the measure."""
    count = Side(pl.len().cast(pl.String), ValueKind.INTEGER)
    reading = _Reading([-count.number] if worse is Worse.SMALLER else gaps.changed(count), said(count, ("", " rows")))
    meaning = Meaning(Shape.MEASURE, (), guarantee=Guarantee.COUNTED, blind_spot="Only its number of rows is compared.")
    return _finish(extra, extra.rows, meaning, [reading])


def by_numbers(extra: ExtraQuery, meaning: Meaning, instead_of_gaps: bool = False) -> FailingRows:
    """Where no gap can be found, any change in the numbers that the rows hold is worse."""
    rows, outline = extra.fetch(), extra.outline
    numbers = [name for name in outline.numbers if name not in outline.unsteady and name not in (meaning.key or ())]
    if not numbers:
        unseen = replace(meaning, shape=Shape.ROWS, blind_spot=NUMBER_IS_HIDDEN)
        return extra.finish(rows, unseen if set(meaning.key or ()) - set(outline.labels) else Meaning(Shape.CONSTANT))
    # Gaps that were accepted while extra SQL worked mean something else. Three more make the two incomparable.
    readings = [_Reading([pl.lit(gaps.FLAG)] * 3, pl.lit(None, pl.String))] if instead_of_gaps else []
    for name in numbers:
        terms = outline.columns[name]
        side = Side(
            pl.col(name), rows.kinds[name], extra.is_private(*terms), _is_exact(extra, rows, name), rows.values[name]
        )
        if outline.is_two_way_difference:
            reading = _difference(side, name, [each for each in meaning.key or () if each not in outline.labels])
        else:
            reading = _Reading(gaps.changed(side), said(side, (f"{name} is ", "")))
        readings.append(replace(reading, terms=terms, is_exact=side.is_exact))
    return _finish(extra, rows, meaning, readings)


def _difference(side: Side, name: str, group: Sequence[str]) -> _Reading:
    """A group that both sides have is in two rows, and one that only one side has is in one."""
    if side.kind is ValueKind.TEXT:
        return _Reading(gaps.changed(side), pl.lit(f"{name} differs"))
    number, by = side.number, [pl.col(each) for each in group] or [pl.lit(1)]
    gap = pl.when(pl.len() > 1).then(number.max() - number.min()).otherwise(number.abs().max()).over(by)
    words = said(Side(gap.cast(pl.String), ValueKind.NUMBER, side.private), (f"{name} differs by ", ""))
    return _Reading([gap], words, distances=1)


def _finish(extra: ExtraQuery, rows: FailingRows, meaning: Meaning, readings: Sequence[_Reading]) -> FailingRows:
    name = extra.free_name(MEASURE, "test")
    phrases = pl.concat_list(reading.words for reading in readings).list.drop_nulls().list.unique(maintain_order=True)
    words = phrases.list.join(". ").replace("", "out of bounds")
    stored: list[pl.Expr] = []
    distances: list[bool] = []
    for reading in readings:
        # With the test's bound, the gap of `max(salary)` would tell the highest salary.
        if extra.quotes_a_person(*reading.terms):
            hashes = [part for gap in reading.gaps for part in gaps.hashed(gap, rows.values, extra.context.hash)]
            reading = replace(reading, gaps=hashes, distances=0)
            meaning = replace(meaning, blind_spot=meaning.blind_spot or _HASHED)
        stored += [gaps.as_text(gap, reading.is_exact) for gap in reading.gaps]
        distances += [place < reading.distances for place in range(len(reading.gaps))]
    widths = rows.values.with_columns(pl.concat_list(stored).alias(name))[name].alias("gaps")
    values = rows.values.with_columns(words.alias(name))
    rows = replace(
        rows, values=values, kinds={**rows.kinds, name: ValueKind.TEXT}, gaps=widths, distances=tuple(distances)
    )
    return extra.finish(rows, meaning)


def _of_comparison(extra: ExtraQuery, family: Sequence[Comparison]) -> _Gauge:
    comparison, *others = family
    left, sign, right = comparison.left, comparison.sign, comparison.right
    around = ("the measure is ", "") if others else words_around(left, extra.outline.dialect)
    if sign == CHANGED:
        return _Gauge([left], lambda side: _Reading(gaps.changed(side(left)), said(side(left), around)))
    if right is None:

        def read_null(side: Sides) -> _Reading:
            holds = side(left).text.is_null() == (sign == IS_NULL)
            return _Reading([gaps.flag(holds)], pl.when(holds & (sign == IS_NULL)).then(said(side(left), around)))

        return _Gauge([left], read_null)
    terms, widths = _widths(extra, comparison, right)
    distances = 0 if terms else {"=": 0, "!=": 2}.get(sign, 1)
    inner = comparison.signed
    signed = [inner] if inner and not terms and extra.can_add and not extra.context.as_format_2 else []

    def read(side: Sides) -> _Reading:
        ours, bound = side(left), side(right)
        fails, words = gaps.fails(ours, sign, bound), said(ours, around) + expected(ours, sign, bound)
        # Too much and too little are different failures.
        ways = [gaps.flag(fails & (side(term).number * way > 0)) for term in signed for way in (1, -1)]
        return _Reading([*widths(side), *ways], pl.when(fails).then(words), distances)

    return _Gauge([left, right, *terms, *signed], read)


def _widths(
    extra: ExtraQuery, comparison: Comparison, right: Term
) -> tuple[list[Term], Callable[[Sides], list[pl.Expr]]]:
    """A bound that moves with the clock, or with the other groups, is no part of the gap."""
    left, sign = comparison.left, comparison.sign
    if peers := mean_of_peers(comparison):
        own, mean = peers

        def from_peers(side: Sides) -> list[pl.Expr]:
            value, is_high = side(own).number, side(own).number > side(mean).number
            return [gaps.flag(is_high), gaps.flag(~is_high), pl.when(is_high).then(value).otherwise(-value)]

        return [own, mean], from_peers
    if not comparison.is_by_clock(extra.outline.as_format_2):
        return [], lambda side: gaps.between(side(left), sign, side(right))
    ways = [(term, way) for term, way in ((left, 1), (right, -1)) if info_of(term).reads_data]
    if extra.can_add:
        ways = [(extra.outline.rewrite.with_clock_stopped(t) if info_of(t).clock else t, way) for t, way in ways]

    def from_data(side: Sides) -> list[pl.Expr]:
        over = pl.sum_horizontal((side(term).number * way for term, way in ways), ignore_nulls=False)
        turned = [over] if ">" in sign else [-over] if "<" in sign else [over, -over]
        return [gap for value in turned for gap in gaps.one_way(value, gaps.fails(side(left), sign, side(right)))]

    return [term for term, _ in ways], from_data


def _of_share(extra: ExtraQuery, share: Contribution) -> _Gauge:
    def read(side: Sides) -> _Reading:
        ours = side(share.term)
        value = ours.number
        widths = {
            Worse.FURTHER_FROM_ZERO: [value.clip(0), (-value).clip(0)],
            Worse.LARGER: [value, (-value).clip(0)],
            Worse.SMALLER: [-value],
            Worse.ANY: gaps.changed(ours),
        }[share.worse]
        words = said(ours, words_around(share.term, extra.outline.dialect))
        if share.worse is Worse.FURTHER_FROM_ZERO:
            return _Reading(widths, words + "; 0 expected", distances=2)
        return _Reading(widths, words)

    return _Gauge([share.term], read)


def _within_branch(extra: ExtraQuery, gauge: _Gauge, family: Sequence[Comparison]) -> _Gauge:
    """A condition in one branch of a union says nothing of the other branches' rows."""
    branch, branches = branch_of(gauge.terms[0]), extra.outline.grain.branches
    if branch is None or branch not in branches:
        return gauge
    number = number_of_branch(branch, branches)

    def read(side: Sides) -> _Reading:
        inside, reading = side(number).text.is_not_null(), gauge.read(side)
        widths = [pl.when(inside).then(gap).otherwise(0.0) for gap in reading.gaps]
        return replace(reading, gaps=widths, words=pl.when(inside).then(reading.words))

    terms = [*gauge.terms, number]
    if len(family) == 1:
        return _Gauge(terms, read, len(gauge.terms))
    rows = (
        (*each.sides, *filter(None, [each.signed]), number_of_branch(branch_of(each.left) or branch, branches))
        for each in family
    )
    return _Gauge(terms, read, len(gauge.terms), dict(zip(terms, zip(*rows, strict=True), strict=True)))
