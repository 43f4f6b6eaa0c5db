"""Runs SQL of ours through the dbt program, as tests of a small project with the user's profile and query comment."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from runner.config.settings import Settings
from runner.dbt.artifacts.manifest import Manifest
from runner.dbt.artifacts.run_results import RESULTS
from runner.dbt.executable.command_line import CommandLine
from runner.dbt.executable.log_results import corrected_results
from runner.dbt.executable.program import Event, Program
from runner.dbt.faults import brief
from runner.dbt.flags import NARROWING_VARIABLES
from runner.dbt.profile import declared_vars, profile_name, read_project_file
from runner.errors import WarehouseError
from runner.model.stored_names import short_hash

# dbt's variables, less their prefix, that are about the user's project.
_PROJECT_VARIABLES = rf"{NARROWING_VARIABLES}|FAIL_FAST|WARN_ERROR\w*|\w*(DEFER|STATE)\w*|PACKAGES_INSTALL_PATH"
_ESCAPES = {chr(code): f"\\u{code:04x}" for code in range(128) if not re.fullmatch(r"[\w .,*=]", chr(code))}
_ANSWER = re.compile(r"answer (query_\w+) ")
# For 1.x. A query is answered while its test is compiled, and dbt's own materialization would send a statement more.
# agate would take 0 failures for false.
_SENDS_NOTHING = """{% materialization test, adapter='ADAPTER' %}
  {% do store_raw_result('blank') %}
  {% set passed = {'failures': 2, 'should_warn': false, 'should_error': false} %}
  {% do store_raw_result('main', 'OK', 'OK', '0', load_result('blank').table.from_object([passed])) %}
{% endmaterialization %}"""


@dataclass(frozen=True)
class QueryJob:
    """One statement to run. query_macros.sql says what each kind does."""

    kind: Literal["describe", "select", "count"]
    sql: str
    header: str = ""
    floats: tuple[int, ...] = ()  # the positions of the selected columns that are not text
    expected: tuple[str, ...] = ()  # the names that a `describe` gave before

    @property
    def name(self) -> str:
        """dbt's query comment has it, and a warehouse's result cache needs the same text in every run."""
        return f"query_{short_hash(repr(self), 32)}"


@dataclass(frozen=True)
class Answer:
    """A query's values, column by column, and what the adapter says of itself."""

    columns: list[list[Any]]
    quoted_x: str  # how the adapter quotes the name x
    text_type: str
    seconds: float = field(default=0.0, compare=False)


OnAnswer = Callable[[QueryJob, Answer | WarehouseError], None]


class QueryProject:
    """The project lives in `folder`. Only one call of `run` may be under way."""

    manifest: Manifest  # of the user's project

    def __init__(self, program: Program, command_line: CommandLine, settings: Settings, folder: Path) -> None:
        self._program, self._command_line, self._settings, self._folder = program, command_line, settings, folder
        self.threads: int | None = None

    def run(self, jobs: Sequence[QueryJob], on_answer: OnAnswer, on_start: Callable[[], None]) -> None:
        """All in one start of dbt. Each answer is passed on as it comes. Raises Fault if the program crashes."""
        # The project needs no list of tables. v2 warns of the flag that says so.
        environment = {**self._command_line.environment(_PROJECT_VARIABLES), "DBT_POPULATE_CACHE": "false"}
        # dbt masks these variables' values in all that it prints, which would change the rows that hold one.
        spaced = any(name.startswith("DBT_ENV_SECRET") for name in environment)
        output = self._write(jobs, spaced)
        left = {job.name: job for job in jobs}

        def on_event(event: Event) -> None:
            if event.name == "PrintEvent" and (found := _ANSWER.match(event.message)) and found[1] in left:
                answer = Answer(**json.loads(event.message[found.end() :: 2 if spaced else 1]))
                on_answer(left.pop(found[1]), answer)

        # Compiling answers a query. But 1.x then stops at the first error, which `dbt test` does not.
        words = ["compile" if self.manifest.is_v2 else "test", *self._command_line.arguments(self._folder, output)]
        words += [f"--threads={self.threads}"] if self.threads else []
        ended = self._program.run(words, environment, on_event, on_start)
        results = corrected_results(output, ended) if left else None
        for name, job in left.items():
            result = results and results.by_id.get(f"test.{self.manifest.project_name}.{name}")
            on_answer(
                job, WarehouseError(brief(result.message if result and result.status == "error" else ended.cause))
            )

    def _write(self, jobs: Sequence[QueryJob], spaced: bool) -> Path:
        folder = self._folder
        if not folder.exists():
            self._write_project()
        shutil.rmtree(folder / "tests", ignore_errors=True)
        (folder / "tests").mkdir()
        for job in jobs:
            texts = ", ".join(map(_literal, (job.name, job.kind, job.sql, job.header)))
            lists = f"{list(job.floats)}, [{', '.join(map(_literal, job.expected))}]"
            call = f"{{{{ answer_query({texts}, {lists}, {json.dumps(spaced)}) }}}}"
            (folder / f"tests/{job.name}.sql").write_text(call, encoding="utf-8")
        (folder / "target" / RESULTS).unlink(missing_ok=True)
        return folder / "target"

    def _write_project(self) -> None:
        """The query comment also gives BigQuery's job labels. It comes with the vars and macros that it may use."""
        settings, name = self._settings, self.manifest.project_name
        own: dict[str, object] = {"name": name, "profile": profile_name(settings.project_dir, settings.dbt_vars)}
        files = {"macros/query_macros.sql": Path(__file__).with_name("query_macros.sql").read_text(encoding="utf-8")}
        if "query-comment" in (theirs := read_project_file(settings.project_dir)):
            own |= {"query-comment": theirs["query-comment"], "vars": declared_vars(settings.project_dir)}
        for macro in self.manifest.own_macros.called_by(str(own.get("query-comment"))):
            root = "" if macro.package_name == name else f"dbt_packages/{macro.package_name}/"
            files[f"{root}dbt_project.yml"] = yaml.safe_dump({"name": macro.package_name})
            files[f"{root}macros/{macro.name}.sql"] = macro.macro_sql
        if not self.manifest.is_v2:
            files["macros/materialization.sql"] = _SENDS_NOTHING.replace("ADAPTER", self.manifest.adapter_type)
            # 1.x wants them listed, and v2 would install what is.
            packages = {path.removesuffix("/dbt_project.yml") for path in files if path.endswith("/dbt_project.yml")}
            files["packages.yml"] = yaml.safe_dump({"packages": [{"local": each} for each in sorted(packages)]})
        for path, text in {**files, "dbt_project.yml": yaml.safe_dump(own)}.items():
            (self._folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / path).write_text(text, encoding="utf-8")


def _literal(text: str) -> str:
    """A Jinja string in which nothing is left that Jinja, or dbt's search for `ref(`, could take for code."""
    for character in ("\\", *(_ESCAPES.keys() & set(text) - {"\\"})):  # quicker than `translate`
        text = text.replace(character, _ESCAPES[character])
    return f'"{text}"'
