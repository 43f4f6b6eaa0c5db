"""Statements that ask whether a table has any rows, or certain ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlglot import exp

from runner.model.connection import Query
from runner.model.rows import ValueKind
from runner.sql.lineage_uses import filters_of
from runner.sql.literals import column_named, key_condition, relation_named
from runner.sql.parse import dialect_of, parse


def any_rows_sql(query: Query, relations: Sequence[str]) -> str:
    """Gives a row for each relation that has any, with its position in the list as `found`."""
    probes = [
        exp.select("found").from_(
            exp.select(exp.alias_(exp.Literal.number(at), "found")).from_(relation_named(name)).limit(1).subquery("t")
        )
        for at, name in enumerate(relations)
    ]
    return " union all ".join(probe.sql(dialect_of(query.adapter)) for probe in probes)


def records_sql(
    query: Query, relation: str, kinds: Mapping[str, ValueKind], keys: Sequence[Sequence[str]]
) -> tuple[str, int] | None:
    """Counts which of these keys the table has, as `found`. With it comes the number that could be asked for."""
    wanted = key_condition(query, kinds, keys)
    if wanted is None:
        return None
    condition, asked = wanted
    columns = [column_named(name, query) for name in kinds]
    present = exp.select(*columns).distinct().from_(relation_named(relation)).where(condition)
    return exp.select("count(*) as found").from_(present.subquery("t")).sql(dialect_of(query.adapter)), asked


def judged_columns(query: Query) -> set[str]:
    """The names that the test's conditions look at, and so those whose values a fix is likely to change."""
    tree = parse(query)
    if tree is None:
        return set()
    conditions = [condition for select in tree.find_all(exp.Select) for condition in filters_of(select)]
    conditions += [join.args["on"] for join in tree.find_all(exp.Join) if join.args.get("on")]
    names = {c.name.lower() for condition in conditions for c in condition.find_all(exp.Column) if not _is_not_null(c)}
    for alias in tree.find_all(exp.Alias):  # outermost first, so a chain of aliases is followed
        if alias.alias.lower() in names:
            names |= {column.name.lower() for column in alias.find_all(exp.Column)}
    return names


def _is_not_null(column: exp.Column) -> bool:
    test = column.parent
    return isinstance(test, exp.Is) and (isinstance(test.parent, exp.Not) or bool(test.args.get("negate")))
