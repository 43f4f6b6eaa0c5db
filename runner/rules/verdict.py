"""From dbt's outcome to a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from runner.config.settings import Settings
from runner.identity.keys import choose_identity, name_built_in_columns, narrow_identity, null_key
from runner.model.data_test import Kind
from runner.model.findings import Finding, notice
from runner.model.judgement import Judgement, SortedRows
from runner.model.outcome import Outcome
from runner.model.result import RowCounts
from runner.model.rows import FailingRows, RowIdentity
from runner.model.snapshot import Snapshot
from runner.model.statuses import RowStatus, Verdict
from runner.model.waiver import Waiver
from runner.privacy.columns import private_columns, shown_columns
from runner.rules.exceptions import covering_waiver, fit_to_columns, never_matching
from runner.rules.known_rows import mark_rows, mismatch, rows_under
from runner.rules.shrink import Shrinkage, plan_shrink
from runner.rules.thresholds import reapply
from runner.text.phrases import did_you_mean, listed, one_line, plural

_IS_NEW = pl.col("row_status") == RowStatus.NEW.value


@dataclass(frozen=True)
class Rules:
    settings: Settings
    as_of: date
    force_shrink: bool = False
    # None if the run won't be recorded.
    run_id: str | None = None


def judge(
    outcome: Outcome,
    waivers: Sequence[Waiver],
    snapshot: Snapshot | None,
    rules: Rules,
    snapshot_unreadable: bool = False,
) -> Judgement:
    """`waivers` are this test's, expired or not. `snapshot` is the version in force."""
    if not outcome.completed:
        return Judgement(outcome, Verdict(outcome.status.value))
    trial = _Trial(outcome, rules)
    if snapshot_unreadable and outcome.failing:
        trial.remarks.append("Its list of known rows could not be read, so known rows count as new.")
    if outcome.rows is None:
        return trial.by_status(waivers)
    if not outcome.rows.values.width and not outcome.failing and not (snapshot and snapshot.size):
        return Judgement(outcome, Verdict.PASS, RowCounts(), compared=snapshot.version if snapshot else None)
    return trial.by_rows(outcome.rows, waivers, snapshot, keys_usable=not snapshot_unreadable)


