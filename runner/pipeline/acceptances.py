"""The rows that a run accepts by itself, because someone has said beforehand that it may.

    meta.known_failures.adopt      a new test's backlog, at its first run
    known accept --downstream      records that were accepted upstream, at the next run of each test that they held back

A row is forgiven only once it is stored. A baseline run or a sampled one forgives it without storing anything.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from runner.dbt.engine import ResultHandle
from runner.dbt.models import CompiledModels
from runner.errors import Fault, StorageError
from runner.model.enums import DbtStatus
from runner.model.findings import Finding, notice
from runner.model.moments import now
from runner.model.project import DataTest, Project, with_ancestors
from runner.model.rows import COUNTED_OR_BETTER
from runner.model.snapshot import INHERITED, Change, Draft, Snapshot
from runner.pipeline import provenance
from runner.pipeline.history_lookups import EarlierCoverage, has_ever_run, last_completed
from runner.pipeline.known_rows import KnownRows
from runner.pipeline.orphans import Orphans
from runner.privacy.samples import layout_of
from runner.state.history.records import identity_in, meaning_in
from runner.state.history.tables import RESULTS
from runner.state.snapshots.store import Series, series_of
from runner.text.phrases import one_line, plural
from runner.triage.accept import Terms, adding, default_end
from runner.triage.accept_candidate import AcceptCandidate
from runner.triage.coverage import found_in, other_inputs, without_varying_inputs
from runner.triage.evidence import Evidence, RunContext
from runner.triage.known_rows import HAS_DOWNSTREAM, HAS_OLD_KEY, IS_EXCEPTED, IS_KNOWN, IS_NEW, is_nameless
from runner.triage.matching import Match
from runner.triage.verdict import new_records
from runner.triage.versions import as_version, pin_of
from runner.workspace import Workspace

ADOPT = "adopt"
# Some keys, and the terms on which they are accepted.
_Acceptance = tuple[pl.Series, Terms]


@dataclass(frozen=True)
class Accepted:
    """`snapshot` is None if nothing was accepted, and `written` if nothing was stored."""

    snapshot: Snapshot | None = None
    written: int | None = None
    findings: tuple[Finding, ...] = ()


@dataclass
class RunAcceptances:
    """Any thread may call `accept`."""

    known: KnownRows
    project: Project
    run: RunContext
    earlier: EarlierCoverage
    # For each test of this run that has rows to follow: the keys that are still known.
    _still_known: dict[str, pl.Series] = field(default_factory=dict)
    # The results of each run that rows were accepted from, by its id.
    _results: dict[str, pl.DataFrame] = field(default_factory=dict)

    @property
    def workspace(self) -> Workspace:
        return self.known.source

    @cached_property
    def _orphans(self) -> Orphans:
        return Orphans(self.workspace, self.project, self.known.catalog)

    def note(self, test: DataTest, match: Match) -> None:
        """Called with each test's final match, so that a row which is fixed or has got worse is not followed."""
        if match.known is not None and match.known.select(HAS_DOWNSTREAM.any()).collect().item():
            self._still_known[test.unique_id] = match.marks.filter(IS_KNOWN)["row_key"]

    def accept(self, evidence: Evidence, match: Match, handle: ResultHandle | None) -> Accepted:
        outcome, test = evidence.outcome, evidence.outcome.test
        if not (outcome.failing and test.can_have_snapshot and match.marks.select(IS_NEW.any()).item()):
            return Accepted()
        series, findings = series_of(test, self.known.catalog), list[Finding]()
        is_usable = match.key.is_usable and not (evidence.is_partial or evidence.suppressions.snapshot_is_unreadable)
        is_usable &= not pin_of(test, self.workspace.settings.env)
        try:
            due = list(self._followed(evidence, match, handle, findings)) if is_usable else []
            if not (due or test.meta.adopt):
                return Accepted()
            candidate = self._candidate(evidence, match)
            due = self._adopted(evidence, match, candidate, series, is_usable, findings) or due
            if not due:
                return Accepted(findings=tuple(findings))
            return self._store(due, candidate, evidence, series, findings)
        except (StorageError, Fault) as error:
            cause = " ".join(each.message for each in error.findings) if isinstance(error, Fault) else error
            message = f"{test.name}: no row is adopted or accepted from upstream. {cause}"
            return Accepted(findings=(notice("not_accepted", message, test.file),))

    def _store(
        self, due: list[_Acceptance], rows: AcceptCandidate, evidence: Evidence, series: Series, said: list[Finding]
    ) -> Accepted:
        """Writes one version with all of `due`. A baseline run or a sampled one only works it out."""
        change, known = due[0][1].change, evidence.suppressions.snapshot
        made: list[Draft] = []

        def edit(latest: Snapshot | None) -> Draft | None:
            made.clear()
            for keys, terms in due:
                chosen = replace(rows, rows=rows.rows.filter(pl.col("row_key").is_in(keys.implode())))
                if draft := adding(chosen, terms, self.run.settings, self.workspace.secrets.by_id, latest):
                    latest = as_version(draft, 0, change)
                    made.append(Draft(draft.header, latest.rows))
            return made[-1] if made else None

        is_stored = not (self.run.settings.baseline or evidence.outcome.sampled)
        written = self.workspace.snapshots.append(series, change, edit) if is_stored else None
        if not (made if is_stored else edit(known)):
            return Accepted()
        return Accepted(as_version(made[-1], written or (known.version if known else 0), change), written, tuple(said))

    def _adopted(
        self,
        evidence: Evidence,
        match: Match,
        candidate: AcceptCandidate,
        series: Series,
        is_usable: bool,
        findings: list[Finding],
    ) -> list[_Acceptance]:
        test, terms = evidence.outcome.test, evidence.outcome.test.meta.adopt
        if terms is None:
            return []
        count, env = new_records(evidence, match), self.workspace.settings.env
        if self.run.as_of > terms.before:
            cause = f"its day, {terms.before}, has passed"
        elif series.latest or has_ever_run(self.workspace.history, test):
            cause = f"only its first run in {env} may adopt rows"
        elif evidence.outcome.sampled:
            cause = "this run has --empty or --sample"
        elif count > terms.at_most:
            cause = f"it has {plural(count, 'new row')}, and at_most is {terms.at_most:,}"
        elif match.rows.meaning.guarantee not in COUNTED_OR_BETTER or not is_usable:
            cause = "it has no guarantee, so other failures could hide behind them"
        elif self._orphans.remark(test, candidate.identity.columns, candidate.rows["row_key"]):
            cause = "they were known under a name that is gone, so it may be a renamed test"
        else:
            change = Change(ADOPT, provenance.actor(self.project.root), now(), terms.reason)
            when = f"its first run in {env} will adopt" if self.run.settings.baseline else "it adopted"
            findings.append(notice("adopted", one_line(f"{test.name}: {when} {plural(count, 'row')}: {terms.reason}")))
            until = default_end(candidate, self.run.settings, self.run.as_of)
            return [(candidate.rows["row_key"], Terms(change, until))]
        findings.append(notice("not_adopted", f"The rows of {test.name} are not adopted: {cause}.", test.file))
        return []

    def _followed(
        self, evidence: Evidence, match: Match, handle: ResultHandle | None, findings: list[Finding]
    ) -> Iterator[_Acceptance]:
        test, models = evidence.outcome.test, handle.models if handle else None
        if models is None:
            return
        above = with_ancestors(self.project, test.table_ids)
        upstream = [t for t in self.project.tests if t.enabled and t is not test and t.tables and t.table_ids <= above]
        to_follow = self.known.to_follow(upstream, evidence.outcome.coverage)
        since = last_completed(self.workspace.history, test) if to_follow else None
        for other, known in to_follow:
            rows = self._to_follow(other, known, evidence)
            # An acceptance is followed once: at the test's first completed run after it.
            rows = rows.filter(pl.col("accepted_at") > since) if since else rows
            for (run_id,), accepted in rows.group_by("downstream"):
                keys = self._followed_keys(test, match, other, accepted, str(run_id), models)
                for (by, reason, _), group in keys.group_by("accepted_by", "reason", "until", maintain_order=True):
                    how = "inherited with" if by == INHERITED else "accepted as in"
                    message = f"{test.name}: {plural(group.height, 'record')} {how} {other.name}: {reason}"
                    findings.append(notice("accepted_downstream", one_line(message)))
                    yield group["row_key"], Terms(Change("downstream", str(by), now(), str(reason)), group["until"][0])

    def _followed_keys(
        self, test: DataTest, match: Match, other: DataTest, accepted: pl.DataFrame, run_id: str, models: CompiledModels
    ) -> pl.DataFrame:
        """The test's new keys that the `other` test's accepted rows explain, if that run held the test back."""
        from runner.sql.model_lineage import ModelLineage  # sqlglot is slow to import
        from runner.triage.downstream import followed_keys, tested_columns

        if run_id not in self._results:
            self._results[run_id] = self.workspace.history.read(RESULTS, [run_id], lambda r: r.drop("compiled_sql"))
        results = self._results[run_id]
        theirs, ours = (results.filter(package=each.package, test_name=each.name).to_dicts() for each in (other, test))
        if not (theirs and ours and ours[0]["dbt_status"] == DbtStatus.SKIPPED):
            return accepted.clear()
        meaning = meaning_in(theirs[0])
        source = meaning and tested_columns(other, meaning, identity_in(theirs[0]))
        target = tested_columns(test, match.rows.meaning, match.key.identity)
        if not (source and target):
            return accepted.clear()
        above = with_ancestors(self.project, test.table_ids)
        between = frozenset(each for each in above if other.table_ids & (with_ancestors(self.project, [each]) - {each}))
        models.compile(between)
        lineage = ModelLineage(models, values_only=False)
        return followed_keys(accepted, source, match.marks, match.rows.watched, target, lineage, between)

    def _to_follow(self, test: DataTest, known: Snapshot, evidence: Evidence) -> pl.DataFrame:
        """The rows that were accepted with `--downstream` and are still known, for this run's tenant."""
        in_force = pl.col("until").fill_null(self.run.as_of) >= self.run.as_of
        rows = known.rows.filter(HAS_DOWNSTREAM, ~HAS_OLD_KEY, in_force).collect()
        if test.unique_id in self._still_known:
            rows = rows.filter(pl.col("row_key").is_in(self._still_known[test.unique_id].implode()))
        seen = evidence.outcome.coverage
        if rows.height and any(then.places and other_inputs(seen, then) for then in known.coverages):
            seen = without_varying_inputs(seen, self.earlier.of(test))
        return rows.filter(found_in(known.coverages, lambda then: not (then.places and other_inputs(seen, then))))

    def _candidate(self, evidence: Evidence, match: Match) -> AcceptCandidate:
        outcome, identity, run = evidence.outcome, match.key.identity, self.run
        layout = layout_of(outcome.test, match.rows, identity, run.settings)
        rows = match.marks.filter(~IS_EXCEPTED, ~is_nameless(identity))
        return AcceptCandidate(
            outcome.test,
            run_id=run.run_id or "",
            as_of=run.as_of,
            started_at=run.now,
            coverage=outcome.coverage,
            passed=False,
            was_compared=evidence.suppressions.snapshot is not None,
            identity=identity,
            meaning=layout.meaning,
            kinds=layout.kinds,
            pii_columns=layout.pii_columns,
            shown_columns=layout.shown_columns,
            rows=rows.with_columns(pl.col("first_seen").fill_null(run.now)),
        )


def adoption_in_words(snapshot: Snapshot | None) -> str | None:
    """The heads-up for a test's topics, if its latest version is the one that its first run adopted."""
    if snapshot is None or snapshot.change.operation != ADOPT:
        return None
    rows = plural(snapshot.size, "row that already failed it was", "rows that already failed it were")
    return one_line(f"This check is new, and {rows} accepted as known: {snapshot.change.reason}")
