"""What the versions of a test's snapshot say of the test, and of a row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from runner.commands.explain.case import Record, when
from runner.errors import StorageError
from runner.model.findings import Finding, notice
from runner.model.snapshot import Snapshot
from runner.state.snapshots.store import Series, SnapshotStore
from runner.text.phrases import plural
from runner.triage.known_rows import rows_under

# A snapshot that shrinks daily has many versions, and each is read whole.
_VERSIONS_SEARCHED = 60


@dataclass
class Versions:
    """A test's snapshot. Any version may have been pruned since the run."""

    store: SnapshotStore
    series: Series
    compared: int | None
    written: int | None
    findings: list[Finding] = field(default_factory=list)
    _read: dict[int, Snapshot | None] = field(default_factory=dict)

    @classmethod
    def of(cls, store: SnapshotStore, result: Record) -> Versions:
        """The versions of the snapshot that a result names."""
        partition = result["snapshot_test_name"]
        series = store.catalog().get(partition) or Series("", partition)
        return cls(store, series, result["snapshot_version"], result["snapshot_written"])

    @property
    def searched(self) -> list[int]:
        """Newest first: the latest version, and those up to the one that the run left."""
        last = self.written or self.compared or self.series.latest or 0
        until_then = sorted((number for number in self.series.versions if number <= last), reverse=True)
        since = sorted((number for number in self.series.versions if number > last), reverse=True)
        return [*since[:1], *until_then[:_VERSIONS_SEARCHED]]

    def get(self, version: int | None) -> Snapshot | None:
        """None if there is no such version, or it can't be read."""
        if version is None or version not in self.series.versions:
            return None
        if version not in self._read:
            try:
                self._read[version] = self.store.read(self.series, version)
            except StorageError as error:
                self.findings.append(notice("unreadable_snapshot", f"Version {version} is left out. {error}"))
                self._read[version] = None
        return self._read[version]

    def rows(self, version: int, columns: tuple[str, ...]) -> pl.LazyFrame | None:
        """None if the version can't be read, or its keys can't be compared with these."""
        snapshot = self.get(version)
        if snapshot is None or not set(columns) <= set(snapshot.header.identity.columns):
            return None
        return rows_under(snapshot, columns)

    def summary(self) -> tuple[list[str], dict[str, object]]:
        """The lines for people, and the fields for `--json`."""
        snapshot, latest = self.get(self.compared), self.series.latest
        if self.compared is None:
            lines = ["None was compared." if latest else "None: no row of this test has been accepted."]
        elif snapshot is None:
            fate = "can't be read" if self.compared in self.series.versions else "has since been pruned"
            lines = [f"Compared with version {self.compared}, which {fate}."]
        else:
            lines = [f"Compared with version {self.compared}, of {plural(snapshot.size, 'key')}: {made(snapshot)}"]
        if self.written:
            lines.append(f"This run shrank it to version {self.written}.")
        if latest not in (self.compared, self.written) and (newest := self.get(latest)):
            lines.append(f"The latest is version {latest}: {made(newest)}")
        fields = {"compared": self.compared, "written": self.written, "latest": latest}
        return lines, {**fields, "made": snapshot and {**asdict(snapshot.change), "keys": snapshot.size}}


def made(snapshot: Snapshot) -> str:
    """The operation that made a version, by whom, when and why."""
    change = snapshot.change
    return f"{change.operation} by {change.by}, {when(change.at)}{quoted(change.reason)}"


def accepted(entry: Mapping[str, Any]) -> str:
    """Who accepted a key, when, until when and why."""
    until = f", until {entry['until']}" if entry["until"] else ""
    return f"by {entry['accepted_by']}, {when(entry['accepted_at'])}{until}{quoted(entry['reason'])}"


def quoted(reason: str | None) -> str:
    """A reason as the end of a sentence."""
    return f', "{reason}"' if reason else ""
