"""The bounds in a test's filters, such as `day <= '2026-01-31'`, which say what window of the data it looks at."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

from runner.model.connection import Query
from runner.model.stored_names import short_hash
from runner.sql.bounds_reach import MOMENT, NUMBER, Direction, written
from runner.sql.lineage_uses import Use, filter_sign, paths_from
from runner.sql.parse import dialect_of, parse

_MOST_BOUNDS = 100
_ADDS = (exp.DateAdd, exp.DatetimeAdd, exp.TimestampAdd, exp.TsOrDsAdd, exp.AddMonths, exp.Add)
_SUBTRACTS = (exp.DateSub, exp.DatetimeSub, exp.TimestampSub, exp.Sub)
_DIFFERENCES = (exp.DateDiff, exp.DatetimeDiff, exp.TimestampDiff)
_PARSES = (exp.StrToDate, exp.StrToTime, exp.TsOrDsToDate, exp.TsOrDsToTimestamp)
# These never fall as their first argument grows.
_KEEPS_ORDER = (
    *(exp.Paren, exp.Cast, exp.Date, exp.Timestamp, exp.Datetime, exp.AtTimeZone, exp.FromISO8601Timestamp),
    *(exp.DateTrunc, exp.DatetimeTrunc, exp.TimestampTrunc, exp.LastDay, *_ADDS, *_SUBTRACTS, *_PARSES),
)
_TIMES_OF_DAY = {exp.DataType.Type.TIME, exp.DataType.Type.TIMETZ}
_ORDERED_TYPES = (exp.DataType.TEMPORAL_TYPES | exp.DataType.NUMERIC_TYPES) - _TIMES_OF_DAY
_CLOCKS = (exp.CurrentDate, exp.CurrentTimestamp, exp.CurrentDatetime)
_CLOCK_NAME = re.compile(
    r"now(64)?|today|yesterday|get(utc)?date|sys(date(time)?|timestamp)|curdate|localtimestamp"
    r"|(clock|statement|transaction|utc|get_current)_?timestamp",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Bound:
    """One side of a comparison. `widens` is 1 if the filter lets more rows through as `limit` grows, -1 if fewer."""

    limit: exp.Expr
    other: exp.Expr
    widens: int


def window_of(query: Query) -> str:
    """The test's SQL as a hash and a list of bounds, for `bounds_reach.compare`. Empty if it can't be read."""
    tree = parse(query)
    if tree is None:
        return ""
    try:
        directions = _directions(tree)
        # Any other date may well choose the rows, in a way that can't be called wider or narrower.
        literals = [node for node in tree.find_all(exp.Literal) if id(node) in directions or _is_moment(node)]
        bounds = [(directions.get(id(node), Direction.NEITHER), _value(node)) for node in literals]
        for node in literals:
            node.replace(exp.Literal.string("?") if node.is_string else exp.Literal.number(0))
        for named in tree.find_all(exp.Table, exp.Column):
            if isinstance(named, exp.Table) or named.args.get("catalog"):  # a shorter name may be a struct's field
                named.set("db", None)
                named.set("catalog", None)
        sql = tree.sql(dialect_of(query.adapter), comments=False, copy=False)
    except (sqlglot.errors.SqlglotError, RecursionError, ValueError):
        return ""
    return written(short_hash(sql), bounds) if len(bounds) <= _MOST_BOUNDS else ""


def slides(query: Query) -> bool:
    """Whether rows leave the test's window as time passes, as with `day >= current_date - 7`."""
    tree = parse(query)
    if tree is None:
        return False
    try:
        constants = {a.alias.lower(): a.this for a in tree.find_all(exp.Alias) if not a.this.find(exp.Column)}
        for bound in _bounds(tree):
            drift = _drift(bound.limit, constants) or _is_latest(bound.limit, bound.other)
            if drift and drift * bound.widens <= 0 and _can_hide_rows(bound):
                return True
    except RecursionError:
        pass
    return False


def _bounds(tree: exp.Expr) -> Iterator[_Bound]:
    """Both sides of each comparison in a filter, since either may be the limit."""
    for node in tree.find_all(exp.LT, exp.LTE, exp.GT, exp.GTE, exp.EQ, exp.Between, exp.In):
        sign = filter_sign(node)
        if not sign:
            continue
        if isinstance(node, exp.Between):
            sign = 0 if node.args.get("symmetric") else sign
            pairs = [(node.args["low"], -sign), (node.args["high"], sign)]
        elif isinstance(node, exp.EQ | exp.In):
            limits = [node.expression] if isinstance(node, exp.EQ) else node.expressions
            pairs = [(limit, 0) for limit in limits]
        else:
            pairs = [(node.expression, sign if isinstance(node, exp.LT | exp.LTE) else -sign)]
        for limit, widens in pairs:
            yield _Bound(limit, node.this, widens)
            yield _Bound(node.this, limit, -widens)


