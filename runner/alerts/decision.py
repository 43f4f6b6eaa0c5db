"""Whether a topic should hear about something now, and what it will then have been told.

told 4, 5    failing 4, 5, 9    ->  a failure, about 9
told 4, 5    failing 5          ->  nothing until a reminder is due; 4 is forgotten, so that a relapse is news
told 4, 5    none failing       ->  a recovery, unless 4 or 5 is only out of this run's view
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum

import polars as pl

from runner.identity.keys import narrowed_keys
from runner.model.coverage import COVERAGE_COLUMNS, Coverage
from runner.model.enums import AlertKind
from runner.model.frames import empty_frame
from runner.model.meta import Meta
from runner.model.moments import MOMENT
from runner.model.rows import KEY_FORMAT, KeySource, RowIdentity, ValueKind
from runner.triage.coverage import (
    coverage_columns,
    coverages_in,
    forgives,
    found_in,
    has_other_conditions,
    has_same_sql,
    is_another_tenant,
    is_as_long,
    is_other_data,
    other_inputs,
    sees_all_of,
)
from runner.triage.gaps import is_wider

SEEN_ROW = pl.Schema({"row_key": pl.String(), "copies": pl.Int64(), "gaps": pl.String()})
TOLD_ROW = pl.Schema(
    {
        **SEEN_ROW,
        **dict.fromkeys((*COVERAGE_COLUMNS, "record_time"), pl.String()),
        "accepted_at": MOMENT,  # set if the row was accepted, and is new again because it got worse
        "held_since": MOMENT,  # since when no run has seen it, although it may still be bad
        # Each row has its own, as jobs that look at other data share the memory.
        "last_told": MOMENT,
        "urgency": pl.String(),
    }
)
# The key of what has no rows to tell apart: a problem, or a test that is judged by its status.
NO_KEY = RowIdentity((), KeySource.COUNT)
# The `row_key` of dbt's count, which is told in place of rows that were not loaded.
COUNT_KEY = hashlib.blake2b(b"count", digest_size=12).hexdigest()
IS_COUNT = pl.col("row_key") == COUNT_KEY
_NO_COPIES = pl.lit(0, pl.Int64).alias("copies")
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
    # The test fails and its rows were not loaded. With `counts_rows`, dbt's count is the number of those rows.
    by_status: bool = False
    counts_rows: bool = False
    # It is about whether a test works, so an edit of the SQL or another window of time can end it.
    is_fault: bool = False
    # For a clear result: the told keys that are now accepted or excepted, with their copies `now`. None if none fail.
    forgiven: pl.DataFrame | None = None
    # For a run that may tell the topic nothing: each `row_key` that is proved to be gone, and the copies to `keep`.
    only_forgets: pl.DataFrame | None = None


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
    if seen.only_forgets is not None:
        return Decision(None, seen.rows["row_key"], None, memory and _without(seen.only_forgets, seen, memory))
    if memory and seen.identity == NO_KEY and has_row_keys(memory):  # the rows that stay need their key
        seen = replace(seen, identity=memory.identity, key_kinds=memory.key_kinds)
    current = pl.concat([empty_frame(TOLD_ROW), seen.rows], how="diagonal")
    current = current.with_columns(
        **coverage_columns(seen.coverage), last_told=pl.lit(now, MOMENT), urgency=pl.lit(seen.urgency.value)
    ).select(TOLD_ROW.names())
    told = Memory(
        current, now, now, seen.urgency, seen.coverage, seen.label, seen.identity, seen.key_kinds, seen.seen_by
    )
    if memory is None or memory.urgency is Urgency.CLEAR:
        if seen.urgency is Urgency.CLEAR:
            return Decision(None, current["row_key"], None, None)
        if seen.waits and not current["copies"].sum():
            return Decision(None, current["row_key"], None, replace(told, waiting=True))
        return Decision(AlertKind.FAILURE, current["row_key"], told, None)

    heard, untold = _heard(seen, current, memory)
    unseen = _unseen(seen, current, memory, now)
    # A row that has moved is remembered until the topic has heard so, or it would later pass for fixed.
    moved = moved_rows(seen, memory)
    remaining = _ordered(pl.concat([heard, unseen, moved]))
    if seen.urgency is not Urgency.CLEAR and not remaining.height:  # see `_forgiven`
        remaining = _ordered(memory.told.filter(is_accounted_for(seen, memory)).with_columns(_NO_COPIES))
    # Rows that stopped failing are forgotten even if nothing is sent, so that a relapse is news.
    unsent = memory if remaining.equals(_ordered(memory.told)) else replace(memory, told=remaining)
    if seen.urgency is Urgency.CLEAR:
        rest = replace(memory, told=unseen) if unseen.height else None
        if not seen.announces_recovery or memory.waiting:
            return Decision(None, untold, None, rest and unsent)
        if _has_recovered(seen, memory, unseen):
            if (forgiven := _forgiven(seen, memory)).height:
                unsent = replace(memory, told=_ordered(pl.concat([remaining, forgiven])))
            return Decision(AlertKind.RECOVERY, untold, rest, unsent)
        # Rows that were out of view for too long are dropped from the memory, and no message is sent.
        return Decision(None, untold, None, None if not remaining.height and not _settled(seen, memory) else unsent)

    if (seen.coverage, seen.identity) != (memory.coverage, memory.identity):
        unsent = replace(unsent, coverage=seen.coverage, identity=seen.identity, key_kinds=seen.key_kinds)
    urgencies = set(heard["urgency"].unique()) or {memory.urgency.value}
    worse = seen.urgency is Urgency.FAILING and Urgency.FAILING.value not in urgencies
    last_told: datetime = heard.select(pl.min("last_told")).item() or memory.last_told
    wait = remind_after or (_LONGEST_WAIT if memory.waiting else None)
    due = seen.reminds and wait is not None and now - last_told >= wait * _REMINDER_SHARE
    due |= moved.height > 0 and not seen.in_doubt
    if not len(untold) and not worse and not due:
        unsent = unsent if seen.urgency is memory.urgency else replace(unsent, urgency=seen.urgency)
        return Decision(None, untold, None, unsent)
    was_failing = memory.told["held_since"].has_nulls() or heard.height or seen.waits
    kind = AlertKind.FAILURE if len(untold) or worse else AlertKind.REMINDER
    told = replace(told, told=pl.concat([current, unseen]), first_told=memory.first_told if was_failing else now)
    return Decision(kind, untold, told, unsent)


def has_row_keys(memory: Memory) -> bool:
    """Whether the topic was told of rows, and not only of dbt's count."""
    return bool(memory.told.select(_is_row(memory).any()).item())


