"""Dates, times and durations as people type them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil.parser import parse, parserinfo

_MONTHS = {names[-1][:n].lower(): str(at) for at, names in enumerate(parserinfo.MONTHS, 1) for n in range(3, 10)}
# A weekday, the day, the time, and a zone. Names such as CST are left out, as each can mean several zones.
_PARTS = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?(?P<day>.*?)"
    r"(?:(?:t|,?\s+)(?P<clock>\d\d?:\d\d[\d:.,]*\s*(?:[ap]m)?)\s*(?P<zone>z|utc|[+-]\d\d(?::?\d\d){0,2})?)?",
    re.DOTALL,
)
_DURATION = re.compile(r"(\d{1,6})\s*([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@lru_cache(maxsize=4096)
def parse_day(text: str) -> date:
    """The one day that `text` can mean. Raises ValueError, saying why, when it has none or several."""
    moment = parse_moment(text)
    if moment.time().replace(microsecond=0) not in (time(0), time(23, 59, 59)):
        raise ValueError("has a time of day, and only whole days can be named")
    return moment.date()


def parse_moment(text: str) -> datetime:
    """A day with an optional time and zone. dateutil would guess at 03/04/2026, so it is asked about each order."""
    parts = _PARTS.fullmatch(text.strip().lower())
    assert parts is not None
    readings: set[datetime] = set()
    for day in _possible_days(parts["day"]):
        with suppress(ValueError):
            readings.add(parse(f"{day} {parts['clock'] or ''}", yearfirst=True))
    if len(readings) > 1:
        raise ValueError("could mean " + " or ".join(str(reading.date()) for reading in sorted(readings)))
    if not readings:
        if re.fullmatch(r"\d{5}(\.0+)?", parts["day"]):
            raise ValueError("looks like a spreadsheet's day number")
        raise ValueError("is not a date and time that exist" if parts["clock"] else "is not a date")
    return readings.pop().replace(tzinfo=_zone(parts["zone"]))


def parse_duration(text: str) -> timedelta:
    """A time such as `30m`, `24h` or `7d`. Raises ValueError for anything else."""
    found = _DURATION.fullmatch(text.strip().lower())
    if found is None:
        raise ValueError(f"'{text}' is not a duration such as 30m, 24h or 7d")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def parse_last_day(text: str, today: date) -> date:
    """A day, or a time from today such as `3d` or `6w`. Not `6m`, which would be minutes."""
    return today + parse_duration(text) if re.fullmatch(r"\d{1,4}[dw]", text.strip().lower()) else parse_day(text)


def _possible_days(text: str) -> list[str]:
    """As year-month-day, in each order that people write. Some may not exist."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    parts = re.findall(r"[^\s,./\u2010-\u2015年月日-]+", text)
    numbers = [part for part in parts if part not in _MONTHS]
    if len(parts) != 3 or len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return []
    if len(numbers) == 2:
        year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
        orders = [(year, _MONTHS[part], day) for part in parts if part in _MONTHS]
    else:
        first, second, third = numbers
        orders = [(first, second, third), (third, second, first), (third, first, second)]
    return [
        f"{'20' * (len(year) == 2)}{year}-{month}-{day}"
        for year, month, day in orders
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2
    ]


def _zone(text: str | None) -> tzinfo | None:
    """dateutil can't read an offset with seconds, which Postgres prints for old dates."""
    if text is None or text[0] not in "+-":
        return timezone.utc if text else None
    return datetime.strptime(text.replace(":", "").ljust(5, "0"), "%z").tzinfo
