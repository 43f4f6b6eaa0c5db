"""From dbt's outcome and the failing rows to a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from runner.config.settings import Settings
from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding, notice
from runner.model.meta import ShrinkPolicy
from runner.model.outcome import Outcome
from runner.model.result import RowCounts
from runner.model.rows import FailingRows, RowIdentity
from runner.model.snapshot import Snapshot
from runner.privacy.samples import layout_of, sample_rows
from runner.text.phrases import listed, one_line, plural
from runner.triage.comparison import Comparison, compare_by, mismatch_problem, not_compared, restart_command
from runner.triage.counts import count_rows
from runner.triage.coverage import is_another_place
from runner.triage.exceptions import (
    covering_exception,
    expired_over,
    expiry_notice,
    fit_to_columns,
    never_matching,
    wholesale_exception,
)
from runner.triage.fit import retyped
from runner.triage.known_rows import IS_KNOWN, IS_NEW, acceptances_of, is_nameless, mark_rows, rows_that_apply
from runner.triage.shrink import Doubt, Shrinkage, plan_shrink, with_fewer_copies
from runner.triage.thresholds import reapply
from runner.triage.versions import pin_of


@dataclass(frozen=True)
class Rules:
    """What is the same for every test of a run."""

    settings: Settings
    as_of: date
    force_shrink: bool = False
    # None if the run won't be recorded.
    run_id: str | None = None


@dataclass(frozen=True)
class Suppressions:
    """What may forgive one test's rows."""

    exceptions: Sequence[ExceptionRule] = ()  # expired or not
    snapshot: Snapshot | None = None  # the version in force
    snapshot_is_unreadable: bool = False


def judge(
    outcome: Outcome, rows: FailingRows | Finding | None, suppressions: Suppressions, rules: Rules, doubt: Doubt
) -> tuple[Evaluation, SortedRows | None]:
    """A test's verdict, and its rows with their statuses. `rows` may be a finding that says why there are none."""
    snapshot = suppressions.snapshot
    if not outcome.completed:
        return Evaluation(outcome, Verdict(outcome.status.value)), None
    trial = _Trial(outcome, suppressions, rules, doubt)
    if not isinstance(rows, FailingRows):
        return trial.by_status(rows), None
    if not rows.values.width and not outcome.failing and not (snapshot and snapshot.size):
        return Evaluation(outcome, Verdict.PASS, RowCounts(), compared=snapshot.version if snapshot else None), None
    return trial.by_rows(rows)


