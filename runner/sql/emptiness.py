"""Which of a test's tables could, by being empty, take failing rows out of its result."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlglot import exp

from runner.model.connection import Query
from runner.sql.lineage_uses import Step, Use, filters_of, paths_from
from runner.sql.parse import parse, table_at


def needed_relations(query: Query) -> list[str]:
    """The relations without whose rows the test may pass although the data is bad. All, if the SQL can't be read."""
    tree = parse(query)
    if tree is None:
        return list(query.tables)
    read = [(node, *found) for node in tree.find_all(exp.Table) if (found := table_at(node, query))]
    needed = set()
    for node, relation, _ in read:
        others = {
            name for _, other, table in read if other != relation for name in (*table.columns, *table.primary_key)
        }
        foreign = others - set(query.tables[relation].columns)
        if any(_can_remove_rows(path, foreign) and not _is_list_of_failures(path) for path in paths_from(node)):
            needed.add(relation)
    # A table may be read in a way that is no table to sqlglot, as a file is. A comment reads nothing.
    comments = " ".join(comment for node in tree.walk() for comment in node.comments or ())
    unseen = set(query.tables) - {relation for _, relation, _ in read}
    needed |= {relation for relation in unseen if query.sql.count(relation) > comments.count(relation)}
    return [relation for relation in query.tables if relation in needed]


def _is_list_of_failures(path: Sequence[Step]) -> bool:
    """Every row of the table is a row of the test, as with an audit model, so empty is what passing means."""
    return all(step.use is Use.SOURCE and _keeps_every_row(step.user) for step in path)


def _keeps_every_row(query: exp.Expr) -> bool:
    if isinstance(query, exp.SetOperation):
        return isinstance(query, exp.Union)
    only_lookups = all(join.side == "LEFT" and join.kind in ("", "OUTER") for join in query.args.get("joins") or ())
    return only_lookups and not filters_of(query) and not _is_one_total(query)


def _is_one_total(query: exp.Expr) -> bool:
    """An aggregate of a whole table has a row even when the table has none."""
    totals = [node for item in query.expressions for node in item.find_all(exp.AggFunc)]
    return not query.args.get("group") and any(not isinstance(node.parent, exp.Window) for node in totals)


def _can_remove_rows(path: Sequence[Step], foreign: Collection[str]) -> bool:
    """Follows the loss outwards. Each exclusion turns fewer rows into more, and more into fewer."""
    fewer = True
    for at, step in enumerate(path):
        if step.use is Use.OTHER or _is_one_total(step.user):
            return True
        if step.use is Use.OPTIONAL:
            if not fewer or _filters_on(step, path[at + 1 :], foreign):
                return True
            fewer = False
        elif step.use is Use.EXCLUDED:
            fewer = not fewer
        elif not fewer and step.user.find(exp.AggFunc, exp.Window):
            return True  # more rows change a total either way
    return fewer


def _filters_on(lookup: Step, later: Sequence[Step], foreign: Collection[str]) -> bool:
    """Whether a filter could drop a row because the lookup's columns, on the optional side of a join, are null."""
    alias = lookup.part.alias_or_name.lower()
    nulled = {alias}

    def may_be_its(column: exp.Column) -> bool:
        return column.table.lower() in nulled if column.table else column.name.lower() not in foreign

    for join in lookup.user.args.get("joins") or ():  # a table that is joined through the lookup loses its matches too
        on = join.args.get("on")
        if join.side in ("LEFT", "FULL") and (not on or any(map(may_be_its, on.find_all(exp.Column)))):
            nulled.add(join.alias_or_name.lower())
    for condition in (part for whole in filters_of(lookup.user) for part in _parts(whole, exp.And)):
        holds_for_nulls = _null_tested(condition, "") or any(
            _null_tested(part, name) for part in _parts(condition, exp.Or) for name in nulled
        )
        if not holds_for_nulls and any(may_be_its(column) for column in condition.find_all(exp.Column)):
            return True
    where = lookup.user.args.get("where")
    if where and any(_null_tested(part, alias) for part in _parts(where.this, exp.And)):
        return False  # an anti join, whose rows had only nulls from the lookup before as well
    passed_on = any(
        item.is_star or any(may_be_its(column) for column in item.find_all(exp.Column))
        for item in lookup.user.expressions
    )
    return passed_on and not _is_list_of_failures(later)


def _parts(condition: exp.Expr, connector: type[exp.Connector]) -> list[exp.Expr]:
    condition = condition.unnest()
    return list(condition.flatten()) if isinstance(condition, connector) else [condition]


def _null_tested(condition: exp.Expr, alias: str) -> bool:
    """Whether it is `alias.column is null`."""
    is_null = isinstance(condition, exp.Is) and isinstance(condition.expression, exp.Null)
    if not is_null or condition.args.get("negate"):
        return False
    return isinstance(condition.this, exp.Column) and condition.this.table.lower() == alias
