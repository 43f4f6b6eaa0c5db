"""Takes each test through its stages as dbt finishes it. Each stage takes values and returns values.

load its rows                    gather.py
match them                       triage/matching.py
accept those that it may         acceptances.py
look up those that are absent    gather.py
judge                            triage/verdict.py
record, and let the rows go
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import polars as pl

from runner.alerts.bad_rows import Observed, with_absence
from runner.alerts.concerns import urgency_of
from runner.alerts.decision import Urgency
from runner.dbt.engine import GateDecision, Plan, RecordedResult, ResultHandle
from runner.errors import StorageError, unexpected
from runner.evidence.traits import TraitFinder
from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding
from runner.model.moments import now
from runner.model.outcome import Outcome
from runner.model.progress import Progress
from runner.model.project import DataTest, Project
from runner.model.result import BuiltNode
from runner.model.rows import FEW_ROWS, FailingRows, no_rows
from runner.model.stored_names import short_hash
from runner.pipeline.acceptances import Accepted, RunAcceptances, adoption_in_words
from runner.pipeline.baseline import Baseline
from runner.pipeline.checkpoints import RunCheckpoints
from runner.pipeline.gather import Gatherer, Sources
from runner.pipeline.history_lookups import EarlierCoverage, once_known, recorded_results, rows_accounted_for
from runner.pipeline.known_rows import KnownRows
from runner.pipeline.memory_gate import MemoryGate
from runner.pipeline.orphans import Orphans
from runner.pipeline.owners import RowOwners
from runner.pipeline.personal_data import sql_to_store
from runner.pipeline.router import AlertRouter
from runner.pipeline.run import EvaluatedTest, TrackingChange
from runner.pipeline.spill import Spill
from runner.pipeline.stranded import stranded_notice
from runner.privacy.secrets import without_secrets
from runner.state.history.row_log import RowLog
from runner.state.snapshots.store import series_of
from runner.triage.absence import find_absent, lifts_holds, proved_fixed
from runner.triage.evidence import Alerted, Evidence, RunContext, Suppressions
from runner.triage.known_rows import IS_NEW
from runner.triage.matching import Match, match_rows
from runner.triage.origins import Failure, record_hashes
from runner.triage.tracking import is_unchanged
from runner.triage.verdict import EvaluatedRows, judge, judge_by_status
from runner.workspace import Workspace


@dataclass
class RunEvaluator:
    """The Evaluator that an engine calls. Once the engine is done, `tests` and `nodes` hold what it found."""

    workspace: Workspace
    project: Project
    run: RunContext
    exceptions: Mapping[str, Sequence[ExceptionRule]]
    router: AlertRouter
    log: RowLog | None
    spill: Spill
    progress: Progress
    checkpoints: RunCheckpoints
    traits: TraitFinder | None = None  # None where nobody reads what the rows share
    afresh: bool = False
    baseline: Baseline | None = None

    tests: list[EvaluatedTest] = field(default_factory=list)
    nodes: list[BuiltNode] = field(default_factory=list)
    # These are made once dbt has selected the tests.
    _known: KnownRows = field(init=False)
    _orphans: Orphans | None = None
    _sources: Sources = field(init=False)
    _acceptances: RunAcceptances = field(init=False)
    _owners: RowOwners = field(init=False)
    _memory_gate: MemoryGate = field(default_factory=MemoryGate)

    def selected(self, tests: list[DataTest], since: datetime | None = None) -> Plan:
        workspace, tracked = self.workspace, frozenset[str]()
        if since:  # dbt has run the tests, which may have taken long, and a row may have been revoked meanwhile
            workspace.snapshots.list_afresh()
        self._known = known = KnownRows(workspace, self.baseline, tests, self.afresh)
        self._orphans = Orphans(known.source, self.project, known.catalog)
        if since:
            self.run = replace(self.run, racing=(since, now()))
        for test in tests:  # now, so that dbt's threads only look them up
            self.router.route(test)
        self._owners = RowOwners(self.router)
        with suppress(StorageError):  # holds start again, and the alert memory reports the same fault
            tracked = workspace.tracking.files()
        self._sources = Sources(workspace, self.run, tracked, EarlierCoverage(workspace.history))
        self._acceptances = RunAcceptances(known, self.project, self.run, self._sources.earlier)
        self.progress.started(len(tests))
        excepted = {test.unique_id: 0 for test in tests if test.meta.scope or test.unique_id in self.exceptions}
        forgiving = {test.unique_id: self._forgiving(test) for test in tests if test.table and test.table.changed_at}
        expected = excepted | known.sizes
        return replace(self.checkpoints.read(tests, forgiving, expected), expected_rows=expected, spill=self.spill.put)

    def findings(self) -> list[Finding | None]:
        """What is wrong with the known rows as a whole. Call it once the engine is done."""
        if self._orphans is None:
            return []
        own = self._known.own
        stranded = None if own.unreadable else stranded_notice(self.run.settings, own.catalog)
        return [*self._known.findings, stranded, *self._orphans.notices(), *self.checkpoints.findings]

    def judge(self, outcome: Outcome, handle: ResultHandle | None = None) -> GateDecision:
        test = outcome.test
        suppressions = Suppressions(self.exceptions.get(test.unique_id, ()), snapshot_is_unreadable=True)
        try:
            suppressions = self._known.suppressions_of(test, suppressions.exceptions, outcome.coverage)
            with self._memory_gate.for_rows(handle.row_count if handle else 0) as make_room:
                memories = self.router.memories_of(test) if outcome.completed else []
                gatherer = Gatherer(self._sources, outcome, handle, suppressions, memories)
                evidence = gatherer.load()
                make_room(evidence.rows.values.estimated_size() if isinstance(evidence.rows, FailingRows) else 0)
                evaluated = self._evaluate(gatherer, evidence)
                if handle and handle.scanned:
                    self.checkpoints.note(evaluated.evaluation, handle.scanned, self.spill)
        except (Exception, pl.exceptions.PanicException) as error:
            # One test's rows must not keep the other tests' failures from being heard.
            self.progress.crashed(error)
            fault = unexpected(error)
            why = replace(fault, message=f"{test.name} is judged by its status only. {fault.message}", seen_by=test.key)
            by_status = EvaluatedRows(judge_by_status(Evidence(outcome, why, suppressions), self.run))
            evaluated = self._record(by_status, Observed(in_doubt=not outcome.failing), Alerted(), None, ())
        self.tests.append(evaluated)
        with suppress(Exception):  # a closed terminal is no reason to stop
            self.progress.finished(test, outcome.status)
        return GateDecision(evaluated.evaluation.verdict, evaluated.evaluation.counts)

    def recorded(self, since: datetime | None) -> list[RecordedResult]:
        return recorded_results(self.workspace.history, since)

    def built(self, node: BuiltNode) -> None:
        self.nodes.append(node)
        with suppress(Exception):
            self.progress.built(node)

    def _forgiving(self, test: DataTest) -> str | None:
        """A hash that changes whenever a row that was forgiven may no longer be. None if that can't be told."""
        known = self._known.own.in_force.get(test.unique_id)
        exceptions = [
            (each.entity_column, each.entity_keys, each.day_from, each.day_to, each.expires_on)
            for each in self.exceptions.get(test.unique_id, ())
        ]
        parts = known and known.version, exceptions, self.run.as_of, test.meta
        return None if self.baseline else short_hash(repr(parts))

    def _evaluate(self, gatherer: Gatherer, evidence: Evidence) -> EvaluatedTest:
        run, outcome, rows, by_status = self.run, evidence.outcome, evidence.rows, None
        has_past = evidence.suppressions.known or gatherer.memories or gatherer.tracking_file
        if not isinstance(rows, FailingRows) or not (rows.values.width or outcome.failing or has_past):
            by_status = judge_by_status(evidence, run)
            if outcome.failing or not gatherer.memories:
                return self._record(EvaluatedRows(by_status), Observed(), Alerted(), gatherer.handle, gatherer.findings)
            # It passes, and what its topics were told is judged as if it had no rows.
            rows, evidence = no_rows(), replace(evidence, suppressions=Suppressions())

        match = match_rows(evidence, rows, run)
        accepted = Accepted() if self.afresh else self._acceptances.accept(evidence, match, gatherer.handle)
        if accepted.snapshot:
            evidence = replace(evidence, suppressions=replace(evidence.suppressions, snapshot=accepted.snapshot))
            match = match_rows(evidence, rows, run)
        self._acceptances.note(outcome.test, match)
        alerted, rekeyed = gatherer.alerted(evidence, match)
        absent, found = gatherer.look_up(evidence, match, find_absent(match, alerted, evidence, run))
        result = judge(evidence, match, absent, found, run)

        result = replace(result, evaluation=by_status, rows=None) if by_status else result
        result = replace(result, evaluation=self._with_context(result.evaluation, evidence, match, accepted))
        result, observed = self._owners.observe(result, gatherer.handle, alerted, rekeyed, run)
        observed = with_absence(observed, result.evaluation, result.absent)
        observed = replace(observed, holds_lifted=lifts_holds(evidence, run) and not outcome.sampled)
        evaluated = self._record(result, observed, alerted, gatherer.handle, gatherer.findings)
        if accepted.written:
            evaluated = replace(evaluated, snapshot=accepted.snapshot, written=accepted.written)
        counts, tracking, file = found.table_rows, result.tracking, gatherer.tracking_file
        has_changed = file is not None if tracking is None else not is_unchanged(evidence.tracking, tracking)
        if has_changed:
            kept = None if tracking is None else self.spill.put(tracking.rows)
            change = TrackingChange(tracking and replace(tracking, rows=pl.DataFrame()), kept, file)
            evaluated = replace(evaluated, tracking=change)
        empty = None if counts is None else tuple(found.table_names[name] for name in counts if not counts[name])
        return replace(evaluated, empty_tables=empty)

    def _with_context(self, evaluation: Evaluation, evidence: Evidence, match: Match, accepted: Accepted) -> Evaluation:
        """Adds what the run accepted, and a test that is gone and had the same rows."""
        test, known, remark = evaluation.test, evidence.suppressions.snapshot, None
        if self._orphans and evaluation.acceptable and not (known and known.version):
            remark = self._orphans.remark(test, match.key.identity.columns, match.marks.filter(IS_NEW)["row_key"])
        return replace(
            evaluation,
            adopted=None if self.baseline else adoption_in_words(known),
            acceptable=evaluation.acceptable and self.run.settings.offers_accept,
            remarks=(*evaluation.remarks, *filter(None, [remark])),
            findings=(*evaluation.findings, *accepted.findings),
        )

    def _record(
        self,
        result: EvaluatedRows,
        observed: Observed,
        alerted: Alerted,
        handle: ResultHandle | None,
        findings: Sequence[Finding],
    ) -> EvaluatedTest:
        """Writes the rows toward the history, and keeps what the end of the run needs, with large frames on disk."""
        with self._writing(result):
            evaluation, rows, test = result.evaluation, result.rows, result.evaluation.test
            own = self._known.own
            snapshot, series = own.in_force.get(test.unique_id), series_of(test, own.catalog)
            has_new = evaluation.acceptable
            relapse = (
                once_known(self.workspace, test, series, snapshot, rows) if has_new and snapshot and rows else None
            )
            not_inherited = self._known.not_inherited(test) if evaluation.verdict is Verdict.FAIL else None
            revision = evaluation.revision
            evaluation = replace(
                evaluation,
                findings=(*findings, *filter(None, [not_inherited]), *evaluation.findings),
                remarks=(*evaluation.remarks, *filter(None, [relapse])),
                revision=revision and replace(revision, lowered=self.spill.put(revision.lowered.collect())),
                fixed_rows=None if result.absent is None else self.spill.put(proved_fixed(result.absent)),
            )
            # If no engineer is told of our fault, the test's topic must be.
            if evaluation.uncompared and self.router.engineers:
                observed = replace(observed, accounted_for=rows_accounted_for(self.workspace.history, test, snapshot))
            route, usual = self.router.route(test)
            evaluated = EvaluatedTest(
                evaluation,
                route,
                usual if observed.topics is None else observed.topics,
                series,
                snapshot,
                observed.kept_by(self.spill.put),
                snapshot_latest=own.latest.get(test.unique_id),
                unsaved_fixes=own.unsaved_fixes.get(test.unique_id),
            )
            if handle and evaluation.verdict is not Verdict.PASS:
                variables = {**handle.variables, **self.run.settings.dbt_vars}
                evaluated = replace(evaluated, compiled_sql=without_secrets(sql_to_store(test, handle), variables))
            if evaluation.verdict in (Verdict.FAIL, Verdict.WARN) and not evaluation.uncompared:
                failure = self._failure(evaluated, result, alerted, handle)
                records = None if failure.records is None else self.spill.put_once(failure.records)
                evaluated = replace(evaluated, failure=replace(failure, records=None), failing_records=records)
        return evaluated

    @contextmanager
    def _writing(self, result: EvaluatedRows) -> Iterator[None]:
        """Adds the rows to the log. A large backlog is written while the block asks the warehouse about the news."""
        rows, counts, test = result.rows, result.evaluation.counts, result.evaluation.test
        if self.log and rows and counts and 0 < counts.new <= FEW_ROWS < counts.total:
            with ThreadPoolExecutor(1) as writer:
                written = writer.submit(self.log.add, test, rows)
                yield
            written.result()
            return
        if self.log and rows:
            self.log.add(test, rows)
        yield

    def _failure(
        self, evaluated: EvaluatedTest, result: EvaluatedRows, alerted: Alerted, handle: ResultHandle | None
    ) -> Failure:
        """What is kept of the new rows to trace where they began."""
        evaluation, rows, counts = result.evaluation, result.rows, result.evaluation.counts_for_people
        test, team = evaluation.test, ", ".join(evaluated.topic_names)
        if rows is None or counts is None or handle is None or evaluation.is_measure:
            return Failure(test, 0, team=team)
        is_new = rows.marks.select(IS_NEW).to_series()
        new = FailingRows(
            rows.rows.values.filter(is_new), rows.rows.kinds, rows.rows.meaning, unreadable=rows.rows.unreadable
        )
        # Sampling the table costs a query, which only news is worth.
        is_news = not rows.marks["row_key"].filter(is_new).is_in(alerted.rows["row_key"].implode()).all()
        looks = (is_news or not counts.new) and urgency_of(evaluation) is not Urgency.CLEAR
        sizes = result.tracking.table_rows if result.tracking else None
        traits = self.traits.traits_of(test, handle.query, handle.reader, new, sizes) if self.traits and looks else ()
        return Failure(test, counts.new, record_hashes(test, new), traits, team)