def is_accounted_for(seen: Observation, memory: Memory) -> pl.Expr:
    """Which told rows this run either found, or showed to be gone."""
    now = seen.coverage
    if seen.holds_lifted:
        return _told_where(memory, lambda identity, then: not is_other_data(identity, now, then))
    same = _is_same_failure(seen, memory)
    if seen.is_fault:
        return same & (not seen.in_doubt)
    if seen.by_status and seen.urgency is not Urgency.CLEAR:
        # A lower count shows that rows were fixed and not which, so any of them may be a relapse from now on.
        has_fewer = seen.rows["copies"].sum() < _rows_in_count(seen, memory)["copies"].sum()
        return ((same & ~_is_row(memory)) | (_is_counted(seen, memory) & has_fewer)) & (not seen.in_doubt)
    # What can't be looked up is ended only by a run on all of the same data.
    is_ended = _told_where(memory, lambda _, then: not is_other_data(NO_KEY, now, then) and is_as_long(now, then))
    is_resolved = ~pl.col("row_key").is_in(seen.unresolved.implode())
    return same & pl.when(IS_COUNT | seen.by_status).then(is_ended & (not seen.in_doubt)).otherwise(is_resolved)


def moved_rows(seen: Observation, memory: Memory) -> pl.DataFrame:
    """The told rows that are now another topic's."""
    if seen.moved.is_empty():
        return memory.told.clear()
    return memory.told.filter(is_accounted_for(seen, memory), pl.col("row_key").is_in(seen.moved.implode()))


