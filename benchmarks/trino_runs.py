"""Whole runs beside `dbt test` on a real Trino. It needs the environment of `make test-warehouses`."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.backlog import backlog
from benchmarks.measuring import HEADER
from benchmarks.warehouse_bound import large_tables
from tests.warehouses.clouds import Iceberg, Trino
from tests.warehouses.stand_ins.trino_server import trino_with_lake

# Each with its tables' kind and their rows. Trino has 400 MB for those in memory.
_PARTS = {"large": (large_tables, Trino, 300_000), "backlog": (backlog, Iceberg, 100_000)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trino_runs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(_PARTS), default=list(_PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with trino_with_lake() as (port, _), tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.environ.update(XDG_CACHE_HOME=f"{folder}/cache", DO_NOT_TRACK="1")
        print(HEADER)
        for benchmark, tables, rows in map(_PARTS.get, options.only):
            for figure in benchmark(Path(folder), lambda tables=tables: tables(port), options.rounds, rows):
                print(figure.row().replace("| ", "| Trino: ", 1), flush=True)


if __name__ == "__main__":
    main()
