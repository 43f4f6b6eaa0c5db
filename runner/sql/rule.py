"""What a test's rule reads of each failing record: its conditions, and their columns in the tables.

    select id from (select * from orders where region = 'eu') dbt_subquery
    where day >= current_date - 3 and (amount < 0 or note is null)

has the conditions `amount < 0` and `note is null`, and the time column `day`. The `where` config is no part of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sqlglot import exp

from runner.sql.blocks import Block, Source, Stack, Term
from runner.sql.comparisons import FAILS, IS_NOT_NULL, IS_NULL, OPERATORS, SIGNS, Comparison, split
from runner.sql.expression_info import PLACES, info_of
from runner.sql.filters import is_where_config, is_window, window_columns
from runner.sql.grain import is_anti_joined, join_pairs, lies_in, optional_source
from runner.sql.outline import Outline
from runner.sql.parse import table_at
from runner.sql.tree import MIRRORED, conjuncts, is_aggregate, outer_columns, own_nodes

# The sign of a condition that the record has no match in another table.
UNMATCHED = "unmatched"


@dataclass(frozen=True)
class RuleCondition:
    """One condition of the rule, turned so that it is true where a record fails."""

    comparison: Comparison
    # The record's columns that each side reads.
    columns: tuple[tuple[Term, ...], ...]
    # The tables that it looks into.
    tables: tuple[str, ...] = ()

    @property
    def can_have_distance(self) -> bool:
        """Whether "how far from passing" means anything. It does not for `=`, or for a rank such as `row_number()`."""
        windows = info_of(*self.comparison.sides).windows
        is_place = any(isinstance(each.node.this, PLACES) for each in windows)
        return self.comparison.sign in OPERATORS and self.comparison.sign != "=" and not is_place

    @property
    def is_of_one_row(self) -> bool:
        info = info_of(*self.comparison.sides)
        return not (info.windows or info.subqueries or info.aggregates)

    def truth(self) -> Term:
        """1 where the condition is broken, and else 0."""
        left, sign = self.comparison.left, self.comparison.sign
        sides: list[exp.Expr] = [exp.Paren(this=side.node.copy()) for side in self.comparison.sides]
        node, *other = sides
        if other:
            kinds = (kind for kind, each in SIGNS.items() if each == sign)
            kind = list(kinds)[-1 if self.comparison.is_null_safe else 0]
            node = kind(this=node, expression=other[0])
        elif sign in (IS_NULL, IS_NOT_NULL):
            node = node.is_(exp.Null())
        if sign in (FAILS, IS_NOT_NULL):
            node = node.not_()
        return left.part(exp.Case().when(node, "1", copy=False).else_("0", copy=False))


@dataclass
class RecordRule:
    checks: list[RuleCondition] = field(default_factory=list)
    times: list[Term] = field(default_factory=list)


def read_rule(outline: Outline) -> RecordRule:
    """Conditions that read nothing of the record, such as `1 = 1`, are left out."""
    rule = RecordRule()
    keys: list[RuleCondition] = []
    for condition in _conditions(outline.root, {grouping.block for grouping in outline.own_groupings}):
        node = condition.node
        if is_window(node):
            rule.times += [each for column in window_columns(node) for each in columns_in(condition.part(column))]
        elif not is_where_config(node):
            checks = (_check(part, outline) for part in split(condition, lambda _: True))
            is_key = isinstance(node.find_ancestor(exp.Join, exp.Select), exp.Join) and _joins_columns(node)
            (keys if is_key else rule.checks).extend(check for check in checks if any(check.columns))
    # A join's keys only look something up, unless having a match is all that is wrong.
    rule.checks = rule.checks or keys
    return rule


def columns_in(term: Term) -> list[Term]:
    """The record's columns that a term reads, without those inside an aggregate or a window's `order by`."""
    found: dict[object, Term] = {}
    pending = [term]
    while pending:
        term = pending.pop()
        node = term.node
        if isinstance(node, exp.Column):
            if term.identity not in found:
                found[term.identity] = term
                pending += reversed(term.definitions())
        elif isinstance(node, exp.Query):
            pending += map(term.part, outer_columns(node))
        elif not (is_aggregate(node) or isinstance(node, exp.Order)):
            pending += [term.part(child) for child in node.iter_expressions(reverse=True)]
    return [term for term in found.values() if not term.definitions() and not term.block.is_literal]


def without_errors(term: Term) -> Term:
    """In `n = 0 or total / n > 5` the first condition guards the second. Selected alone, it needs its own guard."""
    holder = exp.Paren(this=term.node.copy())
    divisions = [node for node in own_nodes(holder) if isinstance(node, exp.Div | exp.IntDiv | exp.Mod)]
    for node in (node for node in divisions if not node.expression.is_number):
        node.set("expression", exp.Nullif(this=node.expression, expression=exp.Literal.number(0)))
    return term.part(holder) if divisions else term


def _conditions(relation: Block | Stack, grouped: set[Block]) -> Iterator[Term]:
    """Those that every row has passed, from the outer select down."""
    if isinstance(relation, Stack):
        for branch in relation.row_branches:
            yield from _conditions(branch, grouped)
        return
    if relation.aggregates_rows and relation not in grouped:
        return
    yield from relation.having_and_qualify()
    yield from relation.where()
    for source in relation.sources:
        join = source.join
        if join and join.kind == "ANTI":
            yield Term(relation, exp.Is(this=source.column(exp.to_identifier("_")).node.copy(), expression=exp.Null()))
        elif not (join and join.side == "LEFT"):
            yield from (Term(relation, part) for part in conjuncts(source.on))
            yield from _conditions(source.inner, grouped) if source.inner else ()


def _joins_columns(node: exp.Expr) -> bool:
    is_equality = isinstance(node, exp.EQ | exp.NullSafeEQ)
    return is_equality and all(side.find(exp.Column) for side in node.iter_expressions())


def _check(comparison: Comparison, outline: Outline) -> RuleCondition:
    left, right = comparison.left, comparison.right
    if comparison.sign == IS_NULL and (missing := _unmatched(left)):
        pairs = (pair for source in missing.block.sources for pair in join_pairs(source))
        sides = [side for pair in pairs if any(lies_in(each.roots()[0], missing) for each in pair) for side in pair]
        ours = tuple(column for side in sides for column in columns_in(side) if not lies_in(column, missing))
        return RuleCondition(replace(comparison, sign=UNMATCHED), (ours,), _tables_in(missing.node, outline))
    columns = tuple(tuple(columns_in(side)) for side in comparison.sides)
    names = [sorted(column.node.name.lower() for column in side) or ["~"] for side in columns]
    if right and names[1] < names[0]:  # so that `0 > amount` is `amount < 0`
        comparison, columns = replace(comparison, left=right, sign=MIRRORED[comparison.sign], right=left), columns[::-1]
    return RuleCondition(
        comparison, columns, tuple(name for side in comparison.sides for name in _tables_in(side.node, outline))
    )


def _unmatched(term: Term) -> Source | None:
    """The source of which this is a column, if it is null only where an outer join finds no match."""
    source = optional_source(term)
    joined = (each for each in term.block.sources if each.join and each.join.side)
    keys = {side.roots()[0].identity for each in joined for pair in join_pairs(each) for side in pair}
    return source if source and (is_anti_joined(source) or term.roots()[0].identity in keys) else None


def _tables_in(node: exp.Expr, outline: Outline) -> tuple[str, ...]:
    """By the project's names, since a relation's own name changes with the environment."""
    found = (table_at(table, outline.query) for table in node.find_all(exp.Table))
    return tuple(sorted({table.name for _, table in filter(None, found)}))
