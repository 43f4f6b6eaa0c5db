"""Decides whether a row that no longer fails is fixed. It is one rule for known rows and for those in an alert.

A record is asked about: today's SQL runs for its key, without its windows of time, and without any `where` or var
condition that it did not have when the record last failed.

    it comes back with the time that it had     out of view: kept
    it does not, or has another time            fixed, unless a table is empty or has shrunk: then held for `hold_for`
    it is a duplicate, and has more copies      dropped, and not called fixed, unless its latest is surely out of view
    it can't be asked about                     fixed under the same SQL, and otherwise held

A measure is fixed when a window passes that overlaps its own and is as long.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from runner.identity.keys import narrowed_keys, stored_keys
from runner.model.coverage import Coverage, Filters
from runner.model.findings import Finding, notice
from runner.model.frames import whole
from runner.model.meta import ShrinkPolicy
from runner.model.moments import MOMENT
from runner.model.rows import FailingRows, Guarantee, RowIdentity, ValueKind
from runner.model.tracking import ROW_ID, Absence
from runner.text.phrases import listed, plural
from runner.triage.coverage import (
    belongs_to_window,
    condition_hashes,
    coverages_in,
    dormant_among,
    forgives,
    found_in,
    has_same_rule,
    has_same_sql,
    is_as_long,
    is_other_data,
    rule_of,
    sees_all_of,
    windows_overlap,
)
from runner.triage.evidence import LOWERED, Alerted, Evidence, LookUps, RunContext
from runner.triage.known_rows import HAS_OLD_KEY, IS_EXCEPTED, describe_rows, is_another_time, is_hash, is_of_copies
from runner.triage.matching import Match, may_shrink
from runner.triage.watched import were_mended

ASK_EVERY = timedelta(days=1)
OUT_OF_VIEW = (Absence.OUTSIDE_WINDOW.value, Absence.FILTERED_OUT.value)
GONE = (Absence.FIXED.value, Absence.MAYBE_TOO_OLD.value)
IS_ACCEPTED = pl.col("accepted_at").is_not_null()
_ABSENCE = pl.col("absence")
_RECORD_DAYS = pl.col("record_time").str.extract_all(r"\d{4}-\d\d-\d\d")
_LAST_FAILED = ("sql_hash", "slice_window")
_COLUMNS = (*ROW_ID, "had", "keep", "can_ask", "watched", "record_time", *_LAST_FAILED)


@dataclass(frozen=True)
class AbsentRows:
    """The known and alerted rows of which fewer copies fail than before."""

    # `had` copies failed before, and `keep` fail now. `can_ask` is false where the key names no record that could be
    # looked up. The other columns are as of when the row last failed. An alerted row has no `accepted_at`.
    rows: pl.DataFrame
    identity: RowIdentity
    key_kinds: Mapping[str, ValueKind]


def lifts_holds(evidence: Evidence, run: RunContext) -> bool:
    """Whether someone has said that absent rows are fixed, whatever it looks like."""
    return run.force_shrink or evidence.outcome.test.meta.shrink is ShrinkPolicy.ALWAYS


def find_absent(match: Match, alerted: Alerted, evidence: Evidence, run: RunContext) -> AbsentRows | None:
    """None if there are none. An excepted row still fails, and is not absent."""
    snapshot, now = match.key.snapshot, evidence.outcome.coverage
    identity, kinds = match.key.identity, match.rows.kinds
    if not match.rows.values.width:
        identity = identity if snapshot or alerted.identity is None else alerted.identity
        kinds = snapshot.header.key_kinds if snapshot else alerted.key_kinds
    parts = _absent_known(match, evidence) if snapshot and may_shrink(match, evidence) else []
    if alerted.rows.height:
        its = alerted.identity or identity
        same = found_in(coverages_in(alerted.rows.lazy()), lambda then: forgives(its, now, then))
        can_ask = pl.col("row_key").str.starts_with("{") & (its.columns == identity.columns)
        failing = match.marks.group_by("row_key").agg(keep=pl.col("copies").sum())
        told = alerted.rows.filter(same).join(failing, on="row_key", how="left")
        told = told.with_columns(pl.col("keep").fill_null(0), had="copies", can_ask=can_ask)
        parts.append(
            told.filter(pl.col("keep") < pl.col("had")).with_columns(
                accepted_at=pl.lit(None, MOMENT), watched=pl.lit(None, pl.String)
            )
        )
    if not any(part.height for part in parts):
        return None
    rows = pl.concat(part.select(_COLUMNS) for part in parts)
    if run.racing:
        rows = rows.filter(~pl.col("accepted_at").is_between(*run.racing).fill_null(False))
    if identity.value_columns and match.marks.height:
        # The records of an excepted value are not fetched, so nothing is known of them.
        record = [name for name in identity.columns if name not in identity.value_columns]
        unfetched = match.rows.values.select(pl.all_horizontal(pl.col(record).is_null())).to_series()
        values = stored_keys(match.rows, identity.value_columns, identity.hashed, evidence.hashing.hasher)
        values = values.filter(unfetched & match.marks.select(IS_EXCEPTED).to_series())
        keys = pl.when(pl.col("row_key").str.starts_with("{")).then("row_key")
        rows = rows.filter(~narrowed_keys(keys, identity.value_columns).is_in(values.implode()))
    return AbsentRows(_as_last_seen(rows, identity, match, evidence), identity, kinds) if rows.height else None


def questions(absent: AbsentRows, evidence: Evidence, run: RunContext) -> dict[frozenset[str], pl.Series]:
    """The keys to look up, by the conditions that stay in the SQL for them."""
    now, asked = evidence.outcome.coverage, defaultdict(list)
    for rows, _, kept in () if lifts_holds(evidence, run) or evidence.outcome.sampled else _groups(absent, now):
        if kept is not None and (due := rows.filter(~_was_asked_today(now, kept, run))).height:
            asked[kept].append(due["row_key"])
    return {kept: pl.concat(keys).unique() for kept, keys in asked.items()}


def still_bad(absent: AbsentRows, found: FailingRows, kept: frozenset[str], evidence: Evidence) -> pl.DataFrame:
    """The records that a look-up found: their `row_key`, `copies` and `record_time`.

    A condition that it left out may be the rule itself, as `amount > var('most')` is. Every record then comes back, so
    one that has been changed to pass that condition does not count.
    """
    rows = describe_rows(found, absent.identity, evidence.hashing)
    if evidence.hashing.hasher is None:  # a time that was hashed without a secret must not be stored
        rows = rows.with_columns(pl.when(~is_hash("record_time")).then("record_time"))
    if found.watched is None or kept == condition_hashes(evidence.outcome.coverage):
        return rows
    accepted = absent.rows.filter(IS_ACCEPTED).unique("row_key").select("row_key", accepted="watched")
    rows = rows.join(accepted, on="row_key", how="left")
    return rows.filter(~were_mended(found.watched, rows["watched"], rows["accepted"]))


def explain_absence(
    absent: AbsentRows, answers: Mapping[frozenset[str], pl.DataFrame], evidence: Evidence, run: RunContext
) -> pl.DataFrame:
    """The rows with their `absence` before any hold, and with what is to be tracked of them.

    `answers` has what `still_bad` gave for each of the `questions` that was answered.
    """
    now = evidence.outcome.coverage
    if evidence.outcome.sampled or lifts_holds(evidence, run):
        return absent.rows.with_columns(absence=_lit(Absence.NOT_IN_RUN if evidence.outcome.sampled else Absence.FIXED))
    parts = []
    for rows, then, kept in _groups(absent, now):
        if kept is not None:
            skipped = _was_asked_today(now, kept, run)
            parts.append(rows.filter(skipped).with_columns(absence=_out_of_view(now, kept)))
            rows = rows.filter(~skipped)
        if kept is not None and kept in answers:
            parts.append(_with_answer(rows, answers[kept], now, then, kept, run))
        else:
            is_record = kept is None and rows["can_ask"][0]
            parts.append(rows.with_columns(absence=_lit(_without_query(absent.identity, now, then, is_record))))
    return pl.concat(parts)


def with_holds(rows: pl.DataFrame, found: LookUps, evidence: Evidence, run: RunContext) -> pl.DataFrame:
    """Keeps rows that seem fixed while a table looks half loaded, for at most `hold_for`."""
    if evidence.outcome.sampled or lifts_holds(evidence, run):
        return rows
    since = pl.col("held_since").fill_null(pl.lit(evidence.tracking.held_since or run.now, MOMENT))
    may_hold = _ABSENCE.is_in(GONE) & (since > run.now - run.settings.hold_for)
    shrank = [text for text in rows["table_rows"].unique() if shrunk_tables(json.loads(text), found)]
    absence = (
        pl.when(may_hold & pl.col("table_rows").is_in(shrank))
        .then(_lit(Absence.TABLE_SHRANK))
        .when(may_hold & IS_ACCEPTED & found.key_changed)
        .then(_lit(Absence.KEY_CHANGED))
        .otherwise(_ABSENCE)
    )
    is_held = ~_ABSENCE.is_in((*GONE, *OUT_OF_VIEW, Absence.NOT_IN_RUN.value))
    counted = pl.when(pl.col("is_back") & bool(found.table_rows)).then(pl.lit(json.dumps(found.table_rows)))
    return rows.with_columns(absence=absence).with_columns(
        held_since=pl.when(is_held).then(since), table_rows=counted.otherwise("table_rows")
    )


def lowered_rows(explained: pl.DataFrame, *reasons: Absence) -> pl.DataFrame:
    """`LOWERED` for the known rows that are absent for one of these reasons."""
    return explained.filter(IS_ACCEPTED, _ABSENCE.is_in([each.value for each in reasons])).select(LOWERED.names())


def proved_fixed(explained: pl.DataFrame) -> pl.DataFrame:
    """`LOWERED` for the known and alerted rows that are proved to be fixed."""
    return explained.filter(absence=Absence.FIXED.value).select(LOWERED.names())


def held_notices(explained: pl.DataFrame, found: LookUps, evidence: Evidence, run: RunContext) -> Iterator[Finding]:
    """Says why absent rows stay known."""
    test = evidence.outcome.test
    for (absence,), rows in explained.filter(IS_ACCEPTED).group_by("absence", maintain_order=True):
        step = "If they are really fixed, run once with --shrink."
        if absence == Absence.OUTSIDE_WINDOW:
            cause, step = "their records are still bad, outside the test's window of time", ""
        elif absence == Absence.FILTERED_OUT:
            cause, step = "their records are still bad, and this run's `where` or vars leave them out", ""
        elif absence == Absence.OTHER_SQL:
            cause = "the test's SQL is not what it was, and their records can't be looked up"
        elif absence == Absence.TABLE_SHRANK:
            counts = map(json.loads, rows["table_rows"].unique())
            tables = {name: said for before in counts for name, said in shrunk_tables(before, found).items()}
            ends = rows.select(pl.col("held_since").min()).item() + run.settings.hold_for
            cause = f"{listed(tables.values())} (until {ends:%Y-%m-%d %H:%M} UTC)"
        else:
            continue
        message = f"{test.name}: {plural(rows.height, 'known row')} not seen and kept, because {cause}. {step}"
        yield notice("shrink_held", message.strip())


def _absent_known(match: Match, evidence: Evidence) -> list[pl.DataFrame]:
    """It goes by position, so that only the absent rows of a large snapshot are unpacked."""
    snapshot, known, now = match.key.snapshot, match.known, evidence.outcome.coverage
    assert snapshot is not None and known is not None
    had = whole(known.select("copies")).to_series()
    failing = match.marks.select("position", "copies").drop_nulls()
    if failing["position"].n_unique() < failing.height:
        failing = failing.group_by("position").sum()
    keep = pl.zeros(len(had), pl.Int64, eager=True).scatter(failing["position"], failing["copies"])
    parts = []
    if (is_fewer := keep < had).any():
        fewer = keep.to_frame("keep").with_row_index("position").filter(is_fewer)
        lowered = known.with_row_index("position").filter(pl.col("position").is_in(fewer["position"].implode()))
        can_ask = snapshot.header.guarantee is not Guarantee.NONE
        parts.append(lowered.join(fewer.lazy(), on="position").with_columns(can_ask=can_ask))
    # The rows that could not be compared with this run's: those of another window or rule, or under an old key.
    identity, coverages = snapshot.header.identity, snapshot.coverages
    dormant = dormant_among(identity, now, coverages)
    if dormant or snapshot.header.old_key:
        seen = pl.concat([match.marks["row_key"], match.key.old_keys_seen])
        ours = found_in(coverages, lambda then: not is_other_data(identity, now, then))
        rest = snapshot.rows.filter(ours, HAS_OLD_KEY | found_in(coverages, dormant.__contains__))
        rest = rest.filter(~pl.col("row_key").is_in(seen.implode()))
        parts.append(rest.with_columns(keep=pl.lit(0, pl.Int64), can_ask=False))
    return [part.with_columns(had="copies").select(_COLUMNS).collect() for part in parts]


def _as_last_seen(rows: pl.DataFrame, identity: RowIdentity, match: Match, evidence: Evidence) -> pl.DataFrame:
    """Gives each row the SQL, time and table counts with which it last failed.

    A known row that is not tracked failed in the last run, unless it has been accepted, restored or rekeyed since.
    """
    tracking, last = evidence.tracking, evidence.tracking.coverage
    change = match.key.snapshot.change if match.key.snapshot else None
    if change and change.operation == "restore" and tracking.seen_at and change.at > tracking.seen_at:
        last = None
    # A tracked row that is now neither absent nor failing has another key, as when its column has been hashed.
    rekeyed = tracking.rows.drop_nulls(["absence", "accepted_at"]).join(rows, on=ROW_ID, how="anti")
    rekeyed = rekeyed.join(match.marks, on=ROW_ID, how="anti") if rekeyed.height else rekeyed
    rows = rows.join(tracking.rows, on=ROW_ID, how="left", nulls_equal=True, suffix="_tracked")
    # Only known records take their SQL from the tracking. Alerted rows store their own, and a measure keeps the SQL
    # that it was accepted with.
    follows_runs = IS_ACCEPTED & (not belongs_to_window(identity))
    in_last_run = follows_runs & (pl.col("accepted_at") <= pl.lit(tracking.seen_at, MOMENT))
    in_last_run &= ~pl.col("accepted_at").is_in(rekeyed["accepted_at"].implode())
    has_entry = follows_runs & pl.col("sql_hash_tracked").is_not_null()
    of_last_run = (last.sql_hash, last.window) if last else (None, None)
    return rows.with_columns(
        *(
            pl.when(has_entry)
            .then(f"{name}_tracked")
            .when(in_last_run & (last is not None))
            .then(pl.lit(value, pl.String))
            .otherwise(name)
            .fill_null("")
            .alias(name)
            for name, value in zip(_LAST_FAILED, of_last_run, strict=True)
        ),
        record_time=pl.coalesce(pl.when(IS_ACCEPTED).then("record_time_tracked"), "record_time"),
        table_rows=pl.col("table_rows").fill_null(json.dumps(None if tracking.held_since else tracking.table_rows)),
        is_back=False,  # until a look-up finds it
    ).drop("^.*_tracked$")


def _groups(absent: AbsentRows, now: Coverage) -> Iterator[tuple[pl.DataFrame, Coverage, frozenset[str] | None]]:
    """Rows that last failed under one SQL, with the conditions that a look-up keeps. None if none is to be made."""
    for (sql_hash, window, can_ask), rows in absent.rows.group_by(*_LAST_FAILED, "can_ask"):
        then = Coverage(sql_hash=str(sql_hash), window=str(window))
        if not can_ask or not rule_of(now) or belongs_to_window(absent.identity) or sees_all_of(now, then):
            yield rows, then, None
        else:
            yield rows, then, condition_hashes(now) & condition_hashes(now if now.sql_hash == then.sql_hash else then)


def _without_query(identity: RowIdentity, now: Coverage, then: Coverage, is_record: bool) -> Absence:
    """Why rows are absent that were not looked up. `is_record` is false if they could not be."""
    if belongs_to_window(identity):
        if not has_same_rule(now, then):
            return Absence.OTHER_SQL
        return Absence.FIXED if windows_overlap(now, then) and is_as_long(now, then) else Absence.NOT_IN_RUN
    if is_record and sees_all_of(now, then):
        return Absence.FIXED
    if not has_same_sql(now, then):
        return Absence.OTHER_SQL
    # Keeping such rows would hide the relapse of one that was really fixed.
    return Absence.MAYBE_TOO_OLD if now.filters and now.filters.moves else Absence.FIXED


def _asker(now: Coverage, kept: frozenset[str]) -> pl.Expr:
    """The hash to store in `asked_by`. A run with the same hash need not look the row up again that day.

    It is the rule's hash if a `where` or var surely hid the row, and otherwise that of the whole SQL.
    """
    filters, day = now.filters or Filters(), _RECORD_DAYS
    is_inside = (day.list.min() > (filters.start or "")[:10]) & (day.list.max() < (filters.end or "9999")[:10])
    is_inside = (is_inside & filters.is_resolved) | (not filters.has_window)
    by_condition = is_inside & (kept != condition_hashes(now))
    return pl.when(by_condition).then(pl.lit(filters.rule)).otherwise(pl.lit(now.sql_hash))


def _was_asked_today(now: Coverage, kept: frozenset[str], run: RunContext) -> pl.Expr:
    """Which rows a recent look-up found out of view, and can't have come into view since."""
    stays_out = pl.col("asked_by").str.contains(_asker(now, kept), literal=True) | _is_outside_window(now)
    return ((pl.col("asked_at") > run.now - ASK_EVERY) & stays_out).fill_null(False)


