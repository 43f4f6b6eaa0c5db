"""Compares two runs' windows. It does not import sqlglot, so the rules may call it for any test."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from runner.model.enums import StrEnum

NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
MOMENT = re.compile(
    r"(\d{4})[-/](\d\d)(?:[-/](\d\d)(?:[ T](\d\d)(?::(\d\d)(?::(\d\d)(\.\d+)?)?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?)?",
    re.ASCII,
)


class Reach(StrEnum):
    """How what a run looks at compares with what an earlier run looked at."""

    COVERS = "covers"  # the same SQL, and every bound is the same or wider
    MOVED = "moved"  # the same SQL, and some bound narrowed or moved
    UNKNOWN = "unknown"  # other SQL, or SQL that could not be read


class Direction(StrEnum):
    """Which way a bound must go to let more rows through."""

    UP = "<"
    DOWN = ">"
    NEITHER = "="


def written(sql_hash: str, bounds: Sequence[tuple[Direction, str]]) -> str:
    """A window as it is stored. A value is a number, or a date or number in single quotes."""
    return json.dumps({"sql": sql_hash, "bounds": bounds}, separators=(",", ":"))


@lru_cache(maxsize=1024)
def compare(now: str, then: str) -> Reach:
    """Only written bounds are compared. One that follows the clock is for `bounds.slides` to find."""
    try:
        new, old = json.loads(now), json.loads(then)
        if new["sql"] != old["sql"]:
            return Reach.UNKNOWN
        pairs = list(zip(new["bounds"], old["bounds"], strict=True))
        return Reach.COVERS if all(_covers(*bound, *before) for bound, before in pairs) else Reach.MOVED
    except (ValueError, KeyError, TypeError, OverflowError):
        return Reach.UNKNOWN


def _covers(direction: str, now: str, direction_then: str, then: str) -> bool:
    if now == then:
        return True
    if direction != direction_then or direction == Direction.NEITHER:
        return False
    return _at_least(now, then) if direction == Direction.UP else _at_least(then, now)


def _at_least(high: str, low: str) -> bool:
    """True only if it holds however the warehouse reads the two: as text or numbers, with their zones or without."""
    quoted, (high, low) = high.startswith("'"), (high.strip("'"), low.strip("'"))
    if NUMBER.fullmatch(high) and NUMBER.fullmatch(low):
        return Decimal(high) >= Decimal(low) and (not quoted or high >= low)
    late, early = MOMENT.fullmatch(high), MOMENT.fullmatch(low)
    if not late or not early or bool(late[8]) != bool(early[8]):
        return False
    return _local(late) >= _local(early) and _local(late) - _offset(late) >= _local(early) - _offset(early)


def _local(moment: re.Match[str]) -> datetime:
    year, month, day, hour, minute, second, fraction, _ = moment.groups("0")
    start = datetime.fromisoformat(f"{year}-{month}-{max(int(day), 1):02}")
    return start + timedelta(hours=int(hour), minutes=int(minute), seconds=int(second) + float(fraction))


def _offset(moment: re.Match[str]) -> timedelta:
    digits = re.sub(r"\D", "", moment[8] or "").ljust(4, "0")
    return timedelta(hours=int(digits[:2]), minutes=int(digits[2:])) * (-1 if "-" in (moment[8] or "") else 1)
