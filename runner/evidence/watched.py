"""Fetches what a test's rule reads of each failing record, so that a record is accepted with its bad values.

For `where amount < 0 or note is null`, and an order whose amount is -5 and that has a note:

    values        amount = "-5", note = "Call first"
    conditions    amount too low: 5.0    note missing: null
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.evidence import gaps
from runner.evidence.extra_query import ExtraQuery
from runner.evidence.gaps import Side
from runner.identity.canonical_text import spell_documents
from runner.model.rows import LATEST_COPY, Condition, FailingRows, ValueKind, Watched, condition_name
from runner.sql.blocks import Block, Stack, Term
from runner.sql.comparisons import IS_NOT_NULL, IS_NULL, written_value
from runner.sql.grain import Grain
from runner.sql.outline import branch_of, column_of, number_of_branch
from runner.sql.rewrite import AtGroups
from runner.sql.rule import UNMATCHED, RuleCondition, read_rule, without_errors

# Past this many conditions, counted once for each select of a union, only the values are compared.
_MOST_CHECKS = 400
# Past this many columns, counted likewise, only those that dbt's rows hold are watched.
_MOST_CARRIED = 20_000


@dataclass(frozen=True)
class _Plan:
    """A condition, with the column or literal that holds each side of it."""

    check: RuleCondition
    names: tuple[tuple[str, ...], ...]  # of the watched values that each side reads
    sides: Sequence[str | Side]
    # The column that says whether it is broken, where its sides don't.
    truth: str | None
    # The column that is null outside its branch of a union.
    inside: str | None
    # The column that holds what is inside an `abs`.
    signed: str | None
    # A side can be one person's value, as `(select max(salary) …)` is, and the gap would give it away.
    hides_gap: bool


def watch(extra: ExtraQuery, grain: Grain) -> Callable[[FailingRows], FailingRows]:
    """Asks for the columns. The function that it returns fills in `watched` and `times`, once they are fetched."""
    if not extra.watches:
        return lambda rows: rows
    rule, listed = read_rule(extra.outline), extra.context.test.meta.watch_columns
    families, name_of = _by_name([column for check in rule.checks for side in check.columns for column in side])
    if listed is not None:
        chosen = {name: families.get(name) or _listed_column(extra, grain, name) for name in listed}
        # A mistyped name must not leave the record unwatched.
        is_found = all(terms or name in extra.rows.kinds for name, terms in chosen.items())
        families = chosen if is_found else families | chosen
    branches = max(1, len(grain.branches))
    can_add = len(families) * branches <= _MOST_CARRIED
    columns = {name: found for name, terms in families.items() if (found := _column(extra, grain, terms, can_add))}
    columns |= {name: name for name in listed or () if name not in columns and name in extra.rows.kinds}
    plans, unplanned = [], set()
    for check in rule.checks:
        names = tuple(tuple(sorted({name_of[column.identity] for column in side})) for side in check.columns)
        read = {name for side in names for name in side}
        can_plan = read <= columns.keys() and len(rule.checks) * branches <= _MOST_CHECKS
        if plan := can_plan and _plan(extra, grain, check, names):
            plans.append(plan)
        else:
            unplanned |= read
    moments = _by_name(rule.times)[0]
    times = [_column(extra, grain, terms) for _, terms in sorted(moments.items())]
    private_times = frozenset(name for name, terms in moments.items() if extra.is_private(*terms))
    private = frozenset(
        name for name in columns if extra.is_private(*families[name]) or name in extra.context.test.pii_columns
    )
    sources = ((name, term.source and term.source.table, term) for name in columns for term in families[name])
    origins = {(name, table.unique_id, term.node.name.lower()) for name, table, term in sources if table}

    def read_from(rows: FailingRows) -> FailingRows:
        each = ((name, column) for name, column in sorted(columns.items()) if column not in rows.unreadable)
        values = pl.DataFrame([spell_documents(rows.values[c], rows.kinds[c]).alias(name) for name, c in each])
        conditions, compared = _conditions(rows, [plan for plan in plans if set(_read_by(plan)) <= set(values.columns)])
        hashed = (private & set(values.columns)) | private_times
        watched = Watched(values, conditions, frozenset(compared - unplanned), hashed, tuple(sorted(origins)))
        return replace(rows, watched=watched, times=_times(extra, rows, times, bool(private_times)))

    return read_from


def watch_latest_copy(extra: ExtraQuery, group: Block) -> Callable[[FailingRows], FailingRows]:
    """Gives a duplicate within a window the time of its latest copy, which tells new copies from accepted ones."""

    def is_of_each_copy(term: Term) -> bool:
        steps = term.block.ancestors
        between = steps[: steps.index(group)] if group in steps else None
        return between is not None and not any(
            isinstance(step, Stack)
            or (isinstance(step, Block) and (step.aggregates_rows or step.select.args.get("distinct")))
            for step in between
        )

    times = read_rule(extra.outline).times if extra.watches and extra.can_add else ()
    terms = [term for term in times if is_of_each_copy(term) and not extra.outline.column_with(term)][:1]
    columns = [extra.outline.rewrite.carry(term, at_groups=AtGroups.PICK) for term in terms]
    return lambda rows: replace(rows, times=_times(extra, rows, columns, extra.is_private(*terms), LATEST_COPY))


def _times(
    extra: ExtraQuery, rows: FailingRows, columns: Sequence[str | None], is_private: bool, prefix: str = ""
) -> pl.Series | None:
    """Each row's `record_time`. A hash still shows that a personal time was corrected, so that it counts as fixed."""
    parts = [pl.col(name).fill_null("") for name in columns if name and name not in rows.unreadable]
    if not parts:
        return None
    joined = rows.values.select(prefix + pl.concat_str(parts, separator=",")).to_series()
    return extra.context.hash(joined) if is_private else joined


