"""Parquet files that say which format they are in."""

from __future__ import annotations

import io
import json
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import polars as pl

from runner.errors import DamagedFile, StorageError

FOOTER_KEY = "run_data_tests"
# A smaller file is held as bytes, since a run reads hundreds and may keep only so many open.
_LARGEST_HELD = 2_000_000


def encode(
    rows: pl.LazyFrame, schema: pl.Schema, format_version: int, *, group_rows: int = 100_000, **footer: object
) -> IO[bytes]:
    """A temporary file, at its start, which the caller closes."""
    stamp = {"format_version": format_version, **footer, "writer_id": uuid.uuid4().hex}
    try:
        stream = tempfile.TemporaryFile()  # noqa: SIM115
        rows.select(pl.col(name).cast(dtype) for name, dtype in schema.items()).sink_parquet(
            stream,
            compression="zstd",
            compression_level=1,
            row_group_size=group_rows,
            metadata={FOOTER_KEY: json.dumps(stamp)},
        )
    except OSError as error:
        raise StorageError(f"Could not write in {tempfile.gettempdir()}: {error}. Free some space there.") from error
    stream.seek(0)
    return stream


def decode(stream: IO[bytes], newest_format: int, address: str) -> tuple[pl.LazyFrame, Mapping[str, Any]]:
    """The rows, still compressed, and the footer. It closes the stream."""
    with damage_as_error(address), stream:
        start = stream.read(_LARGEST_HELD)
        stream.seek(0)
        source = io.BytesIO(start) if len(start) < _LARGEST_HELD else stream
        footer = json.loads(pl.read_parquet_metadata(source)[FOOTER_KEY])
        if footer["format_version"] > newest_format:
            raise StorageError(
                f"{address} is in format {footer['format_version']}, and this release reads up to "
                f"{newest_format}. Upgrade run-data-tests."
            )
        source.seek(0)
        return pl.scan_parquet(source), footer


@contextmanager
def damage_as_error(address: str) -> Iterator[None]:
    """Turns a failure to make sense of a file's content into `DamagedFile`."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, LookupError, ValueError, TypeError) as e:
        cause = (str(e).splitlines() or [type(e).__name__])[0]
        raise DamagedFile(f"{address} is damaged, or was not written by run-data-tests ({cause}).") from e
