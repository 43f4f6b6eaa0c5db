"""The holds that are under way: one small file for each test, for as long as its hold lasts."""

from __future__ import annotations

from datetime import datetime

import polars as pl

from runner.model.hold import Hold
from runner.model.project import DataTest
from runner.model.stored_names import short_hash
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.storage.base import Storage

FORMAT_VERSION = 2
# Under the alert memory's prefix, which is the one that a run has the right to delete from.
PREFIX = "alert_memory/holds/"
_SCHEMA = pl.Schema({"keys": pl.Int64()})


class HoldStore:
    """The holds that are under way, with a file for each test."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def among(self, tests: list[DataTest]) -> set[str]:
        """The unique ids of those that have a hold."""
        stored = {entry.key for entry in self._storage.entries(PREFIX)}
        return {test.unique_id for test in tests if stored and _key(test) in stored}

    def read(self, test: DataTest) -> Hold | None:
        data, address = self._storage.open(_key(test)), self._storage.address(_key(test))
        if data is None:
            return None
        rows, footer = decode(data, FORMAT_VERSION, address)
        with damage_as_error(address):
            return Hold(datetime.fromisoformat(footer["since"]), rows.collect().item())

    def write(self, test: DataTest, hold: Hold | None) -> None:
        if hold is None:
            self._storage.delete(_key(test))
            return
        with encode(pl.LazyFrame({"keys": [hold.keys]}), _SCHEMA, FORMAT_VERSION, since=hold.since.isoformat()) as data:
            self._storage.replace(_key(test), data)


def _key(test: DataTest) -> str:
    return f"{PREFIX}{short_hash(test.key, 24)}.parquet"
