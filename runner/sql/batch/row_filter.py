"""Recognises a test that only filters one table, or looks for duplicates in it, so that it can share a scan.

    with v as (select status as value_field from db.orders group by status) select * from v where value_field <> 'paid'
    ->  RowFilter(table="db.orders", scope=(), condition="(status) <> 'paid'")

Moving a condition must not change what a name means or what type a value has. So:

- All SQL is cut from the test's own text, and the table keeps its alias: `o.user` is a column, `user` a function.
- A condition moves through a select only if it reads that select's columns by their bare names.
- A column is replaced by its SQL only if that is a column, trimmed or not, or a condition, whose type is fixed.
  A literal's is not.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from runner.sql.batch.tokens import Span
from runner.sql.tree import is_aggregate

_NAMES = (TokenType.VAR, TokenType.IDENTIFIER)
_BEYOND_ONE_ROW = (exp.Query, exp.Window, exp.Star, exp.Columns, exp.PositionalColumn, exp.Explode, exp.Unnest)
_CONDITIONS = (exp.Predicate, exp.And, exp.Or, exp.Not)
# All that a condition on a select list may consist of. In a function's arguments, a name need not be a column.
_PLAIN_SYNTAX = (*_CONDITIONS, exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Paren, exp.Neg)
# The aliases that dbt's and the packages' generics filter on. Any other might be a keyword in some warehouse.
_SAFE_ALIASES = ("value_field", "unique_field", "expression")
COUNT = "count(*)"
_NAME = re.compile(r'(?:(["`]?)\w+\1\.)*(["`]?)(?P<name>[^\W\d]\w*)\2')
# The generics that look each record up in other rows: dbt's `relationships`, and dbt_expectations' test of a set.
# Each is what follows its first two CTEs, with their names and the column that each selects.
_LOOK_UPS = {
    "select from_field from child left join parent on child.from_field = parent.to_field "
    "where parent.to_field is null": (("child", "from_field"), ("parent", "to_field")),
    ", validation_errors as (select v.value_field from all_values v left join set_values s "
    "on v.value_field = s.value_field where s.value_field is null) select * from validation_errors": (
        ("all_values", "value_field"),
        ("set_values", "value_field"),
    ),
}
# These keep the work linear: each select is read once for each select around it, and may repeat the SQL below it.
_MOST_DEPTH = 8
_MOST_CONDITION_LENGTH = 50_000


@dataclass(frozen=True)
class RowFilter:
    """The test has no rows if no row of `table` meets all of `scope` and also `condition`."""

    table: str  # with its alias
    scope: tuple[str, ...]  # what narrows the table before the test looks at it, as a `where` config does
    condition: str
    # Its columns by their names, each as SQL on the table or as COUNT. Empty for `*`, and None if they are not known.
    outputs: Mapping[str, str] | None = field(default=None, compare=False)
    # It has one row for each value of `outputs`, and otherwise one for each record.
    is_grouped: bool = False
    # For a look-up, a select of `to_field`. A record fails only if that lacks its one output.
    parent: str | None = None


@dataclass(frozen=True)
class Duplicates:
    """The test has no rows if the rows of `table` that meet all of `scope` differ in `keys`."""

    table: str
    scope: tuple[str, ...]
    keys: tuple[str, ...]
    # The name under which it selects the first key, if that is known.
    first_column: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class _Rows:
    """What a select gives, in terms of the table under it."""

    table: str
    conditions: tuple[str, ...] = ()
    # The SQL behind each column that may be replaced by it, by its exact name. None while they are the table's own.
    columns: Mapping[str, str] | None = None
    # The SQL of every column so far that is more than a name or a constant.
    computed: tuple[str, ...] = ()
    is_grouped: bool = False
    # The keys that it groups by, if it keeps only the groups of several rows.
    repeated: tuple[str, ...] = ()
    outputs: Mapping[str, str] | None = field(default_factory=dict)  # as in RowFilter


@dataclass(frozen=True)
class _Expression:
    """An expression of one row."""

    columns: tuple[tuple[int, int, str, str], ...]  # each one's start, end, qualifier and name; both in lower case
    kind: type[exp.Expr]
    is_plain: bool  # whether it has only _PLAIN_SYNTAX


class _NoFilter(Exception):
    """The test does more than filter one table, or may."""


def row_filter(test: Span, dialect: str) -> RowFilter | Duplicates | None:
    """None for a test that does more, or may. It does not check that the SQL is valid."""
    try:
        head, select = test.cut(TokenType.SELECT)
        rows = _select(select, _ctes(head), dialect, _MOST_DEPTH)
        if not rows.repeated and not rows.conditions:
            return None
        # Part of an `and` may prune partitions, so it counts as the scope, which other tests must have too.
        if not rows.repeated and _expression(rows.conditions[-1], dialect).kind is exp.And:
            rows = replace(rows, conditions=(*rows.conditions, "1 = 1"))
    except (_NoFilter, SqlglotError, RecursionError):
        return None
    # A column that no condition uses could be an aggregate that we don't know, or fail on some row.
    if not all(any(sql in used for used in (*rows.conditions, *rows.repeated)) for sql in rows.computed):
        return None
    if rows.repeated:
        name = next((name for name, sql in (rows.outputs or {}).items() if sql == rows.repeated[0]), None)
        return Duplicates(rows.table, rows.conditions, rows.repeated, name)
    return RowFilter(rows.table, rows.conditions[:-1], rows.conditions[-1], rows.outputs, rows.is_grouped)


def orphans(test: Span, dialect: str) -> RowFilter | None:
    """One of `_LOOK_UPS`, as a filter with a `parent`. None for any other test."""
    for ending, ((child, column), (parent, parent_column)) in _LOOK_UPS.items():
        words = _words(ending, dialect)
        if [token.text for token in test[-len(words) :].tokens] != words:
            continue
        try:
            ctes = _ctes(test[: -len(words)])
            _require(list(ctes) == [child, parent] and ctes[child].kinds[0] is TokenType.SELECT)
            rows = _select(ctes[child][1:], {}, dialect, _MOST_DEPTH)
        except (_NoFilter, SqlglotError, RecursionError):
            return None
        if list(rows.outputs or ()) == [column] and not (rows.is_grouped or rows.computed):
            found = f"select {parent_column} as to_field from (\n{ctes[parent].text}\n) t"
            return RowFilter(rows.table, rows.conditions, "1 = 1", rows.outputs, parent=found)
    return None


@cache
def _words(sql: str, dialect: str) -> list[str]:
    return [token.text for token in Span.of(sql, dialect).tokens]


def columns_in(condition: str, dialect: str) -> dict[str, str]:
    """The columns that a RowFilter's condition reads, as it writes them, by their names in lower case."""
    try:
        return {name: condition[start:end] for start, end, _, name in _expression(condition, dialect).columns}
    except (_NoFilter, SqlglotError):  # substituting has made it too deep
        return {}


