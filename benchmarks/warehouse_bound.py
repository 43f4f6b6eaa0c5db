"""A run beside `dbt test` where the warehouse is the cost: slow statements, and large tables."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import yaml

from benchmarks.measuring import DBT, OURS, Figure, Usage, run, side_by_side
from benchmarks.projects import many_tests, write_project
from benchmarks.slow_proxy import slow_proxy

_TABLES, _TESTS_PER_TABLE = 6, 20
_TRINO_STATEMENTS = "select count(*) from system.runtime.queries where query not like '%system.runtime%'"
IN_RANGE = """{% test in_range(model, column_name, low, high) %}
select * from {{ model }} where {{ column_name }} < {{ low }} or {{ column_name }} > {{ high }}
{% endtest %}"""


def slow_statements(folder: Path, new_warehouse, rounds: int, tests: int = 500, delay: float = 0.5) -> Iterator[Figure]:
    """The proxy speaks only Postgres, so there is no figure for other warehouses."""
    warehouse, failing = new_warehouse(), tests // 20
    if warehouse.kind != "postgres":
        return
    project = many_tests(folder / "slow", warehouse, tests, failing)
    contenders = {
        "ours": partial(run, project, OURS, says=f"{failing} forgiven, {tests - failing} pass"),
        "plain": partial(run, project, DBT, "test", exit_code=1, says=f"PASS={tests - failing} WARN=0 ERROR={failing}"),
    }
    with slow_proxy(warehouse.server) as proxy:
        _connect(project, proxy.profile)
        run(project, DBT, "parse")
        contenders["ours"]()  # the first run of a day also counts the rows of each failing test's table
        proxy.delay = delay
        work = f"{tests} tests, {failing} with known rows, {delay} s for each statement"
        yield from compared(work, contenders, {"statements": lambda: len(proxy.statements)}, rounds, {"s": 0.4})


def large_tables(folder: Path, new_warehouse, rounds: int, rows: int = 2_000_000) -> Iterator[Figure]:
    """Every test passes. Statements and whole-table scans are counted where the warehouse lets us."""
    warehouse, tests = new_warehouse(), _TABLES * _TESTS_PER_TABLE
    project = _large_project(folder / "large", warehouse, rows)
    contenders = {
        "ours": partial(run, project, OURS, says=f"{tests} pass"),
        "plain": partial(run, project, DBT, "test", says=f"PASS={tests} WARN=0 ERROR=0"),
    }
    with ExitStack() as stack:
        meters = {}
        if warehouse.kind == "postgres":
            warehouse.server.execute("checkpoint")  # or the first contender shares the disk with the load
            proxy = stack.enter_context(slow_proxy(warehouse.server))
            _connect(project, proxy.profile)
            meters = {"statements": lambda: len(proxy.statements), "scans": lambda: _rows_read(warehouse) / rows}
        elif warehouse.kind == "trino":
            meters = {"statements": lambda: warehouse.query(_TRINO_STATEMENTS)[0][0]}
        run(project, DBT, "parse")
        run(project, OURS, "validate")  # each starts from a saved parse
        work = f"{tests} tests on {_TABLES} tables of {rows:,} rows"
        yield from compared(work, contenders, meters, rounds, {"s": 0.55} if warehouse.kind == "postgres" else {})


def compared(work: str, contenders: dict, meters: dict, rounds: int, targets: dict, before=None) -> Iterator[Figure]:
    """The times, then how far each meter moved in each contender's last round.

    `targets` go by unit, and `before` is called before each run of ours.
    """
    moved = {}

    def metered(name: str) -> Usage:
        if before and name == "ours":
            before()
        start = {unit: read() for unit, read in meters.items()}
        usage = contenders[name]()
        moved[name] = {unit: read() - start[unit] for unit, read in meters.items()}
        return usage

    took = side_by_side(rounds, **{name: partial(metered, name) for name in contenders})
    yield Figure(work, took["ours"].seconds, "s", "`dbt test`", took["plain"].seconds, targets.get("s"))
    for unit in meters:
        yield Figure(
            f"The same, {unit}", moved["ours"][unit], unit, "`dbt test`", moved["plain"][unit], targets.get(unit)
        )


def _large_project(folder: Path, warehouse, rows: int) -> Path:
    """On each table: 13 `not_null`, 2 `accepted_values`, 3 range tests, `unique` and `relationships`."""
    numbers = {f"number_{at}": f"n % {100 + at}" for at in range(9)}
    words = {"status": ("open", "paid"), "channel": ("web", "shop")}
    columns = {"id": "n", "parent_id": f"{rows + 1} - n", **numbers}
    columns |= {name: f"case when n % 3 = 0 then '{one}' else '{other}' end" for name, (one, other) in words.items()}
    selected = ", ".join(f"{sql} as {name}" for name, sql in columns.items())
    models = {}
    for number in range(_TABLES):
        fill(warehouse, f"large_{number}", selected, rows)
        tested = {name: ["not_null"] for name in columns}
        tested["id"].append("unique")
        related = {"to": f"ref('large_{(number + 1) % _TABLES}')", "field": "id"}
        tested["parent_id"].append({"relationships": {"arguments": related}})
        for name, values in words.items():
            tested[name].append({"accepted_values": {"arguments": {"values": list(values)}}})
        for name in list(numbers)[:3]:
            tested[name].append({"in_range": {"arguments": {"low": 0, "high": 200}}})
        models[f"large_{number}"] = {"columns": [{"name": c, "data_tests": t} for c, t in tested.items()]}
    (write_project(folder, warehouse, models) / "macros").mkdir()
    (folder / "macros/in_range.sql").write_text(IN_RANGE)
    return folder


def fill(warehouse, table: str, selected: str, rows: int) -> None:
    """`selected` reads `n`, the numbers from 1 to `rows`, which is a multiple of 1,000."""
    if warehouse.kind == "trino":  # whose sequences have at most 10,000
        numbers = f"unnest(sequence(0, {rows // 1000 - 1})) a (high), unnest(sequence(1, 1000)) b (low)"
        warehouse.fill(table, f"select {selected} from (select high * 1000 + low as n from {numbers})")
        return
    warehouse.sql(f"create table {table} as select {selected} from generate_series(1, {rows}) as numbers (n)")
    if warehouse.kind == "postgres":
        with closing(warehouse.server.connect(warehouse.database)) as connection:
            connection.cursor().execute(f"vacuum analyze main.{table}")  # or the first to read it pays for that


def _connect(project: Path, changes: dict) -> None:
    profiles = yaml.safe_load((project / "profiles.yml").read_text())
    profiles["bench"]["outputs"]["bench"].update(changes)
    (project / "profiles.yml").write_text(yaml.safe_dump(profiles))


def _rows_read(warehouse) -> int:
    """Not `seq_scan`, which counts each worker of a parallel scan."""
    time.sleep(1.5)  # a backend reports as it ends
    return int(warehouse.sql("select sum(seq_tup_read) from pg_stat_user_tables")[0][0])
