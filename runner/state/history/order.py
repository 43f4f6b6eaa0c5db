"""The true order of the runs, when a worker's clock is wrong.

A run's id starts with the time on its own clock, so ids nearly always sort in order. A run whose clock was wrong is
*moved*: it gets a position, which is its corrected start followed by its id. Positions and ids sort together.

    run id                         position
    20260301T060000000Z-aaaaaaaa   the id
    20270301T070000000Z-bbbbbbbb   20260301T070000000Z-20270301T070000000Z-bbbbbbbb   (its clock was a year fast)
    20260301T080000000Z-cccccccc   the id

The storage's clock is the reference. A file's time is trusted only as "no later than", since copying a state resets it.
Each correction is stored as the name of an empty file, so that it outlives a copy and a prune.
"""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

import polars as pl

from runner.model.moments import MOMENT
from runner.state.history.tables import RUN_ID, start_of
from runner.state.storage.base import Storage, in_parallel

_CORRECTIONS = "history_summary/order/"
_POSITION = re.compile(rf"\d{{8}}T\d{{9}}Z-({RUN_ID.pattern})")
# S3 and some file systems cut a file's time to whole seconds.
_ROUNDING = timedelta(seconds=2)
# A clock that is off by less keeps its time, unless that would put its run out of order.
_TOLERATED_DRIFT = timedelta(minutes=1)
# Reproducible builds and some archives date every file 1970 or 1980.
_OLDEST_REAL_FILE = datetime(2020, 1, 1, tzinfo=timezone.utc)
_TICK = timedelta(milliseconds=1)


@dataclass(frozen=True)
class RunOrder:
    """Compare runs by `position`, never by id."""

    # The positions of the moved runs, by id.
    moved: Mapping[str, str] = field(default_factory=dict)

    def position(self, run_id: str) -> str:
        """Text that sorts in the true order. Like an id, it starts with the UTC month and day."""
        return self.moved.get(run_id, run_id)

    def start_of(self, run_id: str) -> datetime:
        """When the run truly started."""
        return start_of(self.position(run_id))

    def sorted(self, run_ids: Iterable[str]) -> list[str]:
        """Oldest first."""
        return sorted(run_ids, key=self.position)

    def among(self, run_ids: Collection[str]) -> dict[str, str]:
        """The positions of those of these runs that were moved."""
        return {run_id: self.moved[run_id] for run_id in run_ids if run_id in self.moved}

    @property
    def positions(self) -> pl.Expr:
        """`position`, for a frame with `run_id`."""
        return pl.col("run_id").replace(self.moved) if self.moved else pl.col("run_id")

    @property
    def started_at(self) -> pl.Expr:
        """The `started_at` of a frame of runs, corrected."""
        starts, recorded = {run_id: self.start_of(run_id) for run_id in self.moved}, pl.col("started_at")
        corrected = pl.col("run_id").replace_strict(starts, default=recorded, return_dtype=MOMENT)
        return corrected.alias("started_at") if starts else recorded


def read_order(storage: Storage, stored_at: Mapping[str, datetime]) -> RunOrder:
    """`stored_at` has the storage's time of each finished run's file.

    An older release stored no corrections. But a run that claims to have started after its file was written had a
    fast clock, and that file's time stands in for its start.
    """
    fast = {
        run_id: _position(run_id, moment)
        for run_id, moment in stored_at.items()
        if moment > _OLDEST_REAL_FILE and run_id[:19] > _stamp(moment + _ROUNDING)
    }
    return RunOrder(fast | _stored_corrections(storage))


def save_order(storage: Storage, order: RunOrder) -> None:
    """Stores the corrections that are not stored yet."""
    unsaved = order.moved.items() - _stored_corrections(storage).items() if order.moved else ()
    in_parallel(lambda moved: storage.replace(_CORRECTIONS + moved[1], io.BytesIO()), unsaved)


def with_run_placed(order: RunOrder, stored_at: Mapping[str, datetime], run_id: str, elapsed: timedelta) -> RunOrder:
    """Puts a run that has just finished after every run that had finished when it started."""
    ended = stored_at[run_id]
    began, claimed = ended - elapsed, start_of(run_id)
    start = claimed if abs(claimed - began) < _TOLERATED_DRIFT and claimed <= ended + _ROUNDING else began
    others, present = order.sorted(stored_at.keys() - {run_id}), _stamp(ended + _ROUNDING)
    future = [each for each in others if order.position(each)[:19] > present]
    before = {each for each in others if stored_at[each] <= began}.union(future)
    # On a local disk, file times come from each writer's clock, so earlier runs can seem to lie in the future. Either
    # their clock was fast or this one is slow. If they are the minority, they are moved back.
    pulled_back = future if len(future) <= max(1, len(others) - len(future)) else []
    if earlier := before.difference(pulled_back):
        start = max(start, start_of(max(map(order.position, earlier))) + _TICK)
    moved = {each: position for each, position in order.moved.items() if each != run_id}
    for each in pulled_back:
        moved[each], start = _position(each, start), start + _TICK
    return RunOrder(moved if start == claimed else moved | {run_id: _position(run_id, start)})


def _stored_corrections(storage: Storage) -> dict[str, str]:
    """A run is only ever moved again to an earlier time, so its earliest position wins."""
    names = sorted((entry.key.removeprefix(_CORRECTIONS) for entry in storage.entries(_CORRECTIONS)), reverse=True)
    return {found[1]: name for name in names if (found := _POSITION.fullmatch(name))}


def _position(run_id: str, start: datetime) -> str:
    return f"{_stamp(start)}-{run_id}"


def _stamp(moment: datetime) -> str:
    return f"{moment.astimezone(timezone.utc):%Y%m%dT%H%M%S%f}"[:-3] + "Z"
