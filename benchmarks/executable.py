"""A run through dbt v2's executable, beside that program's own `dbt test`."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import OURS, Figure, run, side_by_side
from benchmarks.projects import many_rows, many_tests
from tests.dbt.executable.switch import readable_by_v2
from tests.support.warehouses import DuckDb

INSTALL = Path(__file__).parents[1] / "tests/dbt/executable/install-dbt"


def executable(folder: Path, new_warehouse, rounds: int, tests: int = 500, rows: int = 100_000) -> Iterator[Figure]:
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
    yield Figure(work, took["ours"].seconds, "s", "v2's `dbt test`", took["dbt"].seconds, 2)
    yield Figure(f"{work}, a first run", first.seconds, "s", "v2's `dbt test`", took["dbt"].seconds)

    project, _ = many_rows(folder / "rows", warehouse("rows"), rows)
    ours = partial(run, project, OURS, exit_code=1, says=f"10 new, {rows - 10:,} known")
    took = side_by_side(rounds, sql_without_driver=partial(ours, "--dbt-executable", v2), in_process=ours)
    work = f"dbt v2: {rows:,} failing rows"
    yield Figure(work, took["sql_without_driver"].seconds, "s", "ours in process", took["in_process"].seconds)
    yield Figure(f"{work}, memory", took["sql_without_driver"].megabytes, "MB")