def _by_name(columns: Sequence[Term]) -> tuple[dict[str, list[Term]], dict[object, str]]:
    """A column goes by its own name, and by `table.name` if that is taken. Each branch of a union has its own."""
    families: dict[str, dict[object, Term]] = defaultdict(dict)
    name_of: dict[object, str] = {}
    for term in (term for term in columns if term.identity not in name_of):
        name = term.node.name.lower()
        table = term.source.table.name if term.source and term.source.table else "other"
        while branch_of(term) in families[name]:
            name = f"{table}.{name}"
        families[name][branch_of(term)], name_of[term.identity] = term, name
    return {name: list(terms.values()) for name, terms in families.items()}, name_of


def _listed_column(extra: ExtraQuery, grain: Grain, name: str) -> list[Term]:
    """A column of `meta.watch_columns` that the rule does not read: the rows' own, or else a table's."""
    if name in extra.rows.kinds:
        return list(extra.outline.columns[name])
    for family in (family for family in grain.tables if family[0].is_table and extra.can_add):
        if name in (extra.columns_of(family[0]) or [name]):
            return [column_of(source, name) for source in family]
    return []


def _column(extra: ExtraQuery, grain: Grain, terms: Sequence[Term], can_add: bool = True) -> str | None:
    if not terms:
        return None
    if held := extra.outline.column_that_is(terms):
        return held
    if can_add and extra.can_add and all(extra.outline.can_carry(term, grain) for term in terms):
        return extra.outline.rewrite.carry(*map(without_errors, terms), at_groups=AtGroups.SPLIT)
    return None


