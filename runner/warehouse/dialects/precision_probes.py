"""Pairs of values that are nearly the same, from which each dialect makes those that `doctor` tries."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

DOUBLES = ("0.3", "0.30000000000000004")
DECIMALS = ("12345678901234567890.000000001", "12345678901234567890.000000002")
DAYS = ("2026-01-02", "2026-02-01")
MICROSECONDS = ("2026-01-31 10:00:00.000001", "2026-01-31 10:00:00.000002")
NANOSECONDS = ("2026-01-31 10:00:00.000000001", "2026-01-31 10:00:00.000000002")
CLOCK_CHANGE = ("2026-11-01 01:30:00-04:00", "2026-11-01 01:30:00-05:00")


def precision_probes(*, text_type: str, **pairs: tuple[str, str]) -> Mapping[str, tuple[str, str]]:
    """A dialect's pairs of SQL values, after those that every warehouse has."""
    long = "x" * 300
    shared = {
        "text": ("'007'", "'7'"),
        "empty_text": ("''", f"cast(null as {text_type})"),
        "long_text": (f"'{long}a'", f"'{long}b'"),
        "integer": ("9007199254740992", "9007199254740993"),
    }
    return MappingProxyType(shared | pairs)


def typed(type_name: str, first: str, second: str) -> tuple[str, str]:
    """Two texts, cast to a type."""
    return f"cast('{first}' as {type_name})", f"cast('{second}' as {type_name})"
