"""What a test's `fail_calc` adds up, and which way is worse."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto

import sqlglot
from sqlglot import exp

from runner.model.project import Thresholds
from runner.sql.blocks import Term
from runner.sql.expression_info import is_row_count
from runner.sql.outline import Outline
from runner.sql.tree import uncast

# What a `fail_calc` can be made of and still grow with the rows.
_GROWING = (
    *(exp.AggFunc, exp.Abs, exp.Add, exp.Mul, exp.Coalesce, exp.Paren, exp.Cast, exp.DataType, exp.Literal),
    *(exp.Case, exp.If, exp.GT, exp.GTE, exp.Round, exp.Ceil, exp.Floor),
)
_OF_A_RATIO = (exp.Div, exp.SafeDivide, exp.Nullif)


class Worse(Enum):
    """Which change in a row's contribution to the `fail_calc` takes the test further from passing."""

    FURTHER_FROM_ZERO = auto()
    LARGER = auto()
    SMALLER = auto()
    ANY = auto()


@dataclass(frozen=True)
class Contribution:
    """What one row brings to the `fail_calc`."""

    term: Term
    worse: Worse
    # A row that brings nothing is no failure, as it is in a sum and is not in a mean.
    zero_passes: bool = False


def contributions_of(thresholds: Thresholds, outline: Outline) -> list[Contribution]:
    """Empty for a `fail_calc` that only counts rows, or the records behind them."""
    if thresholds.counts_rows or outline.grain.set_operations:
        return []
    if (tree := _parsed(thresholds, outline)) is None:
        return []
    sums = [node for node in tree.find_all(exp.AggFunc) if not isinstance(node, exp.Count)]
    terms = [Term(outline.root, _without_default(node.this)) for node in sums if node.this.find(exp.Column)]
    if outline.grain.terms or outline.grain.tables:
        terms = [term for term in terms if not all(is_row_count(root.node) for root in term.roots())]
    outside = tree.walk(prune=lambda node: isinstance(node, exp.AggFunc))
    is_plain = len(sums) == 1 and isinstance(sums[0], exp.Sum | exp.Max | exp.Min | exp.Avg)
    if not is_plain or any(isinstance(node, exp.Sub | exp.Neg | exp.Div | exp.Abs) for node in outside):
        return [Contribution(term, Worse.ANY) for term in terms]
    worse = direction_of(thresholds)
    zero_passes = isinstance(sums[0], exp.Sum | exp.Max) and worse in (Worse.FURTHER_FROM_ZERO, Worse.LARGER)
    return [Contribution(term, worse, zero_passes) for term in terms]


def fewer_rows_can_be_worse(thresholds: Thresholds, outline: Outline) -> bool:
    """As with `error_if: "<5"` or `fail_calc: 100 - count(*)`. We would then take a row that vanishes for a fix."""
    if thresholds.is_plain:
        return False
    has_contributions = bool(contributions_of(thresholds, outline))
    if has_contributions and not (outline.grain.tables or outline.grain.terms or outline.grain.branches):
        return False  # it has one row
    if direction_of(thresholds) in (Worse.SMALLER, Worse.ANY):
        return True
    if (tree := _parsed(thresholds, outline)) is None:
        return True
    outside = tree.walk(prune=lambda node: isinstance(node, exp.AggFunc | exp.Abs | exp.DataType))
    return not all(
        isinstance(node, _GROWING) or (has_contributions and isinstance(node, _OF_A_RATIO)) for node in outside
    )


def _parsed(thresholds: Thresholds, outline: Outline) -> exp.Expr | None:
    try:
        return sqlglot.parse_one(thresholds.fail_calc, outline.dialect)
    except sqlglot.errors.SqlglotError:
        return None


def _without_default(node: exp.Expr) -> exp.Expr:
    """A null brings nothing, so `coalesce(x, 0)` is `x`, which the rows may hold already."""
    is_zeroed = isinstance(node, exp.Coalesce) and [uncast(part).sql() for part in node.expressions] == ["0"]
    return node.this if is_zeroed else node


def direction_of(thresholds: Thresholds) -> Worse:
    """Which change in the result of the `fail_calc` is worse."""
    conditions = (thresholds.warn_if, thresholds.error_if) if thresholds.severity_is_error else (thresholds.warn_if,)
    written = {"".join(condition.split()) for condition in conditions} - {"!=0", "<>0"}
    if not written:
        return Worse.FURTHER_FROM_ZERO
    if all(re.fullmatch(r">=?0*([1-9]\d*|\d*\.\d*[1-9]\d*)|>0", condition) for condition in written):
        return Worse.LARGER
    return Worse.SMALLER if all(re.fullmatch(r"<=?-?[\d.]+", condition) for condition in written) else Worse.ANY
