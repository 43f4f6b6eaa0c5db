"""How a measure is said in words."""

from __future__ import annotations

from sqlglot import exp

from runner.sql.blocks import Term
from runner.sql.expression_info import is_literal, is_row_count
from runner.sql.tree import uncast

_LONGEST = 48


def words_around(term: Term, dialect: str) -> tuple[str, str]:
    """What stands before and after a measure's value, as in "avg(amount) is 12" or "999 rows"."""
    term = term.part(_bare(term.node))
    root = term.roots()[0]
    counted = root.part(_bare(root.node)).roots()[0].node
    if isinstance(counted, exp.Subquery) and len(counted.selects) == 1:
        counted = counted.selects[0].unalias()
    if is_row_count(counted):
        return "", " rows"
    if isinstance(counted, exp.Count):
        is_distinct = isinstance(counted.this, exp.Distinct)
        column = counted.this.expressions[0] if is_distinct else counted.this
        if isinstance(column, exp.Column):
            return "", f" {'distinct ' * is_distinct}values of {column.name.lower()}"
    return f"{_name(term.node, dialect)} is ", ""


def _bare(node: exp.Expr) -> exp.Expr:
    """Without its casts, and without the default that stands in for a null."""
    node = uncast(node)
    has_default = isinstance(node, exp.Coalesce) and all(map(is_literal, node.expressions))
    return _bare(node.this) if has_default else node


def _name(node: exp.Expr, dialect: str) -> str:
    if isinstance(node, exp.Column):
        return node.name.lower()
    written = node.sql(dialect, comments=False).lower()
    # A text in the SQL may be a secret or a person's name.
    if len(written) <= _LONGEST and not any(part.is_string for part in node.walk()):
        return written
    column = node.find(exp.Column)
    what = node.this.sql_name().lower() if isinstance(node, exp.WithinGroup) else "the measure"
    return f"{what} of {column.name.lower()}" if column else what
