"""Finds known rows whose test is gone, and the tests that may have taken its place.

A test is named as the successor only if most of those rows' keys fail it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from runner.errors import StorageError
from runner.model.findings import Finding, notice
from runner.model.project import DataTest, Project
from runner.model.snapshot import Snapshot
from runner.state.history.renames import former_names
from runner.state.history.tables import RUNS
from runner.state.snapshots.store import Series, name_of, partition_of
from runner.state.storage.base import in_parallel
from runner.text.phrases import plural
from runner.text.shell import REASON_PLACEHOLDER
from runner.triage.renames import carried_over, keys_in_common
from runner.workspace import Workspace


@dataclass
class Orphans:
    """Faults in reading the state are ignored, since an orphan forgives no row whether or not it is found."""

    workspace: Workspace
    project: Project
    catalog: Mapping[str, Series]
    _successors: dict[str, list[DataTest]] = field(default_factory=dict)

    def remark(self, test: DataTest, columns: Sequence[str], keys: pl.Series) -> str | None:
        """For a test without known rows, whose new rows have these keys."""
        for name, snapshot in self._snapshots.items() if test.can_have_snapshot else ():
            if snapshot.header.generic != test.generic:
                continue
            shared = keys_in_common(carried_over(snapshot, test, is_named=True), columns, keys)
            if shared * 2 > snapshot.size and not self._stood_beside(test, snapshot):
                self._successors.setdefault(name, []).append(test)
                rows = plural(shared, "of these rows was", "of these rows were")
                return f"{rows} known under the name {name}, which is gone. {self._step(name, test)}"
        return None

    def notices(self) -> list[Finding]:
        """One for each, once every test is judged."""
        found = []
        for name, snapshot in self._snapshots.items():
            revoke = self.workspace.settings.command("known", "revoke", name, "--all", "--reason", REASON_PLACEHOLDER)
            step = f"If it was renamed, write meta.renamed_from. If it is gone for good: {revoke}"
            if len(successors := self._successors.get(name, [])) == 1:
                step = f"They now fail {successors[0].name}. {self._step(name, successors[0])}"
            held = plural(snapshot.size, "known row")
            found.append(
                notice("orphan_snapshot", f"{name} has {held}, and is no longer a test of {self.project.name}. {step}")
            )
        return found

    def _step(self, name: str, test: DataTest) -> str:
        move = self.workspace.settings.command("known", "move", name, test.handle)
        return f"If it was renamed, write meta.renamed_from, or run: {move}"

    @cached_property
    def _snapshots(self) -> dict[str, Snapshot]:
        """Those that have rows and were not carried over, by the name that commands call them."""
        owned = {partition_of(each) for test in self.project.tests for each in (test, *test.renames.tests)}

        def read(series: Series) -> tuple[str, Snapshot] | None:
            with suppress(StorageError):
                snapshot = self.workspace.snapshots.read(series, series.latest or 0)
                if snapshot.size and not is_carried_over(self.workspace, snapshot):
                    return name_of(series, snapshot.header), snapshot
            return None

        return dict(filter(None, in_parallel(read, [s for name, s in self.catalog.items() if name not in owned])))

    def _stood_beside(self, test: DataTest, old: Snapshot) -> bool:
        """Whether the project had both tests when the old one's rows last changed."""
        history = self.workspace.history
        with suppress(StorageError):
            earlier = [run_id for run_id in history.run_ids() if history.order.start_of(run_id) <= old.change.at]
            tests = set(history.read(RUNS, earlier[-1:], lenient=True)["project_tests"].explode().drop_nulls())
            return {test.key, f"{old.header.package}.{old.header.name}"} <= tests
        return False


def is_carried_over(workspace: Workspace, snapshot: Snapshot) -> bool:
    """Whether a run has copied these rows to their test's new name, and nobody has accepted one here since."""
    left = former_names(workspace.history.renames).get(f"{snapshot.header.package}.{snapshot.header.name}")
    return left is not None and (snapshot.change.at < left or snapshot.change.operation in ("shrink", "update"))
