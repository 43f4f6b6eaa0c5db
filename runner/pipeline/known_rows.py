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
        self._read: dict[str, Snapshot | None] = {t.unique_id: self._sources.in_force.get(t.unique_id) for t in tests}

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

    def of_others(self, tests: Sequence[DataTest], seen: Coverage) -> dict[str, Snapshot]:
        """By unique id. The tests need not be selected, and are then read when they are first asked for."""
        baseline = self._baseline
        with self._lock:
            unread = [
                t for t in tests if t.unique_id not in self._read and (baseline or partition_of(t) in self.catalog)
            ]
            if unread:
                more = baseline.read(unread) if baseline else read_snapshots(self.source, unread)
                self._read |= {test.unique_id: more.in_force.get(test.unique_id) for test in unread}
        found = ((test, self._read.get(test.unique_id)) for test in tests)
        if baseline:
            found = ((test, baseline.known_rows(test, known, None, seen)) for test, known in found)
        return {test.unique_id: known for test, known in found if known and known.size}
