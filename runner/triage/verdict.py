"""The second half of judging a test: from its rows' statuses to a verdict, and to what the run changes in the state.

dbt: fail    3 known, 1 excepted                       ->  forgiven
dbt: fail    3 known, 1 new                            ->  fail
dbt: fail    3 new, 9 excepted, `error_if: ">10"`      ->  warn: the threshold is applied to the 3
dbt: fail    3 new, 500 known, `block_above: 100`      ->  warn, and it is alerted as a failure
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from runner.identity.keys import narrowed_keys, stored_keys
from runner.model.enums import RowStatus, Verdict
from runner.model.evaluation import Evaluation, Sample, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding, notice
from runner.model.frames import empty_frame
from runner.model.outcome import Outcome
from runner.model.project import Thresholds
from runner.model.result import RowCounts
from runner.model.rows import COUNTED_OR_BETTER, FailingRows, Hash, RowIdentity, Shape
from runner.model.snapshot import INHERITED, Draft, Revision
from runner.model.tracking import ROW_ID, Absence, Tracking
from runner.privacy.samples import layout_of, sample_rows
from runner.text.phrases import listed, one_line, plural
from runner.text.rows import MASK, describe_row
from runner.triage.absence import held_notices, lowered_rows, with_holds
from runner.triage.coverage import dormant_among, found_in, has_same_rule, is_another_tenant
from runner.triage.evidence import LOWERED, Evidence, LookUps, RunContext
from runner.triage.exceptions import expired_over, expiry_notice, wholesale_exception
from runner.triage.key_choice import not_compared
from runner.triage.known_rows import IS_KNOWN, IS_NEW, acceptances_of, is_nameless
from runner.triage.matching import Match, as_new, may_shrink
from runner.triage.tracking import next_tracking, returned_notice, tighten
from runner.triage.watched import Cause

_CONDITION = re.compile(r"(?:(>=?)(\d+(?:\.\d+)?))|(?:!=|<>)0")
_MOST_CHANGES_SHOWN = 5


@dataclass(frozen=True)
class EvaluatedRows:
    """A test's evaluation, with what is let go once it is recorded."""

    evaluation: Evaluation
    rows: SortedRows | None = None
    # The known and alerted rows that no longer fail, each with its `absence`.
    absent: pl.DataFrame | None = None
    # None deletes what was tracked.
    tracking: Tracking | None = None


def judge_by_status(evidence: Evidence, run: RunContext) -> Evaluation:
    """Without its rows, a test keeps dbt's status unless an exception covers all of it."""
    outcome, suppressions, test = evidence.outcome, evidence.suppressions, evidence.outcome.test
    if not outcome.completed:
        return Evaluation(outcome, Verdict(outcome.status.value))
    if isinstance(evidence.rows, FailingRows):  # it passed, and is known to have none
        compared = (suppressions.snapshot.version or None) if suppressions.snapshot else None
        return Evaluation(outcome, Verdict.PASS, RowCounts(), compared=compared)
    why = evidence.rows if isinstance(evidence.rows, Finding) else None
    wholesale, expired = wholesale_exception(outcome, suppressions.exceptions, run.as_of)
    # A test that refuses storage is meant to go by its status. For any other, the lack of rows is our fault: its
    # known and excepted rows now fail it.
    forgives_some = bool(suppressions.known or suppressions.snapshot_is_unreadable)
    forgives_some |= any(not exception.expired(run.as_of) for exception in suppressions.exceptions)
    uncompared = outcome.failing and not wholesale and bool(why) and run.settings.may_store(test) and forgives_some
    findings = [why] if why and (outcome.failing or why.is_problem) else []
    remarks: tuple[str, ...] = ("Its rows were not loaded, so only dbt's own result is known.",) if findings else ()
    remarks += ("Its fail_calc gives a personal value, which is shown as 1 failure.",) if outcome.hashed_count else ()
    if why and uncompared and not why.is_problem:
        findings.append(not_compared(test, why.message))
    return Evaluation(
        outcome,
        Verdict.FORGIVEN if wholesale else Verdict(outcome.status.value),
        uncompared=uncompared,
        wholesale=wholesale,
        covered={(wholesale.file, wholesale.line): outcome.failures} if wholesale else {},
        expired=tuple(expired),
        remarks=remarks,
        findings=(*findings, *map(expiry_notice, expired)),
    )


