"""The versions of a test's known rows: which one a run compared, who made it, and what each holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

import polars as pl

from runner.errors import StorageError
from runner.model.findings import Finding, notice
from runner.model.snapshot import Snapshot
from runner.reports.reader import ResultRow
from runner.state.history.records import Record
from runner.state.snapshots.store import Series, SnapshotStore
from runner.state.storage.base import Storage
from runner.text.phrases import plural
from runner.triage.known_rows import rows_under

# Known rows that shrink daily have many versions, and each is read whole.
_VERSIONS_SEARCHED = 60


class KnownVersions:
    """The versions for the test of one result. Any version may have been pruned since the run."""

    def __init__(self, storage: Storage, result: ResultRow) -> None:
        store = SnapshotStore(storage)
        self.series = store.catalog().get(result["snapshot_test_name"]) or Series("", result["snapshot_test_name"])
        self.compared: int | None = result["snapshot_version"]
        self.written: int | None = result["snapshot_written"]
        self.findings: list[Finding] = []
        self._store = store
        self._read: dict[int, Snapshot | None] = {}

    @property
    def in_force(self) -> Snapshot | None:
        """The version that the run left, or else the latest."""
        return self.get(self.written) or self.get(self.compared) or self.get(self.series.latest)

    @property
    def personal_columns(self) -> set[str]:
        headers = [each.header for each in map(self.get, (self.compared, self.series.latest)) if each]
        return {name for each in headers for name in (*each.pii_columns, *each.identity.hashed, *each.hashed_watched)}

    def get(self, version: int | None) -> Snapshot | None:
        """None if there is no such version, or it can't be read."""
        if version is None or version not in self.series.versions:
            return None
        if version not in self._read:
            try:
                self._read[version] = self._store.read(self.series, version)
            except StorageError as error:
                self.findings.append(notice("unreadable_snapshot", f"Version {version} is left out. {error}"))
                self._read[version] = None
        return self._read[version]

    def rows(self, columns: tuple[str, ...]) -> Iterator[tuple[Snapshot, pl.LazyFrame]]:
        """The latest version and those up to the run's, newest first, if their keys can be compared with these."""
        last = self.written or self.compared or self.series.latest or 0
        numbers = sorted(self.series.versions, reverse=True)
        for number in [n for n in numbers[:1] if n > last] + [n for n in numbers if n <= last][:_VERSIONS_SEARCHED]:
            if (snapshot := self.get(number)) and set(columns) <= set(snapshot.header.identity.columns):
                yield snapshot, rows_under(snapshot, columns)

    def summary(self) -> tuple[list[str], dict[str, object]]:
        """The lines for people, and the fields for `--json`."""
        snapshot, latest = self.get(self.compared), self.series.latest
        if self.compared is None:
            lines = ["None were compared." if latest else "None: no row of this test has been accepted."]
        elif snapshot is None:
            fate = "can't be read" if self.compared in self.series.versions else "has since been pruned"
            lines = [f"Compared with version {self.compared}, which {fate}."]
        else:
            lines = [f"Compared with version {self.compared}, of {plural(snapshot.size, 'key')}: {made(snapshot)}"]
        if self.written:
            lines.append(f"This run wrote version {self.written}.")
        if latest not in (self.compared, self.written) and (newest := self.get(latest)):
            lines.append(f"The latest is version {latest}: {made(newest)}")
        fields = {"compared": self.compared, "written": self.written, "latest": latest}
        return lines, {**fields, "made": snapshot and {**asdict(snapshot.change), "keys": snapshot.size}}


def made(snapshot: Snapshot) -> str:
    """The operation that made a version, by whom, when and why."""
    change = snapshot.change
    return f"{change.operation} by {change.by}, {when(change.at)}{quoted(change.reason)}"


def accepted(entry: Record) -> str:
    """Who accepted a key, when, until when and why."""
    until = f", until {entry['until']}" if entry["until"] else ""
    return f"by {entry['accepted_by']}, {when(entry['accepted_at'])}{until}{quoted(entry['reason'])}"


def quoted(reason: str | None) -> str:
    """A reason as the end of a sentence."""
    return f', "{reason}"' if reason else ""


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
