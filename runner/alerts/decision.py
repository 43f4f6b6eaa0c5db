"""Whether a topic should hear about something now, and what it will then have been told."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum
from functools import partial

import polars as pl

from runner.model.coverage import Coverage
from runner.model.enums import AlertKind
from runner.model.meta import Meta
from runner.model.moments import MOMENT
from runner.model.snapshot import SLICE_COLUMNS
from runner.triage.coverage import (
    is_another_place,
    is_another_slice,
    is_moved_window,
    slice_columns,
    slices_in,
    stored_in,
)
from runner.triage.gaps import is_wider

SEEN_ROW = pl.Schema({"digest": pl.String(), "copies": pl.Int64(), "gaps": pl.String()})
# `held_since` is set on a row of another slice: since when the runs have not been able to see it.
TOLD_ROW = pl.Schema({**SEEN_ROW, **dict.fromkeys(SLICE_COLUMNS, pl.String()), "held_since": MOMENT})
# A daily job that starts a little early must not skip a day.
_REMINDER_SHARE = 0.9
# Longer than a month, for monthly jobs. A job with a new slice every day would otherwise remember rows for ever.
_OTHER_SLICES_KEPT_FOR = timedelta(days=40)
# Where `remind_after` is `never`, a test that can't be checked is still told to its own topic after this long.
_LONGEST_WAIT = timedelta(hours=24)


class Urgency(Enum):
    """How bad a test or a problem is, as far as alerts go."""

    CLEAR = "clear"
    WARNING = "warning"
    FAILING = "failing"


@dataclass(frozen=True)
class Memory:
    """What one topic has been told of one test or problem."""

    told: pl.DataFrame
    first_told: datetime
    last_told: datetime
    urgency: Urgency
    slice: Coverage
    label: str = ""
    key_columns: tuple[str, ...] = ()
    # For a problem, the test, model or topic that a run must include to see whether it is gone.
    seen_by: str | None = None
    # Nothing has been sent yet (see `Observation.waits`). The two times are then those of its first sighting.
    waiting: bool = False
    # Written when a test's own rows were its key, before extra SQL brought better ones.
    predates_shapes: bool = False


@dataclass(frozen=True)
class Observation:
    """What a run saw of one test or problem."""

    urgency: Urgency
    rows: pl.DataFrame  # SEEN_ROW; empty when clear
    slice: Coverage = Coverage()
    # Its table is empty or half loaded, so that a clear result is no recovery yet.
    in_doubt: bool = False
    holds_lifted: bool = False
    # Its keys are those of a table's records, and so mean the same in every slice.
    names_records: bool = False
    announces_recovery: bool = True
    # For a test that can't be checked: unless rows are surely new, it is told only once it has lasted `remind_after`.
    waits: bool = False
    label: str = ""
    key_columns: tuple[str, ...] = ()
    seen_by: str | None = None
    meta: Meta = field(default_factory=Meta)


@dataclass(frozen=True)
class Decision:
    """What to send, if anything, and the memory to store if the sending works and if it does not.

    A memory that needs no change is the same object that was passed in. None deletes it.
    """

    kind: AlertKind | None
    untold: pl.Series  # digests
    if_sent: Memory | None
    if_not_sent: Memory | None


def digests(texts: pl.Series) -> pl.Series:
    """A short hash of each text. It is a Python loop, as Polars' own hash changes between releases."""
    parts = [
        pl.Series([hashlib.blake2b(text, digest_size=12).hexdigest() for text in chunk], dtype=pl.String)
        for offset in range(0, len(texts) or 1, 100_000)
        for chunk in [texts.slice(offset, 100_000).cast(pl.Binary).to_list()]
    ]
    return pl.concat(parts).alias("digest")


