"""Prints the table in docs/performance.md, and exits 1 if a target is missed."""

import argparse
import compileall
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import runner
from benchmarks import backlog, build, executable, history, memory, page, reports, runs, warehouse_bound
from benchmarks.measuring import DBT, HEADER, OURS, Figure, run, side_by_side
from benchmarks.requests import requests
from tests.support.postgres import any_server
from tests.support.warehouses import DuckDb, Postgres


def start_up(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    took = side_by_side(5, ours=partial(run, folder, OURS, "--help"), dbt=partial(run, folder, DBT, "--help"))
    yield Figure("`--help`", took["ours"].seconds, target=0.2)
    yield Figure("`--help`", took["ours"].seconds, "s", "`dbt --help`", took["dbt"].seconds)


def report(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    measured, work = reports.measure(folder), "HTML report of 500 tests and 365 runs"
    yield Figure(work, measured["seconds"], target=10)
    yield Figure(f"{work}, size", measured["bytes"] / 1000, "kB", target=3000)


ON_EACH_WAREHOUSE = {
    "slow": warehouse_bound.slow_statements,
    "large": warehouse_bound.large_tables,
    "backlog": backlog.backlog,
    "tests": runs.tests,
    "scale": runs.scale,
    "rows": runs.rows,
    "outage": memory.outage,
    "wide": memory.wide_rows,
    "union": runs.long_sql,
    "flights": runs.flights,
    "build": build.build,
}
ONCE = {
    "requests": requests,
    "report": report,
    "history": history.year,
    "page": page.search,
    "executable": executable.executable,
    "help": start_up,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*ON_EACH_WAREHOUSE, *ONCE], default=[*ON_EACH_WAREHOUSE, *ONCE])
    parser.add_argument("--warehouses", nargs="+", choices=["Postgres", "DuckDB"], default=["Postgres", "DuckDB"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("AWS_", "DBT_", "GITHUB_", "RUN_DATA_TESTS_CONFIG"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1"
    )
    # As pip does. Otherwise each of our runs could compile its source, while dbt's has its bytecode.
    compileall.compile_dir(Path(runner.__file__).parent, quiet=1)
    print(HEADER, flush=True)
    missed = False
    for name in options.only:
        for kind in options.warehouses if name in ON_EACH_WAREHOUSE else [None]:
            for figure in _measure({**ON_EACH_WAREHOUSE, **ONCE}[name], kind, options.rounds):
                print(replace(figure, work=f"{kind}: {figure.work}" if kind else figure.work).row(), flush=True)
                missed |= not figure.met
    return int(missed)


def _measure(benchmark, kind: str | None, rounds: int) -> Iterator[Figure]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        server = stack.enter_context(any_server()) if kind == "Postgres" else None

        def new_warehouse():
            if server is None:
                return DuckDb(Path(tempfile.mkdtemp(dir=folder)))
            warehouse = Postgres(server)
            stack.callback(warehouse.drop)
            return warehouse

        yield from benchmark(folder, new_warehouse, rounds)


sys.exit(main())