def judge(
    evidence: Evidence, match: Match, absent: pl.DataFrame | None, found: LookUps, run: RunContext
) -> EvaluatedRows:
    """The verdict of a test whose rows were loaded. `absent` is from `explain_absence`."""
    outcome, test, rows, marks = evidence.outcome, evidence.outcome.test, match.rows, match.marks
    stored, identity = evidence.suppressions, match.key.identity
    explained = None if absent is None else with_holds(absent, found, evidence, run)
    fixed = empty_frame(LOWERED) if explained is None else lowered_rows(explained, Absence.FIXED)
    counts, records = count_rows(rows, identity, marks, fixed, evidence.hashing.hasher)
    wholesale, expired = wholesale_exception(outcome, match.exceptions, run.as_of)
    if counts.total and outcome.failing:
        is_new = marks.select(IS_NEW).to_series()
        expired = expired_over(rows, is_new, match.exceptions, run.as_of, run.settings.timezone)
    verdict, threshold_remarks = _verdict(outcome, counts, wholesale)
    inherited = _with_inherited_as_new(match) if run.settings.baseline else None
    if inherited is not None:
        more, more_records = count_rows(rows, identity, inherited, fixed, evidence.hashing.hasher)
        counts = replace(counts, inherited=more.new - counts.new)
        records = records and more_records and replace(records, inherited=more_records.new - records.new)

    has_new = outcome.failing and counts.new > 0
    is_lost = stored.snapshot_is_unreadable or (not match.key.is_usable and stored.known is not None)
    lowered = verdict is Verdict.FAIL and not is_lost and _lets_the_build_go_on(evidence, match, records or counts)
    if lowered:
        verdict = Verdict.WARN
        threshold_remarks.append(
            f"It stops nothing until more than {plural(test.block_above, 'record is', 'records are')} new."
        )
    lapsed = list(_lapsed(match, run)) if has_new else []
    remarks = [*lapsed, *(_why_new(match, evidence) if has_new else ())]
    if is_lost and has_new:
        remarks.append("Its list of known rows could not be used, so known rows count as new.")
    nameless = marks.select((IS_NEW & is_nameless(identity)).sum()).item() if has_new else 0
    findings = [
        *match.findings,
        *(notice("acceptance_expired", f"{test.name}: {remark}", test.file) for remark in lapsed),
        *_tenant_notice(match, evidence, run),
        *(() if explained is None else held_notices(explained, found, evidence, run)),
        *returned_notice(match, evidence),
        *(_unacceptable(match, evidence, nameless) if has_new else ()),
        *map(expiry_notice, expired),
    ]

    streaks, limits = tighten(match, found, evidence, run)
    tracking: Tracking | None = evidence.tracking
    if not outcome.sampled and not is_lost and match.key.may_revise:
        tracking = next_tracking(match, explained, streaks, found, evidence, run)
    layout = layout_of(test, rows, identity, run.settings)
    sorted_rows = SortedRows(rows, layout, marks, match.in_force, match.known)
    covered = marks["exception"].drop_nulls().value_counts().iter_rows()
    acceptable = has_new and nameless < marks.select(IS_NEW.sum()).item() and test.can_have_snapshot
    evaluation = Evaluation(
        outcome,
        verdict,
        counts,
        records,
        layout,
        samples=tuple(sample_rows(sorted_rows)) if counts.new else (),
        inherited_samples=() if inherited is None else _inherited_samples(sorted_rows, inherited),
        lowered=lowered,
        compared=(stored.snapshot.version or None) if stored.snapshot and match.key.is_usable else None,
        uncompared=is_lost and has_new,
        oldest_known=marks.select(pl.col("first_seen").filter(IS_KNOWN).min()).item(),
        revision=_revision(match, explained, limits, evidence),
        changed_values=tuple(_changed_values(match, evidence, layout.shown_columns)),
        acceptable=acceptable and match.key.is_usable and not is_lost and not outcome.sampled,
        wholesale=wholesale,
        covered={(match.in_force[at].file, match.in_force[at].line): count for at, count in covered},
        expired=tuple(expired),
        remarks=(*remarks, *threshold_remarks),
        findings=tuple(findings),
    )
    return EvaluatedRows(evaluation, sorted_rows, explained, tracking)