def _is_same_failure(seen: Observation, memory: Memory) -> pl.Expr:
    """Which told rows are the same failure as a row of this run that has their key."""
    if seen.is_fault:
        return _told_where(memory, lambda _, then: not _is_another_job(seen.coverage, then))
    return _told_where(memory, lambda identity, then: forgives(identity, seen.coverage, then))


def _is_another_job(now: Coverage, then: Coverage) -> bool:
    """Whether vars chose other tables or other rows. A var that only moves a window of time does not."""
    return is_another_tenant(now, then) or (has_other_conditions(now, then) and bool(other_inputs(now, then)))


def _told_where(memory: Memory, holds: Callable[[RowIdentity, Coverage], bool]) -> pl.Expr:
    """The told rows whose key and coverage pass. A count has no key, whatever the rows beside it have."""
    coverages = coverages_in(memory.told.lazy())
    counts = found_in(coverages, lambda then: holds(NO_KEY, then))
    return pl.when(IS_COUNT).then(counts).otherwise(found_in(coverages, lambda then: holds(memory.identity, then)))


def _is_row(memory: Memory) -> pl.Expr:
    has_digests = bool(memory.identity.columns) and memory.identity.key_format < KEY_FORMAT
    return ~IS_COUNT if has_digests else pl.col("row_key").str.starts_with("{")


def _is_counted(seen: Observation, memory: Memory) -> pl.Expr:
    """Which told rows are in this run's count, if they still fail."""
    now = seen.coverage
    in_view = _told_where(memory, lambda _, then: sees_all_of(now, then))
    same_sql = _told_where(memory, lambda _, then: has_same_sql(now, then) and not is_another_tenant(now, then))
    return _is_row(memory) & (pl.col("copies") > 0) & (in_view | (same_sql & pl.col("held_since").is_null()))


def _rows_in_count(seen: Observation, memory: Memory) -> pl.DataFrame:
    """The told rows as one told count, in dbt's unit. Empty if there are none, or if dbt counts something else."""
    rows = memory.told.filter(_is_counted(seen, memory) & seen.counts_rows).sort("copies", descending=True)
    rows, identity = rows.unique("row_key", keep="first"), memory.identity
    count = pl.len() if identity.weighted else pl.sum("copies")
    if identity.value_columns:
        keys = pl.when(pl.col("row_key").str.starts_with("{")).then("row_key")
        count = narrowed_keys(keys, identity.value_columns).n_unique()
    whole = rows.group_by(pl.lit(COUNT_KEY).alias("row_key")).agg(
        count.cast(pl.Int64).alias("copies"), pl.min("last_told"), pl.first("urgency")
    )
    return pl.concat([empty_frame(TOLD_ROW), whole.head(rows.height)], how="diagonal")


def _heard(seen: Observation, current: pl.DataFrame, memory: Memory) -> tuple[pl.DataFrame, pl.Series]:
    """The told rows that still fail, and the keys of the rows that are new to the topic or have got worse."""
    told = memory.told.filter(_is_same_failure(seen, memory))
    if seen.by_status and not told.select(IS_COUNT.any()).item():
        told = pl.concat([told, _rows_in_count(seen, memory)])
    before = told.group_by("row_key").agg(
        told_at=pl.max("last_told"),
        told_as_failure=(pl.col("urgency") == Urgency.FAILING.value).any(),
        had=pl.max("copies"),
        told_gaps=pl.last("gaps"),
        told_time=pl.max("record_time"),
        outgrown=pl.max("accepted_at"),
        was_unseen=pl.col("held_since").null_count() == 0,
    )
    both = current.join(before, on="row_key", how="left").with_columns(told_gaps=pl.coalesce("told_gaps", "gaps"))
    # It was accepted since the topic heard of it, or it was out of view and has been written since.
    is_new_again = pl.col("accepted_at").is_not_null() & pl.col("accepted_at").ne_missing(pl.col("outgrown"))
    is_new_again |= (pl.col("was_unseen") & (pl.col("record_time") != pl.col("told_time"))).fill_null(False)
    worse = is_new_again | (pl.col("copies") > pl.col("had").fill_null(0))
    if both["gaps"].null_count() < both.height:
        worse |= is_wider(both["gaps"], both["told_gaps"], seen.meta)
    # A row without copies is never news. It only marks the data on which a fault was seen.
    heard = both.filter(pl.col("had").is_not_null() | (pl.col("copies") == 0), ~is_new_again).with_columns(
        copies=pl.min_horizontal("copies", "had"),
        gaps="told_gaps",
        record_time=pl.coalesce("record_time", "told_time"),
        last_told=pl.col("told_at").fill_null(pl.lit(memory.last_told, MOMENT)),
        urgency=pl.when(pl.col("told_as_failure").fill_null(memory.urgency is Urgency.FAILING))
        .then("urgency")
        .otherwise(pl.lit(Urgency.WARNING.value)),
    )
    return heard.select(TOLD_ROW.names()), both.filter(worse)["row_key"]


