"""Starts a run or a build. dbt is launched first, so that it starts up while our slow imports load."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runner.cli.options import location_of
from runner.model.request import RunRequest, Selection
from runner.pipeline.early_launch import early_launch

_SWITCHES = (
    "threads",
    "warn_error",
    "allow_empty",
    "dry_run",
    "no_notify",
    "as_of",
    "shrink",
    "verbose",
    "freshness",
    "write_artifacts",
    "no_batch",
    "changed_only",
)


def request_of(flags: dict[str, Any], dbt_args: tuple[str, ...]) -> RunRequest:
    """The flags of a run or a build, as a value."""
    selection = Selection(flags["select"], flags["exclude"], flags["selector"])
    switches = {name: flags[name] for name in _SWITCHES}
    return RunRequest(
        location_of(flags), selection, dbt_args=dbt_args, from_artifacts=flags.get("from_artifacts"), **switches
    )


def start_run(request: RunRequest, flags: dict[str, Any]) -> int:
    """Returns the exit code."""
    with early_launch(request) as settings:
        with _signals_deferred():
            from runner.cli.run import run_command

        return run_command(request, settings, flags)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Delays Ctrl-C and SIGTERM until the block ends, since an import can swallow or replace their exception."""
    held: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {stop: signal.signal(stop, lambda number, _: held.append(number)) for stop in stops}
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    if held:
        signal.raise_signal(held[0])
