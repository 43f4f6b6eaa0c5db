"""What a run does before Polars and the rest are imported, so that a dbt executable works during that second."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from runner.config.load import load_settings, read_vars
from runner.config.settings import Settings
from runner.dbt.arguments import check_request
from runner.dbt.engines import installed_program, launch_early
from runner.dbt.profile import check_target, default_target
from runner.model.request import RunRequest


def read_settings(request: RunRequest) -> Settings:
    """Raises Fault for a bad flag, or a config that can't be read."""
    check_request(request)
    if request.from_artifacts is None:
        return load_settings(request.location, default_target)
    from runner.dbt.artifacts.finished_run import finished_results, with_its_vars

    # The vars may choose the state. The rows are read through a dbt program, by default the installed one.
    variables = with_its_vars(finished_results(request.from_artifacts), read_vars(request.location.vars))
    settings = load_settings(replace(request.location, vars=variables), default_target)
    return replace(settings, dbt_executable=settings.dbt_executable or installed_program() or "dbt")


@contextmanager
def early_launch(request: RunRequest) -> Iterator[Settings | Exception]:
    """Gives the settings or their fault, as the config may be a pipe that is read once. dbt ends with the block."""
    settings: Settings | Exception
    try:
        settings = read_settings(request)
    except Exception as error:
        settings = error
    with ExitStack() as stack:
        if isinstance(settings, Settings) and _may_start(request, settings):
            with suppress(Exception):  # the run meets the same fault again, and reports it
                check_target(settings)
                stack.enter_context(launch_early(settings, request))
        yield settings


def _may_start(request: RunRequest, settings: Settings) -> bool:
    """Not while the input may yet prove bad, nor if dbt's log is to be printed, as nothing is set up for it."""
    is_checked = request.as_of is None and not any(finding.is_problem for finding in settings.findings)
    return bool(settings.dbt_executable) and is_checked and not request.verbose
