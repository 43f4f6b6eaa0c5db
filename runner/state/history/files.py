"""The files of the history's four datasets. A run counts only once its `test_run` file exists."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import IO

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.model.findings import Finding, notice
from runner.state.history.tables import ADDED_IN_2, FORMAT_VERSION, RUN_ID, RUNS, SCHEMAS, file_of
from runner.state.parquet import damage_as_error, decode, encode, with_later_columns
from runner.state.storage.base import Storage, in_parallel

Narrow = Callable[[pl.LazyFrame], pl.LazyFrame]


class RunFiles:
    """`tolerated` is the kind of fault that a lenient read passes over.

    Whatever stores what it has read passes `DamagedFile`, so that a network fault is not stored as a fact.
    """

    def __init__(self, storage: Storage, tolerated: type[StorageError] = StorageError) -> None:
        self.storage = storage
        self._tolerated = tolerated
        self.skipped: list[Finding] = []
        # The runs of which a lenient read passed over a file.
        self.unreadable: set[str] = set()

    def write(self, dataset: str, run_id: str, rows: pl.LazyFrame) -> None:
        """Stores one dataset's file of a run."""
        with encode(rows, SCHEMAS[dataset], FORMAT_VERSION) as data:
            self.put(dataset, run_id, data)

    def put(self, dataset: str, run_id: str, data: IO[bytes]) -> None:
        """Stores a file that is already encoded."""
        self.storage.replace(file_of(dataset, run_id), data)

    def run_ids(self, dataset: str = RUNS) -> list[str]:
        """The runs that have a file in the dataset, oldest first. By default those are the finished runs."""
        names = (entry.key.rpartition("/")[2] for entry in self.storage.entries(f"{dataset}/"))
        return sorted(stem for name in names if RUN_ID.fullmatch(stem := name.removesuffix(".parquet")))

    def read(
        self, dataset: str, run_ids: Sequence[str], narrow: Narrow = lambda rows: rows, *, lenient: bool = False
    ) -> pl.DataFrame:
        """The rows of these runs, in their order, each file passed through `narrow` as it is read.

        If `lenient`, a file that can't be read is left out, and noted in `skipped`.
        """
        nothing = narrow(pl.LazyFrame(schema=SCHEMAS[dataset])).collect()

        def read_one(run_id: str) -> pl.DataFrame:
            try:
                with damage_as_error(self.storage.address(file_of(dataset, run_id))):
                    return narrow(self.scan(dataset, run_id)).collect()
            except StorageError as error:
                if not lenient:
                    raise
                self.pass_over(run_id, error)
                return nothing

        return pl.concat([nothing, *in_parallel(read_one, run_ids)])

    def scan(self, dataset: str, run_id: str) -> pl.LazyFrame:
        """One file's rows, with the columns of the newest format."""
        key = file_of(dataset, run_id)
        rows, footer = decode(opened(self.storage, key), FORMAT_VERSION, self.storage.address(key))
        return with_later_columns(rows, SCHEMAS[dataset], ADDED_IN_2[dataset] if footer["format_version"] < 2 else ())

    def pass_over(self, run_id: str, error: StorageError) -> None:
        """Notes that a file of this run could not be read, or raises the error if it is not tolerated."""
        if not isinstance(error, self._tolerated):
            raise error
        self.unreadable.add(run_id)
        self.skipped.append(notice("unreadable_history", f"Run {run_id} is left out. {error}"))


def opened(storage: Storage, key: str) -> IO[bytes]:
    """A file that ought to exist."""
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
