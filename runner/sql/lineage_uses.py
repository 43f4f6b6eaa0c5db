"""Follows a table or a select outwards, to say how its rows bear on the rows that the test returns."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from sqlglot import exp

# Shared CTEs can multiply the paths, so the search gives up here.
_MOST_STEPS = 2_000


class Use(Enum):
    """What a query does with the rows of one of its parts."""

    SOURCE = auto()  # selects from them, or is a union of them
    REQUIRED = auto()  # keeps the rows that match one: `in`, `exists`, a semi join
    EXCLUDED = auto()  # drops the rows that match one: `not in`, `not exists`, an anti join, `except`
    OPTIONAL = auto()  # the side of a left or right join that may be missing
    OTHER = auto()  # such as a subquery that gives one value


@dataclass(frozen=True)
class Step:
    """One part of a query, and how the query around it uses it."""

    part: exp.Expr
    use: Use
    user: exp.Expr


def paths_from(start: exp.Expr) -> list[tuple[Step, ...]]:
    """Each way from a table or a select out to the whole test. A CTE has one for each place that reads it."""
    root = start.root()
    readers: dict[int, list[exp.Table]] = {}
    for table in root.find_all(exp.Table):
        if cte := _cte_named_by(table):
            readers.setdefault(id(cte), []).append(table)
    done: list[tuple[Step, ...]] = []
    pending: list[tuple[exp.Expr, tuple[Step, ...]]] = [(start, ())]
    for _ in range(_MOST_STEPS):
        if not pending:
            return done
        part, path = pending.pop()
        while isinstance(part.parent, exp.Subquery | exp.Paren | exp.Lateral) and part.arg_key == "this":
            part = part.parent
        if part is root:
            done.append(path)
        elif isinstance(part.parent, exp.CTE):
            unvisited = [table for table in readers.get(id(part.parent), ()) if all(table is not s.part for s in path)]
            pending += [(table, path) for table in unvisited]
        else:
            user = part.find_ancestor(exp.Select, exp.SetOperation) or root
            pending.append((user, (*path, Step(part, _use_of(part, user), user))))
    return [(Step(start, Use.OTHER, root),)]


def filter_sign(condition: exp.Expr) -> int:
    """1 if a true condition helps a row through its filter, -1 if it hinders, 0 if unclear or in no filter."""
    sign = 1
    while isinstance(condition.parent, exp.And | exp.Or | exp.Paren | exp.Not):
        condition = condition.parent
        sign *= -1 if isinstance(condition, exp.Not) else 1
    clause = condition.parent
    if isinstance(clause, exp.Join):
        return sign if not clause.side and clause.kind != "ANTI" else 0
    return sign if isinstance(clause, exp.Where | exp.Having) and isinstance(clause.parent, exp.Select) else 0


def filters_of(select: exp.Expr) -> list[exp.Expr]:
    """The conditions that can drop a row of this select, the `on` of an inner join among them."""
    clauses = [select.args.get(name) for name in ("where", "having", "qualify")]
    inner = [join for join in select.args.get("joins") or () if not join.side]
    return [clause.this for clause in clauses if clause] + [join.args["on"] for join in inner if join.args.get("on")]


def _cte_named_by(table: exp.Table) -> exp.CTE | None:
    if table.db:
        return None
    node: exp.Expr = table
    while (parent := node.parent) is not None:
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: node.index]
        else:
            visible = parent.ctes if isinstance(parent, exp.Query) and not isinstance(node, exp.With) else []
        for cte in visible:
            if isinstance(cte, exp.CTE) and cte.alias.lower() == table.name.lower():
                return cte
        node = parent
    return None


def _use_of(part: exp.Expr, user: exp.Expr) -> Use:
    holder = part.parent
    if isinstance(holder, exp.SetOperation):
        return Use.EXCLUDED if isinstance(holder, exp.Except) and part.arg_key == "expression" else Use.SOURCE
    if isinstance(holder, exp.Exists) or (isinstance(holder, exp.In) and part.arg_key == "query"):
        return {1: Use.REQUIRED, -1: Use.EXCLUDED}.get(filter_sign(holder), Use.OTHER)
    if not isinstance(holder, exp.From | exp.Join) or holder.parent is not user:
        return Use.OTHER
    later = user.args.get("joins") or []
    if isinstance(holder, exp.Join):
        if holder.kind in ("ANTI", "SEMI"):
            return Use.OTHER if holder.side == "RIGHT" else Use.EXCLUDED if holder.kind == "ANTI" else Use.REQUIRED
        if holder.side == "LEFT":
            return Use.OPTIONAL
        later = later[(holder.index or 0) + 1 :]
    return Use.OPTIONAL if any(join.side == "RIGHT" for join in later) else Use.SOURCE
