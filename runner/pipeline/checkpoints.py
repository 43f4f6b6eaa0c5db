"""A run's use of the checkpoints: which tests may run in part, and what they leave for the next run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from runner.dbt.engine import Plan
from runner.dbt.flags import is_full_refresh
from runner.errors import DamagedFile, StorageError
from runner.model.evaluation import Evaluation
from runner.model.findings import Finding, notice, state_write_failed
from runner.model.project import DataTest, Table
from runner.model.records import SELECTED, Checkpoint, FailingRecords, Scanned
from runner.model.request import RunRequest
from runner.pipeline.spill import Spill
from runner.state.checkpoints import TableCheckpoints
from runner.state.storage.base import in_parallel
from runner.text.columns import column_name
from runner.text.phrases import plural
from runner.workspace import Workspace


class RunCheckpoints:
    """A checkpoint that can't be read or written costs only a whole run, so it is no problem of this one."""

    def __init__(self, workspace: Workspace, request: RunRequest, run_id: str, now: datetime) -> None:
        self._workspace, self._settings, self._request = workspace, workspace.settings, request
        self._run_id, self._now = run_id, now
        self._forgiving: Mapping[str, str | None] = {}
        # All four by a table's unique id.
        self._tables: dict[str, Table] = {}
        self._stored: dict[str, TableCheckpoints] = {}
        self._next: dict[str, dict[str, Checkpoint]] = defaultdict(dict)
        self._distrusted = set[str]()
        self.findings: list[Finding] = []

    def read(self, tests: Sequence[DataTest], forgiving: Mapping[str, str | None], expected: Collection[str]) -> Plan:
        """`forgiving` has each test whose table has a `changed_at`, with a hash of what now forgives its rows.

        `expected` are the tests that have known rows or exceptions.
        """
        request, self._forgiving = self._request, forgiving
        tracked = [(test, test.table) for test in tests if test.unique_id in forgiving and test.table]
        tables = self._tables = {table.unique_id: table for _, table in tracked}
        self._stored = dict(zip(tables, in_parallel(self._read, tables), strict=True))
        # Also of the tables downstream, whose tests need not be selected.
        if request.build and is_full_refresh(request):
            self._stored = {key: replace(each, by_test={}) for key, each in self._stored.items()}
            self._clear()
        for table in (table for key, table in tables.items() if self._stored[key].distrusted == self._config(table)):
            self._distrusted.add(table.unique_id)
            if self._settings.tests_changes_only(request):
                self.findings.append(_distrust(table, "An earlier run found a bad row that it did not show"))
        scanned = tables.keys() | {key for test in tests if test.unique_id in expected for key in test.table_ids}
        results = self._last_results([test for test in tests if test.table and test.table.unique_id in scanned])
        checkpoints, why_whole = {}, {}
        for test, table in tracked:
            key, last = test.unique_id, self._stored[table.unique_id].by_test.get(test.unique_id)
            # A later run that left none, such as one of `--no-batch`, may have found rows that this one lacks.
            if last and last.run_id == results.get(key, {}).get("run_id"):
                checkpoints[key] = last if last.forgiven_by == forgiving[key] else replace(last, forgiven_by=None)
            if why := self._why_whole(test, table, checkpoints.get(key)):
                why_whole[key] = why
        last_rows = {key: max(result["num_failing_rows"] or 0, _records_in(result)) for key, result in results.items()}
        return Plan({}, last_rows, checkpoints, why_whole, self._now)

    def note(self, evaluation: Evaluation, scanned: Scanned, spill: Spill) -> None:
        """Takes a test that is judged. Any thread may call it."""
        test, checkpoint, counts = evaluation.test, scanned.checkpoint, evaluation.counts
        if test.table is None or checkpoint is None or counts is None or evaluation.outcome.sampled:
            return
        table, records = test.table, scanned.records
        if scanned.unmarked and table.unique_id not in self._distrusted:
            self._distrusted.add(table.unique_id)
            rows = plural(scanned.unmarked, "row has", "rows have")
            self.findings.append(_distrust(table, f"{rows} come to fail {test.name}, and it did not move"))
        if bool(counts.total) != bool(scanned.failing):  # the test ran again by itself, and the data had changed
            return
        personal = test.pii_columns | table.pii_columns
        storable = {name for name in records.kinds if name.removeprefix(SELECTED) not in personal}
        used = {*checkpoint.key, column_name(str(table.changed_at)), *records.asked}
        # Under another key, a deleted record and the one that takes its place would count as two copies.
        has_tables_key = set(checkpoint.key) <= set(test.meta.primary_key or checkpoint.key)
        may_carry = records.own is not None and used <= storable and has_tables_key and not counts.new
        checkpoint = replace(checkpoint, run_id=self._run_id)
        if scanned.failing and checkpoint.key and set(checkpoint.key) <= storable:
            kinds = {
                name: kind for name, kind in records.kinds.items() if name in (used if may_carry else checkpoint.key)
            }
            kept = FailingRecords(spill.put(records.values.select(list(kinds)).collect()), kinds, records.types)
            forgiven_by = self._forgiving[test.unique_id] if may_carry else None
            checkpoint = replace(checkpoint, records=kept, forgiven_by=forgiven_by)
        self._next[table.unique_id][test.unique_id] = checkpoint

    def write(self) -> list[Finding | None]:
        """Tests that did not run keep theirs."""
        return [] if self._request.dry_run else in_parallel(self._write, list(self._tables.values()))

    def _write(self, table: Table) -> Finding | None:
        """The file is read again, as a run that overlapped this one may have found rows that this one did not read."""
        store, name, now = self._workspace.checkpoints, table.unique_id, TableCheckpoints()
        try:
            with suppress(DamagedFile):
                now = store.read(name)
            then, ran = self._stored[name], self._forgiving.keys()
            kept = {key: self._without_old_records(each) for key, each in now.by_test.items() if key not in ran}
            kept |= {key: each for key, each in self._next[name].items() if now.run_of(key) == then.run_of(key)}
            is_distrusted = name in self._distrusted or now.distrusted == self._config(table)
            store.write(name, TableCheckpoints(kept, self._config(table) if is_distrusted else None))
        except StorageError as error:
            return notice("checkpoint_not_written", f"The next run will test all rows of some tables. {error}")
        return None

    def _without_old_records(self, checkpoint: Checkpoint) -> Checkpoint:
        """Its test will run whole anyway. It may be gone, and its columns may have been marked as personal since."""
        is_old = self._now >= checkpoint.whole_at + self._settings.full_run_after
        return replace(checkpoint, records=None) if is_old else checkpoint

    def _clear(self) -> None:
        try:
            self._workspace.checkpoints.clear()
        except StorageError as error:
            message = (
                "A checkpoint from before this full refresh is left, so a run with --changed-only could miss rebuilt "
                f"rows. Run once with --no-changed-only. {error}"
            )
            self.findings.append(state_write_failed(message))

    def _read(self, table: str) -> TableCheckpoints:
        with suppress(StorageError):
            return self._workspace.checkpoints.read(table)
        return TableCheckpoints()

    def _last_results(self, tests: Sequence[DataTest]) -> dict[str, Mapping[str, Any]]:
        with suppress(StorageError):
            found = self._workspace.history.latest_results([(test.package, test.name) for test in tests])
            return {each["unique_id"]: each for each in found.values()}
        return {}

    def _config(self, table: Table) -> str:
        return f"{table.changed_at} {self._settings.changed_overlap.total_seconds():.0f}"

    def _why_whole(self, test: DataTest, table: Table, last: Checkpoint | None) -> str | None:
        request = self._request
        # `known accept --rerun` and `--shrink` are asked for by someone who wants to know what is there now.
        is_rerun = request.shrink or (request.selection.only is not None and not request.build)
        if is_rerun or not self._settings.tests_changes_only(request):
            return "the run is not --changed-only"
        if table.unique_id in self._distrusted:
            return "its changed_at can't be trusted"
        if last is None:
            return f"no checkpoint is left from the last run of {test.name}"
        if not last.whole_at <= self._now < last.whole_at + self._settings.full_run_after:
            return "full_run_after has passed"
        if last.failing and last.records is None:
            return f"the failing rows of {test.name} have no key that may be stored"
        return None


def _records_in(result: Mapping[str, Any]) -> int:
    return sum(result[f"num_{status}_records"] or 0 for status in ("excepted", "known", "new"))


def _distrust(table: Table, seen: str) -> Finding:
    message = (
        f"The changed_at of {table.name} ({table.changed_at}) can't be trusted. {seen}. So its tests run on all rows. "
        "Name a column that every insert and update sets, or raise changed_overlap; a change of either ends this."
    )
    return notice("changed_at_untrusted", message, table.path)
