"""Frames without rows, of which each test needs several."""

from __future__ import annotations

from functools import cache

import polars as pl


def empty_frame(schema: pl.Schema) -> pl.DataFrame:
    """A clone, which costs a small part of what a new frame does."""
    return _made(tuple(schema.items())).clone()


@cache
def _made(columns: tuple[tuple[str, pl.DataType], ...]) -> pl.DataFrame:
    return pl.DataFrame(schema=dict(columns))
