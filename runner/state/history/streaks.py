"""Follows failing keys back through the runs, to where each began to fail without a break."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

import polars as pl

from runner.model.moments import MOMENT
from runner.state.history.files import RunFiles, newest_first
from runner.state.history.summary import SavedDates
from runner.state.history.tables import FAILING_ROWS, RESULTS, start_of
from runner.state.storage.base import in_parallel

# Hashes stand for tests and keys, since 10 million keys take gigabytes as text. They are never stored.
TEST = (pl.col("package").hash(1) ^ pl.col("test_name").hash(2)).alias("test")
_KEY = (TEST ^ pl.col("row_key").hash(3)).alias("key")
_OPEN = pl.col("open")
_NO_KEYS = pl.Series(dtype=pl.UInt64)
_ROWS_AT_ONCE = 2_000_000
_FEW_KEYS = 500_000


def read_loads(files: RunFiles, run_ids: Sequence[str], names: Sequence[str] | None = None) -> pl.DataFrame:
    """The results that had their rows loaded, as `run_id`, `package`, `test_name`, `test` and a count of `rows`."""

    def loads(rows: pl.LazyFrame) -> pl.LazyFrame:
        named = rows if names is None else rows.filter(pl.col("test_name").is_in(names))
        records = pl.sum_horizontal("num_new_records", "num_known_records", "num_excepted_records")
        count = pl.max_horizontal("num_failing_rows", records).alias("rows")
        return named.filter(pl.col("num_new").is_not_null()).select("run_id", "package", "test_name", count)

    return files.read(RESULTS, run_ids, loads, lenient=True).with_columns(TEST)


class Streaks:
    """Keys as (package, test_name, row_key), each with the earliest run so far in which it fails without a break.

    A streak ends at a run that loaded the test's rows and lacks the key. Until then it is open.
    """

    def __init__(self, files: RunFiles, saved: SavedDates, keys: pl.DataFrame, run_id: str | None = None) -> None:
        """With `run_id`, the keys are those of that run. Without, they have no date until a run is followed."""
        self._files, self._saved = files, saved
        self._names = dict(keys.lazy().select(TEST, "test_name").unique("test").collect().iter_rows())
        start = pl.lit(start_of(run_id) if run_id else None, MOMENT)
        self._keys = keys.with_columns(TEST, _KEY).select("test", "key").with_columns(since=start, open=True)
        if run_id:
            self._take_saved(run_id)

    @property
    def dates(self) -> pl.DataFrame:
        """`first_seen`, and `or_earlier` for a streak that is still open, in the order of the keys."""
        return self._keys.select(first_seen="since", or_earlier="open")

    @property
    def open_until(self) -> datetime | None:
        """No run that started after this can tell more. None if no streak is open."""
        latest: datetime | None = self._keys.select(pl.col("since").filter(_OPEN).max()).item()
        return latest

    @property
    def open_names(self) -> list[str]:
        """The tests that have open streaks."""
        return [self._names[test] for test in self._keys.select(pl.col("test").filter(_OPEN).unique())["test"]]

    def follow(self, run_ids: Sequence[str]) -> None:
        """Goes back through these runs, which are oldest first, for as long as a streak is open."""
        for batch in newest_first(run_ids):
            if not (names := self.open_names):
                return
            self.follow_loads(read_loads(self._files, batch, names))

    def follow_loads(self, loads: pl.DataFrame) -> None:
        """As `follow`, for runs whose loads have been read."""
        runs = loads.filter(pl.col("test").is_in(pl.Series(list(self._names), dtype=pl.UInt64).implode()))
        runs = runs.group_by("run_id").agg("test", pl.col("rows").sum()).sort("run_id", descending=True)
        for batch in _small_batches(runs):
            if not (names := self.open_names):
                return
            failing = self._failing(batch.filter(pl.col("rows") > 0)["run_id"].to_list(), names)
            for run_id, tests in zip(batch["run_id"], batch["test"], strict=True):
                looked_at = self._keys["open"] & self._keys["test"].is_in(tests.implode())
                fails = looked_at & self._keys["key"].is_in(failing.get(run_id, _NO_KEYS).implode())
                since = pl.when(fails).then(pl.lit(start_of(run_id), MOMENT)).otherwise("since")
                self._keys = self._keys.with_columns(since=since, open=self._keys["open"] & (fails | ~looked_at))
                self._take_saved(run_id)

    def take(self, dates: pl.DataFrame) -> None:
        """Dates the open streaks that `dates` has. They close, unless its `or_earlier` says otherwise."""
        if dates.is_empty():
            return
        given = dates.select(_KEY, "first_seen", "or_earlier").unique("key")
        joined = self._keys.join(given, on="key", how="left", maintain_order="left")
        found = _OPEN & pl.col("first_seen").is_not_null()
        self._keys = joined.with_columns(
            since=pl.when(found).then("first_seen").otherwise("since"),
            open=pl.when(found).then("or_earlier").otherwise(_OPEN),
        ).drop("first_seen", "or_earlier")

    def close(self, but_tests: pl.DataFrame, but_keys: pl.DataFrame) -> None:
        """Ends every streak except those of these tests, and of these keys."""
        tests, keys = but_tests.select(TEST)["test"], but_keys.select(_KEY)["key"]
        spared = pl.col("test").is_in(tests.implode()) | pl.col("key").is_in(keys.implode())
        self._keys = self._keys.with_columns(open=_OPEN & spared)

    def _take_saved(self, run_id: str) -> None:
        for dates in self._saved.of(run_id):
            self.take(dates.with_columns(or_earlier=False))

    def _failing(self, run_ids: list[str], names: list[str]) -> dict[str, pl.Series]:
        """Each run's keys. If few are sought, the others are dropped as they are read, to save memory."""
        few = self._keys.height <= _FEW_KEYS
        sought = pl.col("key").is_in(self._keys["key"].implode()) if few else pl.lit(True)

        def keys(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.filter(pl.col("test_name").is_in(names)).select(_KEY).filter(sought)

        found = in_parallel(lambda run_id: self._files.read(FAILING_ROWS, [run_id], keys, lenient=True), run_ids)
        return {run_id: rows["key"] for run_id, rows in zip(run_ids, found, strict=True)}


def _small_batches(runs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Runs whose keys fit in memory together."""
    while runs.height:
        count = max(1, int((runs["rows"].cum_sum() <= _ROWS_AT_ONCE).sum()))
        yield runs.head(count)
        runs = runs.slice(count)
