"""Opens what older releases stored, so that the rest of the code knows only today's format.

A file is migrated as it is read, and is never rewritten in place. To raise the format, add a module like `format_3`,
and list it last in `_STEPS`. Keys can't be migrated from a file alone: see `keys`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from runner.state.migrations import format_2, format_3

_STEPS = ((2, format_2.migrate), (3, format_3.migrate))
FORMAT_VERSION = _STEPS[-1][0]


def migrate(dataset: str, rows: pl.LazyFrame, footer: Mapping[str, Any]) -> tuple[pl.LazyFrame, dict[str, Any]]:
    """A file's rows and footer in today's format. `dataset` is the name of its folder in the state.

    The history's reader has already added, as nulls, the columns that a file lacks.
    """
    migrated = dict(footer)
    for version, step in _STEPS:
        if footer["format_version"] < version:
            rows, migrated = step(dataset, rows, migrated)
    return rows, migrated
