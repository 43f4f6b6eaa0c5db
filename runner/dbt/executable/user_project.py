"""The commands that the dbt program is given for the user's project, and what they leave in the run's own folder."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.config.settings import Settings
from runner.dbt import faults
from runner.dbt.arguments import selection_arguments
from runner.dbt.artifacts.folder import refreshes_stored_failures
from runner.dbt.artifacts.manifest import Manifest, Record, read_manifest
from runner.dbt.artifacts.run_results import RESULTS, RunResults, plain
from runner.dbt.executable.command_line import CommandLine, listing_flags, only_tests
from runner.dbt.executable.log_results import Cancelled, corrected_results
from runner.dbt.executable.program import Event, Exit, Program
from runner.dbt.flags import NARROWING_VARIABLES, passed_value, run_flags
from runner.dbt.profile import project_flags
from runner.dbt.results import Result
from runner.errors import Fault, not_judged
from runner.model.findings import Finding
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import without_secrets

_SELECTS_NOTHING = re.compile(r"The selection criterion '(.*)' does not match")
_STORING_TESTS = "config.store_failures:true,resource_type:test"
# `dbt compile` reads these variables and `dbt test` does not. Their SQL would find fewer rows.
_NOT_FOR_TESTS = rf"{NARROWING_VARIABLES}|EMPTY|SAMPLE"
_ONE_NAME = re.compile(r"@?(?:\d*\+)?(\w+)(?:\+\d*)?")

# How a command that has results ended.
Tested = tuple[Exit, RunResults]


class UserProject:
    """Nothing is written into the project: dbt's artifacts and log go to `output`."""

    manifest: Manifest

    def __init__(self, program: Program, command_line: CommandLine, settings: Settings, output: Path) -> None:
        self._program = program
        self._command_line = command_line
        self.settings = settings
        self.output = output
        self.keeps_log = self.fails_fast = False
        self._is_manifest_current = False
        self.flags = project_flags(settings.project_dir)

    def parse(self, request: RunRequest) -> None:
        """Sets `manifest`."""
        ended = self.run(["parse", *(flag for flag in listing_flags(request) if flag == "--warn-error")])
        if ended.code:
            raise faults.parse_failed(self.settings, self.cause(ended), bool(re.search("(?i)utf-?8", ended.cause)))
        self.manifest = self._read_manifest()

    def test_everything(self, request: RunRequest) -> tuple[Tested | Fault, bool]:
        """Runs `dbt test` before anything is listed. Gives how it ended, and whether it has set a whole `manifest`."""
        storing = [] if refreshes_stored_failures(self.settings, request) else ["--exclude", _STORING_TESTS]
        try:
            tested = self.execute(["test", *storing, *run_flags(request)], lambda _: None, "")
        except Fault as fault:
            if fault.findings[0].code == "dbt_executable_failed":
                raise
            return fault, False
        try:
            self.manifest = self._read_manifest()
        except Fault:
            return tested, False
        self._is_manifest_current = True
        # After a fault in the project v2 leaves a manifest and results all the same, but logs no test as finished.
        ended, results = tested
        finished = ended.finished.keys() & results.by_id.keys()
        ran = {results.by_id[key].status for key in finished if self.manifest.node(key)} - {"skipped"}
        return tested, bool(ran - {"pass", "warn"} if ended.code else ran)

    def compile_everything(self, request: RunRequest) -> bool:
        """Compiles every data test before anything is listed. Gives whether it has, and then sets `manifest`."""
        if self._compile(["--select", "resource_type:test"], request).code:
            return False
        self.manifest, self._is_manifest_current = self._read_manifest(), True
        self.read_compiled_sql(request, ())  # a variable may have dbt defer
        return True

    def list(self, request: RunRequest) -> tuple[set[str], tuple[Finding, ...]]:
        """The unique ids that the request selects, and notices. It sets `manifest` too, which spares a start of dbt."""
        listed, ended = self._ls(request.selection, request)
        if ended.code:
            self.parse(request)  # to tell a fault in the project from one in the selection
            cause = self.cause(ended)
            if not re.search("No nodes selected|does not match any", cause):  # which --warn-error makes errors
                raise (faults.bad_arguments if re.search("--(defer|state)", cause) else faults.bad_selection)(cause)
        else:
            self.manifest = self._read_manifest()
        found = (_SELECTS_NOTHING.search(event.message) for event in ended.problems)
        unmatched = [each[1] for each in found if each] or self._unmatched_on_v2(request)
        return listed, tuple(dict.fromkeys(map(faults.selects_nothing, unmatched)))

    def execute(self, words: Sequence[str], on_event: Callable[[Event], None], without: str) -> Tested:
        """Runs a command that has results. Raises Fault if it leaves none."""
        (self.output / RESULTS).unlink(missing_ok=True)
        named, cancelled = set[str](), Cancelled()

        def note(event: Event) -> None:
            named.add(event.unique_id if event.name else "")
            if self.fails_fast:
                cancelled.note(event)
            if event.unique_id not in cancelled.unique_ids:
                on_event(event)

        ended = self.run(words, note, without)
        if results := corrected_results(self.output, ended):
            skipped = dict.fromkeys(cancelled.unique_ids if results.is_v2 else (), Result("skipped"))
            return ended, replace(results, by_id={**results.by_id, **skipped})
        if "--help" in ended.cause and not any(event.name for event in ended.problems):
            raise faults.bad_arguments(self.cause(ended))
        raise faults.run_failed(self.settings, self.cause(ended), started=any(named))

    def compile(self, tests: Collection[str], request: RunRequest, introspects: bool = True) -> dict[str, Result]:
        """Compiles these tests, and gives the errors by unique id. dbt 1.x stops at the first, so all get that."""
        selection = only_tests(tests, self.manifest.nodes)
        # 1.x then refuses a statement of their Jinja. v2 would send it all the same, or might make up its answer.
        ended = self._compile(
            [*selection, *["--no-introspect"] * (not introspects and not self.manifest.is_v2)], request
        )
        errors = {event.unique_id: self.without_secrets(plain(event.message)) for event in ended.errors}
        if ended.code and not errors.keys() & set(tests):
            errors = dict.fromkeys(tests, self.cause(ended))
        self.read_compiled_sql(request, tests)
        lacking = (key for key in tests if key in errors or not self.manifest.node(key).compiled_code)
        return {key: Result("error", message=errors.get(key, "dbt did not compile it.")) for key in lacking}

    def read_compiled_sql(self, request: RunRequest, unique_ids: Iterable[str]) -> None:
        """Adds to `manifest` the SQL that the last command compiled for these, and where deferred tables are."""
        nodes, later = self.manifest.nodes, self.manifest if self._is_manifest_current else self._read_manifest()
        for key in nodes.keys() & later.nodes.keys():
            nodes[key].defer_relation = later.nodes[key].defer_relation or nodes[key].defer_relation
        for node in (nodes[key] for key in unique_ids if key in nodes and key in later.nodes):
            node.compiled_code = later.nodes[node.unique_id].compiled_code
            if not node.compiled_code and node.generated_sql_file:  # v2 leaves it out when a hook has failed
                path = Path("generic_tests", Path(node.generated_sql_file).name)
                path = Path(node.package_name, path if node.test_metadata else node.original_file_path)
                with suppress(OSError):
                    node.compiled_code = (self.output / "compiled" / path).read_text(encoding="utf-8")
        if state := passed_value(request, "--defer-state") or passed_value(request, "--state"):
            with suppress(OSError, ValueError):  # dbt has said so if it matters
                for unique_id, there in read_manifest(Path(state)).nodes.items():
                    if (node := nodes.get(unique_id)) and not node.defer_relation:
                        node.defer_relation = Record(vars(there))

    def without_secrets(self, message: str) -> str:
        return without_secrets(message, self.settings.dbt_vars)

    def run(self, words: Sequence[str], on_event: Callable[[Event], None] = lambda _: None, without: str = "") -> Exit:
        """Runs a command, without those of dbt's variables that match `without`."""
        self._is_manifest_current = False
        arguments = self._command_line.arguments(
            self.settings.project_dir, self.output, self.keeps_log, self.fails_fast
        )
        return self._program.run([*words, *arguments], self._command_line.environment(without), on_event)

    def _compile(self, flags: Sequence[str], request: RunRequest) -> Exit:
        """dbt 1.x is left to list its tables, so that a refused login ends here and is not tried by every query."""
        return self.run(["compile", *flags, *listing_flags(request, narrowing=False)], without=_NOT_FOR_TESTS)

    def _ls(self, selection: Selection, request: RunRequest) -> tuple[set[str], Exit]:
        listed = set()

        def on_event(event: Event) -> None:
            with suppress(ValueError, LookupError, TypeError):  # a macro may print anything
                listed.add(json.loads(event.message)["unique_id"])

        words = ["ls", "--output=json", "--output-keys=unique_id", *selection_arguments(selection)]
        return listed, self.run([*words, *listing_flags(request)], on_event)

    def _unmatched_on_v2(self, request: RunRequest) -> Sequence[str]:
        """v2 says nothing of a mistyped word as long as another selects something, so each is tried alone."""
        words = [word for criterion in request.selection.select for word in criterion.split()]
        if not self.manifest.is_v2 or len(words) < 2:
            return []
        names = {node.name for node in self.manifest.nodes.values()}
        unknown = [word for word in words if not ((name := _ONE_NAME.fullmatch(word)) and name[1] in names)]
        return [word for word in unknown if not self._ls(Selection(select=(word,)), request)[0]]

    def _read_manifest(self) -> Manifest:
        try:
            return read_manifest(self.output, self._command_line.check_hidden_vars)
        except (OSError, ValueError) as error:
            message = f"dbt left no manifest.json that can be read: {error}. Check its version with `dbt --version`."
            raise not_judged("dbt_executable_failed", message) from None

    def cause(self, ended: Exit) -> str:
        """Why dbt failed, without secrets."""
        return self.without_secrets(plain(ended.cause))
