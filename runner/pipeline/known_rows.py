"""The known rows that one run compares with: those of its own environment, and those of its baseline if it has one."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace

from runner.model.coverage import Coverage
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding
from runner.model.project import DataTest
from runner.model.snapshot import Snapshot
from runner.pipeline.baseline import Baseline
from runner.pipeline.snapshots import read_snapshots
from runner.state.snapshots.store import partition_of
from runner.triage.evidence import Suppressions
from runner.triage.known_rows import HAS_DOWNSTREAM
from runner.workspace import Workspace


class KnownRows:
    """Reads those of the selected tests at once, before any test runs. With `afresh`, none is known."""

    def __init__(
        self, workspace: Workspace, baseline: Baseline | None, tests: Sequence[DataTest], afresh: bool
    ) -> None:
        self._baseline, self._lock = baseline, threading.Lock()
        self.own = read_snapshots(workspace, tests)
        if afresh:
            self.own = replace(self.own, findings=(), in_force={}, unreadable=frozenset())
        # The environment whose history and snapshots decide what is known.
        self.source = baseline.workspace if baseline else workspace
        self._sources = baseline.read(tests) if baseline else self.own
        self.catalog = self._sources.catalog
        self._selected = {test.unique_id for test in tests}
        self._to_follow: dict[str, Snapshot | None] = {}

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.own.findings, *self._sources.findings)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of keys of each selected test that has any, by its unique id."""
        return {name: each.size for name, each in {**self.own.in_force, **self._sources.in_force}.items() if each.size}

    def suppressions_of(self, test: DataTest, exceptions: Sequence[ExceptionRule], seen: Coverage) -> Suppressions:
        found = self._sources.suppressions_of(test, exceptions)
        if self._baseline is None:
            return found
        known = self._baseline.known_rows(test, found.snapshot, self.own.in_force.get(test.unique_id), seen)
        return replace(found, snapshot=known)

    def not_inherited(self, test: DataTest) -> Finding | None:
        return self._baseline.not_inherited.get(test.unique_id) if self._baseline else None

    def to_follow(self, tests: Sequence[DataTest], seen: Coverage) -> list[tuple[DataTest, Snapshot]]:
        """Those of these tests that have rows which `--downstream` applies to. They need not be selected."""
        baseline = self._baseline
        with self._lock:
            due = [test for test in tests if test.unique_id not in self._to_follow]
            found = dict(self._sources.in_force) if due else {}
            others = (test for test in due if test.unique_id not in self._selected)
            if unread := [test for test in others if baseline or partition_of(test) in self.catalog]:
                found |= (baseline.read(unread) if baseline else read_snapshots(self.source, unread)).in_force
            for test in due:
                known = found.get(test.unique_id)
                has_any = known and known.rows.select(HAS_DOWNSTREAM.any()).collect().item()
                self._to_follow[test.unique_id] = known if has_any else None
        pairs = ((test, self._to_follow[test.unique_id]) for test in tests)
        if baseline:
            pairs = ((test, baseline.known_rows(test, known, None, seen)) for test, known in pairs)
        return [(test, known) for test, known in pairs if known]
