"""The clauses and sources that every form permits, and which of a test's selects and conditions they apply to.

    permitted    select … from orders join customers on … where … group by … having … order by …
    refused      select … from orders tablesample (10 percent) where … offset 5

The lists name what is permitted, so syntax that sqlglot learns later is refused.
"""

from __future__ import annotations

from collections.abc import Iterator

from sqlglot import exp

from runner.sql.blocks import Block, Source, Stack, Term, blocks_in
from runner.sql.filters import is_where_config, is_window
from runner.sql.grain import grain_of, is_anti_joined
from runner.sql.tree import conjuncts, reads_a_table

NUMBER_IS_HIDDEN = "Its rows do not hold the number that it judges, so a group that gets worse is not seen."

_PERMITTED: dict[type[exp.Expr], set[str]] = {
    exp.Select: {
        *("with_", "expressions", "distinct", "from_", "joins", "laterals", "where"),
        *("group", "having", "qualify", "windows", "order", "hint"),
    },
    exp.SetOperation: {"with_", "this", "expression", "distinct", "order"},
    exp.Subquery: {"with_", "this", "alias", "order"},
    exp.Table: {"this", "db", "catalog", "alias", "hints", "version", "when", "ordinality"},
    exp.Join: {"this", "on", "using", "side", "kind", "hint"},
    exp.With: {"expressions"},
    exp.Distinct: {"expressions"},
}
_CLAUSE_NAMES = {
    "on": "distinct on",
    "pivots": "pivot",
    "method": "natural` or `asof",
    "joins": "join` in brackets `()",
}


class NoGuarantee(Exception):
    """The SQL has no form that we know. The message says why, for whoever accepts its rows."""


def check_syntax(block: Block) -> None:
    """Raises NoGuarantee for a clause or a source that is not in the lists."""
    nodes: list[exp.Expr | None] = [block.select, block.select.args.get("distinct"), block.select.args.get("with_")]
    for source in block.sources:
        if source.inner is None and not source.is_table and reads_a_table(source.node):
            raise NoGuarantee("It reads a table through a source that can't be followed, such as a `lateral`.")
        around_its_selects = source.node.walk(prune=lambda node: isinstance(node, exp.Select | exp.With))
        nodes += [source.join, *(node for node in around_its_selects if not isinstance(node, exp.Select))]
    for node in filter(None, nodes):
        permitted = next((names for kind, names in _PERMITTED.items() if isinstance(node, kind)), None)
        for name in (name for name, value in node.args.items() if value and permitted and name not in permitted):
            shown = _CLAUSE_NAMES.get(name, name.strip("_").replace("_", " "))
            raise NoGuarantee(f"Its SQL has a `{shown}`, which can keep failing rows out of sight.")


def makers(relation: Block | Stack) -> Iterator[Block]:
    """The selects that the rows come from, as opposed to those that are only looked into."""
    if isinstance(relation, Stack):
        for branch in relation.row_branches:
            yield from makers(branch)
        return
    yield relation
    for source in relation.sources:
        if source.inner and not source.is_literal and not is_looked_up(source):
            yield from makers(source.inner)


def is_looked_up(source: Source) -> bool:
    """Whether a source adds no rows of its own: each row of the others finds its one match in it, or none."""
    if is_anti_joined(source) or (source.join and source.join.kind == "SEMI"):
        return True
    inner, grain = source.inner, grain_of(source.block, before_grouping=True)
    if inner is None or len(source.block.sources) == 1:
        return False
    own = {grouping.block for grouping in grain.groupings if not grouping.is_joined}
    own |= {each.block for family in grain.tables for each in family}
    return own.isdisjoint(blocks_in(inner)) and bool(source.node.find(exp.AggFunc, exp.Group, exp.Distinct, exp.Limit))


def rule_conditions(block: Block) -> Iterator[Term]:
    """A select's conditions, without its windows of time and the `where` config."""
    of_joins = (Term(block, part) for source in block.sources for part in conjuncts(source.on))
    found = (*block.where(), *of_joins, *block.having_and_qualify())
    return (term for term in found if not (is_window(term.node) or is_where_config(term.node)))


def has_rule(query: exp.Expr, clauses: tuple[type[exp.Expr], ...] = (exp.Where, exp.Having, exp.Qualify)) -> bool:
    """Whether a query may keep only the bad records. `1 = 1`, `is not null` and the keys of a join don't."""
    for node in query.walk():
        if isinstance(node, exp.Except | exp.Intersect) or (isinstance(node, exp.Join) and node.kind == "ANTI"):
            return True
        is_clause = isinstance(node, clauses if node.parent is query else (exp.Where, exp.Having, exp.Qualify))
        for part in conjuncts(node if is_clause else node.args.get("on") if isinstance(node, exp.Join) else None):
            is_filter = is_window(part) or is_where_config(part) or is_join_key(part) or _is_not_null(part)
            if not is_filter and part.find(exp.Column, exp.AggFunc, exp.Window):
                return True
    return False


def has_rule_before(window: Term) -> bool:
    """Whether the rows that a window works across have been through a rule."""
    return has_rule(window.block.select, (exp.Where, exp.Having))


def is_join_key(part: exp.Expr) -> bool:
    sides = [side.this if isinstance(side, exp.Cast) else side for side in part.iter_expressions()]
    is_of_columns = isinstance(part, exp.EQ | exp.NullSafeEQ) and all(isinstance(side, exp.Column) for side in sides)
    return is_of_columns and sides[0].text("table").lower() != sides[1].text("table").lower()


def _is_not_null(part: exp.Expr) -> bool:
    test = part.this.unnest() if isinstance(part, exp.Not) else part
    is_negated = isinstance(part, exp.Not) != bool(test.args.get("negate"))
    return (
        isinstance(test, exp.Is) and isinstance(test.expression, exp.Null) and is_negated and test.this.key == "column"
    )
