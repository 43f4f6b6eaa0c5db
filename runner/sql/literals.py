"""Names and values for the SQL that we write, so that whatever they hold stays a name or a value."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from sqlglot import Dialect, exp

from runner.model.connection import Query
from runner.model.rows import ValueKind
from runner.sql.parse import dialect_of, parse

_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
# Whether a backslash escapes a quote depends on the session's settings, so no text that has one is written.
_UNSAFE = re.compile(r"[\\\x00-\x1f]")
_TYPES = {ValueKind.DATE: "date", ValueKind.TIMESTAMP: "timestamp", ValueKind.INSTANT: "timestamptz"}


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


def relation_named(relation: str) -> exp.Table:
    """A table exactly as dbt wrote it, which is already SQL."""
    return exp.Table(this=exp.Var(this=relation))


def key_condition(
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