@dataclass
class _Trial:
    outcome: Outcome
    rules: Rules
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def by_status(self, waivers: Sequence[Waiver]) -> Judgement:
        outcome = self.outcome
        wholesale, expired = self._wholesale(waivers)
        why = outcome.status_only
        if why and (outcome.failing or why.is_problem):
            self.findings.append(why)
            self.remarks.append("Its rows were not loaded, so only dbt's own result is known.")
        self._note_expired(expired)
        return Judgement(
            outcome,
            Verdict.FORGIVEN if wholesale else Verdict(outcome.status.value),
            wholesale=wholesale,
            covered={(wholesale.file, wholesale.line): outcome.failures} if wholesale else {},
            expired=tuple(expired),
            remarks=tuple(self.remarks),
            findings=tuple(self.findings),
        )

    def by_rows(
        self, rows: FailingRows, waivers: Sequence[Waiver], snapshot: Snapshot | None, keys_usable: bool
    ) -> Judgement:
        outcome, test, settings = self.outcome, self.outcome.test, self.rules.settings
        rows, built_in = name_built_in_columns(test, rows)
        columns = rows.values.columns
        if columns:
            waivers, faults = fit_to_columns(test, waivers, columns, self.rules.as_of)
            self.findings += faults
        in_force = tuple(waiver for waiver in waivers if not waiver.expired(self.rules.as_of))
        self.findings += never_matching(rows, in_force, settings.timezone)
        identity, comparable = self._identity(columns, built_in, snapshot)
        compared = snapshot if comparable else None
        known = rows_under(compared, identity.columns) if compared and compared.size else None
        marks = mark_rows(rows, identity, covering_waiver(rows, in_force, settings.timezone), known)
        shrinkage = self._shrinkage(compared, identity, known, marks)
        by_status = dict(marks["row_status"].value_counts().iter_rows())
        counts = RowCounts(
            marks.height, **{s.value: by_status.get(s.value, 0) for s in RowStatus}, fixed=shrinkage.fixed
        )
        wholesale, expired = self._wholesale(waivers)
        if counts.total:
            expired = self._expired_over(rows, waivers, marks)
        self._note_expired(expired)
        identified = self._has_identified_new_rows(marks, identity, counts)
        meta = test.meta
        extra = None if meta.show_all or settings.show_all else (*meta.show_columns, *settings.show_columns)
        shown = shown_columns(test, identity, columns, extra)
        covered = marks["waiver"].drop_nulls().value_counts().iter_rows()
        return Judgement(
            outcome,
            self._verdict(counts, wholesale),
            counts,
            SortedRows(
                rows.values,
                rows.kinds,
                marks.drop("position"),
                identity,
                in_force,
                private_columns(test, columns),
                shown,
            ),
            compared=compared.version if compared else None,
            oldest_known=marks.select(
                pl.col("first_seen").filter(pl.col("row_status") == RowStatus.KNOWN.value).min()
            ).item(),
            shrink=shrinkage.shrink,
            acceptable=outcome.failing and identified and comparable and keys_usable and test.can_have_snapshot,
            wholesale=wholesale,
            covered={(in_force[at].file, in_force[at].line): count for at, count in covered},
            expired=tuple(expired),
            remarks=tuple(self.remarks),
            findings=tuple(self.findings),
        )

    def _identity(
        self, columns: list[str], built_in: RowIdentity | None, snapshot: Snapshot | None
    ) -> tuple[RowIdentity, bool]:
        """The identity in force, and whether known rows can be matched by it."""
        test, settings = self.outcome.test, self.rules.settings
        ignored = settings.ignored_columns(test)
        natural = choose_identity(test, columns, built_in, ignored)
        if test.meta.unusable:
            return natural, False
        if snapshot and snapshot.size:
            identity = narrow_identity(test, snapshot.header.identity, ignored)
            cause = mismatch(test, snapshot.header, identity, columns)
            if cause is None:
                return identity, True
            seen = ("--run", self.rules.run_id) if self.rules.run_id else ("--rerun",)
            restart = settings.accept_command(test.handle, "--replace", *seen)
            message = f"No row of {test.name} counts as known: {cause}. Undo that, or start again: {restart}"
            self.findings.append(Finding("snapshot_mismatch", message, test.file, seen_by=test.key))
            self.remarks.append("Its list of known rows no longer fits the test, so known rows count as new.")
            return natural, False
        lacking = [name for name in test.meta.primary_key if columns and name not in columns]
        if lacking:
            message = f"{test.name}: meta.primary_key names {listed(lacking)}, and its rows have {listed(columns)}." + (
                did_you_mean(lacking[0], columns) or " Select it in the test, or correct the key."
            )
            self.findings.append(Finding("invalid_meta", message, test.file, seen_by=test.key))
        return natural, not lacking

    def _shrinkage(
        self, snapshot: Snapshot | None, identity: RowIdentity, known: pl.LazyFrame | None, marks: pl.DataFrame
    ) -> Shrinkage:
        test = self.outcome.test
        if snapshot is None or known is None or self.rules.settings.env in test.meta.pins:
            return Shrinkage()
        shrinkage = plan_shrink(self.outcome, snapshot, identity, known, marks, self.rules.force_shrink)
        if shrinkage.held:
            message = f"{test.name}: {shrinkage.held}. If they are really fixed, run once with --shrink."
            self.findings.append(notice("shrink_held", message))
        return shrinkage

    def _verdict(self, counts: RowCounts, wholesale: Waiver | None) -> Verdict:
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

    def _wholesale(self, waivers: Sequence[Waiver]) -> tuple[Waiver | None, list[Waiver]]:
        """The wholesale waiver that forgives a failing test, or else those that would have."""
        whole = [w for w in waivers if w.wholesale and self.outcome.failing and w.test.kind is not Kind.UNIT]
        in_force = next((waiver for waiver in whole if not waiver.expired(self.rules.as_of)), None)
        return in_force, [] if in_force else whole

    def _expired_over(self, rows: FailingRows, waivers: Sequence[Waiver], marks: pl.DataFrame) -> list[Waiver]:
        expired = [waiver for waiver in waivers if waiver.expired(self.rules.as_of)]
        if not expired or not self.outcome.failing:
            return []
        expired.sort(key=lambda waiver: waiver.expires_on or date.min, reverse=True)  # the last to lapse first
        new = FailingRows(rows.values.filter(marks.select(_IS_NEW).to_series()), rows.kinds)
        positions = covering_waiver(new, expired, self.rules.settings.timezone).drop_nulls().unique().sort()
        return [expired[position] for position in positions]

    def _note_expired(self, expired: list[Waiver]) -> None:
        for waiver in expired:
            ticket = f", ticket {one_line(waiver.ticket)}" if waiver.ticket else ""
            message = (
                f"{waiver.test.name} fails on rows that this exception covered until {waiver.expires_on} "
                f"(owner {one_line(waiver.owner)}{ticket}). Fix the rows, or move expires_on."
            )
            self.findings.append(notice("exception_expired", message, waiver.file, waiver.line))

    def _has_identified_new_rows(self, marks: pl.DataFrame, identity: RowIdentity, counts: RowCounts) -> bool:
        test = self.outcome.test
        if not counts.new or not self.outcome.failing:
            return False
        if test.name_is_shared:
            message = f"Several tests are named {test.name}, so none can have known rows. Give each a `name:`."
            self.findings.append(notice("duplicate_test_name", message, test.file))
        nameless = marks.select((_IS_NEW & (pl.col("row_key") == null_key(identity.columns))).sum()).item()
        if nameless:
            message = (
                f"{test.name}: {plural(nameless, 'row')} can't be accepted, having no value in the key "
                f"({listed(identity.columns) or 'no columns'}). Name other columns in the test's meta.primary_key."
            )
            self.findings.append(notice("no_row_identity", message, test.file))
        return bool(nameless < counts.new)
