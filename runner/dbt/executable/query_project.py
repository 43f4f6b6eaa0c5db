"""Runs SQL of ours through the dbt program, as the tests of a small project that shares only the user's profile."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from runner.dbt.artifacts import RESULTS
from runner.dbt.executable.command_line import NARROWING_VARIABLES, CommandLine
from runner.dbt.executable.program import Event, Program
from runner.dbt.executable.results import read_results
from runner.dbt.faults import brief
from runner.errors import WarehouseError

_PROJECT = "run_data_tests"
# dbt's variables, less their prefix, that are about the user's project.
_PROJECT_VARIABLES = rf"{NARROWING_VARIABLES}|FAIL_FAST|WARN_ERROR\w*|\w*(DEFER|STATE)\w*|PACKAGES_INSTALL_PATH"
_ANSWER = re.compile(r"answer (\d+) ")


@dataclass(frozen=True)
class QueryJob:
    """One statement to run. query_macros.sql says what each kind does."""

    kind: Literal["describe", "select"]
    sql: str
    header: str = ""
    floats: tuple[int, ...] = ()  # the positions of the selected columns that are not text


@dataclass(frozen=True)
class Answer:
    """A query's values, column by column, and what the adapter says of itself."""

    columns: list[list[Any]]
    quoted_x: str  # how the adapter quotes the name x
    text_type: str


class QueryProject:
    """The project lives in `folder`. Only one call of `run` may be under way."""

    def __init__(self, program: Program, command_line: CommandLine, profile: str, folder: Path) -> None:
        self._program = program
        self._command_line = command_line
        self._profile = profile
        self._folder = folder
        self.threads: int | None = None

    def run(self, jobs: Sequence[QueryJob]) -> list[Answer | WarehouseError]:
        """All in one start of dbt. Raises Fault if the program crashes."""
        environment = self._command_line.environment(_PROJECT_VARIABLES)
        # dbt masks these variables' values in all that it prints, which would change the rows that hold one.
        spaced = any(name.startswith("DBT_ENV_SECRET") for name in environment)
        output = self._write(jobs, spaced)
        answers: dict[int, Answer] = {}

        def on_event(event: Event) -> None:
            if event.name == "PrintEvent" and (found := _ANSWER.match(event.message)):
                answers[int(found[1])] = Answer(**json.loads(event.message[found.end() :: 2 if spaced else 1]))

        flags = [f"--threads={self.threads}"] if self.threads else []
        ended = self._program.run(
            ["test", *self._command_line.arguments(self._folder, output), *flags], environment, on_event
        )
        results = None if len(answers) == len(jobs) else read_results(output, ended)

        def fault(number: int) -> WarehouseError:
            result = results and results.by_id.get(f"test.{_PROJECT}.query_{number}")
            return WarehouseError(brief(result.message if result and result.status == "error" else ended.cause))

        return [answers.get(number) or fault(number) for number in range(len(jobs))]

    def _write(self, jobs: Sequence[QueryJob], spaced: bool) -> Path:
        folder = self._folder
        if not folder.exists():
            (folder / "macros").mkdir(parents=True)
            shutil.copyfile(Path(__file__).with_name("query_macros.sql"), folder / "macros/query_macros.sql")
            (folder / "dbt_project.yml").write_text(yaml.safe_dump({"name": _PROJECT, "profile": self._profile}))
        shutil.rmtree(folder / "tests", ignore_errors=True)
        (folder / "tests").mkdir()
        for number, job in enumerate(jobs):
            texts = ", ".join(map(_literal, (job.kind, job.sql, job.header)))
            call = f"{{{{ answer_query({number}, {texts}, {list(job.floats)}, {json.dumps(spaced)}) }}}}"
            (folder / f"tests/query_{number}.sql").write_text(call, encoding="utf-8")
        (folder / "target" / RESULTS).unlink(missing_ok=True)
        return folder / "target"


def _literal(text: str) -> str:
    """A Jinja string in which nothing is left that Jinja, or dbt's search for `ref(`, could take for code."""
    return '"' + re.sub(r"[^\w .,*=\x80-\U0010ffff]", lambda found: f"\\u{ord(found[0]):04x}", text) + '"'
