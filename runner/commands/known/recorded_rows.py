"""Finds the recorded rows that `known accept` takes, running the tests first where it must."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from runner.errors import Fault, bad_input
from runner.model.data_test import DataTest
from runner.model.progress import Progress
from runner.model.request import Location, RunRequest, Selection
from runner.model.rows import KeySource, RowIdentity, ValueKind
from runner.model.statuses import RowStatus
from runner.pipeline.steps import execute, new_run
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, RESULTS, RUNS
from runner.storage.folder import Folder
from runner.text.phrases import listed


@dataclass(frozen=True)
class Recorded:
    """One test in one run."""

    test: DataTest
    result: Mapping[str, Any]
    as_of: date
    rows: pl.DataFrame  # row_key, copies, row_status, first_seen, and `row` where it was asked for

    @property
    def identity(self) -> RowIdentity:
        result = self.result
        return RowIdentity(tuple(result["key_columns"]), KeySource(result["key_source"]), result["weighted"])

    @property
    def kinds(self) -> dict[str, ValueKind]:
        return {name: ValueKind(kind) for name, kind in json.loads(self.result["column_kinds"] or "{}").items()}

    @property
    def key_kinds(self) -> dict[str, ValueKind]:
        return {name: kind for name, kind in self.kinds.items() if name in self.result["key_columns"]}


def is_outdated(test: DataTest, result: Mapping[str, Any]) -> bool:
    """Whether the test has since been changed in a way that its recorded keys don't fit."""
    lacks_key = result["num_failing_rows"] and not set(test.meta.primary_key) <= set(result["key_columns"] or ())
    return bool(lacks_key and result["key_columns"]) or (
        test.name_is_generated and result["arguments_hash"] != test.arguments_hash
    )


def results_of_run(history: History, run_id: str, tests: Sequence[DataTest]) -> dict[str, Mapping[str, Any]]:
    run_ids = history.run_ids()
    if run_id not in run_ids:
        newest = f" The newest are {listed(run_ids[:-4:-1])}." if run_ids else ""
        raise bad_input("unknown_run", f"This environment has no finished run '{run_id}'. Check --env.{newest}")
    records = {(r["package"], r["test_name"]): r for r in history.read(RESULTS, [run_id]).iter_rows(named=True)}
    return {test.unique_id: records[key] for test in tests if (key := (test.package, test.name)) in records}


def latest_results(history: History, tests: Sequence[DataTest]) -> dict[str, Mapping[str, Any]]:
    records = history.latest_results([(test.package, test.name) for test in tests])
    found = ((test, records.get((test.package, test.name))) for test in tests)
    return {test.unique_id: record for test, record in found if record and not is_outdated(test, record)}


@contextmanager
def fresh_run(
    location: Location, tests: Sequence[DataTest], history: History, dry_run: bool, progress: Progress
) -> Iterator[tuple[History, str]]:
    """Runs the tests, sending nothing. A dry run's record lasts only as long as the block."""
    only = Selection(only=frozenset(test.unique_id for test in tests))
    request = RunRequest(location, only, no_notify=True, dry_run=dry_run)
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as folder:
        trial = History(Folder(Path(folder))) if dry_run else None
        run = execute(new_run(request, progress), trial)
        if not run.tests_ran or not run.recorded:
            raise Fault(*run.problems)
        run_id = run.run_id
        del run  # it holds every failing row
        yield trial or history, run_id


def load_rows(
    history: History, tests: Sequence[DataTest], results: Mapping[str, Mapping[str, Any]], in_full: Collection[str]
) -> list[Recorded]:
    """Each run's file is read once, however many tests it serves. Tests `in_full` get their `row` too."""
    recorded = []
    for run_id in sorted({result["run_id"] for result in results.values()}):
        of_run = [test for test in tests if test.unique_id in results and results[test.unique_id]["run_id"] == run_id]
        ids_then = {test.unique_id: results[test.unique_id]["unique_id"] for test in of_run}
        rows = _rows_of(history, run_id, list(ids_then.values()), [ids_then[i] for i in in_full if i in ids_then])
        parts = rows.partition_by("unique_id", as_dict=True) if len(of_run) > 1 else {(*ids_then.values(),): rows}
        as_of = history.read(RUNS, [run_id])["as_of"][0]
        recorded += [
            Recorded(test, results[test.unique_id], as_of, parts.get((ids_then[test.unique_id],), rows.clear()))
            for test in of_run
        ]
    return recorded


def _rows_of(history: History, run_id: str, unique_ids: list[str], in_full: list[str]) -> pl.DataFrame:
    key = ["package", "test_name", "row_key"]
    row = pl.when(pl.col("unique_id").is_in(in_full)).then("row") if in_full else pl.lit(None, pl.String)
    rows = history.read(
        FAILING_ROWS,
        [run_id],
        lambda rows: rows.filter(pl.col("unique_id").is_in(unique_ids)).select(
            *key, "unique_id", "copies", "row_status", "first_seen", row=row
        ),
    )
    undated = rows["first_seen"].is_null() & (rows["row_status"] == RowStatus.NEW.value)
    dates = history.first_seen(run_id, rows.select(key).filter(undated))["first_seen"]
    return rows.drop("package", "test_name").with_columns(rows["first_seen"].scatter(undated.arg_true(), dates))
