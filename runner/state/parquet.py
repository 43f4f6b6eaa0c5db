"""Parquet files that say which format they are in."""

from __future__ import annotations

import io
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import polars as pl

from runner.errors import DamagedFile, StorageError

FOOTER_KEY = "run_data_tests"
MOMENT = pl.Datetime("ms", "UTC")  # Athena reads milliseconds only


def encode(rows: pl.LazyFrame, schema: pl.Schema, format_version: int, **footer: object) -> bytes:
    stamp = {"format_version": format_version, **footer, "writer_id": uuid.uuid4().hex}
    buffer = io.BytesIO()
    rows.select(pl.col(name).cast(dtype) for name, dtype in schema.items()).sink_parquet(
        buffer,
        compression="zstd",
        compression_level=1,
        row_group_size=100_000,
        metadata={FOOTER_KEY: json.dumps(stamp)},
    )
    return buffer.getvalue()


def decode(data: bytes, newest_format: int, address: str) -> tuple[pl.LazyFrame, Mapping[str, Any]]:
    """The rows, still compressed, and the footer."""
    with damage_as_error(address):
        footer = json.loads(pl.read_parquet_metadata(io.BytesIO(data))[FOOTER_KEY])
        if footer["format_version"] > newest_format:
            raise StorageError(
                f"{address} is in format {footer['format_version']}, and this release reads up to "
                f"{newest_format}. Upgrade run-data-tests."
            )
        return pl.scan_parquet(data), footer


@contextmanager
def damage_as_error(address: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, LookupError, ValueError, TypeError) as e:
        cause = (str(e).splitlines() or [type(e).__name__])[0]
        raise DamagedFile(f"{address} is damaged, or was not written by run-data-tests ({cause}).") from e
