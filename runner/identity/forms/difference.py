"""What one select has and another lacks.

    select customer_id from orders except select id from customers

Clauses: those of `records.py` on the left, where a `distinct` is permitted too. A `union` or an `intersect` only of
rows that hold a table's key or all of its columns, since no two records are then merged.
Key: the whole row. Where it can stand for several records, with their number.
Query: only for that number, also behind a key, which may not be unique.
Both sides are stacked, and the values that the right side lacks are counted:

    select customer_id, count(*) as n_records from (
        select *, min(side) over (partition by customer_id) as least_side
        from (select customer_id, 1 as side from orders union all select id, 0 from customers)
    ) where least_side = 1 group by customer_id
"""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from runner.identity.forms.clauses import NUMBER_IS_HIDDEN, NoGuarantee
from runner.identity.forms.conditions import check_excuses
from runner.model.rows import WEIGHT, Meaning
from runner.sql.blocks import Block, Output, Stack
from runner.sql.grain import Grain, grain_of
from runner.sql.outline import Outline

_MERGED = "Its set operation makes one row of any number of records, so more of them are not seen. Select their key."


def fits(outline: Outline, meaning: Meaning) -> bool:
    return bool(outline.grain.set_operations)


def blind_spot(outline: Outline, meaning: Meaning, is_declared: bool) -> str | None:
    stacks = outline.grain.set_operations
    if outline.comparisons:
        raise NoGuarantee(NUMBER_IS_HIDDEN)
    check_set_operations(outline, outline.grain, is_counted=meaning.weighted)
    if meaning.weighted:
        return "A row is known with its number of records: one that takes the place of another is not seen."
    if not outline.holds_records(outline.root) and outline.own_groupings:
        raise NoGuarantee(_MERGED)
    stars = [any(output.star for output in outputs) for outputs in _outputs(outline, stacks)]
    is_whole = len(set(stars)) == 1 and all(len(outline.root.outputs) >= len(stack.outputs) for stack in stacks)
    return (
        None if is_whole and outline.holds_records(outline.root) else "Only the columns that it returns are compared."
    )


def check_set_operations(outline: Outline, grain: Grain, is_counted: bool = False) -> None:
    for stack in grain.set_operations:
        if not is_counted and _merges(outline, stack):
            raise NoGuarantee(_MERGED)
        for right in stack.branches[1:] if isinstance(stack.node, exp.Except) else ():
            query = right.select if isinstance(right, Block) else right.node
            check_excuses(outline, query, stack.node)
        if isinstance(stack.node, exp.Intersect) and not outline.holds_records(stack):
            raise NoGuarantee(_MERGED)


def query(outline: Outline, trusts_keys: bool = True) -> exp.Query | None:
    """The test's rows, as groups of one row for each record. None if each is one record, or they can't be counted."""
    for select in (each.blocks[0].select for each in outline.grain.set_operations):
        for place, item in enumerate(select.expressions):
            if not isinstance(item, exp.Alias | exp.Column | exp.Star):
                item.replace(item.copy().as_(item.output_name or f"rdt_column_{place}"))
    outline = outline.copy()
    stacks = [stack for stack in outline.grain.set_operations if _merges(outline, stack, trusts_keys)]
    names = [_names(outputs) for outputs in _outputs(outline, stacks)]
    if not stacks or not all(names) or WEIGHT in outline.columns or not all(_keep_repeats(outline, s) for s in stacks):
        return None
    for stack, columns in zip(stacks, names[1:], strict=True):
        left, *rights = (each.select if isinstance(each, Block) else each.node for each in stack.branches)
        sides = _side(left, "1")
        for right in rights:
            sides = exp.union(sides, _side(right, "0"), distinct=False, copy=False)
        least = exp.Window(this=exp.Min(this=exp.column("rdt_side")), partition_by=[each.copy() for each in columns])
        marked = exp.select(*columns, exp.alias_(least, "rdt_least")).from_(sides.subquery("rdt_sides"))
        kept = exp.select(*columns).from_(marked.subquery("rdt_marked")).where("rdt_least = 1")
        kept.set("with_", stack.node.args.get("with_"))
        stack.node.replace(kept)
    rows = outline.root.select.subquery("rdt_each")
    return exp.select(*names[0]).from_(rows).group_by(*(each.copy() for each in names[0]))


def _merges(outline: Outline, stack: Stack, trusts_keys: bool = True) -> bool:
    drops_repeats = stack.node.args.get("distinct") is not False
    return drops_repeats and not outline.holds_records(stack, trusts_keys)


def _keep_repeats(outline: Outline, stack: Stack) -> bool:
    """Takes `distinct` and the like out of the left side, and says whether it now has a row for each record."""
    block = stack.branches[0]
    while isinstance(stack.node, exp.Except) and isinstance(block, Block):
        select = block.select
        if select.args.get("having") or any(item.find(exp.AggFunc, exp.Window) for item in select.expressions):
            break
        select.set("distinct", None)
        select.set("group", None)
        below = grain_of(block, before_grouping=True)
        if not (below.groupings or any(_merges(outline, each, trusts_keys=False) for each in below.set_operations)):
            return True
        if len(block.sources) != 1 or block.sources[0].inner is None:
            break
        block = block.sources[0].inner
    return False


def _outputs(outline: Outline, stacks: Sequence[Stack]) -> list[Sequence[Output]]:
    return [outline.root.outputs, *(stack.outputs for stack in stacks)]


def _names(outputs: Sequence[Output]) -> list[exp.Column]:
    names = {output.name.name.lower(): exp.Column(this=output.name.copy()) for output in outputs if output.name}
    return list(names.values()) if len(names) == len(outputs) else []


def _side(select: exp.Query, number: str) -> exp.Query:
    return exp.select("rdt_one.*", f"{number} as rdt_side").from_(select.subquery("rdt_one"))
