"""Finds the tests that only filter one table's rows."""

from __future__ import annotations

from sqlglot import exp

from runner.model.query import Query
from runner.model.table import Table
from runner.sql.makeup import is_aggregate
from runner.sql.parse import parse, table_at
from runner.sql.tree import Unfollowable, flatten

_PLAIN_CLAUSES = {"expressions", "from_", "where"}
_MAKES_ROWS = (exp.Window, exp.Explode, exp.Unnest, exp.GenerateSeries)


def filtered_table(query: Query) -> tuple[str, Table] | None:
    """The relation's name and its table, if each row of the test is one record that a `where` judged by itself."""
    tree = parse(query)
    try:
        node: exp.Expr | None = tree and flatten(tree)
    except Unfollowable:
        return None
    while isinstance(node, exp.Subquery | exp.Select):
        if isinstance(node, exp.Subquery):
            node = node.this if _has_only(node, {"this", "alias"}) else None
            continue
        parts = [part for part in (*node.expressions, node.args.get("where")) if part]
        by_itself = not any(
            is_aggregate(each) or isinstance(each, (exp.Query, *_MAKES_ROWS)) for part in parts for each in part.walk()
        )
        node = (
            node.args["from_"].this
            if by_itself and node.args.get("from_") and _has_only(node, _PLAIN_CLAUSES)
            else None
        )
    is_plain = isinstance(node, exp.Table) and _has_only(node, {"this", "db", "catalog", "alias"})
    return table_at(node, query) if isinstance(node, exp.Table) and is_plain else None


def _has_only(node: exp.Expr, clauses: set[str]) -> bool:
    return all(name in clauses for name, value in node.args.items() if value)
