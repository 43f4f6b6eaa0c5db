"""Chooses how dbt is driven."""

from __future__ import annotations

import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from runner.config.settings import Settings
from runner.dbt.in_process.compatibility import incompatibility, open_in_process
from runner.model.findings import Finding, notice
from runner.model.request import RunRequest

if TYPE_CHECKING:
    from runner.dbt.engine import Engine
    from runner.dbt.executable.launch import Launch

_early: ContextVar[Launch | None] = ContextVar("early", default=None)


def open_engine(settings: Settings, verbose: bool = False) -> AbstractContextManager[Engine]:
    """The executable that the settings name, else dbt in this process, else the executable of the installed dbt."""
    if settings.dbt_executable:
        return _open_executable(_early.get() or _launch(settings.dbt_executable, settings, verbose))
    reason = incompatibility()
    if reason is None:
        return open_in_process(settings, verbose)
    if (program := installed_program()) is None:
        return open_in_process(settings, verbose)  # it can still parse, and says why it can't run
    message = f"{reason} So dbt is driven through {program}. Set dbt_executable in the config to choose that yourself."
    return _open_executable(_launch(program, settings, verbose), notice("dbt_executable_used", message))


def installed_program() -> str | None:
    """The dbt that is installed beside us, or else on the PATH."""
    return shutil.which("dbt", path=sysconfig.get_path("scripts")) or shutil.which("dbt")


@contextmanager
def launch_early(settings: Settings, request: RunRequest) -> Iterator[None]:
    """Has the executable that the settings name begin on the request. `open_engine` takes it from there."""
    with closing(_launch(str(settings.dbt_executable), settings, verbose=False)) as launch:
        launch.listing(request)
        token = _early.set(launch)
        try:
            yield
        finally:
            _early.reset(token)


def _launch(name: str, settings: Settings, verbose: bool) -> Launch:
    from runner.dbt.executable.launch import Launch  # most runs are spared its import

    return Launch(name, settings, verbose)


def _open_executable(launch: Launch, *notices: Finding) -> AbstractContextManager[Engine]:
    from runner.dbt.executable.session import ExecutableSession

    return closing(ExecutableSession(launch, notices))
