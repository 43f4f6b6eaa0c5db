"""A run through a dbt executable, beside that program's own `dbt test`."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.measuring import DBT, OURS, Figure, run, side_by_side
from benchmarks.projects import many_rows, many_tests
from benchmarks.slow_proxy import slow_proxy
from benchmarks.warehouse_bound import _connect, compared
from tests.dbt.executable.switch import readable_by_v2
from tests.support.postgres import any_server
from tests.support.warehouses import DuckDb, Postgres

INSTALL = Path(__file__).parents[1] / "tests/dbt/executable/install-dbt"


def executable(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    yield from slow_statements(folder, rounds)
    yield from on_v2(folder, rounds)


def slow_statements(folder: Path, rounds: int, tests: int = 500, delay: float = 0.5) -> Iterator[Figure]:
    """Through the installed dbt 1.x, on Postgres."""
    with ExitStack() as stack:
        warehouse, failing = Postgres(stack.enter_context(any_server())), tests // 20
        stack.callback(warehouse.drop)
        project, passing = many_tests(folder / "slow", warehouse, tests, failing), tests - failing
        contenders = {
            "ours": partial(run, project, OURS, "--dbt-executable", DBT, says=f"{failing} forgiven, {passing} pass"),
            "plain": partial(run, project, DBT, "test", exit_code=1, says=f"PASS={passing} WARN=0 ERROR={failing}"),
        }
        proxy = stack.enter_context(slow_proxy(warehouse.server))
        _connect(project, proxy.profile)
        run(project, DBT, "parse")
        contenders["ours"]()  # a first run also describes each select and counts each table
        proxy.delay = delay
        work = f"dbt 1.x executable, Postgres: {tests} tests, {failing} with known rows, {delay} s for each statement"
        yield from compared(work, contenders, {"statements": lambda: len(proxy.statements)}, rounds, {"s": 0.6})


def on_v2(folder: Path, rounds: int, tests: int = 500, rows: int = 100_000) -> Iterator[Figure]:
    """On DuckDB. The snapshots are accepted in process, so this also shows that they match on v2."""
    uv = Path(sys.executable).with_name("uv")
    v2 = subprocess.run([INSTALL, uv, "2"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def warehouse(name: str) -> DuckDb:
        (folder / name).mkdir()
        return readable_by_v2(DuckDb(folder / name))

    failing = tests // 20
    project = many_tests(folder / "tests", warehouse("tests"), tests, failing)
    ours = partial(run, project, OURS, "--dbt-executable", v2, says=f"{failing} forgiven, {tests - failing} pass")
    first = ours()
    took = side_by_side(
        rounds,
        ours=ours,
        dbt=partial(run, project, v2, "test", exit_code=1, says=f"{tests - failing} success | {failing} error"),
    )
    work = f"dbt v2: {tests} tests, {failing} failing"
    yield Figure(work, took["ours"].seconds, "s", "v2's `dbt test`", took["dbt"].seconds, 1.3)
    yield Figure(f"{work}, a first run", first.seconds, "s", "v2's `dbt test`", took["dbt"].seconds)

    project, _ = many_rows(folder / "rows", warehouse("rows"), rows)
    ours = partial(run, project, OURS, exit_code=1, says=f"10 new, {rows - 10:,} known")
    took = side_by_side(rounds, sql_without_driver=partial(ours, "--dbt-executable", v2), in_process=ours)
    work = f"dbt v2: {rows:,} failing rows"
    yield Figure(work, took["sql_without_driver"].seconds, "s", "ours in process", took["in_process"].seconds)
    yield Figure(f"{work}, memory", took["sql_without_driver"].megabytes, "MB")
