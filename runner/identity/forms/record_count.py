"""The number of bad records, where any is too many.

    select count(*) as n from orders where amount < 0 having count(*) > 0

Clauses: one `count` of the whole table that is compared with 0 and nothing else, over rows that a rule has chosen.
Key: that of the form beneath. Query: the select that counts, without its count.
"""

from __future__ import annotations

from sqlglot import exp

from runner.identity.forms.clauses import has_rule, rule_conditions
from runner.identity.forms.totals import asks_if_any
from runner.sql.blocks import Block
from runner.sql.outline import Outline
from runner.sql.rewrite import PREFIX


def is_worth_reading(beneath: Outline) -> bool:
    """Only if the rows beneath have a key or a group. Without one, any edit to a record would alert as new."""
    has_key = beneath.grain.is_of_records and beneath.grain.key_terms() is not None
    return not beneath.grain.set_operations and (has_key or bool(beneath.grain.terms and beneath.own_groupings))


def query(outline: Outline) -> exp.Query | None:
    """It has no columns of its own. None if the test is of another form."""
    if len(outline.comparisons) != 1 or outline.grain.terms or outline.grain.tables or outline.grain.branches:
        return None
    (comparison,) = outline.comparisons
    count, *others = comparison.left.roots()
    above = [step for step in count.block.ancestors[1:] if isinstance(step, Block)]
    if others or not (isinstance(count.node, exp.Count) and asks_if_any(comparison) and comparison.right):
        return None
    select = count.block.select.copy()
    conditions = sum(len(list(rule_conditions(block))) for block in above) + bool(select.args.get("having"))
    is_alone = conditions == 1 and all(len(block.sources) == 1 for block in above)
    if not is_alone or select.args.get("group") or not has_rule(select, (exp.Where,)):
        return None
    counted = count.node.this.expressions if isinstance(count.node.this, exp.Distinct) else [count.node.this]
    for clause in ("having", "order", "limit", "distinct"):
        select.set(clause, None)
    select.set("expressions", [exp.alias_(exp.Literal.number(1), f"{PREFIX}one")])
    if (ephemeral := outline.root.select.find(exp.With)) and not select.find(exp.With):
        select.set("with_", ephemeral.copy())
    nullable = [each for each in counted if each and not isinstance(each, exp.Star | exp.Literal)]
    return select.where(*(each.copy().is_(exp.Null()).not_() for each in nullable), copy=False)
