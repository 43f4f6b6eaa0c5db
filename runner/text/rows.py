"""A failing row as one line of text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

from runner.text.phrases import one_line

MASK = "***"
_LONGEST_VALUE = 80
_INVISIBLE = re.compile("[\u00a0\u2007\u202f\u200b\u2060\ufeff]")


def describe_row(row: Mapping[str, str | None]) -> str:
    """As in `id=7, region=(no value)`."""

    def shown(value: str | None) -> str:
        if value is None:
            return "(no value)"
        text = one_line(value, _LONGEST_VALUE)
        return text if text and text == text.strip() else f'"{text}"'

    return ", ".join(f"{one_line(name, _LONGEST_VALUE)}={shown(value)}" for name, value in row.items())


def invisible_in(key: str) -> str | None:
    """Names the first character of a typed key that looks like a space or like nothing, and is neither."""
    found = _INVISIBLE.search(key)
    return f"a {unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})" if found else None
