"""Chooses how dbt is driven."""

from __future__ import annotations

from contextlib import AbstractContextManager

from runner.config.settings import Settings
from runner.dbt.engine import Engine
from runner.dbt.in_process.fit import open_in_process


def open_engine(settings: Settings, verbose: bool = False) -> AbstractContextManager[Engine]:
    return open_in_process(settings, verbose)
