"""The first half of judging a test: gives each failing row its status, and finds the known rows that no longer fail.

    known 4, 5    excepted 7    failing 5, 7, 9    ->    5 known, 7 excepted, 9 new; 4 absent

Whether 4 is fixed may take a query, so that is for `absence.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from runner.model.enums import RowStatus
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding, notice
from runner.model.frames import empty_frame
from runner.model.meta import ShrinkPolicy
from runner.model.rows import FailingRows, Guarantee, KeySource, RowIdentity
from runner.model.snapshot import Snapshot
from runner.model.tracking import ROW_ID, Absence
from runner.text.phrases import plural
from runner.text.shell import ENDS_IN_A_WEEK
from runner.triage.coverage import (
    coverages_in,
    found_in,
    has_edited_rule,
    has_moved,
    has_same_sql,
    is_another_tenant,
    restamped,
    rule_of,
)
from runner.triage.evidence import LOWERED, Evidence, RunContext
from runner.triage.exceptions import covering_exception, fit_to_columns, never_matching
from runner.triage.key_choice import KeyChoice, choose_key, mismatch_problem, retyped
from runner.triage.known_rows import (
    IS_EXCEPTED,
    IS_KNOWN,
    IS_NEW,
    ROW_STATUS,
    is_another_time,
    mark_rows,
    rows_that_apply,
)
from runner.triage.rekey import last_day_without_guarantee
from runner.triage.versions import pin_of, with_fewer_copies
from runner.triage.watched import one_for_each_key


@dataclass(frozen=True)
class Match:
    """A test's rows with their statuses."""

    # Their meaning has the guarantee of the key in force.
    rows: FailingRows
    key: KeyChoice
    marks: pl.DataFrame
    # `CHANGE` for each known row that its watched values make new.
    changed: pl.DataFrame
    # The exceptions that fit the rows' columns, and those of them that have not expired, which `marks` points into.
    exceptions: Sequence[ExceptionRule] = ()
    in_force: tuple[ExceptionRule, ...] = ()
    # The known rows that can forgive in this run, which `marks` points into.
    known: pl.LazyFrame | None = None
    # `LOWERED` for those that were out of view and are back with another time, so were fixed and broke again.
    relapsed: pl.DataFrame = field(default_factory=lambda: empty_frame(LOWERED))
    # Whether the run may write a version of the snapshot.
    may_revise: bool = False
    findings: tuple[Finding, ...] = ()
    # Whether the run gave an end to rows that nothing guarantees.
    gave_an_end: bool = False
    # Whether rows are new because the test's rule was edited, and no watched value shows what that changed.
    rule_was_edited: bool = False


def match_rows(evidence: Evidence, rows: FailingRows, run: RunContext) -> Match:
    test, zone, exceptions = evidence.outcome.test, run.settings.timezone, evidence.suppressions.exceptions
    findings: list[Finding] = []
    if rows.values.width:
        exceptions, findings = fit_to_columns(test, exceptions, rows.values.columns, run.as_of)
        # Partial rows lack the columns that extra SQL adds. That is no fault of an exception, and a notice says why.
        findings = [] if evidence.is_partial else findings
    in_force = tuple(exception for exception in exceptions if not exception.expired(run.as_of))
    covered = covering_exception(rows, in_force, zone)
    match = _with_key(choose_key(evidence, rows, covered, run), evidence, rows, covered, run)
    findings += [*never_matching(rows, in_force, zone), *match.key.findings, *match.findings]
    match = _without_excepted_copies(match, evidence, in_force)
    return replace(match, exceptions=exceptions, in_force=in_force, findings=tuple(findings))


def _with_key(key: KeyChoice, evidence: Evidence, rows: FailingRows, covered: pl.Series, run: RunContext) -> Match:
    test, now, snapshot = evidence.outcome.test, evidence.outcome.coverage, key.snapshot
    findings: list[Finding] = []
    if snapshot and evidence.suppressions.unsaved_fixes.height:
        snapshot = replace(snapshot, rows=with_fewer_copies(snapshot.rows, evidence.suppressions.unsaved_fixes.lazy()))
    if snapshot and rows.meaning.guarantee is Guarantee.NONE and rows.values.height:
        snapshot, findings = _with_end(snapshot, evidence, rows, run)
    findings += [_hidden_notice(key.hidden_records, evidence, run)] if key.hidden_records else []
    known = rows_that_apply(snapshot, now) if snapshot else None
    marks, changed = mark_rows(rows, key.identity, covered, known, evidence.hashing, test.meta, run.as_of)
    rows = _with_guarantee(rows, key.identity, marks, run.settings.ignored_columns(test))
    hashed, origins = tuple(sorted(evidence.hashing.watched)), rows.watched.origins if rows.watched else ()
    rows = replace(rows, meaning=replace(rows.meaning, hashed_watched=hashed, watched_origins=origins))
    if snapshot is None or known is None:
        return Match(rows, key, marks, changed)

    cause = retyped(snapshot.header, key.identity, rows.kinds)
    if cause and marks["position"].has_nulls() and marks["position"].drop_nulls().n_unique() < snapshot.size:
        problem = mismatch_problem(test, cause, run)  # the keys that are absent may be the ones that are unmatched
        return _with_key(KeyChoice(key.identity, is_usable=False, findings=(problem,)), evidence, rows, covered, run)
    marks, relapsed = _with_relapses_as_new(marks, known, snapshot, evidence, run)
    edited = _of_an_edited_rule(marks, known, snapshot, evidence, rows)
    marks = marks if edited is None else as_new(marks, pl.lit(edited))
    if rows.values.height and not evidence.is_partial:
        snapshot = _brought_up_to_date(snapshot, evidence, rows, marks, known)
    key = replace(key, snapshot=snapshot, is_revised=key.is_revised or snapshot is not key.snapshot)
    frozen = pin_of(test, run.settings.env) or not key.may_revise or evidence.outcome.sampled
    match = Match(rows, key, marks, changed, known=known, relapsed=relapsed, may_revise=not frozen)
    return replace(match, findings=tuple(findings), gave_an_end=bool(findings), rule_was_edited=edited is not None)