def decide(seen: Observation, memory: Memory | None, now: datetime, remind_after: timedelta | None) -> Decision:
    """New rows are told at once, old ones when a reminder is due, and their end once. In doubt, it sends."""
    current = seen.rows.select(SEEN_ROW.names()).with_columns(
        **slice_columns(seen.slice), held_since=pl.lit(None, MOMENT)
    )
    told = Memory(current, now, now, seen.urgency, seen.slice, seen.label, seen.key_columns, seen.seen_by)
    if memory is None or memory.urgency is Urgency.CLEAR:
        if seen.urgency is Urgency.CLEAR:
            return Decision(None, current["digest"], None, None)
        if seen.waits and not current.height:
            return Decision(None, current["digest"], None, replace(told, waiting=True))
        return Decision(AlertKind.FAILURE, current["digest"], told, None)

    heard, untold = _heard(seen, current, memory.told)
    others = _of_other_slices(seen, current, memory.told, now)
    remaining = _ordered(pl.concat([heard, others]))
    # Rows that stopped failing are forgotten even if nothing is sent, so that a relapse is news.
    unsent = memory if remaining.equals(_ordered(memory.told)) else replace(memory, told=remaining)
    if seen.urgency is Urgency.CLEAR:
        if not seen.announces_recovery or memory.waiting:
            return Decision(None, untold, None, None)
        if _has_recovered(seen, memory, others):
            return Decision(AlertKind.RECOVERY, untold, None, unsent)
        return Decision(None, untold, None, unsent)

    if (seen.slice, seen.key_columns) != (memory.slice, memory.key_columns) or memory.predates_shapes:
        unsent = replace(unsent, slice=seen.slice, key_columns=seen.key_columns, predates_shapes=False)
    worse = memory.urgency is Urgency.WARNING and seen.urgency is Urgency.FAILING
    wait = remind_after or (_LONGEST_WAIT if memory.waiting else None)
    due = wait is not None and now - memory.last_told >= wait * _REMINDER_SHARE
    if not len(untold) and not worse and not due:
        return Decision(
            None, untold, None, unsent if seen.urgency is memory.urgency else replace(unsent, urgency=seen.urgency)
        )
    since = memory.first_told if memory.told.height or seen.waits else now
    kind = AlertKind.FAILURE if len(untold) or worse else AlertKind.REMINDER
    return Decision(kind, untold, replace(told, told=pl.concat([current, others]), first_told=since), unsent)


def could_see(seen: Observation, told: pl.DataFrame) -> pl.Expr:
    """Which told rows this run would have found, if they still failed."""
    hidden = is_another_place if seen.holds_lifted else is_another_slice
    return ~stored_in(slices_in(told.lazy()), partial(hidden, seen.slice))


def _is_same_data(seen: Observation, told: pl.DataFrame) -> pl.Expr:
    """Which told rows of other slices are the same failure as a row of this one that has their key."""

    def same(then: Coverage) -> bool:
        # A memory without a window is from a release that took every equal key for the same row.
        alike = seen.names_records or not then.window or is_moved_window(seen.slice, then)
        return alike and not is_another_place(seen.slice, then)

    return stored_in(slices_in(told.lazy()), same)


def _heard(seen: Observation, current: pl.DataFrame, told: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The told rows that still fail, and the digests of the rows that are new to the topic or have got worse."""
    # A row that left one slice and turns up in another may have been fixed and broken in between.
    counts = could_see(seen, told) | (_is_same_data(seen, told) & pl.col("held_since").is_null())
    before = told.filter(counts).group_by("digest").agg(had=pl.max("copies"), told_gaps=pl.last("gaps"))
    both = current.join(before, on="digest", how="left").with_columns(told_gaps=pl.coalesce("told_gaps", "gaps"))
    worse = pl.col("copies") > pl.col("had").fill_null(0)
    if both["gaps"].null_count() < both.height:
        worse |= is_wider(both["gaps"], both["told_gaps"], seen.meta)
    heard = both.drop_nulls("had").with_columns(copies=pl.min_horizontal("copies", "had"), gaps="told_gaps")
    return heard.select(TOLD_ROW.names()), both.filter(worse)["digest"]


def _of_other_slices(seen: Observation, current: pl.DataFrame, told: pl.DataFrame, now: datetime) -> pl.DataFrame:
    """The told rows that this run could not have seen, and that none of its own rows stands for."""
    replaced = _is_same_data(seen, told) & (pl.col("failing").fill_null(0) >= pl.col("copies"))
    return (
        told.filter(~could_see(seen, told))
        .join(current.select("digest", failing="copies"), on="digest", how="left")
        .filter(~replaced)
        .with_columns(pl.col("held_since").fill_null(pl.lit(now, MOMENT)))
        .filter(pl.col("held_since") > pl.lit(now - _OTHER_SLICES_KEPT_FOR, MOMENT))
        .drop("failing")
    )


def _has_recovered(seen: Observation, memory: Memory, others: pl.DataFrame) -> bool:
    """Whether a clear run saw the end of what the topic was told. Not while another job's rows still fail."""
    if seen.in_doubt:
        return False
    if not memory.told.height:  # an earlier run saw them go, and did not say so
        return seen.holds_lifted or not is_another_slice(seen.slice, memory.slice)
    # No job will look at the days that a window has left, so their rows can't hold up every later recovery.
    awaited = any(not is_moved_window(seen.slice, then) for then in slices_in(others.lazy()))
    return not awaited and memory.told.filter(could_see(seen, memory.told)).height > 0


def _ordered(told: pl.DataFrame) -> pl.DataFrame:
    return told.with_columns(pl.col(SLICE_COLUMNS).fill_null("")).sort("digest", *SLICE_COLUMNS)
