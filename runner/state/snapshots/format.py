"""A snapshot as a Parquet file. docs/state.md describes the format."""

from __future__ import annotations

from datetime import datetime
from typing import IO

import polars as pl

from runner.model.moments import MOMENT
from runner.model.rows import KeySource, RowIdentity, ValueKind
from runner.model.snapshot import Change, Draft, Header, Snapshot
from runner.state.parquet import damage_as_error, decode, encode

FORMAT_VERSION = 1
ROW_SCHEMA = pl.Schema(
    {
        "row_key": pl.String(),
        "copies": pl.Int64(),
        "first_seen": MOMENT,
        "accepted_at": MOMENT,
        "accepted_by": pl.String(),
        "reason": pl.String(),
        "sql_hash": pl.String(),
        "inputs_hash": pl.String(),
    }
)
FILE_SCHEMA = pl.Schema({**ROW_SCHEMA, "snapshot_date": pl.Date()})


def encode_snapshot(draft: Draft, change: Change) -> IO[bytes]:
    rows = draft.rows.select(ROW_SCHEMA.names())
    size = rows.select(pl.len()).collect().item()
    if not size:  # one marker row, so that SQL which takes the highest version finds this one
        rows = pl.DataFrame(schema=ROW_SCHEMA).clear(1).lazy().with_columns(copies=0)
    header = draft.header
    return encode(
        rows.with_columns(snapshot_date=change.at.date()),
        FILE_SCHEMA,
        FORMAT_VERSION,
        package=header.package,
        name=header.name,
        generic=header.generic,
        column=header.column,
        arguments_hash=header.arguments_hash,
        key_columns=header.identity.columns,
        key_source=header.identity.source,
        weighted=header.identity.weighted,
        key_kinds=dict(header.key_kinds),
        pii_columns=header.pii_columns,
        keys=size,
        operation=change.operation,
        by=change.by,
        at=change.at.isoformat(),
        reason=change.reason,
    )


def decode_snapshot(data: IO[bytes], version: int, address: str) -> Snapshot:
    rows, footer = decode(data, FORMAT_VERSION, address)
    with damage_as_error(address):
        rows = rows.select(ROW_SCHEMA.names())
        # Reads every page now, so that damage is found here and not in the middle of a verdict.
        checks = rows.select(
            pl.exclude("row_key").hash().max(), keys=pl.col("row_key").str.starts_with("{").sum()
        ).collect(engine="streaming")
        if checks["keys"][0] != footer["keys"]:
            raise ValueError(f"it should hold {footer['keys']} keys")
        header = Header(
            package=footer["package"],
            name=footer["name"],
            identity=RowIdentity(tuple(footer["key_columns"]), KeySource(footer["key_source"]), footer["weighted"]),
            key_kinds={name: ValueKind(kind) for name, kind in footer["key_kinds"].items()},
            pii_columns=tuple(footer["pii_columns"]),
            arguments_hash=footer["arguments_hash"],
            generic=footer["generic"],
            column=footer["column"],
        )
        change = Change(footer["operation"], footer["by"], datetime.fromisoformat(footer["at"]), footer["reason"])
        return Snapshot(version, header, change, footer["keys"], rows if footer["keys"] else rows.clear())