def _ctes(head: Span) -> dict[str, Span]:
    """The bodies of a `with` clause, by their exact names, in order."""
    _require(not head or head.kinds[0] is TokenType.WITH)
    ctes = head[1:].items()
    _require(len({cte[:1].text.lower().strip('"`') for cte in ctes}) == len(ctes))
    for cte in ctes:
        _require(cte[1:3].kinds == [TokenType.ALIAS, TokenType.L_PAREN] and not cte[2:].cut(TokenType.R_PAREN)[1])
    return {cte[:1].text: cte[3:-1] for cte in ctes}


def _select(body: Span, ctes: Mapping[str, Span], dialect: str, depth: int) -> _Rows:
    """`body` is what follows the word `select`."""
    selected, body = body.cut(TokenType.FROM)
    body, having = body.cut(TokenType.HAVING)
    body, grouping = body.cut(TokenType.GROUP_BY)
    source, where = body.cut(TokenType.WHERE)
    below, names, is_table = _source(source, ctes, dialect, depth)
    is_distinct = selected.kinds[:1] == [TokenType.DISTINCT] and TokenType.ON not in selected.kinds and not grouping
    outputs = {} if selected.text == "*" else _outputs(selected[is_distinct:])
    keys = {key.text for key in (outputs.values() if is_distinct else grouping.items())}
    _require(not below.repeated or not (where or keys or outputs))
    _require(not having or (bool(grouping and outputs) and "".join(having.text.lower().split()) == f"{COUNT}>1"))
    # A condition on a group's keys holds for one of its rows too, so grouping by selected columns can be ignored.
    _require(all(key.isdigit() for key in keys - {sql.text for sql in outputs.values()}))
    # Warehouses differ on whether a select's own aliases hide the columns that it reads.
    aliases = {name.lower().strip('"`'): name for name, sql in outputs.items() if sql.text != name}

    def moved(sql: Span, own_name: str = "") -> str:
        for _, _, qualifier, name in _expression(sql.text, dialect).columns:
            if qualifier:
                _require(is_table and qualifier in names)
            else:  # a subquery's bare name is its whole row
                _require(aliases.get(name, own_name) == own_name and (is_table or name not in names))
        return sql.text if below.columns is None else _substituted(sql.text, below.columns, dialect)

    conditions = (*below.conditions, moved(where)) if where else below.conditions
    rows = replace(below, conditions=conditions, is_grouped=below.is_grouped or bool(keys))
    if not outputs:
        return replace(rows, outputs=None) if keys else rows
    values = {name: moved(sql, name) for name, sql in outputs.items() if not grouping or sql.text.lower() != COUNT}
    computed = (sql for name, sql in values.items() if len(outputs[name]) > 1 and not _is_path(outputs[name]))
    columns = {name: sql for name, sql in values.items() if _may_substitute(name, outputs[name].text, dialect)}
    by = [name for at, (name, sql) in enumerate(outputs.items(), 1) if str(at) in keys or sql.text in keys]
    is_by_outputs = not below.is_grouped and (not keys or by == list(values))
    named = {_column_name(name, outputs[name].text, dialect): values.get(name, COUNT) for name in outputs}
    passes_groups_on = below.is_grouped and not keys and _is_same(named, below.outputs)
    known = named if (is_by_outputs or passes_groups_on) and "" not in named else None
    rows = replace(rows, columns=columns, computed=(*rows.computed, *computed), outputs=known)
    if not having:
        return rows
    _require(bool(by) and is_by_outputs)
    return replace(rows, repeated=tuple(values.values()))


