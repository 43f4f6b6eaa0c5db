"""The comparisons by which a test judges a number, each turned so that it is true where the test fails."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from runner.sql.blocks import Block, Stack, Term
from runner.sql.expression_info import (
    choices,
    info_of,
    is_label,
    is_literal,
    is_row_count,
    is_stamp,
    is_yes_or_no,
)
from runner.sql.grain import is_anti_joined
from runner.sql.tree import MIRRORED, conjuncts, uncast

SIGNS: dict[type, str] = {
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.NullSafeEQ: "=",
    exp.NullSafeNEQ: "!=",
}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "=": "!=", "!=": "="}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
IS_NULL, IS_NOT_NULL = "is null", "is not null"
# For any other condition, such as `in` or `like`, which is then `left`.
HOLDS, FAILS = "holds", "does not hold"
# For such a condition of a measure. `left` is one of the aggregates in it.
CHANGED = "changed"


@dataclass(frozen=True)
class Comparison:
    """`left` holds the measure."""

    left: Term
    sign: str
    right: Term | None = None
    # Whether it is true of every failing row, as it is not beside an `or`.
    is_certain: bool = False
    is_null_safe: bool = False

    @property
    def sides(self) -> tuple[Term, ...]:
        return (self.left, self.right) if self.right else (self.left,)

    @property
    def is_yes_or_no(self) -> bool:
        """Whether it only asks if any record is bad, as `bool_and` does."""
        return all(is_yes_or_no(each.node) for each in info_of(*self.sides).aggregates or self.sides)

    @property
    def signed(self) -> Term | None:
        """The `x` of `abs(x) > 1`, whose sign says on which side it fails."""
        root, *others = self.left.roots()
        node = uncast(root.node)
        return root.part(node.this) if isinstance(node, exp.Abs) and not others and ">" in self.sign else None

    def is_by_clock(self, as_format_2: bool) -> bool:
        """Whether it depends on the clock. So does `max(day) < '2026-01-31'`, as Jinja may have written that date."""
        is_written = self.right is not None and any(is_stamp(root.node) for root in self.right.roots())
        if self.right and not as_format_2 and not (bound := info_of(self.right)).reads_data:
            is_written |= bound.has_stamp  # with arithmetic, as `dbt.dateadd` writes it
        info = info_of(*self.sides)
        return info.clock or (
            is_written and "<" in self.sign and any(isinstance(each.node, exp.Max) for each in info.aggregates)
        )


def comparisons_in(relation: Block | Stack, is_measure: Callable[[Term], bool], as_format_2: bool) -> list[Comparison]:
    """Those of every condition from the outer select down to the aggregates."""
    if isinstance(relation, Stack):
        return [found for each in relation.row_branches for found in comparisons_in(each, is_measure, as_format_2)]
    conditions = relation.having_and_qualify()
    below: list[Comparison] = []
    if not relation.aggregates_rows:
        conditions += relation.where()
        for source in relation.sources:
            if not is_anti_joined(source):
                conditions += [Term(relation, part) for part in conjuncts(source.on) if not isinstance(part, exp.EQ)]
                below += comparisons_in(source.inner, is_measure, as_format_2) if source.inner else []
    found = {condition: list(_of_measure(condition, is_measure)) for condition in conditions}
    # In `count(*) > 100 and avg(x) > 5` the count only says that the mean is worth judging, and a load raises it.
    has_ratio = any(_is_ratio(each) for parts in found.values() for each in parts)
    own = [
        each
        for condition, parts in found.items()
        if not (has_ratio and _is_minimum(condition, as_format_2))
        for each in parts
    ]
    return own + below


def number_of(term: Term | None) -> float | None:
    """The value of a term that is a number written in the SQL."""
    roots = term.roots() if term else ()
    node = uncast(roots[0].node) if len(roots) == 1 else None
    return float(node.to_py()) if node is not None and node.is_number else None


def written_value(term: Term) -> str | None:
    """The text of a term that is a number, a text or a date written in the SQL."""
    (root, *others) = term.roots()
    node = uncast(root.node)
    return None if others else node.sql() if node.is_number else node.name if node.is_string else None


def counts_copies(comparison: Comparison, as_format_2: bool = False) -> bool:
    """Whether it is `count(*) > 1`, by which a test finds duplicates."""
    (root, *others), bound = comparison.left.roots(), number_of(comparison.right)
    is_count = isinstance(root.node, exp.Count) and not isinstance(root.node.this, exp.Distinct)
    # `count(x) != 1` also fails at 0, which is not fewer copies.
    is_never_0 = is_row_count(root.node) or as_format_2
    signs = ((">", 1), (">=", 2), ("!=", 1)) if is_never_0 else ((">", 1), (">=", 2))
    return is_count and not others and (comparison.sign, bound) in signs


def always_holds(comparison: Comparison, block: Block) -> bool:
    """Whether it is `count(*) > 0` of a select's groups, each of which has a row."""
    is_count = [(root.block, is_row_count(root.node)) for root in comparison.left.roots()] == [(block, True)]
    return is_count and (comparison.sign, number_of(comparison.right)) in ((">", 0), (">=", 1), ("!=", 0))


