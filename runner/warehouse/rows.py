"""Turns the text that a reader fetched into FailingRows."""

from __future__ import annotations

import re
from collections.abc import Sequence

import polars as pl

from runner.errors import UnusableColumns
from runner.identity.spelling import spell
from runner.model.rows import FailingRows, ValueKind

# The first that fits a type's name, in lower case.
_KINDS = (
    (r"timestamp.*\[\d*\]$|array[<(]timestamp", ValueKind.TIMESTAMP_ARRAY),
    (r".*\[\d*\]$|(jsonb?|array|struct|map|row|record|variant|object|super)\b", ValueKind.JSON),
    (r"bool", ValueKind.BOOLEAN),
    (r"u?(tiny|small|big|huge)?int(eger|\d+)?\b|long$", ValueKind.INTEGER),
    (r"(big)?(numeric|decimal)|number|float|double|real$|money$", ValueKind.NUMBER),
    (r"uuid$", ValueKind.UUID),
    (r"date$", ValueKind.DATE),
    (r"timestamp.*(with time zone|_ltz|_tz)|timestamptz|datetimeoffset", ValueKind.INSTANT),
    (r"timestamp|datetime", ValueKind.TIMESTAMP),
)


def kind_of(type_name: str) -> ValueKind:
    return next((kind for pattern, kind in _KINDS if re.match(pattern, type_name.lower())), ValueKind.TEXT)


def column_names(names: Sequence[str]) -> list[str]:
    lower = [name.lower() for name in names]
    for name in lower:
        # Polars reads `*` and `^…$` as patterns.
        if lower.count(name) > 1 or re.fullmatch(r"\*|\^.*\$|", name):
            raise UnusableColumns(f"its column '{name}' can't be told from the others. Rename it.")
    if not lower:
        raise UnusableColumns("its rows have no columns. Select at least one.")
    return lower


def failing_rows(texts: list[pl.Series], names: Sequence[str], kinds: Sequence[ValueKind]) -> FailingRows:
    """Empties `texts` as it goes, so that a column is never held in both spellings for long."""
    spelled = [spell(texts.pop(0).alias(name), kind) for name, kind in zip(names, kinds, strict=True)]
    return FailingRows(pl.DataFrame(spelled), dict(zip(names, kinds, strict=True)))
