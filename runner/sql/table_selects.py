"""Selects of one table that a test reads: a sample to compare its rows with, and the columns of groupings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from runner.model.connection import Query
from runner.model.rows import ValueKind
from runner.sql.parse import dialect_of, parse, table_at
from runner.sql.row_filters import literal

# In the sample: 1 for a row that was asked for by its key, and 0 for one that was drawn at random.
ASKED_FOR = "run_data_tests_asked_for"
# dbt gives this name to a model that it has wrapped in the test's `where`.
_WRAPPED = "dbt_subquery"
# One select names at most so many values of a column. Past so many selects, the table is read whole.
_MOST_VALUES, _MOST_SELECTS = 2_500, 16


@dataclass(frozen=True)
class Conditions:
    """What a test's SQL says of a table's rows before any is read."""

    where: str = ""  # its `where` config
    columns: frozenset[str] = frozenset()  # those that its other conditions look at
    values: frozenset[str] = frozenset()  # those that a column is required to equal


def table_conditions(query: Query, relation: str) -> Conditions | None:
    """None if the SQL can't be read, or has a `where` config that is not on this relation."""
    tree = parse(query)
    if tree is None:
        return None
    wheres = set()
    for wrapped in [node for node in tree.find_all(exp.Subquery) if node.alias.lower() == _WRAPPED]:
        table, where = wrapped.find(exp.Table), wrapped.this.args.get("where")
        found = table_at(table, query) if table else None
        if not where or not found or found[0] != relation:
            return None
        wheres.add(where.pop().this.sql(dialect_of(query.adapter), comments=False))
    predicates = list(tree.find_all(exp.Predicate, exp.Where))
    columns = {column.name.lower() for node in predicates for column in node.find_all(exp.Column)}
    required = [node for node in predicates if isinstance(node, exp.EQ | exp.In)]
    values = {literal.name for node in required for literal in node.find_all(exp.Literal)}
    return Conditions(" ".join(wheres), frozenset(columns), frozenset(values)) if len(wheres) <= 1 else None


def sample_sql(
    query: Query,
    relation: str,
    where: str,
    drawn_from: str,
    most: int,
    kinds: Mapping[str, ValueKind],
    keys: Sequence[Sequence[str]],
) -> str:
    """Up to `most` random rows that meet `drawn_from`, and up to `most` that meet `where` and have one of the keys."""
    dialect = dialect_of(query.adapter)
    parts = [_from_table(exp.select("*"), relation, drawn_from).order_by(exp.Rand())]
    if wanted := _key_condition(query, kinds, keys):
        parts.append(_from_table(exp.select("*"), relation, where).where(wanted[0]))
    return " union all ".join(
        exp.select("t.*", f"{asked} as {ASKED_FOR}")
        .from_(part.limit(most, copy=False).subquery("t", copy=False), copy=False)
        .sql(dialect, copy=False)
        for asked, part in enumerate(parts)
    )


def distinct_sql(
    query: Query,
    relation: str,
    columns: Sequence[str] | None,
    where: str = "",
    wanted: Mapping[str, tuple[ValueKind, Sequence[str]]] | None = None,
) -> list[str]:
    """Selects that together have every row with the `wanted` values, and maybe others. None stands for all columns."""
    select = exp.select(*(column_named(name, query) for name in columns)).distinct() if columns else exp.select("*")
    select = _from_table(select, relation, where)
    lists = [_lists(query, name, kind, values) for name, (kind, values) in (wanted or {}).items()]
    *others, longest = sorted(filter(None, lists), key=len) or [[]]
    select = select.where(*(each[0] for each in others if len(each) == 1))
    return [each.sql(dialect_of(query.adapter)) for each in [select.where(part) for part in longest] or [select]]


def _from_table(select: exp.Select, relation: str, where: str) -> exp.Select:
    """`relation` and `where` are SQL of the dialect already, so they are written as they are."""
    select = select.from_(exp.Table(this=exp.Var(this=relation)))
    return select.where(exp.Paren(this=exp.Var(this=where))) if where else select


def _lists(query: Query, column: str, kind: ValueKind, values: Sequence[str]) -> list[exp.Expr]:
    """An `in` list for each select. None at all unless every value can be written, which a fraction can't exactly."""
    if len(values) > _MOST_VALUES * _MOST_SELECTS or (kind is ValueKind.NUMBER and any("." in v for v in values)):
        return []
    chunks = (values[at : at + _MOST_VALUES] for at in range(0, len(values), _MOST_VALUES))
    found = [each for chunk in chunks if (each := _key_condition(query, {column: kind}, [(v,) for v in chunk]))]
    return [condition for condition, _ in found] if sum(count for _, count in found) == len(values) else []


def _key_condition(
    query: Query, kinds: Mapping[str, ValueKind], keys: Sequence[Sequence[str]]
) -> tuple[exp.Expr, int] | None:
    """True of a row that has one of these keys, with the number of them that could be written. None if none could."""
    typed = [[literal(text, kind) for text, kind in zip(key, kinds.values(), strict=True)] for key in keys]
    asked = [key for key in typed if all(value is not None for value in key)]
    if not asked:
        return None
    columns = [column_named(name, query) for name in kinds]
    if len(columns) == 1:
        return exp.In(this=columns[0], expressions=[key[0] for key in asked]), len(asked)
    matches = [exp.and_(*(c.eq(value) for c, value in zip(columns, key, strict=True))) for key in asked]
    return exp.or_(*matches, copy=False), len(asked)


def column_named(name: str, query: Query) -> exp.Column:
    """A column whose name we hold in lower case: as the test spells it, or else in the warehouse's usual case."""
    tree = parse(query)
    for column in tree.find_all(exp.Column) if tree else ():
        if isinstance(column.this, exp.Identifier) and column.name.lower() == name:
            return exp.Column(this=column.this.copy())
    usual = Dialect.get_or_raise(dialect_of(query.adapter)).normalize_identifier(
        exp.Identifier(this=name, quoted=False)
    )
    return exp.column(usual.name, quoted=True)
