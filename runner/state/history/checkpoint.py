"""The index's first-seen dates: the keys that were failing after one run, and since when."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from runner.errors import StorageError
from runner.state.history import derived
from runner.state.history.files import RunFiles
from runner.state.history.streaks import Streaks, read_loads
from runner.state.history.summary import DATES, KEY, SavedDates
from runner.state.history.tables import FAILING_ROWS
from runner.state.storage.base import Storage

_FILE = f"{derived.INDEX}first_seen.parquet"
# `or_earlier`: the key may have failed before `first_seen`, while its test had too many rows to be listed.
_SCHEMA = pl.Schema({**DATES, "or_earlier": pl.Boolean()})
_NAME = ["package", "test_name"]
_NAMES = pl.Schema(dict.fromkeys(_NAME, pl.String()))
# These bound the memory and the time of one step.
MOST_KEYS = 250_000
_MOST_ROWS_READ = 5_000_000


@dataclass(frozen=True)
class Checkpoint:
    """Each test's keys are those of the last of `run_ids` that loaded its rows."""

    run_ids: Sequence[str] = ()
    keys: pl.DataFrame = field(default_factory=_SCHEMA.to_frame)
    # The tests that had too many rows. Only here does a missing key not mean that it was not failing.
    unlisted: pl.DataFrame = field(default_factory=_NAMES.to_frame)

    def settle(self, streaks: Streaks) -> None:
        """Dates streaks that have been followed back to this checkpoint. Those that it can't date stay open."""
        streaks.take(self.keys)
        streaks.close(self.unlisted, self.keys.filter("or_earlier"))

    def advanced(self, files: RunFiles, saved: SavedDates, run_ids: Sequence[str]) -> Checkpoint:
        """The checkpoint after as many of the next runs as one step allows, and at least one."""
        loads = read_loads(files, run_ids)
        too_many = loads.filter(pl.col("rows").cum_sum() > _MOST_ROWS_READ)["run_id"]
        run_ids = run_ids[: max(1, run_ids.index(too_many[0]))] if too_many.len() else run_ids
        loads = loads.filter(pl.col("run_id") <= pl.lit(run_ids[-1]))
        last = loads.group_by("run_id", *_NAME).agg(pl.col("rows").sum()).sort("run_id").unique(_NAME, keep="last")
        last = last.sort("rows", *_NAME).with_columns(listed=pl.col("rows").cum_sum() <= MOST_KEYS)
        unlisted = last.filter(~pl.col("listed")).select(_NAME)
        # A large test keeps the keys that it had, so that an outage does not lose the dates of older rows.
        keys = pl.concat(
            [_keys_of(files, last.filter("listed")), self.keys.join(unlisted, on=_NAME, how="semi").select(KEY)]
        )
        streaks = Streaks(files, saved, keys)
        streaks.follow_loads(loads)
        self.settle(streaks)
        dated = keys.hstack(streaks.dates).drop_nulls("first_seen")
        return Checkpoint(
            [*self.run_ids, *run_ids],
            pl.concat([self.keys.join(last, on=_NAME, how="anti"), dated]),
            pl.concat([self.unlisted.join(last, on=_NAME, how="anti"), unlisted]),
        )

    def save(self, storage: Storage) -> None:
        """Replaces the stored one."""
        derived.save(storage, _FILE, _SCHEMA, self.keys, run_ids=self.run_ids, unlisted=self.unlisted.rows())


def load_checkpoint(storage: Storage, finished: Sequence[str], names: Sequence[str] | None = None) -> Checkpoint:
    """The stored checkpoint, or an empty one if it is unreadable or does not fit the runs that there are now.

    Runs that have been deleted since do no harm. A run that finished late, and that it never saw, does.
    """
    wanted = pl.lit(True) if names is None else pl.col("test_name").is_in(names)
    try:
        keys, footer = derived.load(storage, _FILE, _SCHEMA, lambda rows: rows.filter(wanted))
        seen, unlisted = footer["run_ids"], pl.DataFrame(footer["unlisted"], _NAMES, orient="row")
    except (StorageError, KeyError):
        return Checkpoint()
    covered = [run_id for run_id in finished if run_id <= seen[-1]]
    fits = covered[-1:] == seen[-1:] and set(covered) <= set(seen)
    return Checkpoint(covered, keys, unlisted) if fits else Checkpoint()


def _keys_of(files: RunFiles, loads: pl.DataFrame) -> pl.DataFrame:
    wanted = loads.filter(pl.col("rows") > 0)
    names = wanted["test_name"].to_list()

    def keys(rows: pl.LazyFrame) -> pl.LazyFrame:
        named = rows.filter(pl.col("test_name").is_in(names))
        return named.join(wanted.lazy(), on=["run_id", *_NAME], how="semi").select(KEY).unique()

    return files.read(FAILING_ROWS, sorted(wanted["run_id"].unique()), keys, lenient=True)
