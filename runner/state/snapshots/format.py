"""A snapshot as a Parquet file. docs/state.md describes the format."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import IO, Any

import polars as pl

from runner.model.rows import KeySource, RowIdentity, ValueKind
from runner.model.snapshot import KNOWN_ROW, SLICE_COLUMNS, Change, Draft, Header, Snapshot
from runner.state.parquet import damage_as_error, decode, encode, with_later_columns
from runner.triage.coverage import slices_in

FORMAT_VERSION = 2
_ADDED_IN_2 = ("places", "slice_window", "until", "gaps")
# A later format's columns come last, for readers that go by position.
FILE_SCHEMA = pl.Schema(
    {
        **{name: dtype for name, dtype in KNOWN_ROW.items() if name not in _ADDED_IN_2},
        "snapshot_date": pl.Date(),
        **{name: KNOWN_ROW[name] for name in _ADDED_IN_2},
    }
)


def file_rows(data: IO[bytes], address: str) -> tuple[pl.LazyFrame, Mapping[str, Any]]:
    """A file of any format, with the columns of the newest, and its footer."""
    rows, footer = decode(data, FORMAT_VERSION, address)
    return with_later_columns(rows, FILE_SCHEMA, _ADDED_IN_2 if footer["format_version"] < 2 else ()), footer


def encode_snapshot(draft: Draft, change: Change) -> IO[bytes]:
    """A version as a Parquet file, which the caller closes."""
    rows = draft.rows.select(KNOWN_ROW.names())
    size = rows.select(pl.len()).collect().item()
    if not size:  # one marker row, so that SQL which takes the highest version finds this one
        rows = pl.DataFrame(schema=KNOWN_ROW).clear(1).lazy().with_columns(copies=0)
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
        measured=header.identity.measured,
        value_columns=header.identity.value_columns,
        cuts_times=header.identity.cuts_times,
        table=header.table,
        carried=header.carried,
        key_kinds=dict(header.key_kinds),
        pii_columns=header.pii_columns,
        keys=size,
        operation=change.operation,
        by=change.by,
        at=change.at.isoformat(),
        reason=change.reason,
    )


def decode_snapshot(data: IO[bytes], version: int, address: str) -> Snapshot:
    """A version from its file. Raises `DamagedFile` if it is not whole."""
    rows, footer = file_rows(data, address)
    with damage_as_error(address):
        rows = rows.select(KNOWN_ROW.names())
        # Reads every page now, so that damage is found here and not in the middle of a verdict.
        checks = rows.select(
            pl.exclude("row_key", *SLICE_COLUMNS).hash().max(), keys=pl.col("row_key").str.starts_with("{").sum()
        ).collect(engine="streaming")
        if checks["keys"][0] != footer["keys"]:
            raise ValueError(f"it should hold {footer['keys']} keys")
        header = Header(
            package=footer["package"],
            name=footer["name"],
            identity=RowIdentity(
                tuple(footer["key_columns"]),
                KeySource(footer["key_source"]),
                footer["weighted"],
                footer.get("measured", False),
                tuple(footer.get("value_columns", ())),
                footer.get("cuts_times", True),
            ),
            key_kinds={name: ValueKind(kind) for name, kind in footer["key_kinds"].items()},
            pii_columns=tuple(footer["pii_columns"]),
            arguments_hash=footer["arguments_hash"],
            generic=footer["generic"],
            column=footer["column"],
            table=footer.get("table"),
            carried=tuple(footer.get("carried", ())),
        )
        change = Change(footer["operation"], footer["by"], datetime.fromisoformat(footer["at"]), footer["reason"])
        rows = rows if footer["keys"] else rows.clear()
        return Snapshot(version, header, change, footer["keys"], rows, slices_in(rows))
