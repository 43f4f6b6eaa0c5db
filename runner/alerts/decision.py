"""Whether a topic should hear about something now, and what it will then have been told.

told 4, 5    failing 4, 5, 9    ->  a failure, about 9
told 4, 5    failing 5          ->  nothing until a reminder is due; 4 is forgotten, so that a relapse is news
told 4, 5    none failing       ->  a recovery, unless 4 or 5 is only out of this run's view
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum

import polars as pl

from runner.model.coverage import COVERAGE_COLUMNS, Coverage
from runner.model.enums import AlertKind
from runner.model.frames import empty_frame
from runner.model.meta import Meta
from runner.model.moments import MOMENT
from runner.model.rows import KeySource, RowIdentity, ValueKind
from runner.triage.coverage import (
    coverage_columns,
    coverages_in,
    forgives,
    found_in,
    has_other_conditions,
    is_another_tenant,
    is_as_long,
    is_other_data,
)
from runner.triage.gaps import is_wider

SEEN_ROW = pl.Schema({"row_key": pl.String(), "copies": pl.Int64(), "gaps": pl.String()})
TOLD_ROW = pl.Schema(
    {
        **SEEN_ROW,
        **dict.fromkeys((*COVERAGE_COLUMNS, "record_time"), pl.String()),
        "accepted_at": MOMENT,  # set if the row was accepted, and is new again because it got worse
        "held_since": MOMENT,  # since when no run has seen it, although it may still be bad
    }
)
# The key of what has no rows to tell apart: a problem, or a test that is judged by its status.
NO_KEY = RowIdentity((), KeySource.COUNT)
# A daily job that starts a little early must not skip a day.
_REMINDER_SHARE = 0.9
# Longer than a month, for monthly jobs. A job with a new window every day would otherwise remember rows for ever.
_UNSEEN_ROWS_KEPT_FOR = timedelta(days=40)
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
    coverage: Coverage
    label: str = ""
    identity: RowIdentity = NO_KEY
    key_kinds: Mapping[str, ValueKind] = field(default_factory=dict)
    # For a problem, the test, model or topic that a run must include to see whether it is gone.
    seen_by: str | None = None
    # Nothing has been sent yet (see `Observation.waits`). The two times are then those of its first sighting.
    waiting: bool = False


@dataclass(frozen=True)
class Observation:
    """What a run saw of one test or problem."""

    urgency: Urgency
    rows: pl.DataFrame  # SEEN_ROW, and any other columns of TOLD_ROW. Empty when clear.
    coverage: Coverage = field(default_factory=Coverage)
    # The keys that were told and do not fail, but are not proved to be fixed.
    unresolved: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # The keys that were told and still fail, and are now another topic's.
    moved: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    reminds: bool = True
    # Its table is empty, half loaded or sampled, so that a clear result is no recovery yet.
    in_doubt: bool = False
    holds_lifted: bool = False
    announces_recovery: bool = True
    # For a test that can't be checked: unless rows are surely new, it is told only once it has lasted `remind_after`.
    waits: bool = False
    label: str = ""
    identity: RowIdentity = NO_KEY
    key_kinds: Mapping[str, ValueKind] = field(default_factory=dict)
    seen_by: str | None = None
    meta: Meta = field(default_factory=Meta)


@dataclass(frozen=True)
class Decision:
    """What to send, if anything, and the memory to store if the sending works and if it does not.

    A memory that needs no change is the same object that was passed in. None deletes it.
    """

    kind: AlertKind | None
    untold: pl.Series  # keys
    if_sent: Memory | None
    if_not_sent: Memory | None


def digests(texts: pl.Series) -> pl.Series:
    """A short hash of each text, as a key. It is a Python loop, as Polars' own hash changes between releases."""
    hashes = [hashlib.blake2b(text, digest_size=12).hexdigest() for text in texts.cast(pl.Binary)]
    return pl.Series("row_key", hashes, pl.String)


def decide(seen: Observation, memory: Memory | None, now: datetime, remind_after: timedelta | None) -> Decision:
    """New rows are told at once, old ones when a reminder is due, and their end once. In doubt, it sends."""
    current = pl.concat([empty_frame(TOLD_ROW), seen.rows], how="diagonal")
    current = current.with_columns(**coverage_columns(seen.coverage)).select(TOLD_ROW.names())
    told = Memory(
        current, now, now, seen.urgency, seen.coverage, seen.label, seen.identity, seen.key_kinds, seen.seen_by
    )
    if memory is None or memory.urgency is Urgency.CLEAR:
        if seen.urgency is Urgency.CLEAR:
            return Decision(None, current["row_key"], None, None)
        if seen.waits and not current.height:
            return Decision(None, current["row_key"], None, replace(told, waiting=True))
        return Decision(AlertKind.FAILURE, current["row_key"], told, None)

    heard, untold = _heard(seen, current, memory)
    unseen = _unseen(seen, current, memory, now)
    # A row that has moved is remembered until the topic has heard so, or it would later pass for fixed.
    moved = moved_rows(seen, memory)
    remaining = _ordered(pl.concat([heard, unseen, moved]))
    # Rows that stopped failing are forgotten even if nothing is sent, so that a relapse is news.
    unsent = memory if remaining.equals(_ordered(memory.told)) else replace(memory, told=remaining)
    if seen.urgency is Urgency.CLEAR:
        if not seen.announces_recovery or memory.waiting:
            return Decision(None, untold, None, None)
        if _has_recovered(seen, memory, unseen):
            return Decision(AlertKind.RECOVERY, untold, replace(memory, told=unseen) if unseen.height else None, unsent)
        # Rows that were out of view for too long are dropped from the memory, and no message is sent.
        return Decision(None, untold, None, None if not remaining.height and not _settled(seen, memory) else unsent)

    if (seen.coverage, seen.identity) != (memory.coverage, memory.identity):
        unsent = replace(unsent, coverage=seen.coverage, identity=seen.identity, key_kinds=seen.key_kinds)
    worse = memory.urgency is Urgency.WARNING and seen.urgency is Urgency.FAILING
    wait = remind_after or (_LONGEST_WAIT if memory.waiting else None)
    due = seen.reminds and wait is not None and now - memory.last_told >= wait * _REMINDER_SHARE
    due |= moved.height > 0 and not seen.in_doubt
    if not len(untold) and not worse and not due:
        unsent = unsent if seen.urgency is memory.urgency else replace(unsent, urgency=seen.urgency)
        return Decision(None, untold, None, unsent)
    was_failing = memory.told["held_since"].has_nulls() or heard.height or seen.waits
    kind = AlertKind.FAILURE if len(untold) or worse else AlertKind.REMINDER
    told = replace(told, told=pl.concat([current, unseen]), first_told=memory.first_told if was_failing else now)
    return Decision(kind, untold, told, unsent)