@dataclass
class _Trial:
    outcome: Outcome
    suppressions: Suppressions
    rules: Rules
    doubt: Doubt
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    known: pl.LazyFrame | None = None

    def by_status(self, why: Finding | None) -> Evaluation:
        outcome, suppressions, test = self.outcome, self.suppressions, self.outcome.test
        wholesale, expired = wholesale_exception(outcome, suppressions.exceptions, self.rules.as_of)
        # A test that refuses storage is meant to go by its status. For any other, the lack of rows is our fault: its
        # known and excepted rows now fail it.
        has_suppressions = bool(suppressions.snapshot and suppressions.snapshot.size) or any(
            not exception.expired(self.rules.as_of) for exception in suppressions.exceptions
        )
        fails = outcome.failing and wholesale is None
        uncompared = fails and why is not None and self.rules.settings.may_store(test)
        uncompared &= has_suppressions or suppressions.snapshot_is_unreadable
        if why and (outcome.failing or why.is_problem):
            self.findings.append(why)
            self.remarks.append("Its rows were not loaded, so only dbt's own result is known.")
        if why and uncompared and not why.is_problem:
            self.findings.append(not_compared(test, why.message))
        return Evaluation(
            outcome,
            Verdict.FORGIVEN if wholesale else Verdict(outcome.status.value),
            uncompared=uncompared,
            wholesale=wholesale,
            covered={(wholesale.file, wholesale.line): outcome.failures} if wholesale else {},
            expired=tuple(expired),
            remarks=tuple(self.remarks),
            findings=(*self.findings, *map(expiry_notice, expired)),
        )

    def by_rows(self, rows: FailingRows) -> tuple[Evaluation, SortedRows]:
        outcome, test, settings = self.outcome, self.outcome.test, self.rules.settings
        snapshot, as_of = self.suppressions.snapshot, self.rules.as_of
        exceptions = self._fitting_exceptions(rows)
        in_force = tuple(exception for exception in exceptions if not exception.expired(as_of))
        self.findings += never_matching(rows, in_force, settings.timezone)
        comparison = compare_by(test, rows, snapshot, settings, self.rules.run_id)
        comparison, marks, shrinkage = self._sorted(
            rows, comparison, covering_exception(rows, in_force, settings.timezone)
        )
        self.findings += [*comparison.findings, *shrinkage.notices]
        counts, records = count_rows(rows, comparison.identity, marks, shrinkage.fixed)
        wholesale, expired = wholesale_exception(outcome, exceptions, as_of)
        if counts.total and outcome.failing:
            expired = expired_over(rows, marks.select(IS_NEW).to_series(), exceptions, as_of, settings.timezone)
        lost = self.suppressions.snapshot_is_unreadable or (
            not comparison.is_possible and bool(snapshot and snapshot.size)
        )
        uncompared = lost and outcome.failing and counts.new > 0
        if uncompared:
            self.remarks.append("Its list of known rows could not be used, so known rows count as new.")
        identified = (
            outcome.failing and counts.new > 0 and self._has_identified_new_rows(marks, comparison.identity, rows)
        )
        layout = layout_of(test, rows, comparison.identity, settings)
        sorted_rows = SortedRows(rows, layout, marks, in_force, self.known)
        covered = marks["exception"].drop_nulls().value_counts().iter_rows()
        verdict = self._verdict(counts, wholesale)
        evaluation = Evaluation(
            outcome,
            verdict,
            counts,
            records,
            layout,
            samples=tuple(sample_rows(sorted_rows)) if counts.new else (),
            compared=snapshot.version if snapshot and comparison.is_possible else None,
            uncompared=uncompared,
            oldest_known=marks.select(pl.col("first_seen").filter(IS_KNOWN).min()).item(),
            shrink=shrinkage.shrink,
            held=shrinkage.held,
            unseen=shrinkage.unseen,
            acceptable=identified and comparison.is_possible and not lost and test.can_have_snapshot,
            wholesale=wholesale,
            covered={(in_force[at].file, in_force[at].line): count for at, count in covered},
            expired=tuple(expired),
            remarks=tuple(self.remarks),
            findings=(*self.findings, *map(expiry_notice, expired)),
        )
        return evaluation, sorted_rows

    def _fitting_exceptions(self, rows: FailingRows) -> Sequence[ExceptionRule]:
        test, exceptions = self.outcome.test, self.suppressions.exceptions
        if not rows.values.width:
            return exceptions
        usable, faults = fit_to_columns(test, exceptions, rows.values.columns, self.rules.as_of)
        self.findings += faults
        return usable

    def _sorted(
        self, rows: FailingRows, comparison: Comparison, exception: pl.Series
    ) -> tuple[Comparison, pl.DataFrame, Shrinkage]:
        outcome, test, rules = self.outcome, self.outcome.test, self.rules
        snapshot, identity = self.suppressions.snapshot, comparison.identity
        if snapshot is None or not snapshot.size or not comparison.is_possible:
            return comparison, mark_rows(rows, identity, exception, None, test.meta, rules.as_of), Shrinkage()
        known = rows_that_apply(snapshot, identity, outcome.slice)
        marks = mark_rows(rows, identity, exception, known, test.meta, rules.as_of)
        lowered = with_fewer_copies(known, rows, identity, marks)
        cause = retyped(snapshot.header, identity, rows.kinds)
        if cause and lowered.height and marks["position"].has_nulls():  # the absent keys may be the unmatched ones
            problem = mismatch_problem(test, cause, restart_command(test, rules.settings, rules.run_id))
            return self._sorted(rows, replace(comparison, is_possible=False, findings=(problem,)), exception)
        self.known = known
        self._note_lapsed(known, marks)
        self._note_other_places(snapshot)
        frozen = pin_of(test, rules.settings.env) or test.meta.shrink is ShrinkPolicy.NEVER or not comparison.may_shrink
        if frozen:
            return comparison, marks, Shrinkage()
        return comparison, marks, plan_shrink(outcome, snapshot, identity, lowered, rules.force_shrink, self.doubt)

    def _verdict(self, counts: RowCounts, wholesale: ExceptionRule | None) -> Verdict:
        outcome = self.outcome
        status = Verdict(outcome.status.value)
        if not outcome.failing:
            return status
        if wholesale or (counts.total and not counts.new):
            return Verdict.FORGIVEN
        if not counts.excepted:
            return status  # the count is the one that dbt judged
        verdict = reapply(outcome.test.thresholds, counts.known + counts.new, outcome.warn_error)
        if verdict is None:
            self.remarks.append("Its threshold can't be applied to fewer rows, so dbt's own result stands.")
        return verdict or status

    def _note_lapsed(self, known: pl.LazyFrame, marks: pl.DataFrame) -> None:
        test, positions = self.outcome.test, marks.select(pl.col("position").filter(IS_NEW).drop_nulls()).to_series()
        if not len(positions) or not self.outcome.failing:
            return
        for by, reason, until, keys in acceptances_of(known, positions, pl.col("until") < self.rules.as_of).iter_rows():
            remark = one_line(
                f"{by} accepted {plural(keys, 'row')} until {until}, and that has run out. The reason was: {reason}"
            )
            self.remarks.append(remark)
            self.findings.append(notice("acceptance_expired", f"{test.name}: {remark}", test.file))

    def _note_other_places(self, snapshot: Snapshot) -> None:
        if all(is_another_place(self.outcome.slice, then) for then in snapshot.slices):
            test, env = self.outcome.test, self.rules.settings.env
            message = (
                f"{test.name}: its known rows were accepted in another schema or table, which other vars chose, so "
                f"here they forgive nothing and none is dropped. To give each tenant a state of its own, put the var "
                f"in environments.{env}.state, as in \"s3://bucket/qc/{{{{ var('tenant') }}}}\"."
            )
            self.findings.append(notice("another_tenant", message, test.file))

    def _has_identified_new_rows(self, marks: pl.DataFrame, identity: RowIdentity, rows: FailingRows) -> bool:
        test = self.outcome.test
        if test.name_is_shared:
            message = f"Several tests are named {test.name}, so none can have known rows. Give each a `name:`."
            self.findings.append(notice("duplicate_test_name", message, test.file))
        nameless, new = marks.select(nameless=(IS_NEW & is_nameless(identity)).sum(), new=IS_NEW.sum()).row(0)
        if nameless:
            unread = next((name for name in identity.columns if name in rows.unreadable), None)
            cause = (
                f"as {unread} is in the key and could not be read ({rows.unreadable[unread]})"
                if unread
                else f"having no value in the key ({listed(identity.columns) or 'no columns'})"
            )
            message = (
                f"{test.name}: {plural(nameless, 'row')} can't be accepted, {cause}. "
                "Name other columns in the test's meta.primary_key."
            )
            self.findings.append(notice("no_row_identity", message, test.file))
        return bool(nameless < new)
