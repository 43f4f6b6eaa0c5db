"""Conditions that pick some of a test's rows by their values, which we know only as text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sqlglot import exp

from runner.model.rows import ValueKind
from runner.sql.literals import literal

Predicate = exp.Expr
# A fraction may not read back as the value that it came from: 0.1 is not the 4-byte float that prints as 0.1.
_FRACTION = re.compile(r"\.\d")


def one_of(column: str, kind: ValueKind, values: Sequence[str | None]) -> exp.Expr | None:
    """True where the column has one of these values. None if one of them can't be written exactly."""
    texts = [value for value in values if value is not None]
    written = [literal(text, kind) for text in texts]
    if None in written or (kind is not ValueKind.TEXT and any(map(_FRACTION.search, texts))):
        return None
    node = exp.column(column)
    matches: list[exp.Expr] = [node.is_(exp.Null())] if len(texts) < len(values) else []
    if texts:
        matches.append(exp.In(this=exp.cast(node, "text") if kind is ValueKind.TEXT else node, expressions=written))
    return exp.or_(*matches, copy=False) if matches else exp.false()


def all_of(conditions: Sequence[exp.Expr | None]) -> exp.Expr | None:
    """Those that could be written, joined by `and`."""
    return exp.and_(*filter(None, conditions), copy=False) if any(conditions) else None


def none_of(columns: Sequence[str], kinds: Sequence[ValueKind], rows: Sequence[Sequence[str | None]]) -> exp.Expr:
    """False for these rows, but for those that can't be written exactly."""
    each = (list(map(one_of, columns, kinds, ([value] for value in row))) for row in rows)
    matches = [exp.and_(*parts, copy=False) for parts in each if None not in parts] or [exp.false()]
    while len(matches) > 1:  # a balanced tree, since a parser's depth is limited
        matches = [exp.or_(*matches[at : at + 8], copy=False) for at in range(0, len(matches), 8)]
    return exp.Case().when(matches[0], "1", copy=False).else_("0", copy=False).eq(0)
