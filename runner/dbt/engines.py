"""Chooses how dbt is driven."""

from __future__ import annotations

from contextlib import AbstractContextManager

from runner.config.settings import Settings
from runner.dbt.engine import Engine


def open_engine(settings: Settings, verbose: bool = False) -> AbstractContextManager[Engine]:
    from runner.dbt.session import open_session  # dbt takes seconds to import

    return open_session(settings, verbose)