def _without_excepted_copies(match: Match, evidence: Evidence, in_force: Sequence[ExceptionRule]) -> Match:
    """Where records share a key, an excepted one can't keep a place among its known copies: any other could take it."""
    snapshot, key = match.key.snapshot, match.key.identity.columns
    splits_keys = any(each.has_days or each.entity_column not in (None, *key) for each in in_force)
    is_counted = match.rows.meaning.guarantee is not Guarantee.EXACT and not match.key.identity.measured
    if snapshot is None or match.known is None or not (splits_keys and is_counted and may_shrink(match, evidence)):
        return match
    lowered = (
        match.marks.drop_nulls("position")
        .filter(IS_EXCEPTED.any().over("position"))
        .group_by(ROW_ID)
        .agg(keep=pl.col("copies").filter(~IS_EXCEPTED).sum())
        .join(match.known.select(*ROW_ID, had="copies").collect(), on=ROW_ID)
        .filter(pl.col("keep") < pl.col("had"))
    )
    if not lowered.height:
        return match
    snapshot = replace(snapshot, rows=with_fewer_copies(snapshot.rows, lowered.lazy()))
    return replace(match, key=replace(match.key, snapshot=snapshot, is_revised=True))


def may_shrink(match: Match, evidence: Evidence) -> bool:
    """Whether the run may take rows out of the snapshot."""
    return match.may_revise and evidence.outcome.test.meta.shrink is not ShrinkPolicy.NEVER


def _with_guarantee(
    rows: FailingRows, identity: RowIdentity, marks: pl.DataFrame, ignored: Sequence[str]
) -> FailingRows:
    """Lowers `exact` to `counted` if records share a key, since a new one could then replace a known one unseen."""
    if rows.meaning.guarantee is not Guarantee.EXACT or not marks.height:
        return rows
    if identity.source is KeySource.WHOLE_ROW and set(ignored) & set(rows.kinds):
        why = "Some columns are ignored, so a record that differs from a known one only in those can take its place."
    elif marks["row_key"].hash().n_unique() < marks.height:
        why = "Several of its records have the same key, so one can take another's place."
    else:
        return rows
    return replace(rows, meaning=replace(rows.meaning, guarantee=Guarantee.COUNTED, blind_spot=why))


def _with_end(
    snapshot: Snapshot, evidence: Evidence, rows: FailingRows, run: RunContext
) -> tuple[Snapshot, list[Finding]]:
    """Rows that were accepted for good get an end, now that their test is seen to have no guarantee."""
    if not snapshot.rows.select(pl.col("until").null_count()).collect().item():
        return snapshot, []
    test, ends = evidence.outcome.test, last_day_without_guarantee(evidence, run)
    renew = run.settings.accept_command(test.handle, *ENDS_IN_A_WEEK)
    message = (
        f"{test.name}: its known rows could hide other failures, so they are known only until {ends}. "
        f"{rows.meaning.blind_spot or ''} Change the test, or give them a later end when that day comes: {renew}"
    )
    ended = replace(snapshot, rows=snapshot.rows.with_columns(pl.col("until").fill_null(ends)))
    return ended, [notice("no_guarantee", message, test.file)]


def _hidden_notice(count: int, evidence: Evidence, run: RunContext) -> Finding:
    test, look = evidence.outcome.test, run.settings.command("known", "show", evidence.outcome.test.handle)
    message = (
        f"{test.name}: its SQL hid {plural(count, 'failing record')} behind the known rows. They count as known until "
        f"{last_day_without_guarantee(evidence, run)}, and are then new. Look at them: {look}"
    )
    return notice("no_guarantee", message, test.file)