def _is_same(outputs: Mapping[str, str], below: Mapping[str, str] | None) -> bool:
    return below is not None and outputs == {name: f"({sql})" for name, sql in below.items()}


def _column_name(name: str, sql: str, dialect: str) -> str:
    """What every warehouse calls a selected column, in lower case. Empty if they differ, as for `select 1`."""
    found = _NAME.fullmatch(name)
    return found["name"].lower() if found and (name != sql or _expression(sql, dialect).kind is exp.Column) else ""


def _source(source: Span, ctes: Mapping[str, Span], dialect: str, depth: int) -> tuple[_Rows, set[str], bool]:
    """What a `from` reads, the names that it goes by in lower case, and whether it is the table itself."""
    read, names = source, {token.text.lower() for token in source[-1:].tokens}
    if len(source) > 1 and source.kinds[-1] in _NAMES and source.kinds[-2] is not TokenType.DOT:
        read = source[: -2 if source.kinds[-2] is TokenType.ALIAS else -1]
    if _is_path(read):
        return _Rows(source.text), names, True
    if read.text in ctes:
        inner = ctes[read.text]
        ctes = dict(list(ctes.items())[: list(ctes).index(read.text)])  # a CTE sees only those before it
    else:
        _require(read[:1].kinds == [TokenType.L_PAREN] and not read.cut(TokenType.R_PAREN)[1])
        inner = read[1:-1]
    _require(depth > 0 and inner[:1].kinds == [TokenType.SELECT])
    return _select(inner[1:], ctes, dialect, depth - 1), names, False


def _outputs(selected: Span) -> dict[str, Span]:
    """Each selected column's SQL, by its exact name. One without an alias goes by its SQL."""
    items = selected.items()
    outputs = dict(
        (item[-1:].text, item[:-2]) if len(item) > 2 and item.kinds[-2] is TokenType.ALIAS else (item.text, item)
        for item in items
    )
    _require(0 < len(items) == len({name.rpartition(".")[2].lower().strip('"`') for name in outputs}))
    return outputs


def _is_path(span: Span) -> bool:
    """Whether it is names with dots between them."""
    return len(span) % 2 == 1 and set(span.kinds[1::2]) == {TokenType.DOT}


def _may_substitute(name: str, sql: str, dialect: str) -> bool:
    """Whether `sql` is sure to mean what the column `name` does, wherever it stands."""
    kind = _expression(sql, dialect).kind
    has_fixed_type = issubclass(kind, (exp.Column, *_CONDITIONS))
    return sql == f"trim({name})" or ((name == sql or name in _SAFE_ALIASES) and has_fixed_type)


def _substituted(sql: str, columns: Mapping[str, str], dialect: str) -> str:
    """The expression, with each column replaced by the SQL behind it."""
    expression, parts, done = _expression(sql, dialect), [], 0
    _require(expression.is_plain and all(sql[start:end] in columns for start, end, _, _ in expression.columns))
    _require(sum(len(columns[sql[start:end]]) for start, end, _, _ in expression.columns) <= _MOST_CONDITION_LENGTH)
    for start, end, _, _ in expression.columns:
        parts += [sql[done:start], f"({columns[sql[start:end]]})"]
        done = end
    return "".join(parts) + sql[done:]


@lru_cache(maxsize=1024)  # `id is null` is asked of many tables
def _expression(sql: str, dialect: str) -> _Expression:
    _require(Span.of(sql, dialect).depth <= _MOST_DEPTH)  # each level of `date(date(…))` doubles sqlglot's work
    tree = sqlglot.parse_one(sql, dialect, into=exp.Condition)
    nodes = list(tree.walk())
    _require(not any((isinstance(n, _BEYOND_ONE_ROW) and not _is_bare_select(n)) or is_aggregate(n) for n in nodes))
    columns = set()
    for column in tree.find_all(exp.Column):
        first, last = column.parts[0].meta, column.parts[-1].meta
        _require(len(column.parts) <= 2 and "start" in first and "end" in last)
        columns.add((first["start"], last["end"] + 1, column.table.lower(), column.name.lower()))
    is_plain = all(isinstance(node, _PLAIN_SYNTAX) for node in nodes)
    return _Expression(tuple(sorted(columns)), type(tree.unnest()), is_plain)


def _is_bare_select(node: exp.Expr) -> bool:
    """As in `(select regexp_matches(code, '^a'))`, which has no `from`, and so reads only the row."""
    select = node.unnest()
    has_only_a_list = [name for name, value in select.args.items() if value] == ["expressions"]
    return isinstance(select, exp.Select) and has_only_a_list and not select.find(exp.Alias)


def _require(holds: bool) -> None:
    if not holds:
        raise _NoFilter
