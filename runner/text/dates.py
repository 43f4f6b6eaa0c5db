"""Dates, times and durations as people type them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:T|,?\s+)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d){0,2})?$",
    re.IGNORECASE,
)
_DURATION = re.compile(r"(\d{1,6})\s*([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@lru_cache(maxsize=4096)
def parse_day(text: str) -> date:
    """The one day that `text` can mean. Raises ValueError, saying why, when it has none or several."""
    day, clock = _split_clock(text)
    if clock is not None and clock.replace(tzinfo=None, microsecond=0) not in (time(0), time(23, 59, 59)):
        raise ValueError("has a time of day, and only whole days can be named")
    return _only_reading(day)


def parse_moment(text: str) -> datetime:
    """A day with an optional time and zone."""
    day, clock = _split_clock(text)
    return datetime.combine(_only_reading(day), clock or time(0))


def parse_duration(text: str) -> timedelta:
    """A time such as `30m`, `24h` or `7d`. Raises ValueError for anything else."""
    found = _DURATION.fullmatch(text.strip().lower())
    if found is None:
        raise ValueError(f"'{text}' is not a duration such as 30m, 24h or 7d")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def parse_last_day(text: str, today: date) -> date:
    """A day, or a time from today such as `3d` or `6w`. Not `6m`, which would be minutes."""
    return today + parse_duration(text) if re.fullmatch(r"\d{1,4}[dw]", text.strip().lower()) else parse_day(text)


def _split_clock(text: str) -> tuple[str, time | None]:
    text = text.strip()
    found = _CLOCK.search(text)
    if found is None:
        return text, None
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].upper() == "PM" else 0)
    microsecond = int((found["fraction"] or "").ljust(6, "0")[:6])
    try:
        clock = time(hour, int(found["minute"]), int(found["second"] or 0), microsecond, _zone(found["zone"]))
    except ValueError:
        raise ValueError("has a time of day that does not exist") from None
    return text[: found.start()], clock


def _zone(text: str | None) -> timezone | None:
    if text is None:
        return None
    if text[0] not in "+-":
        return timezone.utc
    digits = text[1:].replace(":", "").ljust(6, "0")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:4]), seconds=int(digits[4:]))
    return timezone(-offset if text[0] == "-" else offset)


def _only_reading(text: str) -> date:
    readings = set()
    for year, month, day in _candidates(text):
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
            with suppress(ValueError):
                readings.add(date(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day)))
    if len(readings) > 1:
        raise ValueError("could mean " + " or ".join(str(reading) for reading in sorted(readings)))
    if not readings:
        serial = re.fullmatch(r"\d{5}(\.0+)?", text)
        raise ValueError("looks like a spreadsheet's day number" if serial else "is not a date")
    return readings.pop()


def _candidates(text: str) -> list[tuple[str, str, str]]:
    """Every (year, month, day) that the parts could be."""
    if re.fullmatch(r"[0-9]{8}", text):
        return [(text[:4], text[4:6], text[6:])]
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text).lower())
    parts = [part for part in re.split(r"[\s,./\u2010-\u2015年月日-]+", text) if part]
    if len(parts) != 3:
        return []
    numbers = [part for part in parts if part.isdecimal()]
    if len(numbers) == 3:
        first, second, third = numbers
        return [(first, second, third), (third, second, first), (third, first, second)]
    if len(numbers) != 2:
        return []
    word = next(part for part in parts if not part.isdecimal())
    months = [str(n) for n, name in enumerate(_MONTHS, 1) if len(word) >= 3 and name.startswith(word)]
    year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
    return [(year, month, day) for month in months]