def _is_outside_window(now: Coverage) -> pl.Expr:
    """Which rows have a time that is surely outside this run's window."""
    filters, day = now.filters or Filters(), _RECORD_DAYS
    is_outside = (day.list.max() < (filters.start or "")[:10]) | (day.list.min() > (filters.end or "9999")[:10])
    return is_outside.fill_null(False)


def _out_of_view(now: Coverage, kept: frozenset[str]) -> pl.Expr:
    if kept == condition_hashes(now):
        return _lit(Absence.OUTSIDE_WINDOW)
    return pl.when(_ABSENCE == Absence.OUTSIDE_WINDOW.value).then(_ABSENCE).otherwise(_lit(Absence.FILTERED_OUT))


def _with_answer(
    rows: pl.DataFrame, answer: pl.DataFrame, now: Coverage, then: Coverage, kept: frozenset[str], run: RunContext
) -> pl.DataFrame:
    answer = answer.group_by("row_key").agg(found=pl.sum("copies"), time=pl.max("record_time"))
    is_back = pl.col("found").fill_null(0) > pl.col("keep")
    is_unproved = pl.lit(False)
    # With only the window left out, a record that has another time was rewritten, and so counts as fixed.
    if has_same_rule(now, then) and kept == condition_hashes(now):
        has_its_time = ~is_another_time("time", "record_time")
        is_back &= has_its_time
        # Without the window, a duplicate has other days' copies too, as in a table of daily snapshots.
        has_more = is_of_copies("time").fill_null(True) & (pl.col("found").fill_null(0) > pl.col("had"))
        is_unproved = has_more & ~(has_its_time & _is_outside_window(now))
    gone = pl.when(is_unproved).then(_lit(Absence.MAYBE_TOO_OLD)).otherwise(_lit(Absence.FIXED))
    asked_today = (pl.col("asked_at") > run.now - ASK_EVERY).fill_null(False)
    askers = pl.concat_str(pl.when(asked_today).then("asked_by"), _asker(now, kept), ignore_nulls=True)
    joined = rows.join(answer, on="row_key", how="left").with_columns(is_back=is_back & ~is_unproved)
    return joined.with_columns(
        absence=pl.when("is_back").then(_out_of_view(now, kept)).otherwise(gone),
        record_time=pl.coalesce("record_time", "time"),
        asked_at=pl.when("is_back").then(pl.when(asked_today).then("asked_at").otherwise(pl.lit(run.now, MOMENT))),
        asked_by=pl.when("is_back").then(askers),
    ).select(rows.columns)


def shrunk_tables(before: Mapping[str, int] | None, found: LookUps) -> dict[str, str]:
    """The tables that are empty, or have lost a tenth of their rows and at least 20, each with that in words.

    `before` is None for a hold that began without a count. That goes on until it runs out.
    """
    if before is None:
        return {"": "a table looked empty or half loaded when they vanished"}
    shrunk = {}
    for unique_id, count in (found.table_rows or {}).items():
        had, name = before.get(unique_id), found.table_names.get(unique_id, unique_id)
        if count == 0 and had != 0:  # one that was empty while the rows failed explains nothing
            shrunk[unique_id] = f"{name} has no rows"
        elif had and had - count >= max(20, had / 10):
            shrunk[unique_id] = f"{name} has {count:,} rows where it had {had:,}"
    return shrunk


def _lit(absence: Absence) -> pl.Expr:
    return pl.lit(absence.value)
