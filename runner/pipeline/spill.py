"""Keeps on disk the large frames that a test leaves for the end of the run."""

from __future__ import annotations

import uuid
from contextlib import suppress
from pathlib import Path

import polars as pl

_LARGEST_IN_MEMORY = 100_000  # bytes


class Spill:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._series: dict[tuple[int, object], pl.LazyFrame] = {}

    def put(self, rows: pl.DataFrame) -> pl.LazyFrame:
        """The same rows, good for as long as the folder lasts."""
        if rows.estimated_size() > _LARGEST_IN_MEMORY:
            with suppress(OSError, pl.exceptions.PolarsError):  # on a full disk, memory will have to do
                path = self._folder / uuid.uuid4().hex
                rows.write_parquet(path, compression="lz4", statistics=False)
                return pl.scan_parquet(path, glob=False, hive_partitioning=False)
        # A copy, since a filtered text column keeps all of its source's text alive.
        return (rows.with_columns(pl.col(pl.String) + "") if rows.height else rows.clear()).lazy()

    def put_once(self, hashes: pl.Series) -> pl.LazyFrame:
        """For distinct hashes. Tests that fail on the same records, as in an outage, share one frame."""
        fingerprint = len(hashes), hashes.bitwise_xor()
        if fingerprint not in self._series:
            self._series[fingerprint] = self.put(hashes.to_frame())
        return self._series[fingerprint]
