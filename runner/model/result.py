"""What a run returns. `to_dict` is the document that `--json` writes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from runner.model.findings import Finding


@dataclass(frozen=True)
class BuiltNode:
    """A seed, snapshot or model. Its fields are those of `models` in `--json`."""

    name: str
    unique_id: str
    kind: str  # seed, snapshot or model
    status: str  # dbt's own: success, error, skipped
    message: str | None = None
    elapsed: float = 0.0


SCHEMA_VERSION = 1


@dataclass(frozen=True)
class RowCounts:
    """A test's failing rows by status. `fixed` rows no longer fail, and are not in `total`."""

    total: int = 0
    excepted: int = 0
    known: int = 0
    new: int = 0
    fixed: int = 0
    # Those of `known` that nobody has accepted, and that fail in the baseline too.
    inherited: int = 0


@dataclass(frozen=True)
class SnapshotVersions:
    """The version that a run compared with, and the one that it wrote."""

    compared: int | None = None
    written: int | None = None


@dataclass(frozen=True)
class DataTestResult:
    """One of `tests` in `--json`."""

    name: str
    unique_id: str
    package: str
    table: str
    dbt_status: str
    verdict: str
    rows: RowCounts | None
    snapshot: SnapshotVersions
    topics: list[str]
    message: str | None = None
    records: RowCounts | None = None
    held_back: list[str] = field(default_factory=list)
    trace: dict[str, object] | None = None
    ran_in_part: bool = False


@dataclass(frozen=True)
class Notification:
    """One of `notifications` in `--json`."""

    topic: str
    topic_arn: str | None
    subject: str
    message: str
    status: str
    kind: str | None = None


@dataclass(frozen=True)
class RunResult:
    """What `runner.run()` returns and `--json` holds."""

    run_id: str
    env: str | None
    exit_code: int
    tests: list[DataTestResult]
    problems: list[Finding]
    notices: list[Finding]
    notifications: list[Notification]
    schema_version: int = SCHEMA_VERSION
    models: list[BuiltNode] = field(default_factory=list)
    baseline: str | None = None

    def to_dict(self) -> dict[str, object]:
        return {
            "schema_version": self.schema_version,
            "run_id": self.run_id,
            "env": self.env,
            "exit_code": self.exit_code,
            "tests": [asdict(test) for test in self.tests],
            "problems": [problem.to_dict() for problem in self.problems],
            "notices": [notice.to_dict() for notice in self.notices],
            "notifications": [asdict(notification) for notification in self.notifications],
            "models": [asdict(model) for model in self.models],
            **({"baseline": self.baseline} if self.baseline else {}),
        }
