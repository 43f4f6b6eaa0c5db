"""What earlier runs and snapshot versions say about a test that is being judged. None of it is needed for a verdict."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.errors import StorageError
from runner.identity.keys import key_fields, narrowed_keys
from runner.model.evaluation import SortedRows
from runner.model.project import DataTest
from runner.model.snapshot import Snapshot
from runner.state.history.store import History, newest_first
from runner.state.history.tables import FAILING_ROWS, RESULTS
from runner.state.snapshots.store import Series
from runner.text.phrases import plural
from runner.text.shell import REASON_PLACEHOLDER
from runner.triage.known_rows import IS_NEW
from runner.workspace import Workspace

_RUNS_SEARCHED = 200
_VERSIONS_SEARCHED = 4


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


def rows_when_known(history: History, test: DataTest, snapshot: Snapshot, keys: pl.Series) -> pl.DataFrame:
    """The columns of these known keys' rows, from the last run in which they failed. Personal ones are left out."""
    before_this_version = pl.col("snapshot_version").fill_null(0) < snapshot.version
    result = _last_result(history, test, (pl.col("num_known") > 0) | (before_this_version & (pl.col("num_new") > 0)))
    if result is None:
        return pl.DataFrame()
    columns = [name for name in json.loads(result["column_kinds"]) if name not in result["pii_columns"]]
    theirs = (pl.col("unique_id") == result["unique_id"]) & pl.col("row_key").is_in(keys.implode())
    rows = history.read(FAILING_ROWS, [result["run_id"]], lambda rows: rows.filter(theirs).select("row"), lenient=True)
    return rows.select(key_fields(pl.col("row"), columns).struct.unnest()) if columns else pl.DataFrame()


def empty_when_failing(history: History, test: DataTest) -> list[str]:
    """The tables that were empty when the test last had all its rows. Their emptiness explains no absence."""
    result = _last_result(history, test, pl.col("empty_tables").is_not_null())
    return result["empty_tables"] if result else []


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
            after, undoes_more = before, undoes_more or after.change.operation != "shrink"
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
    wanted = (pl.col("package") == test.package) & (pl.col("test_name") == test.name) & condition
    with suppress(StorageError):
        for batch in newest_first(history.run_ids()[-_RUNS_SEARCHED:]):
            if (found := history.read(RESULTS, batch, lambda rows: rows.filter(wanted), lenient=True)).height:
                return found.row(0, named=True)
    return None
