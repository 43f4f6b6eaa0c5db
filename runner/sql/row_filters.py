"""Conditions that pick rows by their values. We know those only as text, and none may be read as SQL."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sqlglot import exp

from runner.model.rows import ValueKind

Predicate = exp.Expr
# A fraction may not read back as the value that it came from: 0.1 is not the 4-byte float that prints as 0.1.
_FRACTION = re.compile(r"\.\d")
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
# Whether a backslash escapes a quote depends on the session's settings, so no text that has one is written.
_UNSAFE = re.compile(r"[\\\x00-\x1f]")
_TYPES = {ValueKind.DATE: "date", ValueKind.TIMESTAMP: "timestamp", ValueKind.INSTANT: "timestamptz"}


def one_of(column: str, kind: ValueKind, values: Sequence[str | None]) -> exp.Expr | None:
    """True where the column has one of these values. None if one of them can't be written exactly."""
    texts = [value for value in values if value is not None]
    if (written := exact_literals(texts, kind)) is None:
        return None
    node = exp.column(column)
    matches: list[exp.Expr] = [node.is_(exp.Null())] if len(texts) < len(values) else []
    if texts:
        matches.append(exp.In(this=exp.cast(node, "text") if kind is ValueKind.TEXT else node, expressions=written))
    return exp.or_(*matches, copy=False) if matches else exp.false()


def exact_literals(texts: Sequence[str], kind: ValueKind) -> list[exp.Expr] | None:
    """None if one of the values can't be written, or may not read back as itself."""
    written = [each for text in texts if (each := literal(text, kind)) is not None]
    has_fraction = kind is not ValueKind.TEXT and any(map(_FRACTION.search, texts))
    return None if has_fraction or len(written) < len(texts) else written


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


def literal(text: str, kind: ValueKind) -> exp.Expr | None:
    """A value in its canonical spelling as SQL, or None if it can't be written safely and compared."""
    if _UNSAFE.search(text):
        return None
    if kind in (ValueKind.INTEGER, ValueKind.NUMBER):
        return exp.Literal.number(text) if _NUMBER.fullmatch(text) else None
    if kind is ValueKind.BOOLEAN:
        return exp.Boolean(this=text == "true")
    if kind in _TYPES:
        return exp.cast(exp.Literal.string(text.replace("T", " ").replace("Z", "+00:00")), _TYPES[kind])
    if kind is ValueKind.UUID:
        return exp.cast(exp.Literal.string(text), "uuid")
    return exp.Literal.string(text) if kind is ValueKind.TEXT else None
