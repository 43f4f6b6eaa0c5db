"""The one statement that samples a table, to compare a test's failing rows with the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from runner.model.connection import Query
from runner.model.rows import ValueKind
from runner.sql.literals import key_condition, relation_named
from runner.sql.parse import dialect_of, parse, table_at

# In the sample: 1 for a row that was asked for by its key, and 0 for one that was drawn at random.
ASKED_FOR = "run_data_tests_asked_for"
# dbt gives this name to a model that it has wrapped in the test's `where`.
_WRAPPED = "dbt_subquery"


@dataclass(frozen=True)
class Conditions:
    """What a test's SQL says of a table's rows before any is read."""

    where: str = ""  # its `where` config
    columns: frozenset[str] = frozenset()  # those that its other conditions look at
    values: frozenset[str] = frozenset()  # those that a column is required to equal


def conditions_of(query: Query, relation: str) -> Conditions | None:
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
    query: Query, relation: str, where: str, most: int, kinds: Mapping[str, ValueKind], keys: Sequence[Sequence[str]]
) -> str:
    """Up to `most` of the table's rows at random, and up to `most` that have one of these keys."""
    dialect = dialect_of(query.adapter)
    rows = exp.select("*").from_(relation_named(relation))
    if where:
        rows = rows.where(exp.Paren(this=exp.Var(this=where)))  # already in the dialect
    parts = [rows.order_by(exp.Rand())]
    if wanted := key_condition(query, kinds, keys):
        parts.append(rows.where(wanted[0]))
    return " union all ".join(
        exp.select("t.*", f"{asked} as {ASKED_FOR}")
        .from_(part.limit(most, copy=False).subquery("t", copy=False), copy=False)
        .sql(dialect, copy=False)
        for asked, part in enumerate(parts)
    )
