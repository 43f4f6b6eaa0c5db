"""Turns the text that a dialect fetched into FailingRows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from runner.errors import UnusableColumns
from runner.identity.canonical_text import spell
from runner.model.rows import FailingRows, ValueKind


def column_names(names: Sequence[str]) -> list[str]:
    """The names in lower case. Raises UnusableColumns if a frame could not have them."""
    lower = [name.lower() for name in names]
    for name in lower:
        # Polars reads `*` and `^…$` as patterns.
        if lower.count(name) > 1 or re.fullmatch(r"\*|\^.*\$|", name):
            raise UnusableColumns(f"its column '{name}' can't be told from the others. Rename it.")
    if not lower:
        raise UnusableColumns("its rows have no columns. Select at least one.")
    return lower


def failing_rows(batches: Iterable[list[pl.Series]], kinds: Mapping[str, ValueKind]) -> FailingRows:
    """Each batch has a column for each of `kinds`. It is emptied, so that no column is held in both spellings."""
    # One chunk for each batch: columns that are cut in different places would all be copied at their next use.
    frames = [
        pl.DataFrame([spell(texts.pop(0).cast(pl.String).alias(name), kind).rechunk() for name, kind in kinds.items()])
        for texts in batches
    ]
    return FailingRows(pl.concat(frames) if frames else pl.DataFrame(schema=dict.fromkeys(kinds, pl.String)), kinds)
