"""Reads a condition as bounds on a column of time.

day between '2026-01-01' and date '2026-01-31' - 1    day >= 2026-01-01, day <= 2026-01-30
current_date - day < 7                                day > current_date, less 7 days
shipped_at < ordered_at                               not bounds: it compares two columns
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta, timezone

from dateutil.parser import isoparse
from sqlglot import exp

from runner.sql.tree import MIRRORED

_CLOCK_FUNCTION = re.compile(
    r"(get)?(current|local|utc|sys|clock|statement|transaction)(date|time|datetime|timestamp(ltz)?)"
    r"|now(64)?|today|yesterday|get(utc)?date|timeofday|curdate"
)
_CLOCK_KEYWORD = re.compile(r"current_(date|time|datetime|timestamp)|local(time|timestamp)|sys(date|timestamp)")
_DATE = re.compile(r"\d{4}[-/]\d\d([-/]\d\d([ T]\d\d.*)?)?|(19|20)\d\d(0\d|1[012])[0-3]\d(T\d{4,6}Z?)?", re.ASCII)
# For `20260131` and `max(x)`, which are times only if the column is one.
_TIME_NAME = re.compile(
    r"date|time|(^|_)(at|on|ts|dt|ds|day|hour|week|month|period|partition|created|updated|modified|loaded)(_|$)"
)
_OPERATORS: dict[type[exp.Expr], str] = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.EQ: "="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_ADDS = (exp.Add, exp.DateAdd, exp.DatetimeAdd, exp.TimestampAdd, exp.TsOrDsAdd)
_SUBTRACTS = (exp.Sub, exp.DateSub, exp.DatetimeSub, exp.TimestampSub)
_DIFFERENCES = (exp.DateDiff, exp.DatetimeDiff, exp.TimestampDiff)
_TRUNCATES = (exp.DateTrunc, exp.DatetimeTrunc, exp.TimestampTrunc)
_CONVERTS = (
    *(exp.Paren, exp.Cast, exp.Date, exp.Timestamp, exp.Datetime, exp.FromISO8601Timestamp),
    *(exp.StrToDate, exp.StrToTime, exp.TsOrDsToDate, exp.TsOrDsToTimestamp),
)
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)

# What a column stands for, where a select below computes it.
Definition = Callable[[exp.Column], "exp.Expr | None"]


@dataclass(frozen=True)
class Bound:
    """`column <operator> limit + shift`. `limit` is None where the comparison can't be solved for the column."""

    operator: str
    limit: exp.Expr | None
    columns: tuple[exp.Column, ...]
    moves: bool  # it follows the clock or the latest load
    shift: timedelta = timedelta()


def is_clock(node: exp.Expr) -> bool:
    """Whether this node itself gives the current time, as `now()` does."""
    if isinstance(node, exp.Column):
        return not node.table and not node.this.args.get("quoted") and bool(_CLOCK_KEYWORD.fullmatch(node.name.lower()))
    name = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
    if (name, len(node.expressions)) in (("age", 1), ("unix_timestamp", 0)):  # with one more argument they don't
        return True
    return isinstance(node, exp.Func) and bool(_CLOCK_FUNCTION.fullmatch(name.replace("_", "")))


def may_read_clock(text: str) -> bool:
    """By its words alone, so that it serves for Jinja too. A column named `today` is taken for the clock."""
    words = {word.replace("_", "") for word in re.findall(r"\w+", text.lower())}
    is_called = re.search(r"(?i)\b(age|unix_timestamp)\s*\(", text)
    return bool(is_called) or any(map(_CLOCK_FUNCTION.fullmatch, words)) or "runstartedat" in words


def is_date(node: exp.Expr) -> bool:
    """Whether it is a date or a time written as text."""
    return isinstance(node, exp.Literal) and node.is_string and bool(_DATE.fullmatch(node.name))


