"""Fetches rows a few megabytes at a time, so that reading needs little memory beyond the rows themselves."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl

from runner.warehouse.selection import Limits

_CHUNK_BYTES = 1 << 23
_FIRST_CHUNK_ROWS = 16  # a row may be megabytes long

Schema = Mapping[str, type[pl.DataType]]


def frame_of(rows: Sequence[Sequence[Any]], schema: Schema) -> pl.DataFrame:
    """A driver's rows as a frame."""
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    return pl.DataFrame(
        [pl.Series(name, values, dtype) for (name, dtype), values in zip(schema.items(), columns, strict=True)]
    )


def size_of(chunk: pl.DataFrame) -> int:
    """What a chunk counts toward `max_bytes`."""
    lengths = chunk.select(pl.all().cast(pl.String).str.len_bytes().cast(pl.Int64).sum())
    return int(sum(lengths.row(0))) + chunk.height * chunk.width


def cursor_chunks(cursor: Any, schema: Schema) -> Iterator[pl.DataFrame]:
    """The rows of a cursor that has `fetchmany`."""
    count = _FIRST_CHUNK_ROWS
    while rows := cursor.fetchmany(count):
        chunk = frame_of(rows, schema)
        yield chunk
        count = max(1, min(count * 8, 20_000, _CHUNK_BYTES * chunk.height // size_of(chunk)))


def csv_chunks(stream: IO[bytes], schema: Schema) -> Iterator[pl.DataFrame]:
    """The rows of CSV without a header, in which null is an empty field and the empty string is quoted."""
    while lines := stream.read(_CHUNK_BYTES):
        parts = [lines, stream.readline()]
        quotes = sum(part.count(b'"') for part in parts if b'"' in part)  # looking is far quicker than counting
        while quotes % 2 and (line := stream.readline()):  # the line ended inside a value
            parts.append(line)
            quotes += line.count(b'"')
        # Polars drops a byte order mark or an empty line at the very start, so the chunk starts with a header.
        text = b"".join([",".join(schema).encode(), b"\n", *parts])
        del lines, parts
        yield pl.read_csv(text, schema=schema)


def within(limits: Limits, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same chunks, once all are known to be within the limits. Until then, many wait on disk."""
    rows = size = 0
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as folder:
        waiting: list[pl.DataFrame | Path] = []
        for chunk in chunks:
            rows, size = rows + chunk.height, size + size_of(chunk)
            limits.check(rows, size)
            if size > _CHUNK_BYTES:
                chunk.write_ipc(path := Path(folder, str(len(waiting))))
            waiting.append(path if size > _CHUNK_BYTES else chunk)
        for each in waiting:
            yield pl.read_ipc(each.read_bytes()) if isinstance(each, Path) else each
