"""Finds, reads and appends snapshot versions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.model.project import DataTest
from runner.model.snapshot import Change, Draft, Header, Snapshot
from runner.model.stored_names import slug
from runner.state.parquet import damage_as_error
from runner.state.snapshots.format import DATASET, FILE_SCHEMA, decode_snapshot, encode_snapshot, file_rows
from runner.state.storage.base import Entry, Storage, in_parallel

DATASET_SCHEMA = pl.Schema(
    {**FILE_SCHEMA, "table_name": pl.String(), "test_name": pl.String(), "snapshot_version": pl.Int64()}
)
_FILE = re.compile(rf"{DATASET}/table_name=([^/]+)/test_name=([^/]+)/snapshot_version=([1-9][0-9]*)/part-0\.parquet")
_RACE_ATTEMPTS = 50


@dataclass(frozen=True)
class StoredVersion:
    """Where one version's file is, and when it was written."""

    key: str
    table: str
    modified: datetime


@dataclass(frozen=True)
class Series:
    """All the versions of one test's snapshot. `table` and `test` are partition values."""

    table: str
    test: str
    versions: Mapping[int, StoredVersion] = field(default_factory=dict)

    @property
    def latest(self) -> int | None:
        return max(self.versions, default=None)

    @property
    def prefix(self) -> str:
        return f"{DATASET}/table_name={self.table}/test_name={self.test}/"


def partition_of(test: DataTest) -> str:
    """The `test_name` partition of a test's snapshot."""
    return slug(test.name) if test.in_root else f"{slug(test.package)}--{slug(test.name)}"


def name_of(series: Series, header: Header) -> str:
    """What to call a snapshot's test in a command, when the project no longer has it."""
    return f"{header.package}.{header.name}" if "--" in series.test else header.name


def series_of(test: DataTest, catalog: Mapping[str, Series]) -> Series:
    """A test keeps its series, and so its folder, when it comes to read another table."""
    partition = partition_of(test)
    return catalog.get(partition) or Series(slug(test.table_name), partition)


# The series of the tables that could be listed, and the fault of each table partition that could not.
Survey = tuple[dict[str, Series], dict[str, StorageError]]


class SnapshotStore:
    """Every test's numbered versions. A version is created once, and never overwritten."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._surveyed_ahead: Future[Survey] | None = None
        self._read_ahead: dict[StoredVersion, Snapshot] = {}

    def read_ahead(self) -> None:
        """Starts the next `survey` on another thread, with a `read` of each latest version."""

        def read(series: Series) -> None:
            latest = max(series.versions)
            with suppress(StorageError):  # a later `read` meets the same fault again
                self._read_ahead[series.versions[latest]] = self.read(series, latest)

        def survey() -> Survey:
            catalog, faults = self._survey()
            in_parallel(read, catalog.values())
            return catalog, faults

        pool = ThreadPoolExecutor(1, "snapshots")
        self._surveyed_ahead = pool.submit(survey)
        pool.shutdown(wait=False)

    def list_afresh(self) -> None:
        """Drops the listing that was made ahead. The versions that were read stay, as a version never changes."""
        self._surveyed_ahead = None

    def catalog(self) -> dict[str, Series]:
        """Every series by its test partition."""
        found, faults = self.survey()
        if faults:
            raise next(iter(faults.values()))
        return found

    def survey(self) -> Survey:
        ahead, self._surveyed_ahead = self._surveyed_ahead, None
        return ahead.result() if ahead else self._survey()

    def relisted(self, series: Series) -> Series:
        """With the versions that it has now."""
        return _series(self._storage.entries(series.prefix)).get(series.test, series)

    def _survey(self) -> Survey:
        def listing(folder: str) -> list[Entry] | StorageError:
            try:
                return self._storage.entries(folder)
            except StorageError as error:
                return error

        folders = self._storage.folders(f"{DATASET}/")
        # Side by side, so that old versions cost no wait.
        listings = dict(zip(folders, in_parallel(listing, folders), strict=True))
        faults = {
            folder.rstrip("/").partition("=")[2]: each
            for folder, each in listings.items()
            if isinstance(each, StorageError)
        }
        return _series(entry for each in listings.values() if isinstance(each, list) for entry in each), faults

    def read(self, series: Series, version: int) -> Snapshot:
        stored = series.versions.get(version)
        if stored and (snapshot := self._read_ahead.pop(stored, None)):
            return snapshot
        data = self._storage.open(stored.key) if stored else None
        if stored is None or data is None:
            raise StorageError(f"{self._storage.address(series.prefix)} has no version {version}.")
        return decode_snapshot(data, version, self._storage.address(stored.key))

    def dataset_rows(self, series: Series, version: int) -> pl.DataFrame:
        """A version's rows as SQL over the dataset sees them: with the partition columns and the marker row."""
        stored = series.versions[version]
        data, address = self._storage.open(stored.key), self._storage.address(stored.key)
        if data is None:  # pruned since it was listed
            return pl.DataFrame(schema=DATASET_SCHEMA)
        partitions = {"table_name": pl.lit(stored.table), "test_name": pl.lit(series.test)}
        with damage_as_error(address):
            return file_rows(data, address)[0].with_columns(**partitions, snapshot_version=version).collect()

    def append(
        self,
        series: Series,
        change: Change,
        edit: Callable[[Snapshot | None], Draft | None],
        *,
        dry_run: bool = False,
        over_damage: bool = False,
        first: int = 1,
    ) -> int | None:
        """Writes `edit(latest)` as the next version, and returns its number. The loser of a race edits again.

        With `over_damage`, a damaged latest version is passed to `edit` as None. A new series starts at `first`.
        """
        for _ in range(_RACE_ATTEMPTS):
            series = self.relisted(series)
            draft = edit(self._latest(series, over_damage))
            if draft is None:
                return None
            version = series.latest + 1 if series.latest else first
            key = f"{series.prefix}snapshot_version={version}/part-0.parquet"
            if dry_run:
                return version
            with encode_snapshot(draft, change) as data:
                if self._storage.create(key, data):
                    return version
        raise StorageError(f"Other writers keep changing {self._storage.address(series.prefix)}. Run it again.")

    def delete(self, series: Series, version: int) -> None:
        self._storage.delete(series.versions[version].key)

    def _latest(self, series: Series, over_damage: bool) -> Snapshot | None:
        try:
            return self.read(series, series.latest) if series.latest else None
        except DamagedFile:
            if over_damage:
                return None
            raise


def _series(entries: Iterable[Entry]) -> dict[str, Series]:
    found: dict[str, dict[int, StoredVersion]] = defaultdict(dict)
    for entry in entries:
        if parts := _FILE.fullmatch(entry.key):
            found[parts[2]][int(parts[3])] = StoredVersion(entry.key, parts[1], entry.modified)
    return {test: Series(versions[max(versions)].table, test, versions) for test, versions in found.items()}