def is_accounted_for(seen: Observation, memory: Memory) -> pl.Expr:
    """Which told rows this run either found, or showed to be gone."""
    identity, now = memory.identity, seen.coverage
    if seen.holds_lifted:
        return found_in(coverages_in(memory.told.lazy()), lambda then: not is_other_data(identity, now, then))
    return _is_same_failure(seen, memory) & ~pl.col("row_key").is_in(seen.unresolved.implode())


def moved_rows(seen: Observation, memory: Memory) -> pl.DataFrame:
    """The told rows that are now another topic's."""
    if seen.moved.is_empty():
        return memory.told.clear()
    return memory.told.filter(is_accounted_for(seen, memory), pl.col("row_key").is_in(seen.moved.implode()))


def _is_same_failure(seen: Observation, memory: Memory) -> pl.Expr:
    """Which told rows are the same failure as a row of this run that has their key."""
    return found_in(coverages_in(memory.told.lazy()), lambda then: forgives(memory.identity, seen.coverage, then))


def _heard(seen: Observation, current: pl.DataFrame, memory: Memory) -> tuple[pl.DataFrame, pl.Series]:
    """The told rows that still fail, and the keys of the rows that are new to the topic or have got worse."""
    before = (
        memory.told.filter(_is_same_failure(seen, memory))
        .group_by("row_key")
        .agg(
            had=pl.max("copies"),
            told_gaps=pl.last("gaps"),
            told_time=pl.max("record_time"),
            outgrown=pl.max("accepted_at"),
            was_unseen=pl.col("held_since").null_count() == 0,
        )
    )
    both = current.join(before, on="row_key", how="left").with_columns(told_gaps=pl.coalesce("told_gaps", "gaps"))
    # It was accepted since the topic heard of it, or it was out of view and has been written since.
    is_new_again = pl.col("accepted_at").is_not_null() & pl.col("accepted_at").ne_missing(pl.col("outgrown"))
    is_new_again |= (pl.col("was_unseen") & (pl.col("record_time") != pl.col("told_time"))).fill_null(False)
    worse = is_new_again | (pl.col("copies") > pl.col("had").fill_null(0))
    if both["gaps"].null_count() < both.height:
        worse |= is_wider(both["gaps"], both["told_gaps"], seen.meta)
    heard = both.filter(pl.col("had").is_not_null(), ~is_new_again).with_columns(
        copies=pl.min_horizontal("copies", "had"), gaps="told_gaps", record_time=pl.coalesce("record_time", "told_time")
    )
    return heard.select(TOLD_ROW.names()), both.filter(worse)["row_key"]


def _unseen(seen: Observation, current: pl.DataFrame, memory: Memory, now: datetime) -> pl.DataFrame:
    """The told rows that may still be bad, and that none of this run's rows stands for."""
    replaced = _is_same_failure(seen, memory) & (pl.col("failing").fill_null(0) >= pl.col("copies"))
    return (
        memory.told.filter(~is_accounted_for(seen, memory))
        .join(current.select("row_key", failing="copies"), on="row_key", how="left")
        .filter(~replaced)
        .with_columns(pl.col("held_since").fill_null(pl.lit(now, MOMENT)))
        .filter(pl.col("held_since") > pl.lit(now - _UNSEEN_ROWS_KEPT_FOR, MOMENT))
        .drop("failing")
    )


def _settled(seen: Observation, memory: Memory) -> bool:
    """Whether any told row is proved to be gone, by this run or by an earlier one that sent no message."""
    return not memory.told.height or memory.told.filter(is_accounted_for(seen, memory)).height > 0


def _has_recovered(seen: Observation, memory: Memory, unseen: pl.DataFrame) -> bool:
    """Whether to send a recovery. None is sent while told rows that only another job looks at may still fail."""
    now = seen.coverage
    if seen.in_doubt or not _settled(seen, memory):
        return False
    if not memory.told.height:
        return seen.holds_lifted or not is_other_data(memory.identity, now, memory.coverage)
    # No job will look at the days that a window has left, so their rows can't hold up every later recovery.
    return not any(
        is_another_tenant(now, then) or has_other_conditions(now, then) or not is_as_long(now, then)
        for then in coverages_in(unseen.lazy())
    )


def _ordered(told: pl.DataFrame) -> pl.DataFrame:
    return told.with_columns(pl.col(COVERAGE_COLUMNS).fill_null("")).sort("row_key", *COVERAGE_COLUMNS)