def bounds_in(condition: exp.Expr, definition: Definition) -> list[Bound]:
    """The bounds that the condition is made of. Empty if it says anything else as well."""
    condition = condition.unnest()
    if isinstance(condition, exp.Not):
        inner = bounds_in(condition.this, definition)
        is_one_end = len(inner) == 1 and inner[0].operator in _NEGATED
        return [replace(inner[0], operator=_NEGATED[inner[0].operator])] if is_one_end else []
    if isinstance(condition, exp.Or):
        return _either([bounds_in(part, definition) for part in condition.flatten() if not _is_null_test(part)])
    if isinstance(condition, exp.And):
        parts = [bounds_in(part, definition) for part in condition.flatten()]
        return [bound for part in parts for bound in part] if all(parts) else []
    bounds = [_bound(condition.this, operator, limit, definition) for operator, limit in _comparisons(condition)]
    return [bound for bound in bounds if bound] if all(bounds) else []


def is_in_the_future(bounds: Sequence[Bound]) -> bool:
    """As with `created_at > current_date`. No test looks only at the future: there, the time is what is wrong."""
    if len(bounds) != 1 or (bound := bounds[0]).limit is None or bound.shift < timedelta():
        return False
    nodes = list(bound.limit.walk())
    looks_back = any(isinstance(n, (exp.Neg, *_SUBTRACTS, *_TRUNCATES)) or n.name.startswith("-") for n in nodes)
    is_later = bound.operator == ">" or (bound.operator == ">=" and any(isinstance(n, _ADDS) for n in nodes))
    return is_later and not looks_back and any(is_clock(n) and n.name.lower() != "yesterday" for n in nodes)


def written_time(limit: exp.Expr) -> datetime | None:
    """The time that literals give, as in `timestamp '2026-01-31' - interval 2 day`. None if it takes a warehouse."""
    limit = _unconverted(limit)
    if isinstance(limit, (*_ADDS, *_SUBTRACTS)):
        start, step = written_time(limit.this), _duration(limit.expression, limit.text("unit") or "day")
        if start is None or step is None or not 500 < start.year < 9500:  # further out, it could overflow
            return None
        return start + step if isinstance(limit, _ADDS) else start - step
    return parse_time(limit.name) if isinstance(limit, exp.Literal) else None


def parse_time(text: str) -> datetime | None:
    """A date or a time in ISO's order, in UTC and without a zone."""
    try:
        moment = isoparse(re.sub(r" ?UTC$| (?=[+-]\d)", "", text.replace("/", "-"))) if _DATE.fullmatch(text) else None
        return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment and moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def span_of(limits: Sequence[tuple[Bound, datetime]]) -> tuple[str | None, str | None]:
    """The first and last second inside all the bounds, given each one's limit. None for an open end.

    Where they leave nothing, as when a test compares today with yesterday, it is the latest of their spans.
    """
    starts, ends = [], []
    for bound, moment in limits:
        moment = moment.replace(microsecond=0) + bound.shift
        has_time = bound.limit is not None and any(is_date(n) and len(n.name) > 10 for n in bound.limit.walk())
        is_day = not has_time and moment.time() == time()
        if bound.operator in (">", ">=", "="):
            starts.append(moment + (_DAY if is_day else _SECOND) if bound.operator == ">" else moment)
        if bound.operator in ("<=", "=") and is_day:
            ends.append(moment + (_DAY - _SECOND))
        elif bound.operator in ("<", "<=", "="):
            # Batches that are written `between 10:00 and 11:00` and `between 11:00 and 12:00` don't overlap.
            ends.append(moment if bound.operator == "=" else moment - _SECOND)
    start = max(starts, default=None)
    end = min((end for end in ends if start is None or end >= start), default=start if ends else None)
    return start.isoformat() if start else None, end.isoformat() if end else None


