"""Rows and exceptions as they may be shown, with personal data masked."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from runner.model.judgement import SortedRows
from runner.model.statuses import RowStatus
from runner.model.waiver import Waiver
from runner.privacy.columns import private_columns
from runner.text.rows import MASK, describe_row

_MOST_COLUMNS = 30


def sample_rows(
    rows: SortedRows, columns: Sequence[str], most: int, first: pl.Series | None = None
) -> list[dict[str, str | None]]:
    """A few new rows with personal data masked, those whose keys are in `first` before the others."""
    if not columns:
        return []
    later = ~pl.col("row_key").is_in(first.implode()) if first is not None else pl.lit(False)
    chosen = (
        rows.marks.lazy()
        .with_row_index("position")
        .filter(pl.col("row_status") == RowStatus.NEW.value)
        .with_columns(later=later, length=pl.col("row_key").str.len_bytes())
        .sort("later", "length", "row_key")  # by length first, so that 9 comes before 10
        .head(most * 100)
        .collect()["position"]
    )
    masked = [pl.lit(MASK).alias(name) for name in columns if name in rows.pii_columns]
    shown = rows.values[list(columns[:_MOST_COLUMNS])][chosen].with_columns(masked)
    return shown.unique(maintain_order=True).head(most).to_dicts()


def describe_scope(waiver: Waiver) -> str:
    """What a waiver covers, in words."""
    parts = []
    if waiver.keys_from:
        parts.append(f"{waiver.entity_column} in {waiver.keys_from}")
    elif waiver.entity_column:
        private = private_columns(waiver.test, [waiver.entity_column])
        parts.append(describe_row({waiver.entity_column: MASK if private else waiver.entity_keys[0]}))
    if waiver.day_from:
        parts.append(f"from {waiver.day_from}")
    if waiver.day_to:
        parts.append(f"to {waiver.day_to}")
    return " ".join(parts) or "the whole test"
