"""Reads a test that only filters one table, or looks for duplicates in it, in terms of that table's own columns.

The conditions are cut from the test's text. SQL that sqlglot has written anew may mean something else.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from runner.sql.batch.tokens import Span
from runner.sql.expression_info import is_aggregate
from runner.sql.tree import Unfollowable

_NAMES = (TokenType.VAR, TokenType.IDENTIFIER)
_BEYOND_ONE_ROW = (exp.Query, exp.Window, exp.Star, exp.Columns, exp.PositionalColumn, exp.Explode, exp.Unnest)
_ROW_COUNT = "count(*)"
# Each select that uses a computed column twice doubles the condition.
_MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class RowFilter:
    """The test has no rows if no row of `table` meets all of `scope` and also `condition`."""

    table: str
    # What narrows the table before the test looks at it, as a `where` config does.
    scope: tuple[str, ...]
    condition: str


@dataclass(frozen=True)
class Duplicates:
    """The test has no rows if the rows of `table` that meet all of `scope` differ in `keys`."""

    table: str
    scope: tuple[str, ...]
    keys: tuple[str, ...]


@dataclass(frozen=True)
class _Rows:
    """What a select gives, in terms of the table under it."""

    table: str
    conditions: tuple[str, ...] = ()
    # The SQL behind each column, by its name in lower case. None while they are the table's own.
    columns: Mapping[str, str] | None = None
    # The SQL of every column so far that is more than a name or a constant.
    computed: tuple[str, ...] = ()
    is_grouped: bool = False
    # The keys that it groups by, if it keeps only the groups of several rows.
    repeated: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Cte:
    name: str
    body: Span
    earlier: Mapping[str, _Cte]


@dataclass(frozen=True)
class _Expression:
    """An expression of one row."""

    # For each column that it reads: where it starts and ends, its qualifier, and its name in lower case.
    columns: tuple[tuple[int, int, str, str], ...]
    other_words: frozenset[str]
    is_conjunction: bool


def row_filter(test: Span, dialect: str) -> RowFilter | Duplicates | None:
    """None for a test that does more, or may. It does not check that the SQL is valid."""
    try:
        rows = _select(test, {}, dialect)
        # Part of an `and` may prune partitions, which a scan that is shared would read after all.
        if not rows.repeated and (not rows.conditions or _expression(rows.conditions[-1], dialect).is_conjunction):
            return None
    except (Unfollowable, SqlglotError, RecursionError):
        return None
    # A column that no condition uses could be an aggregate that we don't know, or fail on some row.
    if not all(any(sql in used for used in (*rows.conditions, *rows.repeated)) for sql in rows.computed):
        return None
    if rows.repeated:
        return Duplicates(rows.table, rows.conditions, rows.repeated)
    return RowFilter(rows.table, rows.conditions[:-1], rows.conditions[-1])


def _select(query: Span, ctes: Mapping[str, _Cte], dialect: str) -> _Rows:
    head, body = query.cut(TokenType.SELECT)
    _require(not head or head.kinds[0] is TokenType.WITH)
    for cte in head[1:].items():
        name = cte[:1].text
        _require(cte[1:3].kinds == [TokenType.ALIAS, TokenType.L_PAREN] and not cte[2:].cut(TokenType.R_PAREN)[1])
        _require(cte.tokens[0].text.lower() not in ctes)
        ctes = {**ctes, cte.tokens[0].text.lower(): _Cte(name, cte[3:-1], ctes)}
    selected, body = body.cut(TokenType.FROM)
    body, having = body.cut(TokenType.HAVING)
    body, keys = body.cut(TokenType.GROUP_BY)
    source, where = body.cut(TokenType.WHERE)
    below, alias = _source(source, ctes, dialect)
    outputs = [] if selected.text == "*" else [_output(item) for item in selected.items()]
    _require(not below.repeated or not (where or keys or outputs))
    _require(not having or (bool(keys and outputs) and "".join(having.text.lower().split()) == f"{_ROW_COUNT}>1"))
    # Each group has a row, and that row meets any condition on the keys that the group meets.
    _require(all(key.text.isdigit() or key.text in (sql.text for _, sql in outputs) for key in keys.items()))
    _require(len({name for name, _ in outputs}) == len(outputs))
    # Warehouses differ on whether a select's own aliases hide the columns that it reads.
    aliases = {name for name, sql in outputs if len(sql) > 1 or sql.tokens[0].text.lower() != name}

    def resolved(sql: Span, but: str = "") -> str:
        return _in_terms_of(below, alias, aliases - {but}, sql.text, dialect)

    rows = replace(below, conditions=(*below.conditions, resolved(where))) if where else below
    rows = replace(rows, is_grouped=below.is_grouped or bool(keys))
    if not outputs:
        return rows
    counts = {name for name, sql in outputs if keys and sql.text.lower() == _ROW_COUNT}
    columns = {name: resolved(sql, name) for name, sql in outputs if name not in counts}
    computed = (columns[name] for name, sql in outputs if name in columns and len(sql) > 1 and not _is_path(sql))
    rows = replace(rows, columns=columns, computed=(*rows.computed, *computed))
    if not having:
        return rows
    grouped = {key.text for key in keys.items()}
    by = [name for at, (name, sql) in enumerate(outputs, 1) if not grouped.isdisjoint((str(at), sql.text))]
    _require(bool(by) and not below.is_grouped and by == list(columns))
    return replace(rows, repeated=tuple(columns.values()))


def _source(source: Span, ctes: Mapping[str, _Cte], dialect: str) -> tuple[_Rows, str]:
    """What a `from` reads, and the alias that it gives it."""
    alias = ""
    if len(source) > 1 and source.kinds[-1] in _NAMES and source.kinds[-2] is not TokenType.DOT:
        alias = source.tokens[-1].text.lower()
        source = source[: -2 if source.kinds[-2] is TokenType.ALIAS else -1]
    if source[:1].kinds == [TokenType.L_PAREN]:
        _require(not source.cut(TokenType.R_PAREN)[1])
        return _select(source[1:-1], ctes, dialect), alias
    if len(source) == 1 and (cte := ctes.get(source.tokens[0].text.lower())) and cte.name == source.text:
        return _select(cte.body, cte.earlier, dialect), alias
    _require(_is_path(source))
    return _Rows(source.text), alias


def _output(item: Span) -> tuple[str, Span]:
    """A selected column's name in lower case, and its SQL. One without a name goes by its SQL."""
    if item[-2:-1].kinds == [TokenType.ALIAS] and len(item) > 2:
        return item.tokens[-1].text.lower(), item[:-2]
    return (item.tokens[-1].text if len(item) == 1 or _is_path(item) else item.text).lower(), item


