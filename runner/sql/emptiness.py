"""Which of a test's tables could, by losing rows, make bad records look fixed.

select * from orders where amount < 0                        needs orders
select * from orders where id not in (select id from paid)   needs orders; with less of paid, more records fail
select * from audit_errors                                   needs nothing: empty is what passing means
"""

from __future__ import annotations

from collections.abc import Collection

from sqlglot import exp

from runner.model.connection import Query
from runner.sql.data_flow import DataFlow, Use, conditions_of, is_null_test, nodes_down_to_selects
from runner.sql.filters import is_where_config, is_window, mark_filters
from runner.sql.parse import parse, table_at
from runner.sql.tree import conjuncts


def needed_relations(query: Query) -> list[str]:
    """The relations without whose rows the test may pass although the data is bad. All, if the SQL can't be read."""
    tree = parse(query)
    if tree is None:
        return list(query.tables)
    mark_filters(tree, query)
    flow, needed = DataFlow(tree), set()
    # Each query, whether fewer of its rows mean fewer failures (1), more (-1) or either (0), and whether a select
    # above it tests them.
    pending, seen = [(flow.tree, 1, False)], set()
    while pending:
        part, effect, was_tested = pending.pop()
        if (id(part), effect, was_tested) in seen:
            continue
        seen.add((id(part), effect, was_tested))
        totals = any(isinstance(node, exp.AggFunc | exp.Window) for node in nodes_down_to_selects(part))
        is_tested = was_tested or _tests_rows(part)
        if totals and (effect < 0 or not part.args.get("group")):
            effect = 0
        for read in flow.reads(part):
            below = effect * {Use.EXCLUDED: -1, Use.OTHER: 0}.get(read.use, 1)
            found = table_at(read.part, query) if isinstance(read.part, exp.Table) and not read.query else None
            if read.use is Use.OPTIONAL and effect > 0:
                others = [table for relation, table in query.tables.items() if not found or relation != found[0]]
                foreign = {name for table in others for name in (*table.columns, *table.primary_key)} if found else ()
                own = found[1].columns if found else ()
                if not _needs_matches(part, read.part.alias_or_name.lower(), set(foreign) - set(own), was_tested):
                    continue
            if read.query:
                pending.append((read.query, below, is_tested))
            elif found and (below == 0 or (below > 0 and is_tested)):
                needed.add(found[0])
    # A table may be read in a way that is no table to sqlglot, as a file is. A comment reads nothing.
    comments = " ".join(comment for node in tree.walk() for comment in node.comments or ())
    unseen = set(query.tables) - {found[0] for node in tree.find_all(exp.Table) if (found := table_at(node, query))}
    needed |= {relation for relation in unseen if query.sql.count(relation) > comments.count(relation)}
    return [relation for relation in query.tables if relation in needed]


def _filters(select: exp.Expr) -> list[exp.Expr]:
    """The conditions that can drop a row. Those that only choose which rows to look at don't count."""
    outer = {
        id(part) for join in select.args.get("joins") or () if join.side for part in conjuncts(join.args.get("on"))
    }
    return [
        node for node in conditions_of(select) if not (id(node) in outer or is_window(node) or is_where_config(node))
    ]


def _tests_rows(query: exp.Expr) -> bool:
    """False if every row that it reads is a row that it gives."""
    only_lookups = all(join.side == "LEFT" and join.kind in ("", "OUTER") for join in query.args.get("joins") or ())
    return isinstance(query, exp.Except | exp.Intersect) or not only_lookups or bool(_filters(query))


def _needs_matches(select: exp.Expr, alias: str, foreign: Collection[str], is_tested_above: bool) -> bool:
    """Whether a row could stop failing because its columns from the optional side of a join are null."""
    if any(join.side == "FULL" for join in select.args.get("joins") or ()):
        return True
    nulled = {alias}

    def reads_nulls(node: exp.Expr) -> bool:
        columns = node.find_all(exp.Column)
        return any(each.table.lower() in nulled if each.table else each.name.lower() not in foreign for each in columns)

    for join in select.args.get("joins") or ():  # a table that is joined through this one loses its matches too
        if join.side == "LEFT" and (not join.args.get("on") or reads_nulls(join.args["on"])):
            nulled.add(join.alias_or_name.lower())
    for condition in _filters(select):
        holds_for_nulls = is_null_test(condition, "") or any(
            is_null_test(part, name) for part in conjuncts(condition, exp.Or) for name in nulled
        )
        if not holds_for_nulls and reads_nulls(condition):
            return True
    return is_tested_above and any(item.is_star or reads_nulls(item) for item in select.expressions)
