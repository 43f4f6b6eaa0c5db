"""What a run does before Polars and the rest are imported, so that a dbt executable works during that second."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from runner.config.load import load_settings
from runner.config.settings import Settings
from runner.dbt.arguments import check_request
from runner.dbt.engines import launch_early
from runner.dbt.profile import check_target, default_target
from runner.model.request import RunRequest

if TYPE_CHECKING:
    from runner.dbt.executable.launch import Launch


@dataclass(frozen=True)
class EarlyLaunch:
    """The config may be a pipe, which can be read only once. So its fault is kept too, for the run to report."""

    settings: Settings | Exception
    launch: Launch | None = None
    launched_at: datetime | None = None


def read_settings(request: RunRequest) -> Settings:
    """Raises Fault for a bad flag, or a config that can't be read."""
    check_request(request)
    return load_settings(request.location, default_target)


@contextmanager
def early_launch(request: RunRequest) -> Iterator[EarlyLaunch]:
    """dbt is ended when the block is left."""
    settings: Settings | Exception
    try:
        settings = read_settings(request)
    except Exception as error:
        settings = error
    with ExitStack() as stack:
        launch, before = None, datetime.now(timezone.utc)
        if isinstance(settings, Settings) and _may_start(request, settings):
            with suppress(Exception):  # the run meets the same fault again, and reports it
                check_target(settings)
                launch = stack.enter_context(launch_early(settings, request))
        yield EarlyLaunch(settings, launch, before if launch else None)


def _may_start(request: RunRequest, settings: Settings) -> bool:
    """Not while the input may yet prove bad, nor if dbt's log is to be printed, as nothing is set up for it."""
    is_checked = request.as_of is None and not any(finding.is_problem for finding in settings.findings)
    return bool(settings.dbt_executable) and is_checked and not request.verbose
