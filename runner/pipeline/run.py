"""A run so far. Each step takes one and returns the next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import date, datetime

import polars as pl

from runner.alerts.bad_rows import Observed
from runner.alerts.routes import Route
from runner.alerts.topics import Topic
from runner.config.settings import Settings
from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import ExitCode, Finding, worst_exit_code
from runner.model.moments import now
from runner.model.project import Project
from runner.model.request import RunRequest
from runner.model.result import BuiltNode, DataTestResult, RunResult, SnapshotVersions
from runner.model.snapshot import Snapshot
from runner.model.trace import Trace
from runner.model.tracking import Tracking
from runner.pipeline.sender import Sent
from runner.state.history.tables import new_run_id
from runner.state.snapshots.store import Series
from runner.triage.origins import Failure, Origins
from runner.workspace import Workspace


@dataclass(frozen=True)
class TrackingChange:
    """What to track of a test from now on. None deletes it."""

    tracking: Tracking | None
    rows: pl.LazyFrame | None  # its rows, which may wait on disk
    read_from: str | None


@dataclass(frozen=True)
class EvaluatedTest:
    """What is left of a test once its rows are let go."""

    evaluation: Evaluation
    route: Route
    topics: tuple[Topic, ...]
    series: Series
    # The version that was in force before the tests started.
    snapshot: Snapshot | None = None
    observed: Observed = field(default_factory=Observed)
    tracking: TrackingChange | None = None
    # The highest version that its snapshot is known to have had, and the fixed rows that are not yet taken out of it.
    snapshot_latest: int | None = None
    unsaved_fixes: str | None = None
    empty_tables: tuple[str, ...] | None = None
    compiled_sql: str | None = None
    # Its new rows in brief, if it fails on any. The hashes of their records may wait on disk.
    failure: Failure | None = None
    failing_records: pl.LazyFrame | None = None
    # Where they began, what they share and whom they affect, once every test is judged.
    trace: Trace | None = None
    # The models that a build skipped because it fails.
    held_back: tuple[str, ...] = ()
    # The version that the run wrote.
    written: int | None = None

    @property
    def topic_names(self) -> list[str]:
        return [topic.name for topic in self.topics]


@dataclass(frozen=True)
class Run:
    """Its fields are in the order in which the steps fill them."""

    request: RunRequest
    run_id: str
    started_at: datetime
    settings: Settings | Exception | None = None  # if the config was read before the run began
    workspace: Workspace | None = None
    as_of: date = date.min
    project: Project | None = None
    exceptions: tuple[ExceptionRule, ...] = ()
    # None until dbt has run the selection.
    tests: tuple[EvaluatedTest, ...] | None = None
    built: tuple[BuiltNode, ...] = ()
    origins: Origins = field(default_factory=lambda: Origins({}, ()))
    recorded: bool = False
    sent: tuple[Sent, ...] = ()
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, request: RunRequest, settings: Settings | Exception | None = None) -> Run:
        started_at = now()
        return cls(request, new_run_id(started_at), started_at, settings)

    def noting(self, *findings: Finding | None) -> Run:
        return replace(self, findings=tuple(dict.fromkeys((*self.findings, *filter(None, findings)))))

    @property
    def evaluations(self) -> list[Evaluation]:
        return [test.evaluation for test in self.tests or ()]

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_problem]

    @property
    def exit_code(self) -> ExitCode:
        verdicts = {evaluation.verdict for evaluation in self.evaluations}
        return max(
            worst_exit_code(self.findings),
            ExitCode.NOT_JUDGED if Verdict.ERROR in verdicts else ExitCode.OK,
            ExitCode.FAILED if Verdict.FAIL in verdicts else ExitCode.OK,
        )

    def accept_command(self) -> str | None:
        """The command that accepts the new rows of every failing test."""
        acceptable = (test for test in self.tests or () if test.evaluation.acceptable and not test.evaluation.needs_end)
        tests = [test for test in acceptable if test.evaluation.verdict is Verdict.FAIL or test.evaluation.lowered]
        if not tests or not self.recorded or self.workspace is None:
            return None
        handles, flags = (
            (test.evaluation.test.handle for test in tests),
            ["--downstream"] * any(t.held_back for t in tests),
        )
        return self.workspace.settings.accept_command(*handles, "--run", self.run_id, *flags)

    def result(self) -> RunResult:
        return RunResult(
            run_id=self.run_id,
            env=self.workspace.settings.env if self.workspace else self.request.location.env,
            exit_code=int(self.exit_code),
            tests=[_as_result(test) for test in self.tests or ()],
            problems=self.problems,
            notices=[finding for finding in self.findings if not finding.is_problem],
            notifications=[each.notification for each in self.sent],
            models=list(self.built),
            baseline=self.workspace.settings.baseline if self.workspace else None,
        )


def _as_result(judged: EvaluatedTest) -> DataTestResult:
    evaluation, test = judged.evaluation, judged.evaluation.test
    return DataTestResult(
        name=test.name,
        unique_id=test.unique_id,
        package=test.package,
        table=test.table_name,
        dbt_status=evaluation.outcome.status.value,
        verdict=evaluation.verdict.value,
        rows=evaluation.counts,
        snapshot=SnapshotVersions(evaluation.compared, judged.written),
        topics=judged.topic_names,
        message=evaluation.outcome.message or " ".join(evaluation.remarks) or None,
        records=evaluation.records,
        held_back=list(judged.held_back),
        trace=judged.trace.to_dict() if judged.trace else None,
        ran_in_part=evaluation.outcome.ran_in_part,
    )
