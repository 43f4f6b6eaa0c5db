"""Memory when a great deal fails at once, and when the failing rows are very wide."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import OURS, Figure, run
from benchmarks.projects import accept_all, write_project

ROWS, COLUMNS = 100_000, 56
LARGE_CELLS = 300


def outage(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    """A feed sends nothing but ids and noise: 100 `not_null` tests, on 20 tables, each fail on every row."""
    warehouse, tested = new_warehouse(), "abcde"
    cells = ["n as id", *(f"cast(null as text) as {name}" for name in tested)]
    cells += [f"'v' || (n * {number + 7} % 99991) as c{number}" for number in range(COLUMNS - len(cells))]
    warehouse.sql(f"create table feed as select {', '.join(cells)} from generate_series(1, {ROWS}) t (n)")
    described = {
        "config": {"meta": {"primary_key": "id"}},
        "columns": [{"name": name, "data_tests": ["not_null"]} for name in tested],
    }
    for number in range(20):
        warehouse.sql(f"create view model_{number} as select * from feed")
    project = write_project(folder / "outage", warehouse, {f"model_{number}": described for number in range(20)})
    (project / "run-data-tests.yml").write_text("fallback: data_team\n")
    ten = run(project, OURS, "--select", "model_0", "model_1", exit_code=1, says="10 fail")
    hundred = run(project, OURS, exit_code=1, says="100 fail")
    work = f"An outage: 100 tests fail on {ROWS:,} rows of {COLUMNS} columns, memory"
    yield Figure(work, hundred.megabytes, "MB", target=1500)
    yield Figure(work, hundred.megabytes, "MB", "10 of them", ten.megabytes, 1.2)


def wide_rows(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    """What wide rows add to a run, as a multiple of their size, which is what `max_bytes` counts."""

    def peak(name: str, meta: dict, cell_bytes: int) -> float:
        warehouse, body = new_warehouse(), f"repeat(md5(cast(n as text)), {cell_bytes // 32})"
        cells = f"n as id, cast(null as integer) as amount, {body} as body"
        warehouse.sql(f"create table documents as select {cells} from generate_series(1, {LARGE_CELLS}) t (n)")
        described = {"config": {"meta": meta}, "columns": [{"name": "amount", "data_tests": ["not_null"]}]}
        project = write_project(folder / name, warehouse, {"documents": described})
        (project / "run-data-tests.yml").write_text("fallback: data_team\n")
        new = run(project, OURS, exit_code=1, says=f"{LARGE_CELLS} new")
        return max(each.megabytes for each in (new, accept_all(project), run(project, OURS, says="1 forgiven")))

    narrow = peak("narrow", {}, 32)
    for name, meta, most in (("keyed", {"primary_key": "id"}, 4), ("keyless", {}, 6)):
        work = f"{LARGE_CELLS} {name} rows with a cell of 1 MB, memory added"
        yield Figure(work, peak(name, meta, 1_000_000) - narrow, "MB", "their text", LARGE_CELLS, most)
