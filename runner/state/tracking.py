"""Stores what runs track of a test: one file for each test and set of tables, for as long as it has failing rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import date, datetime

import polars as pl

from runner.model.coverage import Coverage
from runner.model.frames import empty_frame, whole
from runner.model.stored_names import short_hash
from runner.model.tracking import TRACKED_ROW, Tracking
from runner.state.migrations import FORMAT_VERSION, migrate
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.storage.base import Storage

# Under the alert memory's prefix, which is the one that a run has the right to delete from.
PREFIX = "alert_memory/holds/"


class TrackingStore:
    """`test_key` is `DataTest.key`, and `places` are those of the run's coverage."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def files(self) -> frozenset[str]:
        return frozenset(entry.key for entry in self._storage.entries(PREFIX))

    def file_of(self, test_key: str, places: str, files: Collection[str]) -> str | None:
        """The test's file among these. One that names no places is for any."""
        return next((key for key in (_key(test_key, places), _key(test_key, "")) if key in files), None)

    def read(self, file: str) -> Tracking:
        data, address = self._storage.open(file), self._storage.address(file)
        if data is None:
            return Tracking()
        with damage_as_error(address):
            rows, footer = migrate(PREFIX.rstrip("/"), *decode(data, FORMAT_VERSION, address))
            return Tracking(
                pl.concat([empty_frame(TRACKED_ROW), whole(rows)], how="diagonal"),
                footer["coverage"] and Coverage(**footer["coverage"]),
                footer["seen_at"] and datetime.fromisoformat(footer["seen_at"]),
                footer["table_rows"] or {},
                footer["counted_on"] and date.fromisoformat(footer["counted_on"]),
                footer["ends"] and date.fromisoformat(footer["ends"]),
                footer["held_since"] and datetime.fromisoformat(footer["held_since"]),
            )

    def write(self, test_key: str, places: str, tracking: Tracking | None, read_from: str | None) -> None:
        """None deletes it."""
        if tracking is not None:
            times = {name: getattr(tracking, name) for name in ("seen_at", "counted_on", "ends", "held_since")}
            data = encode(
                tracking.rows.lazy(),
                TRACKED_ROW,
                FORMAT_VERSION,
                coverage=tracking.coverage and asdict(replace(tracking.coverage, places="", inputs="")),
                table_rows=dict(tracking.table_rows),
                **{name: value and value.isoformat() for name, value in times.items()},
            )
            with data:
                self._storage.replace(_key(test_key, places), data)
        if read_from and (tracking is None or read_from != _key(test_key, places)):
            self._storage.delete(read_from)


def _key(test_key: str, places: str) -> str:
    return f"{PREFIX}{short_hash(test_key, 24)}{f'-{short_hash(places)}' if places else ''}.parquet"
