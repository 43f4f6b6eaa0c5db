"""The statements that read a few columns of a table, for the groupings of a test's rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlglot import exp

from runner.model.connection import Query
from runner.model.rows import ValueKind
from runner.sql.literals import column_named, key_condition, relation_named
from runner.sql.parse import dialect_of

# One select names at most so many values of a column. Past so many selects, the table is read whole.
_MOST_VALUES, _MOST_SELECTS = 2_500, 16


def distinct_sql(
    query: Query,
    relation: str,
    columns: Sequence[str] | None,
    where: str = "",
    wanted: Mapping[str, tuple[ValueKind, Sequence[str]]] | None = None,
) -> list[str]:
    """Selects that together have every row with the `wanted` values, and maybe others. None stands for all columns."""
    select = exp.select(*(column_named(name, query) for name in columns)).distinct() if columns else exp.select("*")
    select = select.from_(relation_named(relation))
    if where:
        select = select.where(exp.Paren(this=exp.Var(this=where)))  # already in the dialect
    lists = [_lists(query, name, kind, values) for name, (kind, values) in (wanted or {}).items()]
    *others, longest = sorted(filter(None, lists), key=len) or [[]]
    select = select.where(*(each[0] for each in others if len(each) == 1))
    return [each.sql(dialect_of(query.adapter)) for each in [select.where(part) for part in longest] or [select]]


def _lists(query: Query, column: str, kind: ValueKind, values: Sequence[str]) -> list[exp.Expr]:
    """An `in` list for each select. None at all unless every value can be written, which a fraction can't exactly."""
    if len(values) > _MOST_VALUES * _MOST_SELECTS or (kind is ValueKind.NUMBER and any("." in v for v in values)):
        return []
    chunks = (values[at : at + _MOST_VALUES] for at in range(0, len(values), _MOST_VALUES))
    found = [each for chunk in chunks if (each := key_condition(query, {column: kind}, [(v,) for v in chunk]))]
    return [condition for condition, _ in found] if sum(count for _, count in found) == len(values) else []
