"""The recent results of tests, for an engine that is handed results which may be out of date."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime

import polars as pl

from runner.dbt.engine import RecordedResult
from runner.errors import StorageError
from runner.model.enums import DbtStatus
from runner.state.history.store import RECENT_RUNS, History
from runner.state.history.tables import RESULTS

_COMPLETED = (DbtStatus.PASS.value, DbtStatus.WARN.value, DbtStatus.FAIL.value)


def recorded_results(history: History, since: datetime | None) -> list[RecordedResult]:
    """Those of the runs that started after `since`, or else of the recent runs. The newest is last.

    A test that erred, was skipped or saw only a sample has shown nothing. Nor has a history that can't be read.
    """

    def completed(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.filter(pl.col("dbt_status").is_in(_COMPLETED) & ~pl.col("sampled").fill_null(False))
        return rows.select("run_id", "unique_id", "dbt_status", "sql_hash", "places", "tested_at")

    with suppress(StorageError):
        run_ids, start_of = history.run_ids(), history.order.start_of
        wanted = [each for each in run_ids if start_of(each) > since] if since else run_ids[-RECENT_RUNS:]
        found = [
            RecordedResult(
                row["unique_id"],
                row["tested_at"] or start_of(row["run_id"]),
                DbtStatus(row["dbt_status"]),
                (row["sql_hash"], row["places"]),
            )
            for row in history.read(RESULTS, wanted, completed, lenient=True).iter_rows(named=True)
        ]
        return sorted(found, key=lambda result: result.tested_at)
    return []
