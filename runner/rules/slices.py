"""When a stored row belongs to another part of the data than the one that a run looked at."""

import polars as pl

from runner.model.slice import Slice


def from_another_slice(now: Slice) -> pl.Expr:
    """Changed SQL alone is an edit, and changed inputs alone are about something else."""
    return (pl.col("sql_hash") != now.sql_hash) & (pl.col("inputs_hash") != now.inputs_hash)
