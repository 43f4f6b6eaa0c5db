"""The history's datasets. docs/state.md describes them; a later format may only add columns."""

from __future__ import annotations

import re
import secrets
from datetime import datetime

import polars as pl

from runner.model.moments import MOMENT

RUNS = "test_run"
RESULTS = "test_run_result"
FAILING_ROWS = "test_run_failing_row"
EXCEPTIONS = "test_run_exception"
# Only a run that fixed rows has a file here, and a prune deletes none.
FIXED_ROWS = "test_fixed_row"
OF_EVERY_RUN = (RUNS, RESULTS, FAILING_ROWS, EXCEPTIONS)

RUN_ID = re.compile(r"\d{8}T\d{9}Z-[0-9a-f]{8}")
# For results: the run had `--empty` or `--sample`, so it saw only some of the data.
SAW_A_SAMPLE = pl.col("sampled").fill_null(False)

_TEXT, _COUNT, _NAMES = pl.String(), pl.Int64(), pl.List(pl.String())

# Whose a row is. `groupings` is a JSON object of its values. `topics` is null unless its test is routed by row.
OWNER = pl.Schema({"groupings": _TEXT, "topics": _NAMES})
# An entry of a result's `shares`: its failing rows of one owner, by status.
SHARE = pl.Schema({**OWNER, "new": _COUNT, "known": _COUNT, "excepted": _COUNT})
# An entry of a result's `fixes`: its fixed rows of one owner that were first seen at one time, in epoch milliseconds.
FIX = pl.Schema({**OWNER, "first_seen": _COUNT, "fixed": _COUNT})

SCHEMAS = {
    RUNS: pl.Schema(
        {
            "run_id": _TEXT,
            "run_date": pl.Date(),
            "started_at": MOMENT,
            "run_by": _TEXT,
            "elapsed_time": pl.Float64(),
            "git_sha": _TEXT,
            "git_ref": _TEXT,
            "git_author": _TEXT,
            "vars": _TEXT,
            "exit_code": _COUNT,
            "as_of": pl.Date(),
            "root_package": _TEXT,
            "project_tests": _NAMES,
            "ci_url": _TEXT,
            "problems": _TEXT,
            "notifications": _TEXT,
        }
    ),
    RESULTS: pl.Schema(
        {
            "run_id": _TEXT,
            "package": _TEXT,
            "test_name": _TEXT,
            "unique_id": _TEXT,
            "table_name": _TEXT,
            "column_name": _TEXT,
            "category": _TEXT,
            "description": _TEXT,
            "dbt_status": _TEXT,
            "status": _TEXT,
            "elapsed_time": pl.Float64(),
            "num_failing_rows": _COUNT,
            "num_excepted": _COUNT,
            "num_known": _COUNT,
            "num_new": _COUNT,
            "num_fixed": _COUNT,
            "key_columns": _NAMES,
            "sql_hash": _TEXT,
            "snapshot_version": _COUNT,
            "topics": _NAMES,
            "snapshot_written": _COUNT,
            "snapshot_test_name": _TEXT,
            "inputs_hash": _TEXT,
            "arguments_hash": _TEXT,
            "key_source": _TEXT,
            "weighted": pl.Boolean(),
            "column_kinds": _TEXT,
            "pii_columns": _NAMES,
            "shown_columns": _NAMES,
            "oldest_known_at": MOMENT,
            "thresholds": _TEXT,
            "routed_by": _TEXT,
            "notes": _NAMES,
            "meaning": _TEXT,
            "places": _TEXT,
            "slice_window": _TEXT,
            "num_excepted_records": _COUNT,
            "num_known_records": _COUNT,
            "num_new_records": _COUNT,
            "num_fixed_records": _COUNT,
            "compiled_sql": _TEXT,
            "trace": _TEXT,
            "empty_tables": _NAMES,
            "guarantee": _TEXT,
            "inputs": _TEXT,
            "sampled": pl.Boolean(),
            "hashed_columns": _NAMES,
            "secret_id": _TEXT,
            "key_format": _COUNT,
            "snapshot_latest": _COUNT,
            "unsaved_fixes": _TEXT,
            "shares": _TEXT,
            "fixes": _TEXT,
            "failed_groupings": _NAMES,
            "lineage": _TEXT,
            "tested_at": MOMENT,
            "marks_hash": _TEXT,
        }
    ),
    FAILING_ROWS: pl.Schema(
        {
            "run_id": _TEXT,
            "package": _TEXT,
            "test_name": _TEXT,
            "table_name": _TEXT,
            "row_key": _TEXT,
            "copies": _COUNT,
            "row_status": _TEXT,
            "exception_file": _TEXT,
            "exception_line": _COUNT,
            "row": _TEXT,
            "unique_id": _TEXT,
            "first_seen": MOMENT,
            "gaps": _TEXT,
            "watched": _TEXT,
            "record_time": _TEXT,
            **OWNER,
        }
    ),
    FIXED_ROWS: pl.Schema(
        {
            "run_id": _TEXT,
            "package": _TEXT,
            "test_name": _TEXT,
            "unique_id": _TEXT,
            "table_name": _TEXT,
            "row_key": _TEXT,
            "copies": _COUNT,
            "row_status": _TEXT,
            "first_seen": MOMENT,
            "fixed_at": MOMENT,
            **OWNER,
        }
    ),
    EXCEPTIONS: pl.Schema(
        {
            "run_id": _TEXT,
            "exception_file": _TEXT,
            "exception_line": _COUNT,
            "package": _TEXT,
            "test_name": _TEXT,
            "unique_id": _TEXT,
            "exception_kind": _TEXT,
            "scope": _TEXT,
            "expires_on": pl.Date(),
            "expired": pl.Boolean(),
            "reason": _TEXT,
            "owner": _TEXT,
            "ticket": _TEXT,
            "num_covered": _COUNT,
        }
    ),
}


def new_run_id(started_at: datetime) -> str:
    """Ids sort by time, so the newest run is found from file names alone."""
    return f"{started_at:%Y%m%dT%H%M%S}{started_at.microsecond // 1000:03}Z-{secrets.token_hex(4)}"


def start_of(run_id: str) -> datetime:
    """When a run started, which its id holds."""
    return datetime.strptime(run_id[:19], "%Y%m%dT%H%M%S%f%z")


def file_of(dataset: str, run_id: str) -> str:
    """The key of a run's file in a dataset."""
    return f"{dataset}/run_year={run_id[:4]}/{run_id}.parquet"
