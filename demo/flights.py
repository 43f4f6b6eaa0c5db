"""Builds the flights project, a day at a time. One process serves every day, since each costs seconds."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner

from demo.sandbox import ROOT, DemoFailed

_PROJECT = ROOT / "dbt_fixture_project"
_CHANGED_BY_A_DAY = ("stg_flights", "stg_weather", "fct_flights", "fct_weather", "dim_planes")


class Flights:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "dbt"
        self._dbt = dbtRunner()
        self._dbt.manifest = self._invoke("parse")

    def build(self, day: str) -> None:
        self._invoke("seed")
        self._invoke("run", "--vars", json.dumps({"through_day": day}))

    def advance(self, day: str) -> None:
        self._invoke("run", "--vars", json.dumps({"through_day": day}), "--select", *_CHANGED_BY_A_DAY)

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
