"""Reads and writes the files that are made from the four datasets: the index, and what pruning leaves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from runner.state.history.files import Narrow, opened
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.storage.base import Storage

# The index can be deleted at any time. The summary holds what no other file does any more.
INDEX = "history_index/"
SUMMARY = "history_summary/"
_FORMAT_VERSION = 1


def load(
    storage: Storage, key: str, schema: pl.Schema, narrow: Narrow = lambda rows: rows
) -> tuple[pl.DataFrame, Mapping[str, Any]]:
    """The rows and the footer. A missing file raises `DamagedFile`."""
    address = storage.address(key)
    rows, footer = decode(opened(storage, key), _FORMAT_VERSION, address)
    with damage_as_error(address):
        return narrow(rows.select(schema.names()).cast(schema)).collect(), footer


def save(storage: Storage, key: str, schema: pl.Schema, rows: pl.DataFrame, **footer: Any) -> None:
    """Writes the file whole or not at all."""
    with encode(rows.lazy(), schema, _FORMAT_VERSION, **footer) as data:
        storage.replace(key, data)
