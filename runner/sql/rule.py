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
from runner.sql.comparisons import HOLDS, IS_NULL, MIRRORED, OPERATORS, Comparison, split
from runner.sql.expression_info import aggregates_rows, info_of, is_aggregate
from runner.sql.filters import is_where_config, is_window, window_columns
from runner.sql.grain import is_anti_joined, join_pairs, lies_in
from runner.sql.outline import Outline
from runner.sql.parse import table_at
from runner.sql.tree import conjuncts, own_nodes

# The sign of a condition that the record has no match in another table.
UNMATCHED = "unmatched"


@dataclass(frozen=True)
class Check:
    """One condition of the rule, turned so that it is true where a record fails."""

    comparison: Comparison
    # The record's columns that each side reads.
    columns: tuple[tuple[Term, ...], ...]
    # The tables that it looks into.
    tables: tuple[str, ...] = ()

    @property
    def can_have_distance(self) -> bool:
        """Not for `=`, nor for a place such as `row_number()`, which other rows decide."""
        windows = info_of(*self.comparison.sides).windows
        is_place = any(isinstance(each.node.this, exp.RowNumber | exp.Rank | exp.DenseRank) for each in windows)
        return self.comparison.sign in OPERATORS and self.comparison.sign != "=" and not is_place

    def truth(self) -> Term:
        """1 where the condition is broken, and else 0."""
        left, sign = self.comparison.left, self.comparison.sign
        node: exp.Expr = exp.Paren(this=left.node.copy())
        if self.comparison.right:
            node = exp.EQ(this=node, expression=exp.Paren(this=self.comparison.right.node.copy()))
        elif sign != HOLDS:
            node = exp.Not(this=node)
        return left.part(exp.Case().when(node, "1", copy=False).else_("0", copy=False))


@dataclass
class Rule:
    checks: list[Check] = field(default_factory=list)
    times: list[Term] = field(default_factory=list)


def rule_of(outline: Outline) -> Rule:
    """Conditions that read nothing of the record, such as `1 = 1`, are left out."""
    rule = Rule()
    for condition in _conditions(outline.root, {grouping.block for grouping in outline.own_groupings}):
        if is_window(condition.node):
            rule.times += [each for node in window_columns(condition.node) for each in columns_in(condition.part(node))]
        elif not is_where_config(condition.node):
            parts = split(condition, lambda term: True)
            rule.checks += [check for part in parts if any((check := _check(part, outline)).columns)]
    return rule


def columns_in(term: Term) -> list[Term]:
    """The columns of the record that a term reads. A total of many records is none, nor is what a window sorts by."""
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
            inner = {each.alias_or_name.lower() for each in node.find_all(exp.Table, exp.Subquery)} | {""}
            pending += [term.part(each) for each in node.find_all(exp.Column) if each.table.lower() not in inner]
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
    """Those that every row has passed, from the outer select down. A join's keys only look something up."""
    if isinstance(relation, Stack):
        for branch in relation.branches if relation.is_union else relation.branches[:1]:
            yield from _conditions(branch, grouped)
        return
    if aggregates_rows(relation) and relation not in grouped:
        return
    select = relation.select
    yield from (relation.term(part) for clause in ("having", "qualify") for part in conjuncts(select.args.get(clause)))
    yield from (Term(relation, part) for part in conjuncts(select.args.get("where")))
    for source in relation.sources:
        join = source.join
        if join and join.kind == "ANTI":
            yield Term(relation, exp.Is(this=source.column(exp.to_identifier("_")).node, expression=exp.Null()))
        elif not (join and join.side == "LEFT"):
            keys = (exp.EQ, exp.NullSafeEQ)
            on = conjuncts(join and join.args.get("on"))
            yield from (Term(relation, part) for part in on if not (isinstance(part, keys) and _joins_columns(part)))
            yield from _conditions(source.inner, grouped) if source.inner else ()


def _joins_columns(equality: exp.Expr) -> bool:
    return all(side.find(exp.Column) for side in equality.iter_expressions())


def _check(comparison: Comparison, outline: Outline) -> Check:
    left, right = comparison.left, comparison.right
    if comparison.sign == IS_NULL and (missing := _unmatched(left)):
        sides = [side for pair in join_pairs(missing) for side in pair]
        ours = tuple(column for side in sides for column in columns_in(side) if not lies_in(column, missing))
        return Check(replace(comparison, sign=UNMATCHED), (ours,), _tables_in(missing.node, outline))
    columns = tuple(tuple(columns_in(side)) for side in comparison.sides)
    names = [sorted(column.node.name.lower() for column in side) or ["~"] for side in columns]
    if right and names[1] < names[0]:  # so that `0 > amount` is `amount < 0`
        comparison, columns = replace(comparison, left=right, sign=MIRRORED[comparison.sign], right=left), columns[::-1]
    return Check(
        comparison, columns, tuple(name for side in comparison.sides for name in _tables_in(side.node, outline))
    )


def _unmatched(term: Term) -> Source | None:
    """The source of which this is a column, if only rows without a match in it are kept."""
    if not isinstance(term.node, exp.Column):
        return None
    sources = (source for source in term.block.sources if is_anti_joined(source))
    return next((s for s in sources if term.node.table.lower() == s.name or lies_in(term.roots()[0], s)), None)


def _tables_in(node: exp.Expr, outline: Outline) -> tuple[str, ...]:
    """By the project's names, since a relation's own name changes with the environment."""
    found = (table_at(table, outline.query) for table in node.find_all(exp.Table))
    return tuple(sorted({table.name for _, table in filter(None, found)}))
