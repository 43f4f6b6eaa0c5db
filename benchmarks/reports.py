"""Times `report --html` on 500 tests and a year of daily runs. Run it as `python -m benchmarks.reports`."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import polars as pl

from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, FAILING_ROWS, RESULTS, RUNS, SCHEMAS, new_run_id
from runner.state.storage.locations import open_storage

TESTS, DAYS, FAILING_EVERY = 500, 365, 20
_START = datetime(2025, 1, 1, 6, tzinfo=timezone.utc)
_TOPICS = ("finance", "operations", "growth", "support", "logistics", "data_team")
_KINDS = {"id": "integer", "region": "text", "amount": "number", "ordered_on": "date", "note": "text"}


def measure(folder: Path) -> dict[str, float]:
    write_state(folder)
    page = folder / "report.html"
    command = [str(Path(sys.executable).with_name("run-data-tests")), "report", "--env", "prod", "--html", str(page)]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return {"seconds": time.perf_counter() - started, "bytes": page.stat().st_size}


def write_state(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    (folder / "run-data-tests.yml").write_text("environments:\n  prod:\n    state: state\n")
    history, tests = History(open_storage(str(folder / "state"), "prod")), _tests()
    for day in range(DAYS):
        started_at = _START + timedelta(days=day)
        results = _results(tests, day)
        run = {
            "run_date": started_at.date(),
            "as_of": started_at.date(),
            "started_at": started_at,
            "root_package": "shop",
            "project_tests": ("shop." + tests["test_name"]).to_list(),
        }
        datasets = {
            FAILING_ROWS: _rows(results),
            RESULTS: results,
            EXCEPTIONS: _exceptions(results, started_at),
            RUNS: pl.DataFrame([run]),
        }
        run_id = new_run_id(started_at)
        for name, rows in datasets.items():
            absent = dict.fromkeys(set(SCHEMAS[name]) - set(rows.columns)) | {"run_id": pl.lit(run_id)}
            history.write(name, run_id, rows.lazy().with_columns(**absent))


def _tests() -> pl.DataFrame:
    return pl.DataFrame(
        {
            "number": number,
            "package": "shop",
            "test_name": (name := f"not_null_fct_orders_{number // 10}_column_{number % 10}"),
            "unique_id": f"test.shop.{name}.{number:010x}",
            "table_name": f"fct_orders_{number // 10}",
            "description": f"Every row must have a value in column_{number % 10}.",
            "topics": [_TOPICS[number // FAILING_EVERY % len(_TOPICS)]],
            "key_columns": ["id"],
            "column_kinds": json.dumps(_KINDS),
        }
        for number in range(TESTS)
    )


def _results(tests: pl.DataFrame, day: int) -> pl.DataFrame:
    """Each failing test's backlog falls at its own pace, and now and then it has new rows."""
    number = pl.col("number")
    failing = (number % FAILING_EVERY == 0).cast(pl.Int64)
    pace = number // FAILING_EVERY % 3 + 1
    counts = tests.with_columns(
        num_known=failing * (1_200 - pace * day),
        num_fixed=failing * pace * (day > 0),
        num_new=failing * ((number // FAILING_EVERY + day) % 11 == 0) * (number % 37 + 1),
        num_excepted=failing * 50,
    )
    return counts.with_columns(
        num_failing_rows=pl.sum_horizontal("num_known", "num_new", "num_excepted"),
        status=pl.when(pl.col("num_new") > 0)
        .then(pl.lit("fail"))
        .otherwise(pl.when(failing == 1).then(pl.lit("forgiven")).otherwise(pl.lit("pass"))),
    )


def _rows(results: pl.DataFrame) -> pl.DataFrame:
    at = pl.col("id")
    failing = results.filter(pl.col("num_failing_rows") > 0)
    excepted, known = at < pl.col("num_excepted"), at < pl.col("num_excepted") + pl.col("num_known")
    cells = pl.struct(
        at.cast(pl.String),
        region=pl.format("region_{}", at % 7),
        amount=pl.format("{}.25", at * 13 % 900),
        ordered_on=pl.format("2024-12-{}", at % 19 + 10),
        note=pl.format("Order {} came in through the partner feed", at),
    )
    return (
        failing.with_columns(id=pl.int_ranges("num_failing_rows"))
        .explode("id")
        .with_columns(
            row_key=pl.struct(at.cast(pl.String)).struct.json_encode(),
            row=cells.struct.json_encode(),
            copies=1,
            row_status=pl.when(excepted)
            .then(pl.lit("excepted"))
            .otherwise(pl.when(known).then(pl.lit("known")).otherwise(pl.lit("new"))),
            first_seen=pl.when(known & ~excepted).then(pl.lit(_START)),
        )
    )


def _exceptions(results: pl.DataFrame, started_at: datetime) -> pl.DataFrame:
    return results.filter(pl.col("num_excepted") > 0).with_columns(
        exception_file=pl.lit("seeds/test_exceptions.csv"),
        exception_line=pl.col("number") // FAILING_EVERY + 2,
        scope=pl.lit("to 2024-12-12"),
        expires_on=pl.lit(started_at.date()) + pl.duration(days=pl.col("number")),
        reason=pl.lit("The partner feed left these out"),
        owner=pl.col("topics").list.first(),
        num_covered="num_excepted",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_dir:
        print(json.dumps(measure(Path(temp_dir))))
