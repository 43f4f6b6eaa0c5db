"""The large tables of `warehouse_bound.py` on a real Trino. It needs the environment of `make test-warehouses`."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measuring import HEADER
from benchmarks.warehouse_bound import large_tables
from tests.warehouses.clouds import Trino
from tests.warehouses.stand_ins.trino_server import trino_server


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch_trino", description=__doc__)
    parser.add_argument("--thousands", type=int, default=300, help="of rows in a table; Trino has 400 MB for all six")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with trino_server() as port, tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.environ.update(XDG_CACHE_HOME=f"{folder}/cache", DO_NOT_TRACK="1")
        print(HEADER)
        for figure in large_tables(Path(folder), lambda: Trino(port), options.rounds, options.thousands * 1000):
            print(figure.row().replace("| ", "| Trino: ", 1), flush=True)


if __name__ == "__main__":
    main()
