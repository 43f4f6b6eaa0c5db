"""Some of the failing rows, as examples of the rest.

    select * from orders where amount < 0 order by id limit 10

Clauses: as the last step, a `limit`, a `distinct on`, a `row_number() = 1` or `<= n`, a `union` that drops repeats,
or a `distinct` in one of a union's selects. The test fails with them exactly when it fails without.
Key: that of the form beneath. Query: the test without these.
"""

from __future__ import annotations

from sqlglot import exp

from runner.identity.forms.clauses import has_rule_before, rule_conditions
from runner.sql.blocks import Block, Stack, Term
from runner.sql.comparisons import number_of, split
from runner.sql.expression_info import PLACES, info_of
from runner.sql.outline import Outline


def query(outline: Outline) -> exp.Query | None:
    """None if the test has none of these clauses. Otherwise the outline's tree has been changed."""
    return outline.root.select if outline.reads_a_table and _remove(outline.root, in_union=False) else None


def _remove(relation: Block | Stack, in_union: bool) -> bool:
    node = relation.select if isinstance(relation, Block) else relation.node
    found: list[exp.Expr | None] = []
    for query in (node, node.parent) if isinstance(node.parent, exp.Subquery) else (node,):
        if query is None or query.args.get("offset"):
            return False
        found.append(query.args.get("limit"))
    if isinstance(relation, Stack):
        merges = relation.is_union and not relation.keeps_every_row
        for union in node.walk(prune=lambda each: not isinstance(each, exp.Union)) if merges else ():
            if isinstance(union, exp.Union):
                union.set("distinct", False)
        below = [merges, *(_remove(branch, in_union=True) for branch in relation.branches if relation.is_union)]
    else:
        distinct, conditions = node.args.get("distinct"), list(rule_conditions(relation))
        says_nothing = not any(info_of(*each.terms).reads_data or each.star for each in relation.outputs)
        found.append(distinct if distinct and (distinct.args.get("on") or in_union or says_nothing) else None)
        firsts = [each for each in conditions if _keeps_the_first(each)]
        if len(firsts) == 1 and (firsts[0].node.parent is node.args.get("qualify") or len(conditions) == 1):
            found.append(node.args.get("qualify") or node.args.get("where"))
        is_plain = not relation.aggregates_rows and not any(i.find(exp.Window) for i in node.expressions)
        is_plain &= all(node.args.get(name) in (None, *found) for name in ("where", "qualify"))
        inner = relation.sources[0].inner if len(relation.sources) == 1 and is_plain else None
        below = [inner is not None and _remove(inner, in_union)]
    for clause in filter(None, found):
        clause.pop()
    return any(found) or any(below)


def _keeps_the_first(condition: Term) -> bool:
    parts = list(split(condition, lambda _: True))
    if len(parts) != 1 or isinstance(condition.node.parent, exp.And):
        return False
    (part,) = parts
    (root, *more), bound = part.left.roots(), number_of(part.right) or 0
    is_place = not more and isinstance(root.node, exp.Window) and isinstance(root.node.this, PLACES)
    is_first = (part.sign, bound) == ("=", 1) or (part.sign == "<=" and bound >= 1) or (part.sign == "<" and bound > 1)
    return is_place and is_first and has_rule_before(root)
