"""Takes each test down one road as dbt finishes it: load, identify, except, match, judge, record, let go."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl

from runner.alerts.bad_rows import RowsOfTest
from runner.alerts.concerns import gravity_of
from runner.alerts.decision import Gravity
from runner.alerts.faults import UncheckedTest
from runner.alerts.routes import Route
from runner.alerts.topics import Topic
from runner.dbt.engine import Access, Plan, Ruling
from runner.errors import StorageError, unexpected
from runner.evidence.traits import TraitFinder
from runner.model.build import BuiltNode
from runner.model.data_test import DataTest
from runner.model.findings import Finding
from runner.model.hold import Hold
from runner.model.judgement import Judgement, SortedRows
from runner.model.messages import AlertKind
from runner.model.outcome import Outcome
from runner.model.progress import Progress
from runner.model.rows import FailingRows
from runner.model.statuses import Verdict
from runner.model.waiver import Waiver
from runner.pipeline.courier import Letter
from runner.pipeline.doubts import Doubts
from runner.pipeline.earlier import once_known, rows_accounted_for
from runner.pipeline.post import Post
from runner.pipeline.rows import load_rows
from runner.pipeline.run import Judged
from runner.pipeline.shelf import Shelf
from runner.pipeline.snapshots import Known, read_snapshots
from runner.pipeline.turns import Turns
from runner.privacy.secrets import without_secrets
from runner.rules.known_rows import IS_NEW
from runner.rules.origins import Failure
from runner.rules.origins_records import record_hashes
from runner.rules.shrink import lifts_holds
from runner.rules.verdict import Pardons, Rules, judge
from runner.state.history.row_log import RowLog
from runner.state.snapshots.store import series_of
from runner.workspace import Workspace


@dataclass
class RunReferee:
    """The Referee that an engine calls. Once the engine is done, `judged` and `nodes` hold what it found."""

    workspace: Workspace
    rules: Rules
    waivers: Mapping[str, Sequence[Waiver]]
    post: Post
    log: RowLog | None
    shelf: Shelf
    progress: Progress
    traits: TraitFinder | None = None  # None where nobody reads what the rows share
    afresh: bool = False
    known: Known = field(default_factory=Known)
    judged: list[Judged] = field(default_factory=list)
    nodes: list[BuiltNode] = field(default_factory=list)
    _routes: dict[str, tuple[Route, tuple[Topic, ...]]] = field(default_factory=dict)
    _held: set[str] = field(default_factory=set)
    _turns: Turns = field(default_factory=Turns)

    def selected(self, tests: list[DataTest]) -> Plan:
        self.known = Known() if self.afresh else read_snapshots(self.workspace, tests)
        self._routes = {test.unique_id: self.post.route(test) for test in tests}
        with suppress(StorageError):  # its hold starts again, and the alert memory reports the same fault
            self._held = self.workspace.holds.among(tests)
        self.progress.started(len(tests))
        backlog = {unique_id: snapshot.size for unique_id, snapshot in self.known.in_force.items() if snapshot.size}
        excepted = {test.unique_id: 0 for test in tests if test.meta.scope or test.unique_id in self.waivers}
        return Plan(excepted | backlog)

    def judge(self, outcome: Outcome, access: Access | None = None) -> Ruling:
        test = outcome.test
        try:
            with self._turns.for_rows(access.row_count if access else 0):
                judged = self._judge(outcome, access)
        except (Exception, pl.exceptions.PanicException) as error:
            # One test's rows must not keep the other tests' failures from being heard.
            self.progress.crashed(error)
            fault = unexpected(error)
            why = replace(fault, message=f"{test.name} is judged by its status only. {fault.message}", seen_by=test.key)
            judged = self._judge(outcome, None, why)
        self.judged.append(judged)
        with suppress(Exception):  # a closed terminal is no reason to stop
            self.progress.finished(test, outcome.status)
        return Ruling(judged.judgement.verdict, judged.judgement.counts)

    def built(self, node: BuiltNode) -> None:
        self.nodes.append(node)
        with suppress(Exception):
            self.progress.built(node)

    def _judge(self, outcome: Outcome, access: Access | None, why_no_rows: Finding | None = None) -> Judged:
        test, (route, topics) = outcome.test, self._routes[outcome.test.unique_id]
        snapshot, series = self.known.in_force.get(test.unique_id), series_of(test, self.known.catalog)
        pardons = Pardons(self.waivers.get(test.unique_id, ()), snapshot, test.unique_id in self.known.unreadable)
        rows: FailingRows | Finding | None = why_no_rows
        notices: tuple[Finding, ...] = ()
        if access:
            test, rows, notices = load_rows(test, access, pardons, self.rules)
            outcome = replace(outcome, test=test, slice=replace(outcome.slice, window=self._window(outcome, access)))
        loaded, hold = rows if isinstance(rows, FailingRows) else None, self._hold(test)
        doubts = Doubts(self.workspace, outcome, access, loaded, snapshot, hold, self.post.courier.facts.now)
        judgement, sorted_rows = judge(outcome, rows, pardons, self.rules, doubts.about_known_rows)
        if snapshot and sorted_rows and judgement.acceptable:
            relapse = once_known(self.workspace, test, series, snapshot, sorted_rows)
            judgement = replace(judgement, remarks=(*judgement.remarks, *filter(None, [relapse])))
        letters = self._letters(judgement, sorted_rows, topics, doubts) if outcome.completed else []
        next_hold, returned = doubts.hold_after(judgement)
        if self.log and sorted_rows:
            self.log.add(test, sorted_rows)
        shrink = judgement.shrink and replace(
            judgement.shrink, lowered=self.shelf.put(judgement.shrink.lowered.collect())
        )
        judgement = replace(
            judgement, shrink=shrink, findings=(*notices, *judgement.findings, *filter(None, [returned]))
        )
        judged = Judged(
            judgement, route, topics, series, snapshot, tuple(letters), (hold, next_hold), doubts.tables_empty_anyway()
        )
        if access and judgement.verdict is not Verdict.PASS:
            secrets = {**os.environ, **self.rules.settings.dbt_vars}
            judged = replace(judged, compiled_sql=without_secrets(access.query.sql, secrets))
        if judgement.verdict in (Verdict.FAIL, Verdict.WARN) and not judgement.uncompared:
            judged = replace(judged, failure=self._shelved(self._failure(judged, sorted_rows, access)))
        return judged

    def _failure(self, judged: Judged, rows: SortedRows | None, access: Access | None) -> Failure:
        """What is kept of the new rows to trace them."""
        judgement, counts = judged.judgement, judged.judgement.counts_for_people
        test, team = judgement.test, ", ".join(judged.topic_names)
        if rows is None or counts is None or access is None or judgement.is_measure:
            return Failure(test, 0, team=team)
        new = replace(rows.rows, values=rows.rows.values.filter(rows.marks.select(IS_NEW).to_series()), gaps=None)
        heard = [letter for letter in judged.letters if letter.is_failing]
        is_news = not heard or any(letter.item and letter.item.kind is AlertKind.FAILURE for letter in heard)
        looks = is_news and gravity_of(judgement) is not Gravity.CLEAR
        traits = self.traits.traits_of(test, access.query, access.reader, new) if self.traits and looks else ()
        return Failure(test, counts.new, record_hashes(test, new), traits, team)

    def _shelved(self, failure: Failure) -> Callable[[], Failure]:
        if failure.records is None:
            return lambda: failure
        records, rest = self.shelf.put_once(failure.records), replace(failure, records=None)
        return lambda: replace(rest, records=records())

    def _window(self, outcome: Outcome, access: Access) -> str:
        """Reading the SQL takes milliseconds, so a test that has nothing to do with other runs' rows is spared it."""
        test, sql = outcome.test, access.query.sql
        has_past = test.unique_id in self.known.in_force or self.post.has_told(test)
        uses_vars = any(len(text := str(value)) > 3 and text in sql for value in self.rules.settings.cli_vars.values())
        if not (access.row_count or outcome.failing or has_past or uses_vars):
            return ""
        from runner.sql.bounds import window_of  # sqlglot is slow to import

        return window_of(access.query)

    def _hold(self, test: DataTest) -> Hold | None:
        with suppress(StorageError):
            return self.workspace.holds.read(test) if test.unique_id in self._held else None
        return None

    def _letters(
        self, judgement: Judgement, rows: SortedRows | None, topics: Sequence[Topic], doubts: Doubts
    ) -> list[Letter]:
        test, post = judgement.test, self.post
        if judgement.uncompared:
            # If no engineer is told of our fault, the test's own topic must be.
            known = rows_accounted_for(self.workspace.history, test, doubts.snapshot) if post.engineers else None
            return post.letters(UncheckedTest(judgement, known), topics)
        lifted = lifts_holds(judgement.outcome, self.rules.force_shrink)
        concern = RowsOfTest(judgement, rows, holds_lifted=lifted)
        if doubts.access and gravity_of(judgement) is Gravity.CLEAR and post.has_told(test):
            from runner.sql.bounds import slides

            concern = replace(
                concern, in_doubt=not lifted and doubts.about_recovery(), slides=slides(doubts.access.query)
            )
        return [*post.letters(concern, topics), *post.letters(UncheckedTest(judgement), topics)]
