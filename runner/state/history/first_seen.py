"""Finds when each failing key began to fail without a break.

    run    1    2    3    4
    id=7   fail pass fail fail   ->  first seen in run 3
    id=8   fail fail -    fail   ->  first seen in run 1, if run 3 did not load the test's rows

`Streaks` follows keys back through the runs' own files. It stops early at the index's `FirstSeenCheckpoint`, and takes
the `SavedDates` in place of runs that were pruned.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from runner.errors import StorageError
from runner.model.moments import MOMENT
from runner.state.history.files import INDEX, SUMMARY, RunFiles, new_summary_key, newest_first, summary_files
from runner.state.history.renames import with_todays_names
from runner.state.history.tables import FAILING_ROWS, RESULTS, SAW_A_SAMPLE
from runner.state.storage.base import in_parallel

_NAME = ["package", "test_name"]
KEY = [*_NAME, "row_key"]
_NAMES = pl.Schema(dict.fromkeys(_NAME, pl.String()))
_SAVED = f"{SUMMARY}first_seen/"
_SAVED_SCHEMA = pl.Schema({**dict.fromkeys(KEY, pl.String()), "first_seen": MOMENT})
_CHECKPOINT = f"{INDEX}first_seen.parquet"
# `or_earlier`: the key may have failed before `first_seen`, while its test had too many rows to be listed.
_CHECKPOINT_SCHEMA = pl.Schema({**_SAVED_SCHEMA, "or_earlier": pl.Boolean()})
# Hashes stand for tests and keys, since 10 million keys take gigabytes as text. They are never stored.
TEST = (pl.col("package").hash(1) ^ pl.col("test_name").hash(2)).alias("test")
_KEY = (TEST ^ pl.col("row_key").hash(3)).alias("key")
_OPEN = pl.col("open")
_NO_KEYS = pl.Series(dtype=pl.UInt64)
# These bound memory and time: the first two of a search, the others of one step of the checkpoint.
_ROWS_AT_ONCE = 2_000_000
_FEW_KEYS = 500_000
MOST_KEYS = 250_000
_MOST_ROWS_READ = 5_000_000


def date_keys(files: RunFiles, run_id: str, keys: pl.DataFrame, most_runs: int | None) -> pl.DataFrame:
    """See `History.first_seen`."""
    finished, order = files.run_ids() if keys.height else [], files.order
    earlier = [each for each in finished if order.position(each) < order.position(run_id)]
    streaks = Streaks(files, SavedDates(files), keys, run_id)
    checkpoint = load_checkpoint(files, finished, streaks.open_names)
    budget, after_it = len(earlier) if most_runs is None else most_runs, earlier[len(checkpoint.run_ids) :]
    if len(earlier) < len(checkpoint.run_ids):
        # The checkpoint is of a later run, so it can date only the keys that have failed ever since.
        streaks.take(checkpoint.keys.filter(pl.col("first_seen") <= order.start_of(run_id)))
    elif len(after_it) <= budget:
        streaks.follow(after_it)
        checkpoint.settle(streaks)
        budget, earlier = budget - len(after_it), list(checkpoint.run_ids)
    # What the checkpoint could not date is followed through the runs' own files.
    until = streaks.open_until
    earlier = [each for each in earlier if until and order.start_of(each) < until]
    unread = max(0, len(earlier) - budget)
    streaks.follow(earlier[unread:])
    return keys.hstack(streaks.dates.with_columns(pl.col("or_earlier") & (unread > 0)))


class SavedDates:
    """For a run that follows pruned ones: the first-seen date of each of its keys that began to fail among them."""

    def __init__(self, files: RunFiles) -> None:
        self._files = files
        # The storage keys of each run's files.
        self.by_run = summary_files(files.storage, _SAVED)

    def of(self, run_id: str) -> list[pl.DataFrame]:
        """The dates that were saved for a run. Most runs have none."""
        found = []
        for key in self.by_run.get(run_id, ()):
            try:
                found.append(self._files.load_derived(key, _SAVED_SCHEMA)[0])
            except StorageError as error:
                self._files.skip(run_id, error)
        return found

    def add(self, run_id: str, dates: pl.DataFrame) -> None:
        """Joins the dates to the run's earlier files, which it replaces."""
        storage, earlier, key = self._files.storage, self.by_run.get(run_id, []), new_summary_key(_SAVED, run_id)
        self._files.save_derived(key, _SAVED_SCHEMA, pl.concat([dates, *self.of(run_id)]).unique(KEY))
        self.by_run[run_id] = [key]
        in_parallel(storage.delete, earlier)


def read_loaded(files: RunFiles, run_ids: Sequence[str], names: Sequence[str] | None = None) -> pl.DataFrame:
    """The results that had all their rows loaded, as `run_id`, `package`, `test_name`, `test` and their `rows`."""

    def loaded(rows: pl.LazyFrame) -> pl.LazyFrame:
        named = rows if names is None else rows.filter(pl.col("test_name").is_in(names))
        records = pl.sum_horizontal("num_new_records", "num_known_records", "num_excepted_records")
        count = pl.max_horizontal("num_failing_rows", records).alias("rows")
        return named.filter(pl.col("num_new").is_not_null(), ~SAW_A_SAMPLE).select(
            "run_id", "package", "test_name", count
        )

    return files.read(RESULTS, run_ids, loaded, lenient=True).with_columns(TEST)


