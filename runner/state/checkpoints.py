"""Stores what the tests of a table with a `changed_at` last saw, in one file for each table.

Losing a file costs one whole run of those tests.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.model.records import Checkpoint, FailingRecords
from runner.model.rows import ValueKind
from runner.model.stored_names import short_hash
from runner.state.migrations import FORMAT_VERSION
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.storage.base import Entry, Storage, in_parallel

# Under the alert memory's prefix, which is the one that a run has the right to delete from.
_PREFIX = "alert_memory/checkpoints/tables/"
# A record's values are in the order of its test's `columns` in the footer.
_ROW = pl.Schema({"unique_id": pl.String(), "record": pl.List(pl.String)})


@dataclass(frozen=True)
class TableCheckpoints:
    by_test: Mapping[str, Checkpoint] = field(default_factory=dict)  # by unique id
    # The config under which `changed_at` was seen to miss a change.
    distrusted: str | None = None

    def run_of(self, test: str) -> str | None:
        return self.by_test[test].run_id if test in self.by_test else None


class CheckpointStore:
    """`table` is a unique id."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def read(self, table: str) -> TableCheckpoints:
        return self._read(_key(table))

    def write(self, table: str, checkpoints: TableCheckpoints) -> None:
        self._write(_key(table), checkpoints)

    def clear(self) -> None:
        """Drops every test's checkpoint. Raises StorageError if one is left, after it has tried them all."""
        if errors := [each for each in in_parallel(self._clear, list(self._storage.entries(_PREFIX))) if each]:
            raise errors[0]

    def _clear(self, entry: Entry) -> StorageError | None:
        """A `changed_at` that can't be trusted stays so."""
        try:
            distrusted = None
            with suppress(DamagedFile):
                distrusted = self._read(entry.key).distrusted
            if distrusted:
                self._write(entry.key, TableCheckpoints(distrusted=distrusted))
            else:
                self._storage.delete(entry.key)
        except StorageError as error:
            return error
        return None

    def _read(self, file: str) -> TableCheckpoints:
        data, address = self._storage.open(file), self._storage.address(file)
        if data is None:
            return TableCheckpoints()
        with damage_as_error(address):
            rows, footer = decode(data, FORMAT_VERSION, address)
            tests = footer["tests"].items()
            by_test = {key: _decoded(each, rows.filter(unique_id=key)) for key, each in tests}
            return TableCheckpoints(by_test, footer["distrusted"])

    def _write(self, file: str, checkpoints: TableCheckpoints) -> None:
        parts = (
            each.records.values.select(unique_id=pl.lit(key), record=pl.concat_list(list(each.records.kinds)))
            for key, each in checkpoints.by_test.items()
            if each.records
        )
        tests = {key: _encoded(each) for key, each in checkpoints.by_test.items()}
        rows = pl.concat([pl.LazyFrame(schema=_ROW), *parts])
        with encode(rows, _ROW, FORMAT_VERSION, tests=tests, distrusted=checkpoints.distrusted) as data:
            self._storage.replace(file, data)


def _key(table: str) -> str:
    return f"{_PREFIX}{short_hash(table, 24)}.parquet"


def _encoded(checkpoint: Checkpoint) -> dict[str, Any]:
    records = checkpoint.records
    return {
        **{name: getattr(checkpoint, name) for name in ("fingerprint", "kind", "key", "run_id", "failing")},
        "newest": checkpoint.newest.isoformat(),
        "whole_at": checkpoint.whole_at.isoformat(),
        "forgiven_by": checkpoint.forgiven_by,
        "code_hash": checkpoint.code_hash,
        "unbuilt_since": checkpoint.unbuilt_since and checkpoint.unbuilt_since.isoformat(),
        "columns": [[name, kind, records.types[name]] for name, kind in records.kinds.items()] if records else [],
    }


def _decoded(stored: Mapping[str, Any], rows: pl.LazyFrame) -> Checkpoint:
    """A file that has lost records must not pass for one whose records were fixed."""
    columns, records = stored["columns"], None
    if columns:
        if rows.select(pl.len()).collect().item() != stored["failing"]:
            raise ValueError("it lacks records")
        records = FailingRecords(
            rows.select(pl.col("record").list.get(at).alias(name) for at, (name, _, _) in enumerate(columns)),
            {name: ValueKind(kind) for name, kind, _ in columns},
            {name: type_name for name, _, type_name in columns},
        )
    return Checkpoint(
        stored["fingerprint"],
        datetime.fromisoformat(stored["newest"]),
        ValueKind(stored["kind"]),
        datetime.fromisoformat(stored["whole_at"]),
        tuple(stored["key"]),
        stored["run_id"],
        stored["failing"],
        records,
        stored["forgiven_by"],
        stored["code_hash"],
        stored["unbuilt_since"] and datetime.fromisoformat(stored["unbuilt_since"]),
    )