def _comparisons(condition: exp.Expr) -> list[tuple[str, exp.Expr]]:
    if isinstance(condition, exp.Between) and not condition.args.get("negate"):
        return [(">=", condition.args["low"]), ("<=", condition.args["high"])]
    if isinstance(condition, exp.In) and not condition.args.get("negate"):
        query = condition.args.get("query")  # `in (select day from holidays)` is a list, and no span
        listed = [query] if query and query.find(exp.Max) else condition.expressions
        times = {moment: item for item in listed if (moment := written_time(item))}
        if len(times) == len(listed) > 1:
            return [(">=", times[min(times)]), ("<=", times[max(times)])]
        return [("=", item) for item in listed]
    return [(_OPERATORS[type(condition)], condition.expression)] if type(condition) in _OPERATORS else []


def _either(alternatives: list[list[Bound]]) -> list[Bound]:
    """`created >= x or updated >= x` is one window. `day < x or day > y` is none."""
    if not all(alternatives) or len({tuple(b.operator for b in bounds) for bounds in alternatives}) != 1:
        return []
    bounds = [bound for each in alternatives for bound in each]
    agree = len({tuple((b.limit, b.shift) for b in each) for each in alternatives}) == 1
    return bounds if agree else [replace(bound, limit=None) for bound in bounds]


def _is_null_test(node: exp.Expr) -> bool:
    return isinstance(node, exp.Is) and not node.args.get("negate") and bool(_TIME_NAME.search(node.this.name.lower()))


def _bound(left: exp.Expr, operator: str, right: exp.Expr, definition: Definition) -> Bound | None:
    """None unless one side has one column of time, and the rest is a date, the clock or the latest load."""
    computed = definition(left) if isinstance(left, exp.Column) and right.is_number else None
    if computed and isinstance(_unconverted(computed), (*_SUBTRACTS, *_DIFFERENCES)):
        # With `current_date - day as age`, `age <= 7` is a window. `age > 30` is a rule, which no record outgrows.
        bound = _bound(computed, operator, right, definition)
        return bound if bound and bound.limit and bound.operator in (">", ">=") else None
    sides = [list(_parts(side, definition)) for side in (left, right)]
    if any(kind == "column" for kind, _ in sides[1]):
        left, right, operator, sides = right, left, MIRRORED[operator], sides[::-1]
    columns = tuple(node for kind, node in sides[0] if kind == "column" and isinstance(node, exp.Column))
    kinds = {kind for side in sides for kind, _ in side}
    if not columns or "other" in kinds or any(kind == "column" for kind, _ in sides[1]):
        return None
    is_time = any(_TIME_NAME.search(column.name.lower()) for column in columns)
    if not (kinds & {"date", "moving"} or (is_time and "digits" in kinds)):
        return None
    picks_one = isinstance(_unconverted(left), exp.Coalesce | exp.Greatest | exp.Least)
    if len({column.name.lower() for column in columns}) > 1 and not picks_one:
        return None
    bound = _solved(left, Bound(operator, right, columns, "moving" in kinds))
    placeholder = operator == "=" and (written := written_time(right)) and not 1970 < written.year < 2200
    return None if placeholder else bound  # `valid_to = '9999-12-31'` means "current", and is no span of time


def _parts(side: exp.Expr, definition: Definition, depth: int = 4) -> Iterator[tuple[str, exp.Expr]]:
    """What one side of a comparison is made of: `column`, `date`, `digits`, `moving` or `other`."""
    for node in side.walk(prune=lambda part: isinstance(part, exp.Select | exp.Column | exp.AggFunc)):
        if is_clock(node):
            yield "moving", node
        elif isinstance(node, exp.Literal) and _DATE.fullmatch(node.name):
            yield "date" if not node.name.isdigit() or isinstance(node.parent, _CONVERTS) else "digits", node
        elif isinstance(node, exp.Select) and _selects_a_time(node):
            yield "moving", node
        elif isinstance(node, exp.Column | exp.Select):
            if isinstance(node, exp.Select):
                value = node.expressions[0].unalias() if len(node.expressions) == 1 else None
                value = definition(value) if isinstance(value, exp.Column) else value
            else:
                value = definition(node)
            kinds = {kind for kind, _ in _parts(value, definition, depth - 1)} if value and depth else {"column"}
            if kinds & {"column", "other"}:
                yield "other" if "other" in kinds or isinstance(node, exp.Select) else "column", node
            else:
                yield from ((kind, node) for kind in kinds)
        elif isinstance(node, exp.Max) and _is_latest_load(node):
            yield "moving", node
        elif isinstance(node, exp.AggFunc | exp.Window | exp.Predicate | exp.SetOperation):
            yield "other", node


