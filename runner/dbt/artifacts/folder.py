"""dbt's target folder: whether a run writes to it, and what it says of the last build."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.config.dbt_variables import dbt_variable
from runner.config.settings import Settings
from runner.dbt.artifacts.run_results import RESULTS, RunResults, read_run_results
from runner.dbt.flags import selects_by_results
from runner.dbt.profile import Templates, project_flags, read_project_file
from runner.dbt.results import DONE
from runner.errors import bad_input
from runner.model.findings import ExitCode, Finding
from runner.model.project import Kind, Project, with_ancestors
from runner.model.request import RunRequest

# A build's results move here when a run of the tests alone replaces them, so that `retry` still finds them.
_SET_ASIDE = "run_results_of_last_build.json"
# Keys of ours among the `args` in a build's results: the sources whose freshness stopped it, and its `--baseline`.
STALE_SOURCES, BASELINE = "stale_sources", "baseline"
# What stands in those `args` for the value of a secret var.
SCRUBBED = "*****"


@dataclass(frozen=True)
class LastBuild:
    """A build's results, whether we wrote them or dbt did."""

    results: RunResults

    @property
    def unfinished(self) -> frozenset[str]:
        """The unique ids of what failed, erred or was skipped. Hooks are left out, as every build runs them."""
        left = {key for key, result in self.results.by_id.items() if result.status not in DONE}
        stale = self.results.arguments.get(STALE_SOURCES, ())
        return frozenset(key for key in (*left, *stale) if not key.startswith("operation."))

    def to_retry(self, project: Project) -> frozenset[str]:
        """A test gets a new id when its arguments change, and the models behind it must still wait for it.

        So if an unfinished test is gone, the retry also runs the other tests on and upstream of the build's tables.
        """
        tests = {test.unique_id: test for test in project.tests if test.enabled and test.kind is not Kind.FRESHNESS}
        if all(name in tests for name in self.unfinished if name.startswith(("test.", "unit_test."))):
            return self.unfinished
        selected = self.results.by_id.keys()
        tables = with_ancestors(project, selected)  # a retry's results lack what the build before it had built
        on_them = {name for name, test in tests.items() if any(table.unique_id in tables for table in test.tables)}
        return self.unfinished | (on_them - selected)


def writes_artifacts(settings: Settings, request: RunRequest) -> bool:
    """The config key applies neither to a dry run nor to the run that `known accept` makes."""
    is_ordinary = not request.dry_run and request.selection.only is None
    is_asked = request.build or request.write_artifacts or (settings.write_artifacts and is_ordinary)
    return is_asked and request.from_artifacts is None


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


def clear_old_results(settings: Settings, request: RunRequest, has_selected: bool = False) -> None:
    """If this run dies, an earlier one's results must not pass for its own. Those of a retry's build are still true."""
    if is_retry(request) or not writes_artifacts(settings, request):
        return
    if selects_by_results(request) and not has_selected:  # `--state` may name the same folder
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
    results = read_run_results(path)
    return LastBuild(results) if results and results.arguments.get("which") == "build" else None


def _folder(settings: Settings, kind: str, default: str) -> Path:
    named = dbt_variable(f"{kind.upper()}_PATH")
    if named and kind == "log":
        return Path(named).resolve()  # dbt takes this one from the working directory
    with suppress(ValueError):  # dbt reports it as it parses
        declared = read_project_file(settings.project_dir).get(f"{kind}-path") or ""
        named = named or str(Templates(settings.dbt_vars).render(declared))
    return settings.project_dir / (named or default)
