"""A year of hourly runs of 500 tests, beside its last tenth: `report`, `explain --key` and `known accept`."""

import io
import json
import os
import shutil
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.measuring import OURS, Figure, run, side_by_side
from benchmarks.projects import many_tests
from runner.model.moments import now
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, OF_EVERY_RUN, RESULTS, RUNS, SCHEMAS, file_of, new_run_id
from runner.state.migrations import FORMAT_VERSION
from runner.state.parquet import FOOTER_KEY
from runner.state.storage.base import in_parallel
from runner.state.storage.folder import Folder

HOURS = int(os.environ.get("BENCHMARK_HOURS", 365 * 24))
TEST, KEY = "not_null_model_0_amount", "id=10"
_CONFIG = "environments:\n  bench:\n    state: {}\n"


def year(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    """25 tests fail on 100 rows each. One row of each is replaced every hour, and the others fail all year."""
    project = many_tests(folder / "project", new_warehouse(), 500, failing=25)
    flags = {name: _config(project, name) for name in ("real", "year", "tenth")}
    run(project, OURS, *flags["real"], exit_code=1, says="25 fail")
    run_ids = _write_year(History(Folder(project / "real/bench")), project / "year/bench")
    tenth = run_ids[-len(run_ids) // 10 :]
    for run_id in tenth:
        for dataset in OF_EVERY_RUN:
            target = project / "tenth/bench" / file_of(dataset, run_id)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(project / "year/bench" / file_of(dataset, run_id), target)

    history = History(Folder(project / "year/bench"))
    started = time.perf_counter()
    history.finish(run_ids[-1], history.read(RUNS, run_ids[-1:]).lazy())
    yield Figure("A year of hourly runs with no index: time added to a run", time.perf_counter() - started, target=15)
    for name in ("year", "tenth"):
        run(project, OURS, "history", "index", *flags[name], says="The index covers")

    def contenders(command):
        return {name: partial(command, name, ids) for name, ids in (("year", run_ids), ("tenth", tenth))}

    def report(name, ids):
        return run(project, OURS, "report", "--html", "report.html", *flags[name], says="2,500 new")

    def explain(name, ids):
        since = f"Failing since {ids[0][:4]}-{ids[0][4:6]}-{ids[0][6:8]} {ids[0][9:11]}:"
        return run(project, OURS, "explain", TEST, "--key", KEY, *flags[name], says=since)

    def accept(name, ids):
        usage = run(project, OURS, "known", "accept", TEST, "--reason", "Backlog", *flags[name], says="100 keys added")
        shutil.rmtree(project / name / "bench/test_known_failure")
        return usage

    for work, command, most in (
        ("report --html", report, 3),
        ("explain --key", explain, 2),
        ("known accept", accept, 2),
    ):
        took = side_by_side(rounds, **contenders(command))
        work = f"A year of hourly runs of 500 tests: `{work}`"
        yield Figure(work, took["year"].seconds, "s", "a tenth of the runs", took["tenth"].seconds, most)
        if command is report:
            yield Figure(f"{work}, memory", took["year"].megabytes, "MB", target=1000)


def _config(project: Path, state: str) -> tuple[str, str]:
    (project / f"{state}.yml").write_text(_CONFIG.format(state))
    return "--config", f"{state}.yml"


def _write_year(real: History, root: Path) -> list[str]:
    """Repeats a real run, with a message sent once a day."""
    model = {dataset: real.read(dataset, real.run_ids()) for dataset in OF_EVERY_RUN}
    failing = model[RESULTS].filter(pl.col("num_new") > 0)
    told = {f"rows bench.{name}": "reminder" for name in failing["test_name"]}
    model[RESULTS] = model[RESULTS].with_columns(topics=["finance"])
    end = now()

    def write_run(hour: int) -> str:
        started_at = end - timedelta(hours=HOURS - hour)
        run_id = new_run_id(started_at)
        sent = {"status": "sent", "told": told} if hour % 24 == 0 else {"status": "suppressed", "told": {}}
        changes = {RUNS: _run(started_at, sent), FAILING_ROWS: {"row_key": _with_one_replaced(hour)}}
        for dataset, rows in model.items():
            changed = rows.with_columns(run_id=pl.lit(run_id), **changes.get(dataset, {}))
            _write(root / file_of(dataset, run_id), changed)
        return run_id

    return in_parallel(write_run, range(HOURS))


def _run(started_at: datetime, message: dict) -> dict[str, pl.Expr]:
    day, moment = pl.lit(started_at.date()), pl.lit(started_at, SCHEMAS[RUNS]["started_at"])
    notifications = pl.lit(json.dumps([{"topic": "finance", **message}]))
    return {"started_at": moment, "run_date": day, "as_of": day, "notifications": notifications}


def _with_one_replaced(hour: int) -> pl.Expr:
    key = pl.col("row_key")
    return pl.when(key == '{"id":"1000"}').then(pl.lit(f'{{"id":"{1001 + hour}"}}')).otherwise(key)


def _write(path: Path, rows: pl.DataFrame) -> None:
    """As the history does, but without waiting for the disk."""
    data = io.BytesIO()
    rows.write_parquet(data, compression_level=1, metadata={FOOTER_KEY: json.dumps({"format_version": FORMAT_VERSION})})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.getvalue())
