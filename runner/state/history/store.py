"""Writes and reads the history. A run counts only once its `test_run` file exists."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO, Any

import polars as pl

from runner.errors import StorageError
from runner.model.findings import Finding, notice
from runner.model.moments import MOMENT
from runner.state.history.tables import (
    ADDED_IN_2,
    FAILING_ROWS,
    FORMAT_VERSION,
    RESULTS,
    RUN_ID,
    RUNS,
    SCHEMAS,
    file_of,
    start_of,
)
from runner.state.parquet import damage_as_error, decode, encode, with_later_columns
from runner.storage.base import Storage, in_parallel

_KEYS_AT_ONCE = 2_000_000

Narrow = Callable[[pl.LazyFrame], pl.LazyFrame]


class History:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.skipped: list[Finding] = []

    def write(self, dataset: str, run_id: str, rows: pl.LazyFrame) -> None:
        with encode(rows, SCHEMAS[dataset], FORMAT_VERSION) as data:
            self.put(dataset, run_id, data)

    def put(self, dataset: str, run_id: str, data: IO[bytes]) -> None:
        """Stores a file that is already encoded."""
        self._storage.replace(file_of(dataset, run_id), data)

    def finish(self, run_id: str, run: pl.LazyFrame) -> None:
        """Writes the run's own row, last of all: it says that the run's record is whole."""
        self.write(RUNS, run_id, run)

    def run_ids(self) -> list[str]:
        """The finished runs, oldest first."""
        names = (entry.key.rpartition("/")[2] for entry in self._storage.entries(f"{RUNS}/"))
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
                with damage_as_error(self._storage.address(file_of(dataset, run_id))):
                    return narrow(self.scan(dataset, run_id)).collect()
            except StorageError as error:
                if not lenient:
                    raise
                self.skipped.append(notice("unreadable_history", f"Run {run_id} is left out. {error}"))
                return nothing

        return pl.concat([nothing, *in_parallel(read_one, run_ids)])

    def scan(self, dataset: str, run_id: str) -> pl.LazyFrame:
        key = file_of(dataset, run_id)
        data = self._storage.open(key)
        if data is None:
            raise StorageError(f"{self._storage.address(key)} is missing.")
        rows, footer = decode(data, FORMAT_VERSION, self._storage.address(key))
        return with_later_columns(rows, SCHEMAS[dataset], ADDED_IN_2[dataset] if footer["format_version"] < 2 else ())

    def latest_results(self, tests: Collection[tuple[str, str]]) -> dict[tuple[str, str], dict[str, Any]]:
        """Each (package, name)'s record in the newest run that has one."""
        found: dict[tuple[str, str], dict[str, Any]] = {}
        wanted = set(tests)
        for batch in newest_first(self.run_ids()):
            if not wanted:
                break
            only_wanted = _named({name for _, name in wanted})
            for record in self.read(RESULTS, batch, only_wanted).iter_rows(named=True):
                if (test := (record["package"], record["test_name"])) in wanted:
                    wanted.remove(test)
                    found[test] = record
        return found

    def first_seen(self, run_id: str, keys: pl.DataFrame) -> pl.DataFrame:
        """Adds `first_seen` to (package, test_name, row_key): the start of its unbroken failing up to this run."""
        test, key = ["package", "test_name"], ["package", "test_name", "row_key"]
        earlier_runs = [earlier for earlier in self.run_ids() if earlier < run_id]
        if not earlier_runs:
            return keys.with_columns(first_seen=pl.lit(start_of(run_id), MOMENT))
        open_keys = keys.select(key).unique().with_columns(since=pl.lit(run_id))
        closed = []
        for batch in newest_first(earlier_runs, largest=max(1, min(64, _KEYS_AT_ONCE // (open_keys.height + 1)))):
            if not open_keys.height:
                break
            only_open = _named(set(open_keys["test_name"].unique()))
            loaded = self.read(RESULTS, batch, only_open, lenient=True).filter(pl.col("num_new").is_not_null())
            earlier_ids = loaded["run_id"].unique(maintain_order=True).to_list()
            failing = self.read(FAILING_ROWS, earlier_ids, _among(open_keys, key), lenient=True)
            # Newest first, a key's streak ends at the first run that loaded its test's rows and lacks it.
            looked_at = open_keys.drop("since").join(loaded.select(*test, "run_id"), on=test)
            gaps = (
                looked_at.join(failing, on=[*key, "run_id"], how="anti").group_by(key).agg(gap=pl.col("run_id").max())
            )
            streaks = (
                failing.join(gaps, on=key, how="left")
                .filter(pl.col("run_id") > pl.col("gap").fill_null(""))
                .group_by(key)
                .agg(earliest=pl.col("run_id").min())
            )
            dated = open_keys.join(streaks, on=key, how="left").select(*key, since=pl.coalesce("earliest", "since"))
            closed.append(dated.join(gaps, on=key, how="semi"))
            open_keys = dated.join(gaps, on=key, how="anti")
        started = pl.col("since").str.slice(0, 18).str.to_datetime("%Y%m%dT%H%M%S%3f", time_unit="ms", time_zone="UTC")
        dates = pl.concat([open_keys, *closed]).select(*key, first_seen=started)
        return keys.join(dates, on=key, how="left", maintain_order="left")


def newest_first(run_ids: Sequence[str], largest: int = 64) -> Iterator[list[str]]:
    """Batches that grow, since what is sought is nearly always in the newest run."""
    remaining, size = list(reversed(run_ids)), 1
    while remaining:
        yield remaining[:size]
        remaining, size = remaining[size:], min(size * 4, largest)


def _named(names: Collection[str]) -> Narrow:
    return lambda rows: rows.filter(pl.col("test_name").is_in(list(names)))


def _among(keys: pl.DataFrame, on: list[str]) -> Narrow:
    return lambda rows: rows.select(*on, "run_id").join(keys.lazy(), on=on, how="semi")
