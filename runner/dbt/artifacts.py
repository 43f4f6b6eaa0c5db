"""dbt's target folder: whether a run writes to it, and what it says of the last build."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.dbt_variables import dbt_variable
from runner.config.settings import Settings
from runner.dbt.profile import Templates, project_flags, read_project_file
from runner.errors import bad_input
from runner.model.findings import ExitCode, Finding
from runner.model.project import Kind, Project
from runner.model.request import RunRequest

RESULTS = "run_results.json"
# A build's results move here when a run of the tests alone replaces them, so that `retry` still finds them.
_SET_ASIDE = "run_results_of_last_build.json"
# A key of ours among the `args` in a build's results: the unique ids of the sources whose freshness stopped it.
STALE_SOURCES = "stale_sources"
# What stands in those `args` for the value of a secret var.
SCRUBBED = "*****"
_DONE = ("success", "pass", "warn", "no-op", "reused")


@dataclass(frozen=True)
class LastBuild:
    """A build's `run_results.json`, whether we wrote it or dbt did."""

    path: Path
    arguments: dict[str, Any]
    finished_at: str
    # The unique ids of what failed, erred or was skipped. Hooks are left out, as every build runs them.
    unfinished: frozenset[str]
    selected: frozenset[str]

    def to_retry(self, project: Project) -> frozenset[str]:
        """A test gets a new id when its arguments change, and the models behind it must still wait for it.

        So if an unfinished test is gone, the retry also runs the other tests on the build's tables that it did not run.
        """
        tests = {test.unique_id: test for test in project.tests if test.enabled and test.kind is not Kind.FRESHNESS}
        if all(name in tests for name in self.unfinished if name.startswith(("test.", "unit_test."))):
            return self.unfinished
        parents = {parent for name in self.selected for parent in project.parents.get(name, ())}
        tables = self.selected | {parent for parent in parents if parent.startswith("source.")}
        on_them = {name for name, test in tests.items() if any(table.unique_id in tables for table in test.tables)}
        return self.unfinished | (on_them - self.selected)


def writes_artifacts(settings: Settings, request: RunRequest) -> bool:
    """The config key applies neither to a dry run nor to the run that `known accept` makes."""
    is_ordinary = not request.dry_run and request.selection.only is None
    return request.build or request.write_artifacts or (settings.write_artifacts and is_ordinary)


def refreshes_stored_failures(settings: Settings, request: RunRequest) -> bool:
    """Whether a test that says `store_failures: true` gets its own table written, as dbt would write it."""
    return request.build or (settings.refresh_stored_failures and not request.dry_run)


def is_retry(request: RunRequest) -> bool:
    """Only `retry` gives a build the exact nodes to run."""
    return request.build and request.selection.only is not None


def target_folder(settings: Settings) -> Path:
    return _folder(settings, "target", "target")


def log_folder(settings: Settings) -> Path:
    return _folder(settings, "log", "logs")


def log_level(settings: Settings) -> str:
    """That of dbt's log file. Left alone, it would follow the console's, which we silence."""
    declared = project_flags(settings.project_dir).get("log_level_file")
    return dbt_variable("LOG_LEVEL_FILE") or str(declared or "debug")


def unwritable(settings: Settings) -> Finding | None:
    """The problem, if artifacts can't be written. The tests must run all the same."""
    for folder, variable in ((target_folder(settings), "DBT_TARGET_PATH"), (log_folder(settings), "DBT_LOG_PATH")):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            message = f"dbt's artifacts were not written, as {folder} is not a writable folder. Set {variable} to one."
            return Finding("output_not_written", message, exit_code=ExitCode.NOT_WRITTEN)
    return None


def clear_old_results(settings: Settings, request: RunRequest) -> None:
    """If this run dies, an earlier one's results must not pass for its own. Those of a retry's build are still true.

    Call it only once dbt has read `--state`, which may name the same folder.
    """
    if is_retry(request):
        return
    folder = target_folder(settings)
    with suppress(OSError):
        if request.build:
            (folder / _SET_ASIDE).unlink(missing_ok=True)
        elif _read_build(folder / RESULTS):
            (folder / RESULTS).replace(folder / _SET_ASIDE)
        (folder / RESULTS).unlink(missing_ok=True)


def last_build(settings: Settings) -> LastBuild:
    """Raises Fault if the target folder holds none."""
    folder = target_folder(settings)
    if found := _read_build(folder / RESULTS) or _read_build(folder / _SET_ASIDE):
        return found
    message = f"{folder} holds no readable results of a build. Start one with: {settings.command('build')}"
    raise bad_input("no_build_to_retry", message)


def _read_build(path: Path) -> LastBuild | None:
    try:
        document = json.loads(path.read_bytes())
        arguments = document["args"]
        if arguments["which"] != "build":
            return None
        left = {result["unique_id"] for result in document["results"] if result["status"] not in _DONE}
        unfinished = {unique_id for unique_id in left if not unique_id.startswith("operation.")}
        unfinished.update(arguments.get(STALE_SOURCES, ()))
        selected = frozenset(result["unique_id"] for result in document["results"])
        finished_at = document["metadata"]["generated_at"][:16].replace("T", " ") + " UTC"
        return LastBuild(path, arguments, finished_at, frozenset(unfinished), selected)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _folder(settings: Settings, kind: str, default: str) -> Path:
    named = dbt_variable(f"{kind.upper()}_PATH")
    if named and kind == "log":
        return Path(named).resolve()  # dbt takes this one from the working directory
    with suppress(ValueError):  # dbt reports it as it parses
        declared = read_project_file(settings.project_dir).get(f"{kind}-path") or ""
        named = named or str(Templates(settings.dbt_vars).render(declared))
    return settings.project_dir / (named or default)