def _plan(extra: ExtraQuery, grain: Grain, check: RuleCondition, names: tuple[tuple[str, ...], ...]) -> _Plan | None:
    comparison, branch = check.comparison, branch_of(check.comparison.left)
    needed: list[str | Side | None] = []
    sides: list[str | Side] = []
    truth = inside = None
    has_sides = check.can_have_distance or (not comparison.is_certain and comparison.sign in (IS_NULL, IS_NOT_NULL))
    if has_sides or (comparison.right and not comparison.is_certain):
        for term in comparison.sides:
            text = written_value(term)
            kind = ValueKind.NUMBER if term.roots()[0].node.is_number else ValueKind.TEXT
            needed.append(_column(extra, grain, [term]) if text is None else Side(pl.lit(text), kind, is_exact=True))
        sides = [side for side in needed if side]
    elif not comparison.is_certain and comparison.sign != UNMATCHED:
        needed.append(truth := _column(extra, grain, [check.truth()]))
    if extra.asked and comparison.is_certain and comparison.sign != UNMATCHED and check.is_of_one_row:
        truth = _column(extra, grain, [check.truth()])  # a look-up may have turned it off
    if branch and branch in grain.branches:
        needed.append(inside := _column(extra, grain, [number_of_branch(branch, grain.branches)]))
    signed = _column(extra, grain, [comparison.signed]) if comparison.signed else None
    hides_gap = extra.quotes_a_person(*comparison.sides) and comparison.right is not None
    return _Plan(check, names, sides, truth, inside, signed, hides_gap) if all(needed) else None


def _read_by(plan: _Plan) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for side in plan.names for name in side))


def _conditions(rows: FailingRows, plans: Sequence[_Plan]) -> tuple[tuple[Condition, ...], set[str]]:
    """The conditions, and the columns that are judged by them alone."""
    found: dict[tuple[str, tuple[str, ...]], list[pl.Expr]] = defaultdict(list)
    compared, by_value, optional = set[str](), set[str](), []
    for plan in plans:
        comparison, read = plan.check.comparison, _read_by(plan)
        sides = [
            Side(pl.col(each), rows.kinds[each], is_exact=True) if isinstance(each, str) else each
            for each in plan.sides
        ]
        has_distance = plan.check.can_have_distance and gaps.are_comparable(rows.values, comparison.sign, *sides)
        for sign, gap in _gaps(plan, sides, has_distance).items():
            gap = gap * 0 if plan.hides_gap else gap
            gap = pl.when(pl.col(plan.inside).is_not_null()).then(gap) if plan.inside else gap
            found[condition_name(plan.names, sign, plan.check.tables), read].append(gap)
            optional += [] if comparison.is_certain else [gap.is_null()]
        if comparison.sign != IS_NOT_NULL:
            has_gap = has_distance and not plan.hides_gap
            (compared if has_gap or comparison.sign == IS_NULL else by_value).update(read)
    if optional:  # as when `not coalesce(amount >= 0, false)` fails by a null
        columns = tuple(dict.fromkeys(name for plan in plans for name in _read_by(plan)))
        found[condition_name((), "none", ()), columns].append(pl.when(pl.all_horizontal(optional)).then(0.0))
    widest = {name: pl.max_horizontal(each).cast(pl.Float64) for (name, _), each in found.items()}
    every = rows.values.with_columns(**widest)
    return tuple(Condition(name, read, every[name]) for name, read in found), compared - by_value


def _gaps(plan: _Plan, sides: Sequence[Side], has_distance: bool) -> dict[str, pl.Expr]:
    """For each way in which the condition can fail, its gap, or null in the rows that don't fail so."""
    comparison = plan.check.comparison
    sign = comparison.sign
    if plan.truth:
        broken = pl.col(plan.truth) == "1"
    elif comparison.is_certain or sign == UNMATCHED:
        broken = pl.lit(True)
    elif len(sides) == 1:
        broken = sides[0].text.is_null() == (sign == IS_NULL)
    else:
        broken = gaps.fails(sides[0], sign, sides[1])
    if not has_distance:
        return {sign[0] if sign in ("<=", ">=") else sign: pl.when(broken).then(0.0)}
    over = gaps.difference(*sides)
    if plan.signed:
        is_low = pl.col(plan.signed).str.starts_with("-")
        return {side: pl.when(broken & (is_low == (side == "<"))).then(over.abs()) for side in "<>"}
    if sign != "!=":
        return {sign[0]: pl.when(broken).then(over.abs().fill_null(0.0))}
    # `is distinct from` also fails where one side is null.
    one_null = sides[0].text.is_null() != sides[1].text.is_null()
    return {
        "<": pl.when(over < 0).then(-over),
        ">": pl.when(over > 0).then(over),
        sign: pl.when(one_null & comparison.is_null_safe).then(0.0),
    }
