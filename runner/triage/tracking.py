"""Works out what to remember of a test for its next run, and tightens the limit of a measure that has got better.

accepted gap 990    gaps of 7 days: 3, 1, 1, 2, 1, 1, 1, 1    ->    the limit becomes 6
"""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

import polars as pl

from runner.model.findings import Finding, notice
from runner.model.frames import empty_frame
from runner.model.tracking import ROW_ID, TRACKED_ROW, Absence, Tracking
from runner.text.phrases import plural
from runner.triage.absence import ASK_EVERY, GONE, shrunk_tables
from runner.triage.coverage import rule_of
from runner.triage.evidence import Evidence, LookUps, RunContext
from runner.triage.known_rows import IS_KNOWN, IS_NEW
from runner.triage.matching import Match, may_shrink
from runner.triage.rekey import last_day_without_guarantee

_NARROW_FOR = timedelta(days=7)
_ABSENCE = pl.col("absence")
_STREAK = ("narrow_since", "widest")


def next_tracking(
    match: Match,
    absent: pl.DataFrame | None,
    streaks: pl.DataFrame | None,
    found: LookUps,
    evidence: Evidence,
    run: RunContext,
) -> Tracking | None:
    """None if there is nothing to remember. `absent` is from `explain_absence`, and `streaks` from `tighten`."""
    before, now = evidence.tracking, evidence.outcome.coverage
    parts = [] if absent is None else [absent.filter(~_ABSENCE.is_in((*GONE, Absence.NOT_IN_RUN.value)))]
    if match.known is not None and (before.rows.height or match.rows.times is not None):
        parts.append(_still_failing(match, match.known, evidence, run))
    rows = empty_frame(TRACKED_ROW)
    if parts:
        rows = pl.concat([rows, *parts], how="diagonal").select(TRACKED_ROW.names()).unique(ROW_ID, keep="first")
    if match.known is not None and before.rows.height:
        # A measure of another window or filter goes on with the streak that it had.
        kept = before.rows.drop_nulls("narrow_since").join(match.marks, on=ROW_ID, how="anti").select(*ROW_ID, *_STREAK)
        kept = kept.join(match.key.snapshot.rows.select(ROW_ID).collect(), on=ROW_ID) if match.key.snapshot else kept
        streaks = kept if streaks is None else pl.concat([kept, streaks])
    if streaks is not None:
        rows = rows.drop(_STREAK).join(streaks, on=ROW_ID, how="full", coalesce=True).select(TRACKED_ROW.names())
    if not (rows.height or match.key.snapshot or match.marks.select(IS_NEW.any()).item()):
        return None
    # A run that left the known rows alone says nothing of when they last failed.
    coverage = now if may_shrink(match, evidence) or match.key.snapshot is None else None
    last = before.coverage
    is_same = (coverage and (coverage.sql_hash, coverage.window)) == (last and (last.sql_hash, last.window))
    # A pinned snapshot can't be given an end, so it is kept here. It must not move on with each run.
    ends = last_day_without_guarantee(evidence, run) if match.gave_an_end else before.ends
    # A table that is half loaded is counted again by the next run, and not only the next day.
    is_loading = rows["absence"].eq(Absence.TABLE_SHRANK.value).any() or shrunk_tables(before.table_rows, found)
    counted_on = before.counted_on if found.table_rows is None else run.now.date()
    return Tracking(
        rows.sort(ROW_ID),
        last if is_same else coverage,
        before.seen_at if is_same else run.now,
        before.table_rows if found.table_rows is None else found.table_rows,
        None if is_loading else counted_on,
        None if match.may_revise else ends,
    )


def is_unchanged(before: Tracking, after: Tracking) -> bool:
    no_rows = pl.DataFrame()
    return before.rows.equals(after.rows) and vars(replace(before, rows=no_rows)) == vars(replace(after, rows=no_rows))


def returned_notice(match: Match, evidence: Evidence) -> list[Finding]:
    """Says that rows which were held while a table looked unloaded fail again."""
    held = evidence.tracking.rows.filter(_ABSENCE == Absence.TABLE_SHRANK.value)
    if not held.height or not (back := held.join(match.marks.filter(IS_KNOWN), on=ROW_ID, how="semi")).height:
        return []
    message = (
        f"{evidence.outcome.test.name}: {plural(back.height, 'known row')} back, after being held since "
        f"{back.select(pl.col('held_since').min()).item():%Y-%m-%d} while a table looked empty or half loaded. "
        "If they had been fixed, this is a relapse: revoke them."
    )
    return [notice("returned_from_hold", message)]


