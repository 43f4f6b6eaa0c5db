"""From format 1 to 2, which added measures, ends of acceptances, and keys that extra SQL brings."""

from __future__ import annotations

from typing import Any

import polars as pl

_TEXT = pl.String()
_ADDED: dict[str, dict[str, pl.DataType]] = {
    "test_known_failure": {"places": _TEXT, "slice_window": _TEXT, "until": pl.Date(), "gaps": _TEXT},
    "alert_memory": {"gaps": _TEXT, "places": _TEXT, "slice_window": _TEXT},
}


def migrate(dataset: str, rows: pl.LazyFrame, footer: dict[str, Any]) -> tuple[pl.LazyFrame, dict[str, Any]]:
    if dataset == "test_known_failure":
        footer = footer | {"measured": False, "value_columns": (), "cuts_times": True, "table": None, "carried": ()}
    if dataset == "alert_memory":
        label, _, seen_by = footer["label"].partition(" ")  # a problem's label held both
        footer = footer | {"label": label, "seen_by": seen_by or None, "waiting": False, "predates_shapes": True}
    return rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in _ADDED.get(dataset, {}).items()), footer
