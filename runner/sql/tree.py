"""Makes a test's SQL one tree of subqueries, so that changing a select changes it for one reader only."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

# dbt writes an ephemeral model into the SQL as a CTE. It stays one, as it is a table of the project.
EPHEMERAL = "__dbt__cte__"
# The sign that says the same once the two sides are swapped.
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!="}
_MOST_NODES = 200_000
_SERIES = ("range", "generator", "numbers", "sequence")


class Unfollowable(Exception):
    """The SQL does something that we can't follow, or can't change without changing its rows."""


def flatten(tree: exp.Query) -> exp.Query:
    """Puts a copy of each CTE wherever it is read, and names every subquery that a `from` reads."""
    _inline(tree, {})
    for number, subquery in enumerate(list(tree.find_all(exp.Subquery))):
        if isinstance(subquery.parent, exp.From | exp.Join) and not subquery.alias:
            subquery.set("alias", exp.TableAlias(this=exp.to_identifier(f"rdt_from_{number}")))
    return tree


def reads_a_table(node: exp.Expr) -> bool:
    """False for SQL that makes its rows from literals, as a date spine does."""
    return any(map(is_stored_table, node.find_all(exp.Table)))


def is_stored_table(table: exp.Table) -> bool:
    """True also of a function that reads data, such as `read_parquet(…)`: of all but those that make a series."""
    name = table.this.name.lower() if isinstance(table.this, exp.Anonymous) else ""
    return not isinstance(table.this, exp.GenerateSeries | exp.Unnest | exp.Explode) and name not in _SERIES


def own_nodes(node: exp.Expr) -> Iterator[exp.Expr]:
    """The parts of an expression, without looking inside its subqueries."""
    return node.walk(prune=lambda part: isinstance(part, exp.Query))


def outer_columns(query: exp.Expr) -> list[exp.Column]:
    """The columns by which a subquery refers to the select around it. One without a table is taken to be its own."""
    scopes = traverse_scope(query.unnest())
    return [each for scope in scopes[-1:] for each in scope.external_columns if each.table]


def conjuncts(condition: exp.Expr | None, connector: type[exp.Connector] = exp.And) -> Iterator[exp.Expr]:
    """The conditions that `and`, or another connector, joins."""
    pending = [condition] if condition else []
    while pending:
        part = pending.pop()
        if isinstance(part, exp.Paren | exp.Where | exp.Having | exp.Qualify | connector):
            pending += part.iter_expressions(reverse=True)
        else:
            yield part


def is_aggregate(node: exp.Expr) -> bool:
    """Whether this is an aggregate with its `filter` or `within group`, and is no window function."""
    wrappers = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)
    if node.arg_key == "this" and isinstance(node.parent, (exp.Window, *wrappers)):
        return False
    return isinstance(node, exp.AggFunc | exp.Filter | exp.WithinGroup) or (
        isinstance(node, wrappers) and isinstance(node.this, exp.AggFunc)
    )


def uncast(node: exp.Expr) -> exp.Expr:
    """An expression without the casts and parentheses around it."""
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    return node


def _inline(root: exp.Expr, known: Mapping[str, exp.CTE]) -> None:
    pending, size = [(root, known)], 0
    while pending:
        node, ctes = pending.pop()
        if isinstance(node, exp.Table) and not node.db and node.name.lower() in ctes:
            subquery = _as_subquery(node, ctes[node.name.lower()])
            size += sum(1 for _ in subquery.walk())
            if size > _MOST_NODES:
                raise Unfollowable("it is too long")
            node.replace(subquery)
            continue
        clause = node.args.get("with_")
        if clause and not clause.args.get("recursive"):
            for cte in list(clause.expressions):
                if not cte.alias.lower().startswith(EPHEMERAL):
                    _inline(cte.pop(), ctes)
                    ctes = {**ctes, cte.alias.lower(): cte}
            if not clause.expressions:
                clause.pop()
        pending += [(child, ctes) for child in node.iter_expressions()]


def _as_subquery(table: exp.Table, cte: exp.CTE) -> exp.Subquery:
    if any(value for name, value in table.args.items() if name not in ("this", "alias", "pivots")):
        raise Unfollowable("it samples a CTE, or joins it in parentheses")
    alias = table.args.get("alias") or exp.TableAlias(this=table.this)
    if not alias.columns:
        alias.set("columns", [column.copy() for column in cte.args["alias"].columns] or None)
    return exp.Subquery(this=cte.this.copy(), alias=alias, pivots=table.args.get("pivots"))
