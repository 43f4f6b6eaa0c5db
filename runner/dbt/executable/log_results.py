"""The results of a dbt that we started, corrected by its log where v2 does not record the whole truth.

A test whose SQL is refused is a failure with one row, a failure with no rows is an error, and if a hook fails, every
node is an error and the hook is left out. Its log is wrong too about what `--fail-fast` cancels.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from runner.dbt.artifacts.run_results import RESULTS, RunResults, plain, read_run_results
from runner.dbt.executable.program import Event, Exit
from runner.dbt.results import Result


class Cancelled:
    """Finds the nodes that `--fail-fast` stopped before they ran, which v2 calls a success. It needs the debug log."""

    def __init__(self) -> None:
        self.unique_ids = set[str]()
        self._begun, self._ran = set[str](), set[str]()
        self._has_failed = False

    def note(self, event: Event) -> None:
        node = event.unique_id
        if event.name == "NodeExecuting":  # v2 logs this even for a node that it then skips
            self._begun.add(node)
        elif event.name == "SQLQuery" and node in self._begun:
            self._ran.add(node)
        elif event.is_result and event.status in ("success", "pass"):
            if self._has_failed and node not in self._ran and not node.startswith("operation."):
                self.unique_ids.add(node)
        elif event.level == "error" or (event.is_result and event.status in ("fail", "error")):
            self._has_failed = True


def corrected_results(folder: Path, ended: Exit) -> RunResults | None:
    """None if dbt left none that can be read."""
    results = read_run_results(folder / RESULTS)
    if results is None or not results.is_v2:
        return results
    # An error's event is named after the error, or `Generic`.
    causes = (event for event in ended.errors if not (event.is_result or event.name.startswith("RunResult")))
    errors, found = {event.unique_id: plain(event.message) for event in causes}, dict(results.by_id)
    for unique_id, event in ended.finished.items():
        result = found.get(unique_id)
        if unique_id in errors:
            found[unique_id] = Result("error", 0, errors[unique_id], event.elapsed)
        elif result is None:
            found[unique_id] = Result(event.status, event.failures, plain(ended.cause), event.elapsed)
        elif result.status == "error" and result.message in ("Error", "Compilation Error"):
            is_failure = event.name == "LogTestResult" and result.message == "Error"
            found[unique_id] = Result("fail" if is_failure else event.status, event.failures, "", event.elapsed)
    return replace(results, by_id=found)
