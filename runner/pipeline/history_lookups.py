"""What earlier runs and snapshot versions say about a test. A history that can't be read says nothing."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from datetime import datetime
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.dbt.engine import RecordedResult
from runner.errors import StorageError
from runner.identity.keys import key_fields, narrowed_keys
from runner.model.coverage import Coverage
from runner.model.enums import DbtStatus, Verdict
from runner.model.evaluation import SortedRows
from runner.model.findings import Finding, notice
from runner.model.project import DataTest
from runner.model.rows import KEY_FORMAT, KeySource
from runner.model.snapshot import Snapshot
from runner.state.history.files import newest_first
from runner.state.history.store import RECENT_RUNS, History
from runner.state.history.tables import FAILING_ROWS, RESULTS, SAW_A_SAMPLE
from runner.state.snapshots.store import Series
from runner.text.phrases import listed, plural
from runner.text.shell import REASON_PLACEHOLDER
from runner.triage.known_rows import IS_NEW
from runner.triage.matching import Match
from runner.triage.unsteady import unsteady_columns
from runner.workspace import Workspace

_RUNS_SEARCHED = 200
_VERSIONS_SEARCHED = 4
_SAMPLE = 1000
_HAS_COMPLETED = pl.col("status").is_in([Verdict.PASS, Verdict.FORGIVEN, Verdict.WARN, Verdict.FAIL])


class EarlierCoverage:
    """Where each test's tables were in recent runs, and with which inputs. It is read once, if any test asks."""

    def __init__(self, history: History) -> None:
        self._history, self._lock = history, threading.Lock()
        self._rows: pl.DataFrame | None = None

    def of(self, test: DataTest) -> list[Coverage]:
        def distinct(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.filter(pl.col("key_format").fill_null(KEY_FORMAT) == KEY_FORMAT).select(columns).drop_nulls()

        columns = ("package", "test_name", "places", "inputs")
        with self._lock, suppress(StorageError):
            if self._rows is None:
                self._rows = self._history.read(
                    RESULTS, self._history.run_ids()[-_RUNS_SEARCHED:], distinct, lenient=True
                ).unique()
            its = self._rows.filter(package=test.package, test_name=test.name)
            return [Coverage(places=places, inputs=inputs) for places, inputs in its.select(columns[2:]).rows()]
        return []


def last_completed(history: History, test: DataTest) -> datetime | None:
    """When the last run began in which the test completed on all of its data. Raises StorageError."""
    for batch in history.results(history.run_ids(), _is_of(test)):
        if (completed := batch.filter(_HAS_COMPLETED, ~SAW_A_SAMPLE)).height:
            return history.order.start_of(completed["run_id"][0])
    return None


def has_ever_run(history: History, test: DataTest) -> bool:
    """Whether the test has completed in any run, also in one that was pruned. Raises StorageError."""
    if last_completed(history, test):
        return True
    return history.summary([]).results.filter(_is_of(test), _HAS_COMPLETED).height > 0


def recorded_results(history: History, since: datetime | None) -> list[RecordedResult]:
    """The results that completed on all of their data, oldest first. An engine uses them to skip outdated artifacts.

    They are from the runs that started after `since`, or else from the recent runs.
    """

    def completed(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.filter(_HAS_COMPLETED, ~SAW_A_SAMPLE)
        return rows.select("run_id", "unique_id", "tested_at", "dbt_status", "sql_hash", "places")

    with suppress(StorageError):
        run_ids, start_of = history.run_ids(), history.order.start_of
        wanted = [each for each in run_ids if start_of(each) > since] if since else run_ids[-RECENT_RUNS:]
        rows = history.read(RESULTS, wanted, completed, lenient=True).iter_rows()
        found = (
            RecordedResult(unique_id, tested_at or start_of(run_id), DbtStatus(status), (sql_hash, places))
            for run_id, unique_id, tested_at, status, sql_hash, places in rows
        )
        return sorted(found, key=lambda result: result.tested_at)
    return []


def _is_of(test: DataTest) -> pl.Expr:
    return (pl.col("package") == test.package) & (pl.col("test_name") == test.name)


def rows_accounted_for(history: History, test: DataTest, snapshot: Snapshot | None) -> int | None:
    """The most failing rows that the test can have without one being new. None if nothing shows it."""
    last = _last_result(history, test, pl.col("num_new").is_not_null())
    if snapshot is None:  # any row of the last run may have been accepted since
        return last["num_failing_rows"] if last else None
    identity, keys = snapshot.header.identity, pl.col("row_key")
    in_dbts_unit = pl.len() if identity.weighted and test.thresholds.counts_rows else pl.col("copies").sum()
    if identity.value_columns:
        in_dbts_unit = narrowed_keys(keys, identity.value_columns).n_unique()
    return int(snapshot.rows.select(in_dbts_unit).collect().item() + (last["num_excepted"] if last else 0))


def unsteady_key(history: History, test: DataTest, match: Match, gone: pl.DataFrame) -> tuple[Finding, bool] | None:
    """A notice if all known rows have gone and come back under other keys, and whether they are worth keeping.

    They are if the whole row is the key, since `ignore_columns` can then narrow the stored keys.
    """
    snapshot, rows, identity = match.key.snapshot, match.rows, match.key.identity
    keys = gone.filter(pl.col("accepted_at").is_not_null(), pl.col("keep") == 0)["row_key"]
    if snapshot is None or len(keys) != snapshot.size or not rows.values.height or not identity.columns:
        return None
    is_whole_row, sample = identity.source is KeySource.WHOLE_ROW, keys.gather_every(len(keys) // _SAMPLE + 1)
    if is_whole_row:
        plain = [name for name in identity.columns if name not in identity.hashed]
        before = pl.select(key_fields(pl.lit(sample), identity.columns).struct.unnest()).select(plain)
    else:
        before = _rows_when_known(history, test, snapshot, sample)
    if not (changed := unsteady_columns(before, rows, identity.columns)):
        return None
    if is_whole_row:
        step = f"They are kept for now. Write meta: {{ignore_columns: [{', '.join(changed)}]}} on the test."
    else:
        steady = ", ".join([name for name in before.columns if name not in changed][:6])
        step = f"Write meta: {{primary_key: [{steady}]}} on the test, or fewer, and accept with --replace."
    message = (
        f"{test.name}: its known rows vanished and came back with another {listed(changed)}, so they count as new."
    )
    return notice("unsteady_key", f"{message} {step}", test.file), is_whole_row


def _rows_when_known(history: History, test: DataTest, snapshot: Snapshot, keys: pl.Series) -> pl.DataFrame:
    """The columns of these known keys' rows, from the last run in which they failed. Personal ones are left out."""
    before_this_version = pl.col("snapshot_version").fill_null(0) < snapshot.version
    result = _last_result(history, test, (pl.col("num_known") > 0) | (before_this_version & (pl.col("num_new") > 0)))
    if result is None:
        return pl.DataFrame()
    columns = [name for name in json.loads(result["column_kinds"]) if name not in result["pii_columns"]]
    theirs = (pl.col("unique_id") == result["unique_id"]) & pl.col("row_key").is_in(keys.implode())
    rows = history.read(FAILING_ROWS, [result["run_id"]], lambda rows: rows.filter(theirs).select("row"), lenient=True)
    return rows.select(key_fields(pl.col("row"), columns).struct.unnest()) if columns else pl.DataFrame()


def once_known(
    workspace: Workspace, test: DataTest, series: Series, snapshot: Snapshot, rows: SortedRows
) -> str | None:
    """A remark for new rows that a recent run dropped from the snapshot, as after a load that was cut short."""
    unknown = rows.marks.select(pl.col("row_key").filter(IS_NEW & pl.col("position").is_null())).to_series()
    after, undoes_more = snapshot, False
    with suppress(StorageError):
        for version in range(snapshot.version - 1, 0, -1)[:_VERSIONS_SEARCHED] if len(unknown) else ():
            before = workspace.snapshots.read(series, version)
            if after.change.operation == "shrink" and before.header.identity.columns == rows.layout.identity.columns:
                back = before.rows.select(pl.col("row_key").is_in(unknown.implode()).sum()).collect().item()
                if back:
                    return _relapse(workspace.settings, test, back, after, undoes_more)
            after, undoes_more = before, undoes_more or after.change.operation not in ("shrink", "update")
    return None


def _relapse(settings: Settings, test: DataTest, count: int, dropped_in: Snapshot, undoes_more: bool) -> str:
    version = str(dropped_in.version - 1)
    restore = settings.command("known", "restore", test.handle, "--version", version, "--reason", REASON_PLACEHOLDER)
    cost = ", which also undoes what was accepted or revoked since" * undoes_more
    return (
        f"{plural(count, 'of these rows was', 'of these rows were')} known until {dropped_in.change.at:%Y-%m-%d}, "
        f"when a run no longer found them. If they were never fixed, restore them{cost}: {restore}"
    )


def _last_result(history: History, test: DataTest, condition: pl.Expr) -> dict[str, Any] | None:
    wanted = _is_of(test) & condition
    with suppress(StorageError):
        for batch in newest_first(history.run_ids()[-_RUNS_SEARCHED:]):
            if (found := history.read(RESULTS, batch, lambda rows: rows.filter(wanted), lenient=True)).height:
                return found.row(0, named=True)
    return None
