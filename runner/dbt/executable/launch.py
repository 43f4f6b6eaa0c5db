"""The dbt program as one run sets it up, and its first command. It is quick to import, so dbt can start early."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from runner.config.settings import Settings
from runner.dbt.artifacts.finished_run import finished_run
from runner.dbt.artifacts.folder import clear_old_results, writes_artifacts
from runner.dbt.artifacts.run_results import RunResults
from runner.dbt.cache import cache_file
from runner.dbt.executable.batchable import Outlook, outlook
from runner.dbt.executable.column_cache import ColumnCache
from runner.dbt.executable.command_line import CommandLine, check_log_is_kept
from runner.dbt.executable.program import Program
from runner.dbt.executable.user_project import Tested, UserProject
from runner.dbt.flags import has_strict_warnings, is_on, selects_every_test
from runner.dbt.profile import target_settings
from runner.errors import Fault
from runner.model.findings import Finding
from runner.model.request import RunRequest
from runner.privacy.secrets import without_secrets


@dataclass(frozen=True)
class Listing:
    """What a request selects."""

    unique_ids: set[str]
    notices: tuple[Finding, ...] = ()
    why_no_batches: str | None = None
    # How `dbt test` ended and when it began, if it has run already.
    tested: Tested | Fault | None = None
    since: datetime | None = None
    # The results of someone else's run.
    finished: RunResults | None = None


class Launch:
    """`name` is a path, or a name to find on the PATH."""

    def __init__(self, name: str, settings: Settings, verbose: bool) -> None:
        self.settings = settings
        self.target = target_settings(settings)
        self.program = Program(name, _working_folder(settings.project_dir, self.target), self._clean, verbose)
        self.command_line = CommandLine(settings)
        self.column_cache = ColumnCache(cache_file(settings, name, ".json"))
        self._temp_dir = tempfile.TemporaryDirectory(prefix="run-data-tests-")
        self.folder = Path(self._temp_dir.name)
        self.user = UserProject(self.program, self.command_line, settings, self.folder / "target")
        self._worker = ThreadPoolExecutor(1, "listing")
        self._begun: tuple[RunRequest, Future[Listing]] | None = None

    def listing(self, request: RunRequest) -> Future[Listing]:
        """Starts dbt, unless that has been done for this request. It sets `user.manifest` when it is done."""
        if self._begun is None or self._begun[0] != request:
            # Here, as the worker would wait its turn after each file that it reads, while this thread imports.
            ahead = Outlook() if request.from_artifacts else outlook(self.settings, request, self.target)
            self._begun = request, self._worker.submit(self._list, request, ahead)
        return self._begun[1]

    def discard_output(self) -> None:
        """dbt writes two files for each test. Another process removes them while the run concludes."""
        self._worker.submit(lambda: subprocess.run(["rm", "-rf", self.user.output], capture_output=True, check=False))

    def close(self) -> None:
        """Ends dbt, if it still runs."""
        self.program.stop()
        self._worker.shutdown()
        self._temp_dir.cleanup()

    def _list(self, request: RunRequest, ahead: Outlook) -> Listing:
        """Where all tests are to run, there is no need to ask which. That spares dbt a start and a parse."""
        if request.from_artifacts:
            return self._finished(request.from_artifacts)
        check_log_is_kept(request)
        clear_old_results(self.settings, request)
        user = self.user
        user.keeps_log = writes_artifacts(self.settings, request)
        user.fails_fast = is_on(request, "--fail-fast", user.flags)
        reason = ahead.why_no_batches
        is_whole = selects_every_test(request, self.settings.project_dir)
        if not is_whole or has_strict_warnings(request, user.flags) or not (reason or ahead.is_inert):
            return Listing(*user.list(request), reason)
        if not reason and user.compile_everything(request):
            return Listing({*user.manifest.nodes, *user.manifest.unit_tests})
        since = datetime.now(timezone.utc)
        tested, has_manifest = user.test_everything(request)
        listed = ({*user.manifest.nodes, *user.manifest.unit_tests}, ()) if has_manifest else user.list(request)
        return Listing(*listed, reason or "`dbt compile` failed", tested, since)

    def _finished(self, folder: Path) -> Listing:
        run, user = finished_run(folder, self.settings), self.user
        with suppress(OSError):  # dbt uses this saved parse only if it was made with the same profile and vars
            user.output.mkdir()
            shutil.copy(folder / "partial_parse.msgpack", user.output)
        user.parse(RunRequest())
        run.check_places(user.manifest, self.settings)
        user.manifest = run.manifest
        return Listing(set(run.results.by_id), finished=run.results)

    def _clean(self, text: str) -> str:
        return without_secrets(text, self.settings.dbt_vars)


def _working_folder(project_dir: Path, target: dict[str, Any]) -> Path:
    """DuckDB reads a relative path from the working directory, and makes an empty database if none is there."""
    path = Path(str(target.get("path")))
    is_in_project = target.get("type") == "duckdb" and not path.exists() and (project_dir / path).is_file()
    return project_dir if is_in_project else Path.cwd()