def new_records(evidence: Evidence, match: Match) -> int:
    """The new rows, in the unit that people are told."""
    fixed, hasher = empty_frame(LOWERED), evidence.hashing.hasher
    counts, records = count_rows(match.rows, match.key.identity, match.marks, fixed, hasher)
    return (records or counts).new


def _lets_the_build_go_on(evidence: Evidence, match: Match, counts: RowCounts) -> bool:
    """`block_above`, which needs a count of records that can be trusted. Under `--warn-error` a warning fails too."""
    is_counted = match.rows.meaning.guarantee in COUNTED_OR_BETTER and not evidence.is_partial
    is_few = 0 < counts.new <= evidence.outcome.test.block_above
    return is_few and is_counted and not match.key.identity.measured and not evidence.outcome.warn_error


def _with_inherited_as_new(match: Match) -> pl.DataFrame | None:
    """The marks as they would be without the rows that only the baseline's failures forgive. None if there are none."""
    if match.known is None or not match.marks.height:
        return None
    is_inherited = match.known.select(pl.col("accepted_by") == INHERITED).collect().to_series()
    which = is_inherited.gather(match.marks["position"]).fill_null(False)
    return as_new(match.marks, pl.lit(which)) if which.any() else None


def _inherited_samples(rows: SortedRows, as_if_new: pl.DataFrame) -> tuple[Sample, ...]:
    was_known = rows.marks.select(IS_KNOWN).to_series()
    return tuple(sample_rows(replace(rows, marks=as_if_new.with_columns(pl.when(was_known).then("row_status")))))


def apply_thresholds(thresholds: Thresholds, count: int, warn_error: bool) -> Verdict | None:
    """The verdict that the test's thresholds give for this many rows.

    None when a condition is SQL that only the warehouse can evaluate, or one that fewer rows could break.
    """
    errors = _holds(thresholds.error_if, count) if thresholds.severity_is_error else False
    warns = _holds(thresholds.warn_if, count)
    if errors is None or warns is None or not thresholds.counts_rows:
        return None
    if errors or (warns and warn_error):
        return Verdict.FAIL
    return Verdict.WARN if warns else Verdict.FORGIVEN


def _holds(condition: str, count: int) -> bool | None:
    found = _CONDITION.fullmatch("".join(condition.split()))
    if found is None:
        return None
    if found[1] is None:
        return count != 0
    return count > float(found[2]) if found[1] == ">" else count >= float(found[2])


def _verdict(outcome: Outcome, counts: RowCounts, wholesale: ExceptionRule | None) -> tuple[Verdict, list[str]]:
    status = Verdict(outcome.status.value)
    if outcome.failing and (wholesale or (counts.total and not counts.new)):
        return Verdict.FORGIVEN, []
    if not outcome.failing or not counts.excepted:
        return status, []  # the count is the one that dbt judged
    if verdict := apply_thresholds(outcome.test.thresholds, counts.known + counts.new, outcome.warn_error):
        return verdict, []
    return status, ["Its threshold can't be applied to fewer rows, so dbt's own result stands."]