def has_rows(block: Block) -> Comparison:
    """`count(*) > 0`, which is the implied rule of a select that groups bad records and has no `having`."""
    return Comparison(Term(block, exp.Count(this=exp.Star())), ">", Term(block, exp.Literal.number(0)))


def mean_of_peers(comparison: Comparison) -> tuple[Term, Term] | None:
    """For a score that sets a group against the mean of the others: the group's own number, and that mean."""
    info = info_of(*comparison.sides)
    means = [window for window in info.windows if isinstance(window.node.this, exp.Avg)]
    return (means[0].part(means[0].node.this.this), means[0]) if means and info.has_own_number else None


def split(
    term: Term, wanted: Callable[[Term], bool], negated: bool = False, certain: bool = True
) -> Iterator[Comparison]:
    """The simple conditions that make up a condition, through its aliases. Parts that are not `wanted` are skipped."""
    node = term.node.unnest() if isinstance(term.node, exp.Paren) else term.node
    if not wanted(term):
        return
    if isinstance(node, exp.Not):
        parts = [(term.part(node.this), not negated)]
    elif isinstance(node, exp.And | exp.Or):
        parts = [(term.part(part), negated) for part in node.flatten()]
        certain &= isinstance(node, exp.And) != negated
    elif isinstance(node, exp.Coalesce) and all(map(is_literal, node.expressions)):
        parts, certain = [(term.part(node.this), negated)], False
    elif isinstance(node, exp.Between):
        bounds = ((exp.GTE, node.args["low"]), (exp.LTE, node.args["high"]))
        parts = [(term.part(kind(this=node.this.copy(), expression=bound.copy())), negated) for kind, bound in bounds]
        certain &= not negated
    elif isinstance(node, exp.EQ | exp.NEQ | exp.Is) and isinstance(node.expression, exp.Boolean):
        flips = [negated, isinstance(node, exp.NEQ), bool(node.args.get("negate")), not node.expression.this]
        parts = [(term.part(node.this), sum(flips) % 2 == 1)]
        certain &= not isinstance(node, exp.Is)
    elif isinstance(node, exp.Is):
        sign = IS_NOT_NULL if negated != bool(node.args.get("negate")) else IS_NULL
        yield Comparison(term.part(node.this), sign, None, certain)
        return
    elif type(node) in SIGNS and not isinstance(node.expression, exp.Any | exp.All | exp.Tuple):
        left, sign, right = term.part(node.this), SIGNS[type(node)], term.part(node.expression)
        sign = _OPPOSITE[sign] if negated else sign
        if not wanted(left):
            left, sign, right = right, MIRRORED[sign], left
        if not (parts := list(_behind_label(left, sign, right))):
            yield Comparison(left, sign, right, certain, isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ))
        certain = False
    elif isinstance(node, exp.Case | exp.If) and is_label(node):
        parts = list(_behind_label(term.part(node), "!=" if negated else "=", term.part(exp.true())))
        certain = False
    elif not (parts := [(each, negated) for each in term.part(node).definitions()]):
        if node.args.get("negate"):  # some releases of sqlglot parse `not like` so
            node, negated = type(node)(**{**node.copy().args, "negate": None}), not negated
        yield Comparison(term.part(node), FAILS if negated else HOLDS, None, certain)
    for part, flipped in parts:
        yield from split(part, wanted, flipped, certain)


def _of_measure(condition: Term, is_measure: Callable[[Term], bool]) -> Iterator[Comparison]:
    for each in split(condition, is_measure):
        if each.sign in (HOLDS, FAILS):
            yield from (Comparison(aggregate, CHANGED) for aggregate in info_of(each.left).aggregates)
        else:
            yield each


def _behind_label(left: Term, sign: str, right: Term) -> Iterator[tuple[Term, bool]]:
    """A test of `case when count(*) < 5 then 'bad' end = 'bad'` is a test of the count."""
    for root in left.roots() if is_literal(right.node) else ():
        node = uncast(root.node)
        if isinstance(node, exp.Case | exp.If) and is_label(node):
            for condition, result in choices(node):
                if condition is not None:
                    yield root.part(condition), not _compares(result, sign, right.node)


def _compares(left: exp.Expr, sign: str, right: exp.Expr) -> bool:
    try:
        return bool(OPERATORS[sign](uncast(left).to_py(), uncast(right).to_py()))
    except (TypeError, ValueError):
        return False


def _is_ratio(comparison: Comparison) -> bool:
    return any(root.node.find(exp.Avg, exp.Div) for root in comparison.left.roots())


def _is_minimum(condition: Term, as_format_2: bool) -> bool:
    node = condition.node
    if not (isinstance(node, exp.GT | exp.GTE) and is_literal(node.expression)):
        return False
    counts = [root.node for root in condition.part(node.this).roots()]
    of_a_column = (isinstance(each, exp.Count) and isinstance(each.this, exp.Column) for each in counts)
    return all(map(is_row_count, counts)) or (all(of_a_column) and not as_format_2)
