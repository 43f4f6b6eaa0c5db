"""Reads and writes the history's files: the datasets, and the files that are derived from them.

A run counts as finished only once its `test_run` file exists.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import IO, Any

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.model.findings import Finding, notice
from runner.state.history.order import RunOrder, read_order
from runner.state.history.renames import Rename, read_renames, with_todays_names
from runner.state.history.tables import RUN_ID, RUNS, SCHEMAS, file_of
from runner.state.migrations import FORMAT_VERSION, migrate
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.storage.base import Storage, in_parallel

Narrow = Callable[[pl.LazyFrame], pl.LazyFrame]

# The index can be deleted at any time. The summary holds what no other file does any more.
INDEX = "history_index/"
SUMMARY = "history_summary/"
_DERIVED_FORMAT = 1


class RunFiles:
    """The datasets. `tolerated` is the kind of fault that a lenient read skips.

    Code that stores what it has read passes `DamagedFile`, so that a network fault is not stored as a missing run.
    """

    def __init__(self, storage: Storage, tolerated: type[StorageError] = StorageError) -> None:
        self.storage = storage
        self._tolerated = tolerated
        self.skipped: list[Finding] = []
        # The runs of which a lenient read skipped a file.
        self.unreadable: set[str] = set()
        # The finished runs as they were last listed, and their order.
        self._listed: tuple[Mapping[str, datetime], RunOrder] | None = None

    @cached_property
    def renames(self) -> list[Rename]:
        """Whatever is read has today's names."""
        return read_renames(self.storage)

    def write(self, dataset: str, run_id: str, rows: pl.LazyFrame) -> None:
        """Stores one dataset's file of a run."""
        with encode(rows, SCHEMAS[dataset], FORMAT_VERSION) as data:
            self.put(dataset, run_id, data)

    def put(self, dataset: str, run_id: str, data: IO[bytes]) -> None:
        """Stores a file that is already encoded."""
        self.storage.replace(file_of(dataset, run_id), data)

    def stored_at(self, dataset: str = RUNS) -> dict[str, datetime]:
        """The runs that have a file in the dataset, each with the storage's time of that file."""
        stems = ((entry.key.rpartition("/")[2], entry.modified) for entry in self.storage.entries(f"{dataset}/"))
        return {stem: at for name, at in stems if RUN_ID.fullmatch(stem := name.removesuffix(".parquet"))}

    def run_ids(self) -> list[str]:
        """The finished runs, oldest first by their true order, which is not always that of the ids."""
        stored_at, order = self._list()
        return order.sorted(stored_at)

    @property
    def order(self) -> RunOrder:
        """The true order, as of the last listing of the runs."""
        return (self._listed or self._list())[1]

    def _list(self) -> tuple[Mapping[str, datetime], RunOrder]:
        stored_at, listed = self.stored_at(), self._listed
        if listed is None or listed[0] != stored_at:
            self._listed = listed = stored_at, read_order(self.storage, stored_at)
        return listed

    def read(
        self, dataset: str, run_ids: Sequence[str], narrow: Narrow = lambda rows: rows, *, lenient: bool = False
    ) -> pl.DataFrame:
        """The rows of these runs, in their order, each file passed through `narrow` as it is read.

        If `lenient`, a file that can't be read is left out, and noted in `skipped`.
        """
        nothing = narrow(pl.LazyFrame(schema=SCHEMAS[dataset])).collect()
        renames = self.renames if run_ids else []  # a fault here is no fault of a run, so it is never skipped
        order = self.order if renames else RunOrder()

        def read_one(run_id: str) -> pl.DataFrame:
            try:
                with damage_as_error(self.storage.address(file_of(dataset, run_id))):
                    return narrow(with_todays_names(self._scan(dataset, run_id), renames, order, run_id)).collect()
            except StorageError as error:
                if not lenient:
                    raise
                self.skip(run_id, error)
                return nothing

        return pl.concat([nothing, *in_parallel(read_one, run_ids)])

    def _scan(self, dataset: str, run_id: str) -> pl.LazyFrame:
        """One file's rows, with the columns of the newest format."""
        key = file_of(dataset, run_id)
        rows, footer = decode(_open(self.storage, key), FORMAT_VERSION, self.storage.address(key))
        return migrate(dataset, _with_columns_of(SCHEMAS[dataset], rows), footer)[0]

    def skip(self, run_id: str, error: StorageError) -> None:
        """Notes that a file of this run could not be read, or raises the error if it is not tolerated."""
        if not isinstance(error, self._tolerated):
            raise error
        self.unreadable.add(run_id)
        self.skipped.append(notice("unreadable_history", f"Run {run_id} is left out. {error}"))

    def load_derived(
        self, key: str, schema: pl.Schema, narrow: Narrow = lambda rows: rows
    ) -> tuple[pl.DataFrame, Mapping[str, Any]]:
        """The rows and the footer of a file of the index or the summary. A missing file raises `DamagedFile`."""
        address = self.storage.address(key)
        rows, footer = decode(_open(self.storage, key), _DERIVED_FORMAT, address)
        renames = self.renames_since(footer) if "test_name" in schema else []
        order = self.order if renames else RunOrder()
        with damage_as_error(address):
            rows = with_todays_names(_with_columns_of(schema, rows).cast(schema), renames, order)
            return narrow(rows).collect(), footer

    def save_derived(self, key: str, schema: pl.Schema, rows: pl.DataFrame, **footer: Any) -> None:
        with encode(rows.lazy(), schema, _DERIVED_FORMAT, renames=len(self.renames), **footer) as data:
            self.storage.replace(key, data)

    def renames_since(self, footer: Mapping[str, Any]) -> list[Rename]:
        """A derived file has the names of its day. No rename may apply twice, as a former name can be used again."""
        return self.renames[footer.get("renames", 0) :]


def summary_files(storage: Storage, prefix: str) -> dict[str, list[str]]:
    """The keys of the files `<name>.<random>.parquet` under a prefix, by name."""
    found: dict[str, list[str]] = {}
    for entry in storage.entries(prefix):
        if entry.key.endswith(".parquet"):
            found.setdefault(entry.key.removeprefix(prefix).partition(".")[0], []).append(entry.key)
    return found


def new_summary_key(prefix: str, name: str) -> str:
    """A file of the summary is never overwritten, so one prune can't undo what another has written."""
    return f"{prefix}{name}.{secrets.token_hex(4)}.parquet"


def _with_columns_of(schema: pl.Schema, rows: pl.LazyFrame) -> pl.LazyFrame:
    """A column that was added after the file was written is null."""
    stored = rows.collect_schema()
    return rows.select(name if name in stored else pl.lit(None, kind).alias(name) for name, kind in schema.items())


def _open(storage: Storage, key: str) -> IO[bytes]:
    data = storage.open(key)
    if data is None:
        raise DamagedFile(f"{storage.address(key)} is missing.")
    return data


def newest_first(run_ids: Sequence[str], largest: int = 64) -> Iterator[list[str]]:
    """Batches that grow, since what is sought is nearly always in the newest run."""
    remaining, size = list(reversed(run_ids)), 1
    while remaining:
        yield remaining[:size]
        remaining, size = remaining[size:], min(size * 4, largest)
