"""Pairs of SQL values that a careless cast to text makes equal. `doctor` checks that a dialect keeps them apart."""

from __future__ import annotations

from collections.abc import Mapping

TEXTS = {
    "decimal": ("12345678901234567890.000000001", "12345678901234567890.000000002"),
    "double": ("0.3", "0.30000000000000004"),
    "float": ("0.1234567", "0.1234568"),
    "date": ("2026-01-02", "2026-02-01"),
    "time": ("10:00:00.000001", "10:00:00.000002"),
    "microseconds": ("2026-01-31 10:00:00.000001", "2026-01-31 10:00:00.000002"),
    "nanoseconds": ("2026-01-31 10:00:00.000000001", "2026-01-31 10:00:00.000000002"),
    "picoseconds": ("2026-01-31 10:00:00.000000001001", "2026-01-31 10:00:00.000000001002"),
    "clock_change": ("2026-11-01 01:30:00-04:00", "2026-11-01 01:30:00-05:00"),
    "interval": ("1 month", "30 days 1 microsecond"),
    "binary": (r"\x80", r"\x81"),
    "json": ("1", '"1"'),
}


def probes(text_type: str, **kinds: str | tuple[str, str]) -> Mapping[str, tuple[str, str]]:
    """Those that every warehouse has, and `kinds`: each a pair of SQL values, or a type to cast its TEXTS to."""
    shared = {
        "text": ("'007'", "'7'"),
        "empty_text": ("''", f"cast(null as {text_type})"),
        "long_text": each_in(f"'{'x' * 300}%s'", ("a", "b")),
        "integer": ("9007199254740992", "9007199254740993"),
    }
    return shared | {
        name: each_in(f"cast('%s' as {kind})", TEXTS[name]) if isinstance(kind, str) else kind
        for name, kind in {"date": "date", "decimal": "decimal(38, 9)", **kinds}.items()
    }


def each_in(template: str, texts: tuple[str, str]) -> tuple[str, str]:
    return template % texts[0], template % texts[1]
