"""Whether a topic should hear about something now, and what it will then have been told."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum

import polars as pl

from runner.model.messages import AlertKind
from runner.model.moments import MOMENT
from runner.model.slice import Slice
from runner.rules.slices import from_another_slice

TOLD_SCHEMA = pl.Schema(
    {
        "digest": pl.String(),
        "copies": pl.Int64(),
        "sql_hash": pl.String(),
        "inputs_hash": pl.String(),
        # Since when the row has been absent from runs that could not have seen it.
        "held_since": MOMENT,
    }
)
_ORDER = ("digest", "sql_hash", "inputs_hash")
# A daily job that starts a little early must not skip a day.
_REMINDER_SHARE = 0.9
# A job that looks at a new slice every day would otherwise remember rows for ever.
_HOLD_FOR = timedelta(days=30)


class Gravity(Enum):
    CLEAR = "clear"
    WARNING = "warning"
    FAILING = "failing"


@dataclass(frozen=True)
class Memory:
    """What one topic has been told of one test or problem."""

    told: pl.DataFrame
    first_told: datetime
    last_told: datetime
    gravity: Gravity
    slice: Slice
    label: str = ""
    key_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observation:
    """What a run saw of one test or problem."""

    gravity: Gravity
    rows: pl.DataFrame  # digest, copies; empty when clear
    slice: Slice = Slice()
    saw_empty_table: bool = False
    holds_lifted: bool = False
    announces_recovery: bool = True
    label: str = ""
    key_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decision:
    kind: AlertKind | None
    untold: pl.Series  # digests
    # What to remember; the very object that was passed in if nothing changed.
    if_sent: Memory | None
    if_not_sent: Memory | None


def digests(texts: pl.Series) -> pl.Series:
    """Polars has no hash that stays the same between its releases, so this one is a loop."""
    parts = [
        pl.Series([hashlib.blake2b(text, digest_size=12).hexdigest() for text in chunk], dtype=pl.String)
        for offset in range(0, len(texts) or 1, 100_000)
        for chunk in [texts.slice(offset, 100_000).cast(pl.Binary).to_list()]
    ]
    return pl.concat(parts).alias("digest")


def decide(seen: Observation, memory: Memory | None, now: datetime, remind_after: timedelta | None) -> Decision:
    current = seen.rows.select(
        "digest",
        "copies",
        sql_hash=pl.lit(seen.slice.sql_hash),
        inputs_hash=pl.lit(seen.slice.inputs_hash),
        held_since=pl.lit(None, MOMENT),
    ).head(seen.rows.height)
    told = Memory(current, now, now, seen.gravity, seen.slice, seen.label, seen.key_columns)
    if memory is None:
        failing = seen.gravity is not Gravity.CLEAR
        return Decision(AlertKind.FAILURE if failing else None, current["digest"], told if failing else None, None)

    heard, held = _still_told(seen, current, memory.told, now)
    untold = current.join(heard, on=["digest", "copies"], how="anti")["digest"]
    remaining = pl.concat([heard, held]).sort(_ORDER)
    unsent = memory if remaining.equals(memory.told.sort(_ORDER)) else replace(memory, told=remaining)
    if seen.gravity is Gravity.CLEAR:
        if _could_not_see(seen, memory.slice):
            kept = unsent if remaining.height else None
            return Decision(None, untold, kept, kept)
        return (
            Decision(AlertKind.RECOVERY, untold, None, unsent)
            if seen.announces_recovery
            else Decision(None, untold, None, None)
        )

    if seen.slice != memory.slice:
        unsent = replace(unsent, slice=seen.slice)
    worse = memory.gravity is Gravity.WARNING and seen.gravity is Gravity.FAILING
    due = remind_after is not None and now - memory.last_told >= remind_after * _REMINDER_SHARE
    if not len(untold) and not worse and not due:
        if seen.gravity is not memory.gravity:
            unsent = replace(unsent, gravity=seen.gravity)
        return Decision(None, untold, unsent, unsent)
    since = memory.first_told if memory.told.height else now
    kind = AlertKind.FAILURE if len(untold) or worse else AlertKind.REMINDER
    return Decision(kind, untold, replace(told, told=pl.concat([current, held]), first_told=since), unsent)


def _still_told(
    seen: Observation, current: pl.DataFrame, told: pl.DataFrame, now: datetime
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The told rows that still fail, and those that this run could not have seen. The rest are forgotten."""
    elsewhere = from_another_slice(seen.slice)
    # A row that left one slice and turns up in another may have been fixed and broken in between.
    remembered = told.filter(pl.col("held_since").is_null() | ~elsewhere).group_by("digest").agg(had=pl.max("copies"))
    heard = current.join(remembered, on="digest").with_columns(copies=pl.min_horizontal("copies", "had"))
    failing = pl.col("failing").fill_null(0)
    unseen = (elsewhere & (failing < pl.col("copies"))) | ((failing == 0) & seen.saw_empty_table)
    held = (
        told.join(current.select("digest", failing="copies"), on="digest", how="left")
        .filter(unseen & (not seen.holds_lifted))
        .with_columns(pl.col("held_since").fill_null(pl.lit(now, MOMENT)))
        .filter(pl.col("held_since") > pl.lit(now - _HOLD_FOR, MOMENT))
    )
    return heard.drop("had"), held.drop("failing")


def _could_not_see(seen: Observation, told_in: Slice) -> bool:
    another = seen.slice.sql_hash != told_in.sql_hash and seen.slice.inputs_hash != told_in.inputs_hash
    return (another or seen.saw_empty_table) and not seen.holds_lifted
