"""Chooses how dbt is driven."""

from __future__ import annotations

import shutil
import sysconfig
from contextlib import AbstractContextManager

from runner.config.settings import Settings
from runner.dbt.engine import Engine
from runner.dbt.in_process.fit import misfit, open_in_process
from runner.model.findings import Finding, notice


def open_engine(settings: Settings, verbose: bool = False) -> AbstractContextManager[Engine]:
    """The executable that the settings name, else dbt in this process, else the executable of the installed dbt."""
    if settings.dbt_executable:
        return _open_executable(settings.dbt_executable, settings, verbose)
    reason = misfit()
    if reason is None:
        return open_in_process(settings, verbose)
    program = shutil.which("dbt", path=sysconfig.get_path("scripts")) or shutil.which("dbt")
    if program is None:
        return open_in_process(settings, verbose)  # it can still parse, and says why it can't run
    message = f"{reason} So dbt is driven through {program}. Set dbt_executable in the config to choose that yourself."
    return _open_executable(program, settings, verbose, notice("dbt_executable_used", message))


def _open_executable(name: str, settings: Settings, verbose: bool, *notices: Finding) -> AbstractContextManager[Engine]:
    from runner.dbt.executable.session import open_executable  # most runs are spared its import

    return open_executable(name, settings, verbose, *notices)
