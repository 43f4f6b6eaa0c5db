"""From format 2 to 3, which added guarantees, watched values, keyed hashes, and a run's inputs and filters."""

from __future__ import annotations

import json
import re
from typing import Any

import polars as pl

from runner.model.coverage import Filters
from runner.model.moments import MOMENT

_TEXT = pl.String()
_ADDED: dict[str, dict[str, pl.DataType]] = {
    "test_known_failure": {
        "watched": _TEXT,
        "record_time": _TEXT,
        "acceptances": pl.Int64(),
        "old_key": pl.Boolean(),
        "downstream": _TEXT,
    },
    "alert_memory": {"record_time": _TEXT, "accepted_at": MOMENT},
}
_DAY = re.compile(r"'(\d{4}-\d\d-\d\d)")


def migrate(dataset: str, rows: pl.LazyFrame, footer: dict[str, Any]) -> tuple[pl.LazyFrame, dict[str, Any]]:
    rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in _ADDED.get(dataset, {}).items())
    if dataset in ("test_known_failure", "alert_memory", "test_run_result"):
        # Only a hash of all the inputs was stored. As one input of its own, it differs from those of any later run.
        inputs = pl.lit("all=") + pl.col("inputs_hash")
        rows = rows.with_columns(inputs=inputs, slice_window=_filters(rows))
    if dataset == "test_run_result":
        rows = rows.with_columns(
            key_format=pl.when(pl.col("meaning").is_null()).then(1).otherwise(2).cast(pl.Int64),
            snapshot_latest=pl.max_horizontal("snapshot_version", "snapshot_written"),
        )
    if dataset == "test_known_failure":
        key = _key(footer["key_columns"], footer["cuts_times"])
        footer = key | footer | {"guarantee": None, "blind_spot": None, "old_key": None, "hashed_watched": ()}
    if dataset == "alert_memory":
        measured = rows.select(pl.col("gaps").is_not_null().any()).collect().item()
        key = _key(footer["key_columns"], footer["predates_shapes"]) | {"measured": measured}
        rows, footer = rows.rename({"digest": "row_key"}), footer | {"key": key, "key_kinds": {}}
        footer["coverage"] = {"sql_hash": footer["sql_hash"], "inputs_hash": footer["inputs_hash"]}
    if dataset == "alert_memory/holds":
        empty = dict.fromkeys(("coverage", "seen_at", "table_rows", "counted_on", "ends"))
        rows, footer = pl.LazyFrame(), footer | empty | {"held_since": footer["since"]}
    return rows, footer


def _key(columns: list[str], is_of_format_1: bool) -> dict[str, Any]:
    return {
        "key_columns": columns,
        "key_source": "whole_row",
        "weighted": False,
        "value_columns": (),
        "hashed": (),
        "secret_id": None,
        "key_format": 1 if is_of_format_1 else 2,
    }


def _filters(rows: pl.LazyFrame) -> pl.Expr:
    windows = pl.col("slice_window")
    distinct = rows.select(windows.drop_nulls().unique()).collect().to_series().to_list()
    return windows.replace(distinct, [_filters_in(window) for window in distinct]) if distinct else windows


def _filters_in(window: str) -> str:
    """Format 2 listed the SQL's bounds, as in `[">", "'2026-01-05'"]`. Its dates give the window, but not the rule."""
    bounds = json.loads(window or "{}").get("bounds", ())
    days = [(direction, found[1]) for direction, value in bounds if (found := _DAY.match(value))]
    starts = [f"{day}T00:00:00" for direction, day in days if direction != "<"]
    ends = [f"{day}T23:59:59" for direction, day in days if direction != ">"]
    return Filters(has_window=bool(days), start=min(starts, default=None), end=max(ends, default=None)).to_json()
