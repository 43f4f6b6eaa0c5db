"""Loads the flights project's data. dbt runs in this process, since starting it costs seconds."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

import duckdb
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner

from demo.sandbox import ROOT, DemoFailed

_PROJECT = ROOT / "dbt_fixture_project"
PROD_MANIFEST, BRANCH = "prod-manifest", "pull-request"


class Flights:
    def __init__(self, folder: Path) -> None:
        self._folder, self._branch = folder / "dbt", folder / BRANCH
        self._dbt = dbtRunner()
        self._dbt.manifest = manifest = self._invoke("parse")
        manifest.write(str(folder / PROD_MANIFEST / "manifest.json"))

    def build(self, day: str) -> None:
        self._invoke("seed")
        self._invoke("run", "--vars", json.dumps({"through_day": day}))

    def reported_through(self) -> str:
        """The last day in the mart."""
        return str(_sql("select max(flight_date) from prod.rpt_airport_days"))

    def load_in_metres(self, day: str) -> int:
        """Spoils one day's distances, as a loader might. Returns how many flights that is."""
        flights = _sql(
            "update prod_raw.flights set distance = distance * 1609 where make_date(year, month, day) = ?", day
        )
        self._invoke("run", "--select", "fct_flights")
        return int(flights)

    def edit_on_a_branch(self, file: str, old: str, new: str) -> None:
        """In a fresh copy of the project."""
        leftovers = shutil.ignore_patterns("target", "logs", ".data-tests", "*.duckdb")
        shutil.copytree(_PROJECT, self._branch, ignore=leftovers, dirs_exist_ok=True)
        text = (_PROJECT / file).read_text(encoding="utf-8")
        (self._branch / file).write_text(text.replace(old, new), encoding="utf-8")

    def drop_from_registry(self, carrier: str, count: int) -> list[str]:
        """Loses some of an airline's planes, as a loader might. Returns their tail numbers."""
        planes = (
            "select tailnum from prod.dim_planes join prod.dim_fleets using (tailnum) "
            f"where carrier = ? order by 1 limit {count}"
        )
        lost = list(_sql(f"select list(tailnum) from ({planes})", carrier))
        _sql(f"delete from prod.dim_planes where tailnum in ({planes})", carrier)
        return lost

    def _invoke(self, *words: str) -> Any:
        places = {
            "project-dir": _PROJECT,
            "profiles-dir": _PROJECT,
            "target-path": self._folder,
            "log-path": self._folder,
        }
        flags = [f"--{name}={path}" for name, path in places.items()]
        done = self._dbt.invoke([*words, *flags, "--target=prod", "--log-level=none", "--no-write-json"])
        # DuckDB lets one process have a file, and the adapter would keep it.
        DuckDBConnectionManager.close_all_connections()
        if not done.success:
            raise DemoFailed(f"dbt {words[0]} failed. {done.exception or ''} Its log is {self._folder / 'dbt.log'}.")
        return done.result


def _sql(statement: str, *values: str) -> Any:
    with duckdb.connect(os.environ["FLIGHTS_DUCKDB"]) as connection:
        return connection.execute(statement, values).fetchall()[0][0]
