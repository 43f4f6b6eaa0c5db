"""Decides which tests go together in a batch, and which share a scan within it.

not_null(orders.id), not_null(orders.amount), a join, a test that calls random()
->  one batch of two parts, [both not_null] and [the join]; the last test runs alone
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

from sqlglot import TokenType
from sqlglot.errors import SqlglotError

from runner.sql.batch.query import Batch, Member, Part
from runner.sql.batch.row_filter import Duplicates, row_filter
from runner.sql.batch.tokens import Span
from runner.sql.parse import dialect_of
from runner.sql.time_bounds import may_read_clock
from runner.sql.volatile import VOLATILE

# Bounds the time that a query takes to plan, its memory, and the tests that run alone if it errors.
MOST_TESTS = 64
# A longer test runs alone, and its SQL is not read at all.
MOST_CHARACTERS = 100_000
_TOO_LONG = "its SQL is too long to share a statement"
# Trino and Athena refuse a query of more than 150 stages, and a test with a join takes about five.
_MOST_PARTS = {"trino": 16, "athena": 16}
# Postgres compiles a query to machine code once its parts together look costly, which can add a second.
_PREAMBLES = {"postgres": "select set_config(name, 'off', true) from pg_settings where name = 'jit';\n"}
# These answer a repeated query from a cache, unless it reads the clock or Jinja has written the time into it.
_CACHE_RESULTS = ("bigquery", "snowflake", "redshift", "databricks")
_MOMENT = re.compile(r"\d\d:\d\d:\d\d")
_SPARE_BYTES = 4_000  # for a preamble, and the comment that dbt puts on each statement
_WRAPPING_BYTES = 200 + MOST_TESTS * len(", 0 as rdt_00_")
_BYTES_AROUND_TEXT = 40


@dataclass(frozen=True)
class Batches:
    """Each test is in one batch, or in `alone` with the reason."""

    batches: tuple[Batch, ...]
    alone: Mapping[str, str]


def plan_batches(tests: Mapping[str, str], adapter: str, threads: int, most_bytes: int) -> Batches:
    """`tests` has each test's SQL by its name. There are enough batches for `threads`, unless a scan would be split."""
    dialect, alone = dialect_of(adapter), {}
    room = most_bytes - _SPARE_BYTES
    # The members that can share a scan, first among the steady tests and then among those that spoil a cache.
    kinds: tuple[dict[object, list[Member]], ...] = (defaultdict(list), defaultdict(list))
    for name, sql in tests.items():
        member = _member(name, sql, dialect, adapter)
        if isinstance(member, str):
            alone[name] = member
        elif _size(member) > room:
            alone[name] = _TOO_LONG
        else:
            alike = kinds[adapter in _CACHE_RESULTS and bool(_MOMENT.search(sql) or may_read_clock(sql))]
            alike[(member.filter.table, member.filter.scope) if member.filter else name].append(member)
    bins = []
    for alike in kinds:
        parts = [part for members in alike.values() for part in _parts(members, room)]
        bins += _distribute(parts, threads, room, _MOST_PARTS.get(adapter, MOST_TESTS))
    batches = [Batch(each.parts, _PREAMBLES.get(adapter, "")) for each in bins]
    alone |= {batch.names[0]: "no other test was there to share with" for batch in batches if len(batch.names) == 1}
    return Batches(tuple(batch for batch in batches if len(batch.names) > 1), alone)


def read_test(sql: str, dialect: str) -> Span | str:
    """A test's tokens, or why its SQL can't be a part of another statement."""
    if len(sql) > MOST_CHARACTERS:
        return _TOO_LONG
    try:
        span = Span.of(sql, dialect)
    except SqlglotError:
        return "its SQL could not be read"
    kinds = span.kinds
    if not kinds or TokenType.SEMICOLON in kinds or not span.is_balanced:
        return "its SQL is not one select"
    calls = {one.text.lower() for one, after in pairwise(span.tokens) if after.token_type is TokenType.L_PAREN}
    if calls & VOLATILE or TokenType.TABLE_SAMPLE in kinds or "USING SAMPLE" in " ".join(sql.upper().split()):
        return "its SQL is random or has side effects"
    return span


def _member(name: str, sql: str, dialect: str, adapter: str) -> Member | str:
    """The test as a member of a batch, or why it can't be one."""
    if isinstance(span := read_test(sql, dialect), str):
        return span
    if isinstance(found := row_filter(span, dialect), Duplicates):
        return Member(name, sql, duplicates=found if adapter == "postgres" else None)
    return Member(name, sql, found)


def _size(member: Member) -> int:
    """The most bytes that a test adds to a query."""
    texts = [member.sql]
    if member.filter:
        texts += [member.filter.table, *member.filter.scope, *[member.filter.condition] * 2]
    if member.duplicates:
        texts += [member.duplicates.table, *member.duplicates.scope, *member.duplicates.keys]
    return sum(len(text.encode()) + _BYTES_AROUND_TEXT for text in texts) + _WRAPPING_BYTES


def _parts(members: list[Member], room: int) -> Iterator[Part]:
    """Tests that could share a scan, in as few parts as fit in a query each."""
    part: list[Member] = []
    size = 0
    for member in members:
        if len(part) == MOST_TESTS or size + _size(member) > room:
            yield tuple(part)
            part, size = [], 0
        part.append(member)
        size += _size(member)
    yield tuple(part)


@dataclass
class _Bin:
    """A batch that is being filled."""

    parts: tuple[Part, ...] = ()
    tests: int = 0
    size: int = 0


def _distribute(parts: list[Part], threads: int, room: int, most_parts: int) -> list[_Bin]:
    """Puts each part, largest first, in the bin with the fewest parts that has room, so that batches cost alike."""
    tests = sum(map(len, parts))
    rounds = ceil(max(tests / MOST_TESTS, len(parts) / most_parts) / threads)
    bins = [_Bin() for _ in range(min(rounds * threads, len(parts)))]
    for part in sorted(parts, key=len, reverse=True):
        count, size = len(part), sum(map(_size, part))
        fit = (b for b in bins if len(b.parts) < most_parts and b.tests + count <= MOST_TESTS and b.size + size <= room)
        if (chosen := min(fit, key=lambda each: len(each.parts), default=None)) is None:
            bins.append(chosen := _Bin())
        chosen.parts, chosen.tests, chosen.size = (*chosen.parts, part), chosen.tests + count, chosen.size + size
    return bins