def _with_relapses_as_new(
    marks: pl.DataFrame, known: pl.LazyFrame, snapshot: Snapshot, evidence: Evidence, run: RunContext
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A known row that was absent is new if it may have been fixed and broken meanwhile."""
    now, tracked = evidence.outcome.coverage, evidence.tracking.rows.drop_nulls("absence")
    if not tracked.height or not marks.height:
        return marks, empty_frame(LOWERED)
    other_sql = found_in(snapshot.coverages, lambda then: not has_same_sql(now, then))
    back = (
        marks.group_by(ROW_ID)
        .agg(time_now=pl.col("record_time").max())
        .join(tracked, on=ROW_ID)
        .join(known.select(*ROW_ID, had="copies", other_sql=other_sql).collect(), on=ROW_ID)
    )
    absence = pl.col("absence")
    relapsed = back.filter(absence == Absence.OUTSIDE_WINDOW.value, is_another_time("time_now", "record_time"))
    too_long = pl.col("held_since") <= run.now - run.settings.hold_for
    lapsed = back.filter(absence == Absence.OTHER_SQL.value, too_long, "other_sql")
    marks = as_new(marks, pl.col("row_key").is_in(pl.concat([relapsed, lapsed])["row_key"].implode()))
    return marks, relapsed.select(*ROW_ID, "had", keep=pl.lit(0, pl.Int64))


def _of_an_edited_rule(
    marks: pl.DataFrame, known: pl.LazyFrame, snapshot: Snapshot, evidence: Evidence, rows: FailingRows
) -> pl.Series | None:
    """Which known rows were accepted under another rule, and have no watched values to compare. None if none."""
    test, now = evidence.outcome.test, evidence.outcome.coverage
    edited = [then for then in snapshot.coverages if has_edited_rule(now, then)]
    # A key that holds the tested value, as `status=lost` does, names its fault whatever else the rule lists.
    key_names_the_fault = test.column in snapshot.header.identity.columns
    if not edited or not marks.height or test.meta.watch_columns == () or key_names_the_fault:
        return None
    watches = rows.watched is not None and bool(rows.watched.values.width)
    unwatched = found_in(snapshot.coverages, edited.__contains__) & (pl.col("watched").is_null() | (not watches))
    which = _at(known, unwatched, marks).fill_null(False) & marks.select(IS_KNOWN).to_series()
    return which if which.any() else None


def as_new(marks: pl.DataFrame, which: pl.Expr) -> pl.DataFrame:
    """The marks with these of the known rows as new."""
    new = pl.lit(RowStatus.NEW.value, ROW_STATUS)
    return marks.with_columns(row_status=pl.when(IS_KNOWN & which).then(new).otherwise("row_status"))


def _brought_up_to_date(
    snapshot: Snapshot, evidence: Evidence, rows: FailingRows, marks: pl.DataFrame, known: pl.LazyFrame
) -> Snapshot:
    """With what this run knows of the known rows and the snapshot lacks. The same object if that is nothing."""
    test, now, stored, coverages = evidence.outcome.test, evidence.outcome.coverage, snapshot.rows, snapshot.coverages
    seen = marks.filter(pl.col("position").is_not_null())
    lacks_values = rows.watched is not None and known.select(pl.col("watched").null_count()).collect().item()
    if lacks_values and (unwatched := seen.filter(~IS_NEW, _at(known, pl.col("watched").is_null(), seen))).height:
        values = unwatched.group_by(ROW_ID).agg(one_for_each_key(pl.col("watched")), pl.col("record_time").max())
        stored = stored.update(values.lazy(), on=ROW_ID, maintain_order="left")
    if rule_of(now) and not all(map(rule_of, coverages)):
        unread = known.filter(found_in(coverages, lambda then: not rule_of(then)))
        stamped = unread.join(seen.lazy(), on=ROW_ID, how="semi").select(*ROW_ID, **restamped(now)).collect()
        stored = stored.update(stamped.lazy(), on=ROW_ID, maintain_order="left") if stamped.height else stored
    # The rows follow tables that the code has moved. If not, the next change of any var would look like another tenant.
    if moved := [then for then in coverages if has_moved(now, then) and not is_another_tenant(now, then)]:
        here = found_in(coverages_in(stored), moved.__contains__)
        stored = stored.with_columns(
            pl.when(here).then(pl.lit(value)).otherwise(name).alias(name)
            for name, value in (("places", now.places), ("inputs", now.inputs))
        )
    meaning = rows.meaning
    header = replace(snapshot.header, guarantee=meaning.guarantee, arguments_hash=test.arguments_hash)
    if stored is snapshot.rows and header == snapshot.header:
        return snapshot
    header = replace(header, blind_spot=meaning.blind_spot, table=test.table_name)
    return replace(snapshot, header=header, rows=stored, coverages=coverages_in(stored))


def _at(known: pl.LazyFrame, value: pl.Expr, marks: pl.DataFrame) -> pl.Series:
    """For each mark, the value in its known row."""
    return known.select(value).collect().to_series().gather(marks["position"])
