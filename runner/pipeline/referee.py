"""Parses the project, runs its tests, and judges each."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from runner.dbt.engine import Access, Engine, Plan, Ruling
from runner.errors import bad_input, unexpected
from runner.model.build import BuiltNode
from runner.model.data_test import DataTest
from runner.model.findings import ExitCode, Finding
from runner.model.judgement import Judgement
from runner.model.outcome import Outcome
from runner.model.statuses import Verdict
from runner.model.waiver import Waiver
from runner.pipeline.snapshots import note_orphans, read_snapshots
from runner.pipeline.state import Run
from runner.rules.verdict import Rules, judge
from runner.text.phrases import plural
from runner.waivers.files import read_waivers
from runner.warehouse.scratch import Scratch
from runner.workspace import Workspace


def run_and_judge(run: Run, workspace: Workspace, session: Engine) -> None:
    request, settings = run.request, workspace.settings
    project = run.project = session.parse(request)
    waivers = read_waivers(project, settings.exception_files, settings.require_scope)
    run.waivers = waivers.valid
    run.findings += [*project.findings, *waivers.findings]
    waivers_of = waivers.by_test()

    outcomes: list[Outcome] = []

    class Collector:
        def selected(self, tests: list[DataTest]) -> Plan:
            read_snapshots(run, workspace, tests)
            backlog = {unique_id for unique_id, snapshot in run.snapshots.items() if snapshot.size}
            run.progress.started(len(tests))
            return Plan(backlog | {t.unique_id for t in tests if t.meta.scope or t.unique_id in waivers_of})

        def judge(self, outcome: Outcome, access: Access | None = None) -> Ruling:
            if access:
                rows = access.load()
                outcome = (
                    replace(outcome, status_only=rows) if isinstance(rows, Finding) else replace(outcome, rows=rows)
                )
            outcomes.append(outcome)
            run.progress.finished(outcome.test, outcome.status)
            judgement = _judge(run, outcome, waivers_of.get(outcome.test.unique_id, []), Rules(settings, run.as_of))
            return Ruling(judgement.verdict, judgement.counts)

        def built(self, node: BuiltNode) -> None:
            run.progress.built(node)

    run.findings += session.run(request, Scratch(settings.max_rows, settings.max_bytes), Collector()).findings
    if not outcomes and not request.allow_empty:
        message = "No test was selected. Check the selection with `dbt ls`, or pass --allow-empty."
        raise bad_input("no_tests_selected", message)

    run.progress.step("Sorting the failing rows")
    rules = Rules(settings, run.as_of, request.shrink, None if request.dry_run else run.run_id)
    run.judgements = [_judge(run, outcome, waivers_of.get(outcome.test.unique_id, []), rules) for outcome in outcomes]
    run.findings += [finding for judgement in run.judgements for finding in judgement.findings]
    run.tests_ran = True
    _note_skipped(run)
    note_orphans(run, workspace, project)


def _judge(run: Run, outcome: Outcome, waivers: list[Waiver], rules: Rules) -> Judgement:
    test = outcome.test
    try:
        return judge(outcome, waivers, run.snapshots.get(test.unique_id), rules, test.unique_id in run.unreadable)
    except (Exception, pl.exceptions.PanicException) as error:
        # One test's rows must not keep the other tests' failures from being heard.
        run.progress.crashed(error)
        fault = unexpected(error)
        why = replace(fault, message=f"{test.name} is judged by its status only. {fault.message}", seen_by=test.key)
        return judge(replace(outcome, rows=None, status_only=why), waivers, None, rules)


def _note_skipped(run: Run) -> None:
    """A run must not look green because --fail-fast stopped it at a failure that was then forgiven."""
    skipped = sum(judgement.verdict is Verdict.SKIPPED for judgement in run.judgements)
    if skipped and not any(judgement.verdict in (Verdict.FAIL, Verdict.ERROR) for judgement in run.judgements):
        message = f"dbt skipped {plural(skipped, 'test')}, after a failed hook or under --fail-fast. Run them again."
        run.findings.append(Finding("tests_skipped", message, exit_code=ExitCode.NOT_JUDGED))