def _is_path(span: Span) -> bool:
    """Whether it is names with dots between them."""
    return len(span) % 2 == 1 and set(span.kinds[1::2]) == {TokenType.DOT}


def _in_terms_of(rows: _Rows, alias: str, unclear: set[str], sql: str, dialect: str) -> str:
    """The expression, with each column of `rows` replaced by the SQL behind it."""
    expression = _expression(sql, dialect)
    _require(expression.other_words.isdisjoint(rows.columns or ()))
    for start, end, qualifier, name in reversed(expression.columns):
        _require(qualifier in ("", alias) and (bool(qualifier) or name not in unclear))
        if rows.columns is not None:
            _require(name in rows.columns)
            sql = f"{sql[:start]}({rows.columns[name]}){sql[end:]}"
        elif qualifier:
            sql = sql[:start] + Span.of(sql[start:end], dialect)[-1:].text + sql[end:]
        _require(len(sql) <= _MOST_CHARACTERS)
    return sql


@lru_cache(maxsize=1024)  # `id is null` is asked of many tables
def _expression(sql: str, dialect: str) -> _Expression:
    tree = sqlglot.parse_one(sql, dialect, into=exp.Condition)
    _require(not any(isinstance(node, _BEYOND_ONE_ROW) or is_aggregate(node) for node in tree.walk()))
    columns = []
    for column in tree.find_all(exp.Column):
        first, last = column.parts[0].meta, column.parts[-1].meta
        _require(len(column.parts) <= 2 and "start" in first and "end" in last)
        columns.append((first["start"], last["end"] + 1, column.table.lower(), column.name.lower()))
    other_words = frozenset(
        token.text.lower()
        for token in Span.of(sql, dialect).tokens
        if token.token_type is not TokenType.STRING
        and token.token_type is not TokenType.NUMBER
        and not any(start <= token.start < end for start, end, _, _ in columns)
    )
    return _Expression(tuple(sorted(set(columns))), other_words, isinstance(tree.unnest(), exp.And))


def _require(holds: bool) -> None:
    if not holds:
        raise Unfollowable("it is no plain filter of one table")
