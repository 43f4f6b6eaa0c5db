"""A snapshot as a Parquet file. docs/state.md describes the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from typing import IO, Any

import polars as pl

from runner.model.coverage import COVERAGE_COLUMNS
from runner.model.frames import whole
from runner.model.rows import Guarantee, KeySource, RowIdentity, ValueKind
from runner.model.snapshot import KNOWN_ROW, Change, Draft, Header, Snapshot
from runner.state.migrations import FORMAT_VERSION, migrate
from runner.state.parquet import damage_as_error, decode, encode
from runner.triage.coverage import coverages_in

DATASET = "test_known_failure"
# Each format's columns come after those of the one before, for readers that go by position.
_ORDER = (
    *("row_key", "copies", "first_seen", "accepted_at", "accepted_by", "reason", "sql_hash", "inputs_hash"),
    *("snapshot_date", "places", "slice_window", "until", "gaps"),
    *("inputs", "watched", "record_time", "acceptances", "old_key", "downstream"),
)
# A small snapshot is kept unpacked, as a test would otherwise unpack it many times.
_MOST_UNPACKED_KEYS, _MOST_UNPACKED_BYTES = 500, 200_000
_TEXTS = ("package", "name", "arguments_hash", "generic", "column", "table", "blind_spot")
FILE_SCHEMA = pl.Schema({name: KNOWN_ROW.get(name, pl.Date()) for name in _ORDER})


def file_rows(data: IO[bytes], address: str) -> tuple[pl.LazyFrame, Mapping[str, Any]]:
    """A file's rows and footer, in today's format."""
    with damage_as_error(address):
        rows, footer = migrate(DATASET, *decode(data, FORMAT_VERSION, address))
        return rows.select(FILE_SCHEMA.names()), footer


def encode_key(identity: RowIdentity) -> dict[str, Any]:
    """A key as a footer holds it."""
    fields = asdict(identity)
    return {"key_columns": fields.pop("columns"), "key_source": fields.pop("source"), **fields}


def decode_key(stored: Mapping[str, Any]) -> RowIdentity:
    return RowIdentity(
        tuple(stored["key_columns"]),
        KeySource(stored["key_source"]),
        stored["weighted"],
        stored["measured"],
        tuple(stored["value_columns"]),
        tuple(stored["hashed"]),
        stored["secret_id"],
        stored["key_format"],
    )


def encode_snapshot(draft: Draft, change: Change) -> IO[bytes]:
    """A version as a Parquet file, which the caller closes."""
    rows = draft.rows.select(KNOWN_ROW.names())
    size = rows.select(pl.len()).collect().item()
    if not size:  # one marker row, so that SQL which takes the highest version finds this one
        rows = pl.DataFrame(schema=KNOWN_ROW).clear(1).lazy().with_columns(copies=0)
    header = draft.header
    footer = {**vars(header), **vars(change), **encode_key(header.identity), "keys": size, "at": change.at.isoformat()}
    footer |= {"old_key": header.old_key and encode_key(header.old_key), "key_kinds": dict(header.key_kinds)}
    del footer["identity"]
    return encode(rows.with_columns(snapshot_date=change.at.date()), FILE_SCHEMA, FORMAT_VERSION, **footer)


def decode_snapshot(data: IO[bytes], version: int, address: str) -> Snapshot:
    """A version from its file. Raises `DamagedFile` if it is not whole."""
    rows, footer = file_rows(data, address)
    with damage_as_error(address):
        rows = rows.select(KNOWN_ROW.names())
        if footer["keys"] <= _MOST_UNPACKED_KEYS and (held := whole(rows)).estimated_size() <= _MOST_UNPACKED_BYTES:
            rows = held.lazy()
        # Reads every page now, so that damage is found here and not in the middle of a verdict.
        checks = rows.select(
            pl.exclude("row_key", *COVERAGE_COLUMNS).hash().max(), keys=pl.col("row_key").str.starts_with("{").sum()
        ).collect(engine="streaming")
        if checks["keys"][0] != footer["keys"]:
            raise ValueError(f"it should hold {footer['keys']} keys")
        header = Header(
            **{name: footer[name] for name in _TEXTS},
            identity=decode_key(footer),
            key_kinds={name: ValueKind(kind) for name, kind in footer["key_kinds"].items()},
            pii_columns=tuple(footer["pii_columns"]),
            carried=tuple(footer["carried"]),
            guarantee=footer["guarantee"] and Guarantee(footer["guarantee"]),
            hashed_watched=tuple(footer["hashed_watched"]),
            old_key=footer["old_key"] and decode_key(footer["old_key"]),
        )
        change = Change(footer["operation"], footer["by"], datetime.fromisoformat(footer["at"]), footer["reason"])
        rows = rows if footer["keys"] else rows.clear()
        return Snapshot(version, header, change, footer["keys"], rows, coverages_in(rows))
