"""The aggregates that a form permits: those that one more bad record changes.

permitted    select count(*) from orders where amount < 0 having count(*) > 10
refused      select min(id) from orders where amount < 0 having min(id) is not null
"""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from runner.identity.forms.clauses import (
    NoGuarantee,
    has_rule,
    makers,
    rule_conditions,
)
from runner.sql.blocks import Block, Stack
from runner.sql.comparisons import Comparison, number_of
from runner.sql.expression_info import info_of
from runner.sql.grain import grain_of


def check_totals(relation: Block | Stack, *parts: Comparison) -> None:
    """For comparisons of aggregates over these selects: one more bad record must change the aggregate."""
    totals = [block for block in makers(relation) if block.aggregates_rows]
    beneath = {each for block in totals for source in block.sources if source.inner for each in makers(source.inner)}
    for condition in (condition for block in beneath for condition in rule_conditions(block)):
        if any(total.block.aggregates_rows for total in info_of(condition).aggregates):
            raise NoGuarantee("It adds up groups that failed, so a group that gets worse is not seen. Select them.")
    for part in (part for part in parts if part.sign == "=" and part.right and info_of(part.right).columns):
        extremes = (each for each in info_of(*part.sides).aggregates if isinstance(each.node, exp.Min | exp.Max))
        if any(has_rule(each.block.select, (exp.Where,)) for each in extremes):
            raise NoGuarantee("It keeps the first or last of its failing rows, so the others stay out of sight.")
    for part in filter(asks_if_any, parts):
        for root in part.left.roots():
            if root.block.aggregates_rows:
                _check_count(root.block, [root.node], part)
            elif totals and isinstance(root.node, exp.Subquery):
                _check_count(totals[0], totals[0].select.expressions, part)


def _check_count(block: Block, numbers: Sequence[exp.Expr], part: Comparison) -> None:
    is_merged = any(each.merges_rows for each in grain_of(block, before_grouping=True).groupings)
    is_capped = any(node.find(exp.Distinct, exp.Least, exp.Sign) for node in numbers)
    is_example = part.is_certain and part.right is None
    if (is_merged or is_capped or is_example) and has_rule(block.select, (exp.Where,)):
        raise NoGuarantee("It only shows that some records fail, and not how many. Select or count them.")


def asks_if_any(part: Comparison) -> bool:
    """Whether it is `count(…) > 0` or `min(id) is not null`, which hold as soon as there is one row."""
    return (part.sign, number_of(part.right)) in ((">", 0), (">=", 1), ("!=", 0), ("is not null", None))
