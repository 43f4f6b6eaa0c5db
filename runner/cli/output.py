"""Prints findings and answers, and writes the files that flags ask for. Nothing printed is read as markup."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from runner.commands.answer import CommandResult, Grid
from runner.model.findings import ExitCode, Finding
from runner.reports.github import under_github, workflow_annotations
from runner.text.phrases import one_line

_MAX_NOTICES_PER_CODE = 50


def open_console(json_file: str | None) -> Console:
    """Where text for people goes: standard error if `--json -` has standard output."""
    stream = sys.stderr if json_file == "-" else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


def at_terminal(console: Console) -> bool:
    """Whether a person reads it. A log may be public, so only they see every column's values."""
    return console.file.isatty() and not os.environ.get("CI")


def say(console: Console, *parts: str | tuple[str, str]) -> None:
    """One line. A part is text, or text and its style."""
    line = Text()
    for text, style in ((part, "") if isinstance(part, str) else part for part in parts):
        line.append(one_line(text), style)
    if under_github():  # GitHub reads `::` at the start of a line, and `##[` anywhere, as a command
        line = Text(("." if line.plain.lstrip().startswith("::") else "") + line.plain.replace("##[", "## ["))
    console.print(line)


def print_findings(console: Console, findings: Sequence[Finding]) -> None:
    """The notices, and then the problems."""
    for is_problem, title, style in ((False, "Notice", "yellow"), (True, "Problem", "bold red")):
        group = [finding for finding in findings if finding.is_problem == is_problem]
        shown: Counter[str] = Counter()
        for finding in group:
            shown[finding.code] += 1
            if is_problem or shown[finding.code] <= _MAX_NOTICES_PER_CODE:
                first, *rest = finding.message.splitlines()
                place = f"{finding.place}: " if finding.file else ""
                say(console, (f"{title} ", style), (f"[{finding.code}] ", "dim"), (place, "bold"), first)
                for line in rest:
                    say(console, f"    {line}")
        for code, count in shown.items():
            if count > _MAX_NOTICES_PER_CODE and not is_problem:
                say(console, f"… and {count - _MAX_NOTICES_PER_CODE:,} more of {code}, which --json lists.")


def print_answer(console: Console, answer: CommandResult) -> None:
    """A command's lines and tables."""
    for part in answer.parts:
        if isinstance(part, Grid):
            _print_grid(console, part)
        else:
            say(console, part)
    print_findings(console, list(dict.fromkeys(answer.findings)))
    if under_github():
        console.file.write(workflow_annotations(answer.findings, (), answer.project_dir or Path()))


def _print_grid(console: Console, grid: Grid) -> None:
    """Never cut or wrapped, so that a name can be copied and a log can be searched."""
    rows = [grid.header, *([_cell(value) for value in row] for row in grid.rows)]
    widths = [max(cell_len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = "  ".join(set_cell_size(cell, width) for cell, width in zip(row, widths, strict=True)).rstrip()
        say(console, (line, "" if number else "bold"))


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else one_line(str(value))


def as_json(document: object) -> str:
    """Indented, with dates in ISO form."""

    def plain(value: object) -> str:
        return value.isoformat() if isinstance(value, date) else str(value)

    return json.dumps(document, indent=2, default=plain) + "\n"


def write_output(target: str, text: str, append: bool = False) -> Finding | None:
    """Writes a file that a flag named, or standard output for `-`. Returns the problem, if it can't."""
    try:
        if target == "-":
            sys.stdout.write(text)
            sys.stdout.flush()
        else:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            with Path(target).open("a" if append else "w", encoding="utf-8") as stream:
                stream.write(text)
    except OSError as error:
        message = f"Could not write {target}: {error.strerror or os.strerror(error.errno or 0)}. Choose another path."
        return Finding("output_not_written", message, exit_code=ExitCode.NOT_WRITTEN)
    return None