def _revision(
    match: Match, explained: pl.DataFrame | None, limits: pl.DataFrame | None, evidence: Evidence
) -> Revision | None:
    snapshot = match.key.snapshot
    if snapshot is None or not match.may_revise:
        return None
    parts = [evidence.suppressions.unsaved_fixes, *([match.relapsed] if may_shrink(match, evidence) else [])]
    parts += [] if explained is None else [lowered_rows(explained, Absence.FIXED, Absence.MAYBE_TOO_OLD)]
    lowered = pl.concat(parts)
    if not (lowered.height or match.key.is_revised or limits is not None):
        return None
    rows = snapshot.rows if limits is None else snapshot.rows.update(limits.lazy(), on=ROW_ID)
    return Revision(Draft(snapshot.header, rows), lowered.lazy(), lowered.height > 0)


def _lapsed(match: Match, run: RunContext) -> Iterator[str]:
    positions = match.marks.select(pl.col("position").filter(IS_NEW).drop_nulls()).to_series()
    if match.known is not None and len(positions):
        for by, reason, until, keys in acceptances_of(match.known, positions, pl.col("until") < run.as_of).iter_rows():
            ended = f"{by} accepted {plural(keys, 'row')} until {until}, and that has run out."
            yield one_line(f"{ended} The reason was: {reason}")


def _why_new(match: Match, evidence: Evidence) -> Iterator[str]:
    """Why rows are new although their keys were accepted. A log may be public, so it names no value."""
    snapshot, now, changed = match.key.snapshot, evidence.outcome.coverage, match.changed
    if snapshot is None or match.known is None:
        return
    for (is_unread,), rows in changed.group_by(pl.col("cause") == Cause.OTHER_COLUMN.value, maintain_order=True):
        columns, count = listed(rows["column"].unique().sort()), plural(rows.height, "row was", "rows were")
        how = f"before the check read {columns}" if is_unread else f"with another fault in {columns}"
        yield f"{count} accepted {how}, and so new."
    times = match.known.select("acceptances").collect().to_series() if changed.height else pl.Series(dtype=pl.Int64)
    if (times.gather(match.marks["position"].gather(changed["row"])) > 1).any():
        yield "A record keeps changing. If that is no news, list the columns that matter in meta.watch_columns."
    if match.relapsed.height:
        yield f"{plural(match.relapsed.height, 'known row')} left the check's window, and came back with another time."
    if match.rule_was_edited:
        yield "What was accepted was for another rule."
    if dormant := dormant_among(match.key.identity, now, snapshot.coverages):
        new_keys = match.marks.select(pl.col("row_key").filter(IS_NEW)).to_series()
        same_key = snapshot.rows.filter(found_in(snapshot.coverages, dormant.__contains__))
        if same_key.select(pl.col("row_key").is_in(new_keys.implode()).any()).collect().item():
            is_edited = not any(has_same_rule(now, then) for then in dormant)
            yield f"What was accepted was for {'another rule' if is_edited else 'another span of time'}."


def _changed_values(match: Match, evidence: Evidence, shown: tuple[str, ...]) -> Iterator[str]:
    """As in "id=7: amount was -1 when accepted, and is -1,000,000"."""
    identity, changed = match.key.identity, match.changed.filter(pl.col("cause") != Cause.OTHER_COLUMN.value)
    for row, cause, column, was, now in changed.head(_MOST_CHANGES_SHOWN).iter_rows():
        key = json.loads(match.marks["row_key"][row])
        name = describe_row({k: MASK if k in identity.hashed else v for k, v in key.items() if k in shown})
        if column in evidence.hashing.watched:
            said = f"{column} has changed since it was accepted"
        elif was != now:
            said = f"{column} was {_in_words(was)} when accepted, and is {_in_words(now)}"
        else:
            how = "is much further from passing" if cause == Cause.WIDER_GAP else "now breaks another condition"
            said = f"{column} is still {_in_words(now)}, which {how}"
        yield one_line(f"{name}: {said}." if name else f"{said}.")


def _in_words(value: str | None) -> str:
    if number := re.fullmatch(r"(-?[1-9]\d{4,17})(\.\d+)?", value or ""):
        return f"{int(number[1]):,}{number[2] or ''}"
    return "(no value)" if value is None else value or "(empty)"


