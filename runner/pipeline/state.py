"""What a run has learnt so far. Each step reads it and adds to it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date, datetime

from runner.alerts.routes import Route
from runner.alerts.topics import Topic
from runner.model.data_test import DataTest
from runner.model.findings import ExitCode, Finding, worst_exit_code
from runner.model.judgement import Judgement
from runner.model.progress import Progress
from runner.model.project import Project
from runner.model.request import RunRequest
from runner.model.result import JudgedTest, RunResult, SnapshotVersions
from runner.model.snapshot import Snapshot
from runner.model.statuses import Verdict
from runner.model.waiver import Waiver
from runner.pipeline.courier import Delivery
from runner.state.snapshots.store import Series
from runner.workspace import Workspace


@dataclass
class Run:
    request: RunRequest
    run_id: str
    started_at: datetime
    progress: Progress
    workspace: Workspace | None = None
    as_of: date = date.min
    project: Project | None = None
    waivers: list[Waiver] = field(default_factory=list)
    catalog: dict[str, Series] = field(default_factory=dict)
    # These are by unique id. `snapshots` holds the versions in force before the tests started.
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    written: dict[str, int] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)
    topics: dict[str, list[Topic]] = field(default_factory=dict)
    judgements: list[Judgement] = field(default_factory=list)
    tests_ran: bool = False
    recorded: bool = False
    findings: list[Finding] = field(default_factory=list)
    delivery: Delivery = field(default_factory=Delivery)

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in dict.fromkeys(self.findings) if finding.is_problem]

    @property
    def exit_code(self) -> ExitCode:
        verdicts = {judgement.verdict for judgement in self.judgements}
        return max(
            worst_exit_code(self.findings),
            ExitCode.NOT_JUDGED if Verdict.ERROR in verdicts else ExitCode.OK,
            ExitCode.FAILED if Verdict.FAIL in verdicts else ExitCode.OK,
        )

    def topic_names(self, test: DataTest) -> list[str]:
        return [topic.name for topic in self.topics.get(test.unique_id, ())]

    def accept_command(self) -> str | None:
        """The command that accepts the new rows of every failing test."""
        tests = [j.test.handle for j in self.judgements if j.acceptable and j.verdict is Verdict.FAIL]
        if not tests or not self.recorded or self.workspace is None:
            return None
        return self.workspace.settings.accept_command(*tests, "--run", self.run_id)

    def result(self) -> RunResult:
        return RunResult(
            run_id=self.run_id,
            env=self.workspace.settings.env if self.workspace else self.request.location.env,
            exit_code=int(self.exit_code),
            tests=[self._judged(judgement) for judgement in self.judgements],
            problems=self.problems,
            notices=[finding for finding in dict.fromkeys(self.findings) if not finding.is_problem],
            notifications=self.delivery.notifications,
        )

    def _judged(self, judgement: Judgement) -> JudgedTest:
        test = judgement.test
        return JudgedTest(
            name=test.name,
            unique_id=test.unique_id,
            package=test.package,
            table=test.table_name,
            dbt_status=judgement.outcome.status.value,
            verdict=judgement.verdict.value,
            rows=judgement.counts,
            snapshot=SnapshotVersions(judgement.compared, self.written.get(test.unique_id)),
            topics=self.topic_names(test),
            message=judgement.outcome.message or " ".join(judgement.remarks) or None,
        )