class Streaks:
    """Keys as (package, test_name, row_key), each with the earliest run so far in which it fails without a break.

    A streak ends at a run that loaded the test's rows and lacks the key. Until then it is open.
    """

    def __init__(self, files: RunFiles, saved: SavedDates, keys: pl.DataFrame, run_id: str | None = None) -> None:
        """With `run_id`, the keys are those of that run. Without, they have no date until a run is followed."""
        self._files, self._saved = files, saved
        self._names = dict(keys.lazy().select(TEST, "test_name").unique("test").collect().iter_rows())
        start = pl.lit(files.order.start_of(run_id) if run_id else None, MOMENT)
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
            self.follow_loaded(read_loaded(self._files, batch, names))

    def follow_loaded(self, loaded: pl.DataFrame) -> None:
        """As `follow`, for runs that `read_loaded` has read."""
        runs = loaded.filter(pl.col("test").is_in(pl.Series(list(self._names), dtype=pl.UInt64).implode()))
        order = self._files.order
        runs = runs.group_by("run_id").agg("test", pl.col("rows").sum()).sort(order.positions, descending=True)
        for batch in _small_batches(runs):
            if not (names := self.open_names):
                return
            failing = self._failing(batch.filter(pl.col("rows") > 0)["run_id"].to_list(), names)
            for run_id, tests in zip(batch["run_id"], batch["test"], strict=True):
                looked_at = self._keys["open"] & self._keys["test"].is_in(tests.implode())
                fails = looked_at & self._keys["key"].is_in(failing.get(run_id, _NO_KEYS).implode())
                since = pl.when(fails).then(pl.lit(order.start_of(run_id), MOMENT)).otherwise("since")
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


@dataclass(frozen=True)
class FirstSeenCheckpoint:
    """The index's dates: each test's failing keys in the last of `run_ids` that loaded its rows, and since when."""

    run_ids: Sequence[str] = ()
    keys: pl.DataFrame = field(default_factory=_CHECKPOINT_SCHEMA.to_frame)
    # The tests that had too many rows. Only here does a missing key not mean that it was not failing.
    unlisted: pl.DataFrame = field(default_factory=_NAMES.to_frame)

    def settle(self, streaks: Streaks) -> None:
        """Dates streaks that have been followed back to this checkpoint. Those that it can't date stay open."""
        streaks.take(self.keys)
        streaks.close(self.unlisted, self.keys.filter("or_earlier"))

    def advanced(self, files: RunFiles, saved: SavedDates, run_ids: Sequence[str]) -> FirstSeenCheckpoint:
        """The checkpoint after as many of the next runs as one step allows, and at least one."""
        loaded = read_loaded(files, run_ids)
        too_many = loaded.filter(pl.col("rows").cum_sum() > _MOST_ROWS_READ)["run_id"]
        run_ids = run_ids[: max(1, run_ids.index(too_many[0]))] if too_many.len() else run_ids
        loaded = loaded.filter(pl.col("run_id").is_in(run_ids))
        last = loaded.group_by("run_id", *_NAME).agg(pl.col("rows").sum())
        last = last.sort(files.order.positions).unique(_NAME, keep="last")
        last = last.sort("rows", *_NAME).with_columns(listed=pl.col("rows").cum_sum() <= MOST_KEYS)
        unlisted = last.filter(~pl.col("listed")).select(_NAME)
        # A large test keeps the keys that it had, so that an outage does not lose the dates of older rows.
        keys = pl.concat(
            [_keys_of(files, last.filter("listed")), self.keys.join(unlisted, on=_NAME, how="semi").select(KEY)]
        )
        streaks = Streaks(files, saved, keys)
        streaks.follow_loaded(loaded)
        self.settle(streaks)
        dated = keys.hstack(streaks.dates).drop_nulls("first_seen")
        return FirstSeenCheckpoint(
            [*self.run_ids, *run_ids],
            pl.concat([self.keys.join(last, on=_NAME, how="anti"), dated]),
            pl.concat([self.unlisted.join(last, on=_NAME, how="anti"), unlisted]),
        )

    def save(self, files: RunFiles) -> None:
        footer = {"run_ids": self.run_ids, "unlisted": self.unlisted.rows(), "moved": files.order.among(self.run_ids)}
        files.save_derived(_CHECKPOINT, _CHECKPOINT_SCHEMA, self.keys, **footer)


def load_checkpoint(
    files: RunFiles, finished: Sequence[str], names: Sequence[str] | None = None
) -> FirstSeenCheckpoint:
    """The stored checkpoint, or an empty one if it is unreadable or does not fit the runs that there are now.

    Runs that have been deleted since do no harm. A run that it never saw, or that has been moved since, does.
    """
    wanted = pl.lit(True) if names is None else pl.col("test_name").is_in(names)
    try:
        keys, footer = files.load_derived(_CHECKPOINT, _CHECKPOINT_SCHEMA, lambda rows: rows.filter(wanted))
        seen, unlisted = footer["run_ids"], pl.DataFrame(footer["unlisted"], _NAMES, orient="row")
    except (StorageError, KeyError):
        return FirstSeenCheckpoint()
    order = files.order
    unlisted = with_todays_names(unlisted.lazy(), files.renames_since(footer), order).collect()
    covered = [run_id for run_id in finished if order.position(run_id) <= order.position(seen[-1])]
    fits = covered[-1:] == seen[-1:] and set(covered) <= set(seen) and footer.get("moved", {}) == order.among(seen)
    return FirstSeenCheckpoint(covered, keys, unlisted) if fits else FirstSeenCheckpoint()


def _keys_of(files: RunFiles, loaded: pl.DataFrame) -> pl.DataFrame:
    wanted = loaded.filter(pl.col("rows") > 0)
    names = wanted["test_name"].to_list()

    def keys(rows: pl.LazyFrame) -> pl.LazyFrame:
        named = rows.filter(pl.col("test_name").is_in(names))
        return named.join(wanted.lazy(), on=["run_id", *_NAME], how="semi").select(KEY).unique()

    return files.read(FAILING_ROWS, sorted(wanted["run_id"].unique()), keys, lenient=True)
