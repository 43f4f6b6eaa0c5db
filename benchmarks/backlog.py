"""The rows that a run reads beside `dbt test`, where many tests have known rows, and where little has changed."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import DBT, OURS, Figure, run
from benchmarks.projects import accept_all, write_project
from benchmarks.warehouse_bound import IN_RANGE, compared, fill

_TABLES, _TESTS, _FAILING = 4, 60, 28
_START = "timestamp '2025-01-01 00:00:00.000000'"


def backlog(folder: Path, new_warehouse, rounds: int, rows: int = 1_000_000) -> Iterator[Figure]:
    """Rows are counted on Postgres and Trino. DuckDB has no such count, and gives only times."""
    warehouse = new_warehouse()
    meters = {"rows read": partial(_rows_read, warehouse)} if warehouse.kind != "duckdb" else {}
    says = f"{_FAILING} forgiven, {_TESTS - _FAILING} pass"
    for name, has_marker, most in (("whole", False, 0.4), ("changed", True, 0.1)):
        project = _project(folder / name, warehouse, name, rows, has_marker)
        run(project, DBT, "parse")
        accept_all(project)
        run(project, OURS, says=says)  # the first run of a day also counts each table's rows
        loads = iter(range(1, rounds + 1))

        def ours(project=project, flags=("--changed-only",) * has_marker):
            return run(project, OURS, *flags, says=f"{_TESTS} of {_TESTS} tests ran in part" if flags else says)

        def load(name=name, loads=loads):
            _load(warehouse, [f"{name}_{at}" for at in range(_TABLES)], rows, next(loads))

        plain = partial(run, project, DBT, "test", exit_code=1, says=f"WARN=0 ERROR={_FAILING}")
        work = f"{_FAILING} of {_TESTS} tests have known rows, on {_TABLES} tables of {rows:,} rows"
        work = "The same with `--changed-only`, after 1% of each table was loaded" if has_marker else work
        # The targets are Postgres's. On Trino dbt itself skips most files, so the same reads give a higher ratio.
        contenders, targets = {"ours": ours, "plain": plain}, {"rows read": most} if warehouse.kind != "trino" else {}
        yield from compared(work, contenders, meters, rounds, targets, before=load if has_marker else None)


def _selected(rows: int) -> str:
    """Seven tests each fail on 100 rows, which are spread over the whole table. A load is 1% of it, and a day's."""

    def sometimes(at: int, bad: str, good: str) -> str:
        return f"case when n <= {rows} and n % {rows // 100} = {at} then {bad} else {good} end"

    columns = {
        "id": "n",
        "parent_id": sometimes(1, "-n", "n"),
        "status": sometimes(2, "'lost'", "'paid'"),
        "channel": "case when n % 3 = 0 then 'web' else 'shop' end",
        **{f"number_{at}": sometimes(3 + at, "null", "n % 100") for at in range(3)},
        **{f"number_{at}": sometimes(3 + at, "-1", "n % 100") for at in range(3, 5)},
        "loaded_at": f"{_START} + cast(n * {8_640_000 / rows} as bigint) * interval '1' second",
    }
    return ", ".join(f"{sql} as {name}" for name, sql in columns.items())


def _project(folder: Path, warehouse, prefix: str, rows: int, has_marker: bool) -> Path:
    """On each table: 8 `not_null`, 2 `accepted_values`, 3 range tests, `unique` and `relationships`."""
    models = {}
    for number in range(_TABLES):
        table, parent = f"{prefix}_{number}", f"{prefix}_{(number + 1) % _TABLES}"
        fill(warehouse, table, _selected(rows), rows * 99 // 100)
        _load(warehouse, [table], rows, 0)  # in a file of its own, as a day's load would be
        if has_marker and warehouse.kind == "postgres":
            warehouse.sql(f"create index on {table} (loaded_at); create index on {table} (id); analyze {table}")
        tested = {name: ["not_null"] for name in ("id", "parent_id", "status", *(f"number_{at}" for at in range(5)))}
        tested["id"].append("unique")
        tested["parent_id"].append({"relationships": {"arguments": {"to": f"ref('{parent}')", "field": "id"}}})
        tested["status"].append({"accepted_values": {"arguments": {"values": ["open", "paid"]}}})
        tested["channel"] = [{"accepted_values": {"arguments": {"values": ["web", "shop"]}}}]
        for at in range(2, 5):
            tested[f"number_{at}"].append({"in_range": {"arguments": {"low": 0, "high": 200}}})
        meta = {"meta": {"changed_at": "loaded_at"}} if has_marker else {}
        models[table] = {"config": meta, "columns": [{"name": c, "data_tests": t} for c, t in tested.items()]}
    (write_project(folder, warehouse, models) / "macros").mkdir()
    (folder / "macros/in_range.sql").write_text(IN_RANGE)
    return folder


def _load(warehouse, tables: list[str], rows: int, number: int) -> None:
    first, last = rows + (number - 1) * rows // 100 + 1, rows + number * rows // 100
    for table in tables:
        if warehouse.kind == "trino":
            numbers = f"unnest(sequence({first}, {last}))"
            warehouse.query(f"insert into {warehouse.place}.{table} select {_selected(rows)} from {numbers} t (n)")
        else:
            warehouse.sql(f"insert into {table} select {_selected(rows)} from generate_series({first}, {last}) t (n)")


def _rows_read(warehouse) -> int:
    if warehouse.kind == "trino":
        return warehouse.rows_read()
    time.sleep(1.5)  # a backend reports as it ends
    by_scans = "select sum(seq_tup_read) from pg_stat_user_tables"
    by_indexes = "select coalesce(sum(idx_tup_read), 0) from pg_stat_user_indexes"
    return int(warehouse.sql(f"select ({by_scans}) + ({by_indexes})")[0][0])
