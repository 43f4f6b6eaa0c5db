"""Reads a million rows from a real Trino, beside Trino's own Python client. `make bench-trino` runs it."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import HEADER, Figure, Usage, side_by_side
from runner.warehouse.temp_tables import TempTableStore
from tests.warehouse.connections import connected
from tests.warehouses.clouds import Trino
from tests.warehouses.stand_ins.trino_server import trino_server

ORDERS = """
select n as id, cast(null as integer) as amount, 'customer-' || cast(n % 50000 as varchar) as customer,
    cast(n % 9973 / 100.0 as decimal(10, 2)) as price, date_add('day', n % 2000, date '2020-01-01') as day,
    date_add('second', n, timestamp '2020-01-01 00:00:00') as placed_at
from (select a * 1000 + b as n from unnest(sequence(1, {thousands})) x (a), unnest(sequence(1, 1000)) y (b))
"""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trino", description=__doc__)
    parser.add_argument("--thousands", type=int, default=1000, help="of rows")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = options.thousands * 1000

    def timed(count_rows: Callable[[], int]) -> Usage:
        started = time.perf_counter()
        if count_rows() != rows:
            raise RuntimeError("Some rows were not read.")
        return Usage(time.perf_counter() - started, 0)

    with trino_server() as port, tempfile.TemporaryDirectory() as folder:
        warehouse, store = Trino(port), TempTableStore(rows, 1_000_000_000)
        warehouse.fill("orders", ORDERS.format(thousands=options.thousands))
        sql = f"select * from {warehouse.place}.orders"
        with connected(Path(folder), warehouse) as connection:
            took = side_by_side(
                options.rounds,
                ours=lambda: timed(lambda: store.read(connection, sql).values.height),
                theirs=lambda: timed(lambda: len(warehouse.query(sql))),
            )
    work = f"Trino: read {rows:,} rows"
    figure = Figure(work, took["ours"].seconds, "s", "its Python client", took["theirs"].seconds, 1.5)
    print(HEADER, figure.row(), sep="\n")
    return int(not figure.met)


if __name__ == "__main__":
    sys.exit(main())