def _tenant_notice(match: Match, evidence: Evidence, run: RunContext) -> Iterator[Finding]:
    test, snapshot, settings = evidence.outcome.test, match.key.snapshot, run.settings
    if snapshot and all(is_another_tenant(evidence.outcome.coverage, then) for then in snapshot.coverages):
        relocate = settings.command("known", "relocate", *(("--run", run.run_id) if run.run_id else ()))
        message = (
            f"{test.name}: its known rows were accepted on another target, server or table, and with other vars, so "
            f"here they forgive nothing and none is dropped. To give each tenant a state of its own, put the var in "
            f"environments.{settings.env}.state, as in \"s3://bucket/qc/{{{{ var('tenant') }}}}\". "
            f"If this is the same data, moved: {relocate}"
        )
        yield notice("another_tenant", message, test.file)


def _unacceptable(match: Match, evidence: Evidence, nameless: int) -> Iterator[Finding]:
    test, columns, unreadable = evidence.outcome.test, match.key.identity.columns, match.rows.unreadable
    if test.name_is_shared:
        message = f"Several tests are named {test.name}, so none can have known rows. Give each a `name:`."
        yield notice("duplicate_test_name", message, test.file)
    if nameless:
        unread = next((name for name in columns if name in unreadable), None)
        cause = (
            f"as {unread} is in the key and could not be read ({unreadable[unread]})"
            if unread
            else f"having no value in the key ({listed(columns) or 'no columns'})"
        )
        step = "Name other columns in the test's meta.primary_key."
        yield notice(
            "no_row_identity", f"{test.name}: {plural(nameless, 'row')} can't be accepted, {cause}. {step}", test.file
        )


def count_rows(
    rows: FailingRows, identity: RowIdentity, marks: pl.DataFrame, lowered: pl.DataFrame, hasher: Hash | None
) -> tuple[RowCounts, RowCounts | None]:
    """dbt's rows, and the records where those are values. `lowered` holds the known keys that have fewer copies."""
    fewer = int((lowered["had"] - lowered["keep"]).sum())
    gone = lowered.filter(pl.col("keep") == 0)
    fixed = gone.height if identity.weighted else fewer
    if identity.value_columns:  # a value is fixed once no record has it
        values = gone.select(narrowed_keys(pl.col("row_key"), identity.value_columns).unique()).to_series()
        failing = stored_keys(rows, identity.value_columns, identity.hashed, hasher) if marks.height else values.clear()
        fixed = int((~values.is_in(failing.implode())).sum())
    each = marks.select("row_status").with_columns(count=1)
    if rows.dbt_rows is not None:
        # It is not known which records each of dbt's rows stands for, so as many rows as possible count as new.
        records = _tally(each, fewer)
        new = min(rows.dbt_rows, records.new) if records.total else rows.dbt_rows  # no record proves nothing
        known = min(rows.dbt_rows - new, records.known) if records.excepted else rows.dbt_rows - new
        return RowCounts(rows.dbt_rows, rows.dbt_rows - new - known, known, new, fixed), records
    if rows.meaning.value_columns and marks.height:
        # A value is new if any of its records is, and excepted only if all are.
        by_value = marks.group_by(rows.values.select(pl.struct(rows.meaning.value_columns)).to_series().alias("value"))
        return _tally(by_value.agg(pl.col("row_status").min()).with_columns(count=1), fixed), _tally(each, fewer)
    if identity.value_columns or (rows.meaning.shape is Shape.VALUES and identity.weighted):
        return _tally(each, fixed), _tally(marks.select("row_status", count="copies"), fewer)
    return _tally(each, fixed), None


def _tally(counted: pl.DataFrame, fixed: int) -> RowCounts:
    sums = dict(counted.group_by("row_status").agg(pl.col("count").sum()).iter_rows())
    return RowCounts(
        sum(sums.values()), **{status.value: sums.get(status.value, 0) for status in RowStatus}, fixed=fixed
    )
