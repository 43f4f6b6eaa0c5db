"""How a measure is said in words."""

from __future__ import annotations

from sqlglot import exp

from runner.sql.blocks import Term
from runner.sql.makeup import is_row_count
from runner.sql.tree import uncast

_LONGEST = 48


def words_around(term: Term) -> tuple[str, str]:
    """What stands before and after a measure's value, as in "avg(amount) is 12" or "999 rows"."""
    root = uncast(term.roots()[0].node)
    if isinstance(root, exp.Coalesce) and (roots := term.roots()[0].part(root.this).roots()):
        root = roots[0].node if isinstance(roots[0].node, exp.Count) else root
    if is_row_count(root):
        return "", " rows"
    if isinstance(root, exp.Count) and len(columns := list(root.find_all(exp.Column))) == 1:
        kind = "distinct values" if isinstance(root.this, exp.Distinct) else "values"
        if root.this.unnest() is columns[0] or root.this.expressions == columns:
            return "", f" {kind} of {columns[0].name.lower()}"
    node = uncast(term.node)
    if isinstance(node, exp.Column):
        return f"{node.name.lower()} is ", ""
    written = node.sql(normalize_functions="lower", comments=False).lower()
    # A text in the SQL may be a secret or a person's name.
    is_plain = len(written) <= _LONGEST and not any(part.is_string for part in node.walk())
    named = next((column.name.lower() for column in node.find_all(exp.Column)), None)
    return f"{written if is_plain else f'the measure of {named}' if named else 'the measure'} is ", ""