def _directions(tree: exp.Expr) -> dict[int, Direction]:
    """For each literal that is an upper or a lower bound, by its id."""
    found = []
    for bound in _bounds(tree):
        if bound.widens and bound.other.find(exp.Column, exp.AggFunc) and (literal := _literal_in(bound.limit)):
            sign = -bound.widens if isinstance(literal.parent, exp.Neg) else bound.widens
            found.append((literal, Direction.UP if sign > 0 else Direction.DOWN, _uses(bound)))
    plain = {Use.SOURCE, Use.REQUIRED}
    # A lookup that is cut off at the same date as the tested rows is part of the same window.
    main = {(literal.name, direction) for literal, direction, uses in found if uses <= plain and _is_moment(literal)}
    return {
        id(literal): direction
        if uses <= plain or (Use.OTHER not in uses and (literal.name, direction) in main)
        else Direction.NEITHER
        for literal, direction, uses in found
    }


def _literal_in(limit: exp.Expr) -> exp.Literal | None:
    """The date or number that the limit grows with, as in `date '2026-01-31' - 7`."""
    if limit.find(exp.Column):
        return None
    while isinstance(limit, _KEEPS_ORDER):
        if isinstance(limit, exp.Cast) and not limit.to.is_type(*_ORDERED_TYPES):
            return None
        pattern = limit.args.get("format")
        if pattern and not re.match(r"%Y\W?%m\W?%d", pattern.name):
            return None
        limit = limit.this
    if isinstance(limit, exp.Neg):
        limit = limit.this
    return limit if isinstance(limit, exp.Literal) and (NUMBER.fullmatch(limit.name) or _is_moment(limit)) else None


def _uses(bound: _Bound) -> set[Use]:
    """How the bounded rows are used on their way out. OTHER where more of them can push some out of sight."""
    select = bound.limit.find_ancestor(exp.Select)
    if select is None:
        return {Use.OTHER}
    steps = [step for path in paths_from(select) for step in path]
    bounded = {column.name.lower() for column in bound.other.find_all(exp.Column)}
    picks = any(_picks_rows(query, bounded) for query in (select, *(step.user for step in steps)))
    return {Use.OTHER} if picks else {step.use for step in steps}


def _picks_rows(query: exp.Expr, bounded: set[str]) -> bool:
    """Whether it takes only the first or the latest of its rows."""
    distinct = query.args.get("distinct")
    if any(query.args.get(name) for name in ("limit", "offset", "qualify")):
        return True
    if isinstance(distinct, exp.Distinct) and distinct.args.get("on"):
        return True
    ranks = [node for item in query.expressions for node in item.find_all(exp.Max, exp.Min, exp.Order)]
    return any(column.name.lower() in bounded for node in ranks for column in node.find_all(exp.Column))


def _can_hide_rows(bound: _Bound) -> bool:
    """A lookup that only excludes rows brings more of them as it narrows."""
    select = bound.limit.find_ancestor(exp.Select)
    paths = paths_from(select) if select else []
    return any(sum(step.use is Use.EXCLUDED for step in path) % 2 == 0 for path in paths)


def _drift(node: exp.Expr, constants: Mapping[str, exp.Expr]) -> int:
    """1 if the value grows as time passes, -1 if it falls, 0 if it has no clock in it."""
    if isinstance(node, exp.Column) and node.name.lower() in constants:
        return _drift(constants[node.name.lower()], {})
    name = node.name if isinstance(node, exp.Anonymous | exp.Column) else node.key
    if isinstance(node, _CLOCKS) or (_CLOCK_NAME.fullmatch(name) and not node.args.get("table")):
        return 1
    if isinstance(node, exp.Anonymous) and name.lower() == "age":
        return _drift(node.expressions[0], constants) if len(node.expressions) == 2 else 1
    if isinstance(node, (*_SUBTRACTS, *_DIFFERENCES)):
        return _drift(node.this, constants) or -_drift(node.expression, constants)
    parts = node.expressions if isinstance(node, exp.Select) else node.iter_expressions()
    drift = next((found for part in parts if (found := _drift(part, constants))), 0)
    return -drift if isinstance(node, exp.Neg) else drift


def _is_latest(limit: exp.Expr, other: exp.Expr) -> bool:
    """As in `day = (select max(day) from t)`, which moves on with each load."""
    names = {column.name.lower() for column in other.find_all(exp.Column)}
    return any(
        isinstance(latest.this, exp.Column) and latest.this.name.lower() in names
        for select in limit.find_all(exp.Select)
        for latest in select.find_all(exp.Max)
    )


def _is_moment(literal: exp.Literal) -> bool:
    return bool(literal.is_string and MOMENT.fullmatch(literal.name))


def _value(literal: exp.Literal) -> str:
    return f"'{literal.name}'" if literal.is_string else literal.name