def tighten(
    match: Match, found: LookUps, evidence: Evidence, run: RunContext
) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
    """For a measure: each known row's streak of narrow gaps, and the new `gaps` of those with a long one."""
    distances, known = match.rows.distances, match.known
    if known is None or not any(distances) or not match.key.identity.measured:
        return None, None
    before = evidence.tracking.rows.select(*ROW_ID, *_STREAK)
    seen = match.marks.filter(pl.col("position").is_not_null()).unique(ROW_ID).select(*ROW_ID, "gaps")
    if not may_shrink(match, evidence) or shrunk_tables(evidence.tracking.table_rows, found):
        return before.join(seen, on=ROW_ID, how="semi").drop_nulls("narrow_since"), None
    blank = ",".join("" for _ in distances)
    texts = ("gaps", "limit", *_STREAK)
    each = (
        seen.join(known.select(*ROW_ID, limit="gaps").collect(), on=ROW_ID)
        .join(before, on=ROW_ID, how="left")
        .with_columns(pl.col(texts).fill_null(blank).str.split(","), is_distance=pl.lit(list(distances)))
        .filter(pl.all_horizontal(pl.col(texts).list.len() == len(distances)))
        .explode(*texts, "is_distance")
    )
    gap, limit, widest = (pl.col(name).cast(pl.Float64, strict=False) for name in ("gaps", "limit", "widest"))
    is_narrow = (pl.col("is_distance") & (gap < limit / 2)).fill_null(False)
    each = each.with_columns(
        since=pl.when(is_narrow).then(pl.col("narrow_since").str.to_date("%F", strict=False).fill_null(run.as_of)),
        most=pl.max_horizontal(gap, widest),
    ).with_columns(is_due=(pl.col("since") <= run.as_of - _NARROW_FOR).fill_null(False))
    goes_on = pl.col("since").is_not_null() & ~pl.col("is_due")
    rows = each.group_by(ROW_ID).agg(
        is_due=pl.col("is_due").any(),
        goes_on=goes_on.any(),
        gaps=pl.when("is_due").then((pl.col("most") * 2).cast(pl.String)).otherwise("limit").str.join(","),
        **{
            name: pl.when(goes_on).then(pl.col(column).cast(pl.String)).otherwise(pl.lit("")).str.join(",")
            for name, column in zip(_STREAK, ("since", "most"), strict=True)
        },
    )
    tightened = rows.filter("is_due").select(*ROW_ID, "gaps")
    return rows.filter("goes_on").select(*ROW_ID, *_STREAK), tightened if tightened.height else None


def _still_failing(match: Match, known: pl.LazyFrame, evidence: Evidence, run: RunContext) -> pl.DataFrame:
    """The failing known rows that need an entry: their time has changed, or a recent run found them out of view."""
    now, marks = evidence.outcome.coverage, match.marks.filter(pl.col("position").is_not_null())
    accepted = known.select("record_time").collect().to_series().gather(marks["position"])
    marks = marks.with_columns(accepted_time=accepted)
    if not evidence.tracking.rows.height:
        marks = marks.filter(pl.col("record_time").ne_missing(pl.col("accepted_time")))
    rows = (
        marks.group_by(ROW_ID)
        .agg(time=pl.max("record_time"), accepted_time=pl.first("accepted_time"), is_new=IS_NEW.any())
        .join(evidence.tracking.rows, on=ROW_ID, how="left")
    )
    askers = [now.sql_hash, rule_of(now) or now.sql_hash]
    still_asked = (pl.col("asked_at") > run.now - ASK_EVERY) & ~pl.col("asked_by").str.contains_any(askers)
    # A run without a window does not see the record's time, so it can't say that the window has the record again.
    outside = (_ABSENCE == Absence.OUTSIDE_WINDOW.value) & (pl.col("time").is_null() | pl.col("is_new"))
    stays = (outside | ((_ABSENCE == Absence.OTHER_SQL.value) & pl.col("is_new"))).fill_null(False)
    rows = rows.select(
        *ROW_ID,
        "accepted_time",
        pl.when(stays).then(pl.col("absence", "held_since")),
        pl.when(still_asked).then(pl.col("asked_at", "asked_by")),
        record_time=pl.when(stays).then("record_time").otherwise(pl.coalesce("time", "record_time")),
    )
    has_other_time = pl.col("record_time").is_not_null() & pl.col("record_time").ne_missing(pl.col("accepted_time"))
    return rows.filter(_ABSENCE.is_not_null() | pl.col("asked_at").is_not_null() | has_other_time).drop("accepted_time")
