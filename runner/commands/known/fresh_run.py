"""Runs tests for a `known` command that needs their rows as they are now."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runner.errors import Fault
from runner.model.progress import Progress
from runner.model.project import DataTest
from runner.model.request import RunRequest, Selection
from runner.pipeline.run import Run
from runner.pipeline.steps import execute
from runner.state.history.store import History
from runner.state.storage.folder import Folder


@contextmanager
def fresh_run(
    request: RunRequest, tests: Sequence[DataTest], history: History, progress: Progress
) -> Iterator[tuple[History, str]]:
    """Runs the tests, sending nothing. A dry run's record lasts only as long as the block."""
    request = replace(request, selection=Selection(only=frozenset(test.unique_id for test in tests)), no_notify=True)
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as folder:
        trial = History(Folder(Path(folder))) if request.dry_run else None
        run = execute(Run.of(request), progress, trial)
        if run.tests is None or not run.recorded:
            raise Fault(*run.problems)
        yield trial or history, run.run_id
