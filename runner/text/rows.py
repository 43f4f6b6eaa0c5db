"""A failing row as one line of text."""

from __future__ import annotations

from collections.abc import Mapping

from runner.text.phrases import one_line

MASK = "***"
_LONGEST_VALUE = 80


def describe_row(row: Mapping[str, str | None]) -> str:
    def shown(value: str | None) -> str:
        if value is None:
            return "(no value)"
        text = one_line(value, _LONGEST_VALUE)
        return text if text and text == text.strip() else f'"{text}"'

    return ", ".join(f"{one_line(name, _LONGEST_VALUE)}={shown(value)}" for name, value in row.items())
