"""Takes each test down one road as dbt finishes it: load, identify, except, match, judge, record, let go."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl

from runner.alerts.bad_rows import RowsOfTest
from runner.alerts.concerns import urgency_of
from runner.alerts.decision import Urgency
from runner.alerts.faults import UncheckedTest
from runner.alerts.routes import Route
from runner.alerts.topics import Topic
from runner.dbt.engine import GateDecision, Plan, ResultHandle
from runner.errors import StorageError, unexpected
from runner.evidence.traits import TraitFinder
from runner.model.enums import AlertKind, Verdict
from runner.model.evaluation import Evaluation, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding
from runner.model.hold import Hold
from runner.model.outcome import Outcome
from runner.model.progress import Progress
from runner.model.project import DataTest
from runner.model.result import BuiltNode
from runner.model.rows import FailingRows
from runner.pipeline.doubts import Doubts
from runner.pipeline.history_lookups import once_known, rows_accounted_for
from runner.pipeline.memory_gate import MemoryGate
from runner.pipeline.router import AlertRouter
from runner.pipeline.rows import load_rows
from runner.pipeline.run import EvaluatedTest
from runner.pipeline.sender import PendingAlert
from runner.pipeline.snapshots import Known, read_snapshots
from runner.pipeline.spill import Spill
from runner.privacy.secrets import without_secrets
from runner.state.history.row_log import RowLog
from runner.state.snapshots.store import series_of
from runner.triage.known_rows import IS_NEW
from runner.triage.origins import Failure
from runner.triage.origins_records import record_hashes
from runner.triage.shrink import lifts_holds
from runner.triage.verdict import Rules, Suppressions, judge
from runner.workspace import Workspace


@dataclass
class RunEvaluator:
    """The Evaluator that an engine calls. Once the engine is done, `judged` and `nodes` hold what it found."""

    workspace: Workspace
    rules: Rules
    exceptions: Mapping[str, Sequence[ExceptionRule]]
    router: AlertRouter
    log: RowLog | None
    spill: Spill
    progress: Progress
    traits: TraitFinder | None = None  # None where nobody reads what the rows share
    afresh: bool = False
    known: Known = field(default_factory=Known)
    judged: list[EvaluatedTest] = field(default_factory=list)
    nodes: list[BuiltNode] = field(default_factory=list)
    _routes: dict[str, tuple[Route, tuple[Topic, ...]]] = field(default_factory=dict)
    _held: set[str] = field(default_factory=set)
    _memory_gate: MemoryGate = field(default_factory=MemoryGate)

    def selected(self, tests: list[DataTest]) -> Plan:
        self.known = Known() if self.afresh else read_snapshots(self.workspace, tests)
        self._routes = {test.unique_id: self.router.route(test) for test in tests}
        with suppress(StorageError):  # its hold starts again, and the alert memory reports the same fault
            self._held = self.workspace.holds.among(tests)
        self.progress.started(len(tests))
        backlog = {unique_id: snapshot.size for unique_id, snapshot in self.known.in_force.items() if snapshot.size}
        excepted = {test.unique_id: 0 for test in tests if test.meta.scope or test.unique_id in self.exceptions}
        return Plan(excepted | backlog)

    def judge(self, outcome: Outcome, handle: ResultHandle | None = None) -> GateDecision:
        test = outcome.test
        try:
            with self._memory_gate.for_rows(handle.row_count if handle else 0):
                judged = self._judge(outcome, handle)
        except (Exception, pl.exceptions.PanicException) as error:
            # One test's rows must not keep the other tests' failures from being heard.
            self.progress.crashed(error)
            fault = unexpected(error)
            why = replace(fault, message=f"{test.name} is judged by its status only. {fault.message}", seen_by=test.key)
            judged = self._judge(outcome, None, why)
        self.judged.append(judged)
        with suppress(Exception):  # a closed terminal is no reason to stop
            self.progress.finished(test, outcome.status)
        return GateDecision(judged.evaluation.verdict, judged.evaluation.counts)

    def built(self, node: BuiltNode) -> None:
        self.nodes.append(node)
        with suppress(Exception):
            self.progress.built(node)

    def _judge(
        self, outcome: Outcome, handle: ResultHandle | None, why_no_rows: Finding | None = None
    ) -> EvaluatedTest:
        test, (route, topics) = outcome.test, self._routes[outcome.test.unique_id]
        snapshot, series = self.known.in_force.get(test.unique_id), series_of(test, self.known.catalog)
        suppressions = Suppressions(
            self.exceptions.get(test.unique_id, ()), snapshot, test.unique_id in self.known.unreadable
        )
        rows: FailingRows | Finding | None = why_no_rows
        notices: tuple[Finding, ...] = ()
        if handle:
            test, rows, notices = load_rows(test, handle, suppressions, self.rules)
            outcome = replace(outcome, test=test, slice=replace(outcome.slice, window=self._window(outcome, handle)))
        loaded, hold = rows if isinstance(rows, FailingRows) else None, self._hold(test)
        doubts = Doubts(self.workspace, outcome, handle, loaded, snapshot, hold, self.router.sender.facts.now)
        evaluation, sorted_rows = judge(outcome, rows, suppressions, self.rules, doubts.about_known_rows)
        if snapshot and sorted_rows and evaluation.acceptable:
            relapse = once_known(self.workspace, test, series, snapshot, sorted_rows)
            evaluation = replace(evaluation, remarks=(*evaluation.remarks, *filter(None, [relapse])))
        alerts = self._alerts(evaluation, sorted_rows, topics, doubts) if outcome.completed else []
        next_hold, returned = doubts.hold_after(evaluation)
        if self.log and sorted_rows:
            self.log.add(test, sorted_rows)
        shrink = evaluation.shrink and replace(
            evaluation.shrink, lowered=self.spill.put(evaluation.shrink.lowered.collect())
        )
        evaluation = replace(
            evaluation, shrink=shrink, findings=(*notices, *evaluation.findings, *filter(None, [returned]))
        )
        judged = EvaluatedTest(
            evaluation, route, topics, series, snapshot, tuple(alerts), (hold, next_hold), doubts.tables_empty_anyway()
        )
        if handle and evaluation.verdict is not Verdict.PASS:
            secrets = {**os.environ, **self.rules.settings.dbt_vars}
            judged = replace(judged, compiled_sql=without_secrets(handle.query.sql, secrets))
        if evaluation.verdict in (Verdict.FAIL, Verdict.WARN) and not evaluation.uncompared:
            judged = replace(judged, failure=self._spilled(self._failure(judged, sorted_rows, handle)))
        return judged

    def _failure(self, judged: EvaluatedTest, rows: SortedRows | None, handle: ResultHandle | None) -> Failure:
        """What is kept of the new rows to trace them."""
        evaluation, counts = judged.evaluation, judged.evaluation.counts_for_people
        test, team = evaluation.test, ", ".join(judged.topic_names)
        if rows is None or counts is None or handle is None or evaluation.is_measure:
            return Failure(test, 0, team=team)
        new = replace(rows.rows, values=rows.rows.values.filter(rows.marks.select(IS_NEW).to_series()), gaps=None)
        heard = [alert for alert in judged.alerts if alert.is_failing]
        is_news = not heard or any(alert.item and alert.item.kind is AlertKind.FAILURE for alert in heard)
        looks = is_news and urgency_of(evaluation) is not Urgency.CLEAR
        traits = self.traits.traits_of(test, handle.query, handle.reader, new) if self.traits and looks else ()
        return Failure(test, counts.new, record_hashes(test, new), traits, team)

    def _spilled(self, failure: Failure) -> Callable[[], Failure]:
        if failure.records is None:
            return lambda: failure
        records, rest = self.spill.put_once(failure.records), replace(failure, records=None)
        return lambda: replace(rest, records=records())

    def _window(self, outcome: Outcome, handle: ResultHandle) -> str:
        """Reading the SQL takes milliseconds, so a test that has nothing to do with other runs' rows is spared it."""
        test, sql = outcome.test, handle.query.sql
        has_past = test.unique_id in self.known.in_force or self.router.has_told(test)
        uses_vars = any(len(text := str(value)) > 3 and text in sql for value in self.rules.settings.cli_vars.values())
        if not (handle.row_count or outcome.failing or has_past or uses_vars):
            return ""
        from runner.sql.bounds import window_of  # sqlglot is slow to import

        return window_of(handle.query)

    def _hold(self, test: DataTest) -> Hold | None:
        with suppress(StorageError):
            return self.workspace.holds.read(test) if test.unique_id in self._held else None
        return None

    def _alerts(
        self, evaluation: Evaluation, rows: SortedRows | None, topics: Sequence[Topic], doubts: Doubts
    ) -> list[PendingAlert]:
        test, router = evaluation.test, self.router
        if evaluation.uncompared:
            # If no engineer is told of our fault, the test's own topic must be.
            known = rows_accounted_for(self.workspace.history, test, doubts.snapshot) if router.engineers else None
            return router.alerts(UncheckedTest(evaluation, known), topics)
        lifted = lifts_holds(evaluation.outcome, self.rules.force_shrink)
        concern = RowsOfTest(evaluation, rows, holds_lifted=lifted)
        if doubts.handle and urgency_of(evaluation) is Urgency.CLEAR and router.has_told(test):
            from runner.sql.bounds import slides

            concern = replace(
                concern, in_doubt=not lifted and doubts.about_recovery(), slides=slides(doubts.handle.query)
            )
        return [*router.alerts(concern, topics), *router.alerts(UncheckedTest(evaluation), topics)]
