"""Decides which tests go together."""

from __future__ import annotations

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

# Bounds the time that a query takes to plan, its memory, and the tests that run alone if it errors.
MOST_TESTS = 64
# Trino and Athena refuse a query of more than 150 stages, and a test with a join takes about five.
_MOST_PARTS = {"trino": 16, "athena": 16}
# Postgres compiles a query to machine code once its parts together look costly, which can add a second.
_PREAMBLES = {"postgres": "select set_config(name, 'off', true) from pg_settings where name = 'jit';\n"}
_SPARE_BYTES = 4_000  # for a preamble, and the comment that dbt puts on each statement
_WRAPPING_BYTES = 200 + MOST_TESTS * len(", 0 as rows_00")
_BYTES_AROUND_TEXT = 40
_CHANCE = {
    *("rand", "random", "randn", "randstr", "rand64", "randcanonical", "uniform", "normal", "setseed", "shuffle"),
    *("uuid", "uuidv4", "uuidv7", "uuid_string", "gen_random_uuid", "generate_uuid", "uuid_generate_v4", "newid"),
    *("nextval", "random_normal"),
}


@dataclass(frozen=True)
class Batches:
    """Each test is in one batch, or in `alone` with the reason."""

    batches: tuple[Batch, ...]
    alone: Mapping[str, str]


def plan_batches(tests: Mapping[str, str], adapter: str, threads: int, most_bytes: int) -> Batches:
    """`tests` has each test's SQL by its name. There are enough batches for `threads`, unless a scan would be split."""
    dialect, alone = dialect_of(adapter), {}
    room = most_bytes - _SPARE_BYTES
    alike: dict[object, list[Member]] = defaultdict(list)
    for name, sql in tests.items():
        member = _member(name, sql, dialect, adapter)
        if isinstance(member, str):
            alone[name] = member
        elif _size(member) > room:
            alone[name] = "its SQL is too long to share a statement"
        else:
            alike[(member.filter.table, member.filter.scope) if member.filter else name].append(member)
    parts = [part for members in alike.values() for part in _parts(members, room)]
    hands = _dealt(parts, threads, room, _MOST_PARTS.get(adapter, MOST_TESTS))
    batches = [Batch(hand.parts, _PREAMBLES.get(adapter, "")) for hand in hands]
    alone |= {batch.names[0]: "no other test was there to share with" for batch in batches if len(batch.names) == 1}
    return Batches(tuple(batch for batch in batches if len(batch.names) > 1), alone)


def _member(name: str, sql: str, dialect: str, adapter: str) -> Member | str:
    """The test as a member of a batch, or why it can't be one."""
    try:
        span = Span.of(sql, dialect)
    except SqlglotError:
        return "its SQL could not be read"
    kinds = span.kinds
    if not kinds or TokenType.SEMICOLON in kinds or not span.is_balanced:
        return "its SQL is not one select"
    calls = {one.text.lower() for one, after in pairwise(span.tokens) if after.token_type is TokenType.L_PAREN}
    if calls & _CHANCE or TokenType.TABLE_SAMPLE in kinds or "USING SAMPLE" in " ".join(sql.upper().split()):
        return "its SQL reads chance"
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
    for member in members:
        if len(part) == MOST_TESTS or sum(map(_size, (*part, member))) > room:
            yield tuple(part)
            part = []
        part.append(member)
    yield tuple(part)


def _dealt(parts: list[Part], threads: int, room: int, most_parts: int) -> list[_Hand]:
    """Deals the parts out like cards, so that each batch gets its share of the scans, the joins and the rest."""
    tests = sum(map(len, parts))
    rounds = ceil(max(tests / MOST_TESTS, len(parts) / most_parts) / threads)
    hands = [_Hand() for _ in range(min(rounds * threads, len(parts)))]
    for part in sorted(parts, key=len, reverse=True):
        size = sum(map(_size, part))
        fit = (
            hand
            for hand in hands
            if len(hand.parts) < most_parts and hand.tests + len(part) <= MOST_TESTS and hand.size + size <= room
        )
        if (hand := min(fit, key=lambda each: len(each.parts), default=None)) is None:
            hands.append(hand := _Hand())
        hand.parts, hand.tests, hand.size = (*hand.parts, part), hand.tests + len(part), hand.size + size
    return hands


@dataclass
class _Hand:
    """A batch as it is dealt."""

    parts: tuple[Part, ...] = ()
    tests: int = 0
    size: int = 0