def _unseen(seen: Observation, current: pl.DataFrame, memory: Memory, now: datetime) -> pl.DataFrame:
    """The told rows that may still be bad, and that none of this run's rows stands for."""
    replaced = _is_same_failure(seen, memory) & (pl.col("failing") >= pl.col("copies")).fill_null(False)
    return (
        memory.told.filter(~is_accounted_for(seen, memory))
        .join(current.select("row_key", failing="copies"), on="row_key", how="left")
        .filter(~replaced)
        .with_columns(pl.col("held_since").fill_null(pl.lit(now, MOMENT)))
        .filter(pl.col("held_since") > pl.lit(now - _UNSEEN_ROWS_KEPT_FOR, MOMENT))
        .drop("failing")
    )


def _forgiven(seen: Observation, memory: Memory) -> pl.DataFrame:
    """What a late recovery needs to tell forgiven rows from fixed ones. With no copies, they hide no relapse."""
    if seen.forgiven is None:
        return memory.told.clear()
    told = memory.told.filter(is_accounted_for(seen, memory)).join(seen.forgiven, on="row_key", how="left")
    still = told.filter((pl.col("now") >= pl.col("copies")) | IS_COUNT)
    return still.with_columns(_NO_COPIES).drop("now")


def _without(gone: pl.DataFrame, seen: Observation, memory: Memory) -> Memory:
    """The memory less the copies that are gone. A run that can't make the told keys finds none, and proves nothing."""
    key = memory.identity
    if not set(key.columns) <= set(seen.key_kinds) or (key.hashed and key.secret_id != seen.identity.secret_id):
        return memory
    keep = pl.when(_is_same_failure(seen, memory) & _is_row(memory)).then("keep")
    told = memory.told.join(gone, on="row_key", how="left", maintain_order="left").with_columns(keep=keep)
    told = told.filter(pl.col("keep").ne_missing(0)).with_columns(copies=pl.min_horizontal("copies", "keep"))
    return memory if told.drop("keep").equals(memory.told) else replace(memory, told=told.drop("keep"))


def _settled(seen: Observation, memory: Memory) -> bool:
    """Whether any told row is proved to be gone, by this run or by an earlier one that sent no message."""
    return not memory.told.height or memory.told.filter(is_accounted_for(seen, memory)).height > 0


def _has_recovered(seen: Observation, memory: Memory, unseen: pl.DataFrame) -> bool:
    """Whether to send a recovery. None is sent while told rows that only another job looks at may still fail."""
    now = seen.coverage
    if seen.in_doubt or not _settled(seen, memory):
        return False
    if not memory.told.height:
        return seen.is_fault or seen.holds_lifted or not is_other_data(memory.identity, now, memory.coverage)
    # No job will look at the days that a window has left, so their rows can't hold up every later recovery.
    return not any(
        is_another_tenant(now, then) or has_other_conditions(now, then) or not is_as_long(now, then)
        for then in coverages_in(unseen.lazy())
    )


def _ordered(told: pl.DataFrame) -> pl.DataFrame:
    return told.with_columns(pl.col(COVERAGE_COLUMNS).fill_null("")).sort("row_key", *COVERAGE_COLUMNS)
