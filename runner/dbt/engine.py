"""What the runner needs from dbt, however dbt is driven."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Protocol

from runner.dbt.models import CompiledModels
from runner.model.connection import Connection, Query, Reader, RowStore
from runner.model.enums import DbtStatus, Verdict
from runner.model.findings import Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Project
from runner.model.request import RunRequest, Selection
from runner.model.result import BuiltNode, RowCounts
from runner.model.rows import FailingRows

if TYPE_CHECKING:
    import polars as pl

    from runner.model.records import Checkpoint, Scanned


@dataclass(frozen=True)
class Plan:
    """What the evaluator knows of the tests before they run."""

    # How many rows are known, by unique id, of each that is likely to have some or whose columns are needed anyway.
    expected_rows: Mapping[str, int] = field(default_factory=dict)
    # How many records failed in its last run, for each test of a table that may be scanned.
    last_rows: Mapping[str, int] = field(default_factory=dict)
    # What the tests of tables with a `changed_at` last saw, and why one of these must run whole all the same.
    checkpoints: Mapping[str, Checkpoint] = field(default_factory=dict)
    why_whole: Mapping[str, str] = field(default_factory=dict)
    started_at: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    # Keeps a large frame on disk until its test is judged.
    spill: Callable[[pl.DataFrame], pl.LazyFrame] = lambda rows: rows.lazy()


@dataclass(frozen=True)
class ResultHandle:
    """Access to a completed data test's rows. It is valid only until the evaluator has judged the test."""

    query: Query
    reader: Reader
    # How many rows the warehouse says that the test has.
    row_count: int
    # The rows, or why there are none to be had. The evaluator calls it when it has room for them.
    load: Callable[[], FailingRows | Finding]
    # The models behind the test, for following personal data. None without dbt.
    models: CompiledModels | None = None
    # The project's vars, of which the secret ones must be masked wherever its SQL is shown.
    variables: Mapping[str, object] = field(default_factory=dict)
    # Its records, if a scan of its table fetched them.
    scanned: Scanned | None = None


@dataclass(frozen=True)
class RecordedResult:
    """What an earlier run found for a test."""

    unique_id: str
    tested_at: datetime
    status: DbtStatus
    query: tuple[str, str]  # the `sql_hash` and `places` of its Coverage


@dataclass(frozen=True)
class GateDecision:
    """The evaluator's answer, for an engine that gates models or writes dbt's artifacts."""

    verdict: Verdict
    counts: RowCounts | None = None


class Evaluator(Protocol):
    """Judges the tests while dbt runs. Any thread may call `judge` and `built`, and neither raises."""

    def selected(self, tests: list[DataTest], since: datetime | None = None) -> Plan:
        """Called once, before any test is judged. `since` is when dbt began on the tests, if it already has."""

    def recorded(self, since: datetime | None) -> list[RecordedResult]:
        """The results of the runs since then, or else of the recent runs. The newest is last."""

    def judge(self, outcome: Outcome, handle: ResultHandle | None = None) -> GateDecision:
        """Called once for each selected test, as soon as its outcome is known. A skipped test has one too."""

    def built(self, node: BuiltNode) -> None:
        """Called for each seed, snapshot and model of a build, as it finishes."""


@dataclass(frozen=True)
class Ending:
    """What a run of dbt gives besides the tests' outcomes."""

    findings: tuple[Finding, ...] = ()
    # For each test that stopped a build, by its unique id, the names of the models that were skipped because of it.
    held_back: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


class Engine(Protocol):
    """One parse, then at most one run. A fault that leaves nothing to judge raises Fault."""

    def parse(self, request: RunRequest | None = None) -> Project: ...

    def select(self, selection: Selection) -> list[DataTest]:
        """The tests that a run would choose, without a warehouse."""

    def run(self, request: RunRequest, store: RowStore, evaluator: Evaluator) -> Ending: ...

    def connection(self) -> AbstractContextManager[Connection | None]:
        """None if the warehouse was never reached."""