def _selects_a_time(select: exp.Select) -> bool:
    """As in `(select start_date from settings)`: one time for all records, which can change with the data."""
    own = {"", *(source.alias_or_name for source in select.find_all(exp.Table, exp.Subquery))}
    is_correlated = any(column.table not in own for column in select.find_all(exp.Column))
    values = [item.unalias() for item in select.expressions]
    is_one_column = len(values) == 1 and isinstance(values[0], exp.Column) and not select.args.get("where")
    return is_one_column and not is_correlated and bool(_TIME_NAME.search(values[0].name.lower()))


def _is_latest_load(latest: exp.Max) -> bool:
    """The `max(day)` of a whole table."""
    select = latest.find_ancestor(exp.Select, exp.Having, exp.Window)
    names = [column.name.lower() for column in latest.find_all(exp.Column)]
    return isinstance(select, exp.Select) and not select.args.get("group") and any(map(_TIME_NAME.search, names))


def _solved(side: exp.Expr, bound: Bound) -> Bound:
    """Moves what is around the column to the limit's side."""
    side = _unconverted(side)
    if bound.limit is None or isinstance(side, (exp.Column, exp.Coalesce, exp.Greatest, exp.Least)):
        return bound
    if isinstance(side, (*_TRUNCATES, *_CONVERTS, exp.AtTimeZone, exp.TimeToStr)):  # a zone moves it by under a day
        return _solved(side.this, bound)
    if not isinstance(side, (*_ADDS, *_SUBTRACTS, *_DIFFERENCES)):
        return replace(bound, limit=None)
    unit = side.text("unit") or "day"
    if (step := _duration(side.expression, unit)) is not None:  # day + 7 >= limit
        return _solved(side.this, replace(bound, shift=bound.shift + (-step if isinstance(side, _ADDS) else step)))
    if (gap := _duration(bound.limit, unit)) is None or isinstance(side, _ADDS):
        return replace(bound, limit=None)
    if any(node is bound.columns[0] for node in side.this.walk()):  # day - limit < 7
        return _solved(side.this, replace(bound, limit=side.expression, shift=bound.shift + gap))
    flipped = replace(bound, operator=MIRRORED[bound.operator], limit=side.this, shift=-bound.shift - gap)
    return _solved(side.expression, flipped)  # limit - day < 7


def _unconverted(node: exp.Expr) -> exp.Expr:
    while isinstance(node, _CONVERTS) and node.this and not node.args.get("zone") and not node.expressions:
        node = node.this
    return node


def _duration(node: exp.Expr, unit: str) -> timedelta | None:
    """As in `interval '1 day' * -2`, or a plain number of `unit`s. None for months, whose length varies."""
    factors, count = [node], 1.0
    while factors:
        factor = _unconverted(factors.pop())
        if isinstance(factor, exp.Mul | exp.Neg | exp.Interval):
            count *= -1 if isinstance(factor, exp.Neg) else 1
            unit = factor.text("unit") or unit
            factors += [part for part in (factor.this, factor.args.get("expression")) if part]
        elif isinstance(factor, exp.Literal) and (found := re.fullmatch(r"(-?\d{1,5}) *([a-zA-Z]*)", factor.name)):
            count, unit = count * int(found[1]), found[2] or unit
        else:
            return None
    seconds = _SECONDS.get(unit.lower().removesuffix("s"))
    return timedelta(seconds=count * seconds) if seconds and abs(count * seconds) < 1e10 else None
