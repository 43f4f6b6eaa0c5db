"""What an expression is made of, through every select below it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from runner.sql.blocks import Source, Term
from runner.sql.time_bounds import is_clock
from runner.sql.tree import is_aggregate, reads_a_table, uncast

_CHANCES = re.compile(r"rand(n|om|str)?|newid|nextval|(gen(erate|random)?)?uuid(string|(generate)?v\d)?")
PLACES = (exp.RowNumber, exp.Rank, exp.DenseRank)
STATISTICS = (exp.Sum, exp.Avg, exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
# A day or a run's id that Jinja wrote into the SQL.
_STAMP = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass
class ExpressionInfo:
    """The ingredients of one expression."""

    clock: bool = False  # as a value, not in a condition that only picks rows or branches
    chance: bool = False
    has_stamp: bool = False
    # The outermost aggregates, and the windows above them.
    aggregates: list[Term] = field(default_factory=list)
    windows: list[Term] = field(default_factory=list)
    subqueries: list[Term] = field(default_factory=list)
    has_own_number: bool = False  # an aggregate that no window spreads over other groups
    # The columns that it reads, each with its table where that is known.
    columns: set[tuple[Source | None, str]] = field(default_factory=set)
    # Those of them whose values can show in the result, as they can't through a count.
    revealed: set[tuple[Source | None, str]] = field(default_factory=set)
    # Those of which the result can be one record's own value, as with `max` and not with `avg`.
    quoted: set[tuple[Source | None, str]] = field(default_factory=set)

    @property
    def is_unsteady(self) -> bool:
        return self.clock or self.chance

    @property
    def reads_data(self) -> bool:
        return bool(self.columns or self.aggregates or self.windows)


# The things that a part of an expression can be nested in, as bits.
_AGGREGATE, _COUNT, _CONDITION, _WINDOW, _STATISTIC = (1 << place for place in range(5))


def info_of(*terms: Term) -> ExpressionInfo:
    """Follows the terms down to the tables."""
    found = ExpressionInfo()
    seen: set[tuple[object, ...]] = set()
    pending = [(term, 0) for term in reversed(terms)]
    while pending:
        term, inside = pending.pop()
        node, read = term.node, set[tuple[Source | None, str]]()
        if is_clock(node):
            found.clock |= not inside & _CONDITION
        if isinstance(node, exp.Column) and not is_clock(node) and (term.identity, inside) not in seen:
            seen.add((term.identity, inside))
            below = term.definitions()
            pending += [(each, inside) for each in reversed(below)]
            if not below or any(each.block.is_literal for each in below):
                read = {(term.source, node.name.lower())}
        elif isinstance(node, exp.Query):
            found.subqueries.append(term)
            read = {(None, column.name.lower()) for column in node.find_all(exp.Column)}
            read |= {(None, "*")} if reads_a_table(node) else set()
            found.aggregates += [term] if _is_scalar_aggregate(node) and not inside & _AGGREGATE else []
        elif not isinstance(node, exp.Column):
            inside = _note(found, term, inside)
            for child in node.iter_expressions(reverse=True):
                pending.append((term.part(child), inside | _CONDITION if _picks(child) else inside))
        found.columns |= read
        found.revealed |= set() if inside & (_COUNT | _CONDITION) else read
        found.quoted |= set() if inside & (_COUNT | _CONDITION | _STATISTIC) else read
    return found


def _note(found: ExpressionInfo, term: Term, inside: int) -> int:
    """Adds a function or an operator to `found`, and returns the bits of what its arguments are nested in."""
    node = term.node
    found.has_stamp |= is_stamp(node)
    found.chance |= bool(_CHANCES.fullmatch(_function_name(node)))
    # A date spine numbers its rows, and that is no measure.
    is_outermost = not inside & _AGGREGATE and not term.block.is_literal
    if isinstance(node, exp.Window):
        found.windows += [term] if is_outermost else []
        return inside | _WINDOW
    if is_aggregate(node) or _is_unknown_aggregate(term):
        found.aggregates += [term] if is_outermost else []
        found.has_own_number |= is_outermost and not inside & _WINDOW
        inside |= _AGGREGATE
    if isinstance(node, STATISTICS):
        inside |= _STATISTIC
    return inside | _COUNT if isinstance(node, exp.Count | exp.CountIf) else inside


def is_row_count(node: exp.Expr) -> bool:
    """Whether this is `count(*)`, however it is written."""
    return isinstance(node, exp.Count) and (node.this is None or isinstance(node.this, exp.Star | exp.Literal))


def is_literal(node: exp.Expr) -> bool:
    """Whether this is a number, a text, a boolean or null."""
    node = uncast(node)
    return isinstance(node, exp.Literal | exp.Boolean | exp.Null) or node.is_number


def is_stamp(node: exp.Expr) -> bool:
    """Whether this literal is likely to be another in the next run."""
    return uncast(node).is_string and bool(_STAMP.fullmatch(uncast(node).name))


def is_label(node: exp.Expr) -> bool:
    """Whether this is a literal, or a `case` of literals."""
    node = uncast(node)
    if isinstance(node, exp.Case | exp.If):
        return all(is_label(result) for _, result in choices(node))
    return is_literal(node)


def choices(node: exp.Case | exp.If) -> Iterator[tuple[exp.Expr | None, exp.Expr]]:
    """Each condition of a `case` with its result, and last the result when none holds."""
    if isinstance(node, exp.If):
        yield from ((node.this, node.args["true"]), (None, node.args.get("false") or exp.Null()))
        return
    for branch in node.args["ifs"]:
        yield (
            exp.EQ(this=node.this.copy(), expression=branch.this.copy()) if node.this else branch.this,
            branch.args["true"],
        )
    yield None, node.args.get("default") or exp.Null()


def is_yes_or_no(node: exp.Expr) -> bool:
    """Whether this is a condition or a label, which can say that something failed but not what or how much."""
    node = uncast(node)
    if isinstance(node, exp.Coalesce | exp.Max | exp.Min):
        return is_yes_or_no(node.this)
    truths = (exp.Predicate, exp.Not, exp.Connector, exp.LogicalAnd, exp.LogicalOr)
    return isinstance(node, truths) or is_label(node)


def _is_unknown_aggregate(term: Term) -> bool:
    """Only an aggregate can read a column that its select does not group by."""
    if not isinstance(term.node, exp.Anonymous) or term.node.find(exp.AggFunc) or not term.block.aggregates_rows:
        return False
    grouped = {column.name.lower() for each in term.block.group_terms for column in each.node.find_all(exp.Column)}
    return any(column.name.lower() not in grouped for column in term.node.find_all(exp.Column))


def _function_name(node: exp.Expr) -> str:
    name = node.name if isinstance(node, exp.Anonymous) else node.key if isinstance(node, exp.Func) else ""
    return name.lower().replace("_", "")


def _picks(node: exp.Expr) -> bool:
    """Whether this is the condition of a `filter`, a `count_if` or a `when`."""
    is_first = node.arg_key == "this"
    return isinstance(node.parent, exp.If | exp.CountIf) if is_first else isinstance(node.parent, exp.Filter)


def _is_scalar_aggregate(node: exp.Query) -> bool:
    in_a_test = isinstance(node.parent, exp.In | exp.Exists | exp.Any | exp.All) and node is not node.parent.this
    return not in_a_test and isinstance(node, exp.Subquery) and any(map(is_aggregate, node.walk()))
