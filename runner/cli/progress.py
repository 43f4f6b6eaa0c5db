"""A live bar on a terminal, and plain lines in a log. A build adds a line for each model as it finishes."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from runner.cli.output import say
from runner.model.enums import DbtStatus
from runner.model.progress import Progress
from runner.model.project import DataTest
from runner.model.result import BuiltNode
from runner.text.phrases import plural

_SECONDS_BETWEEN_LINES = 15
_NODE_LABELS = {"success": ("built", "green"), "skipped": ("skipped", "yellow")}


@contextmanager
def shown_progress(console: Console, verbose: bool) -> Iterator[Progress]:
    """The bar goes away when the block ends."""
    if verbose or not console.is_interactive:
        yield _Lines(console, verbose)
        return
    columns = (bars.SpinnerColumn(), bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=5) as bar:
        yield _Bar(bar)


class _Lines(Progress):
    def __init__(self, console: Console, verbose: bool) -> None:
        self._console = console
        self._verbose = verbose
        self._total = self._done = 0
        self._last_line = 0.0

    def started(self, tests: int) -> None:
        self._total, self._last_line = tests, time.monotonic()
        if tests:
            say(self._console, f"Running {plural(tests, 'test')}")

    def finished(self, test: DataTest, status: DbtStatus) -> None:
        self._done += 1
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say(self._console, f"{self._done:,} of {self._total:,} done")

    def built(self, node: BuiltNode) -> None:
        if not self._verbose:  # under --verbose, dbt's own log shows it
            _say_built(self._console, node)

    def crashed(self, error: BaseException) -> None:
        if self._verbose:
            traceback.print_exception(error)


class _Bar(Progress):
    def __init__(self, bar: bars.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("Starting", total=None)
        self._total = self._done = 0

    def step(self, doing: str) -> None:
        self._bar.update(self._task, description=doing)

    def started(self, tests: int) -> None:
        self._total = tests
        self._bar.update(self._task, description=f"Running {plural(tests, 'test')}", total=tests + 1)

    def finished(self, test: DataTest, status: DbtStatus) -> None:
        self._done += 1
        self._bar.update(self._task, description=f"Ran {self._done:,} of {self._total:,} tests", advance=1)

    def built(self, node: BuiltNode) -> None:
        _say_built(self._bar.console, node)


def _say_built(console: Console, node: BuiltNode) -> None:
    word, style = _NODE_LABELS.get(node.status, (node.status, "bold red"))
    took = "" if node.status == "skipped" else f", {node.elapsed:.1f} s"
    say(console, (f"{word:<9} ", style), node.name, (f"  {node.kind}{took}", "dim"))
