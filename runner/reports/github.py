"""GitHub Actions' step summary and annotations."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from runner.model.findings import Finding
from runner.model.judgement import Judgement
from runner.model.result import RunResult
from runner.model.statuses import Verdict
from runner.reports.lines import counts_line, detail_lines
from runner.text.phrases import one_line, plural

_LARGEST_SUMMARY = 1_000_000  # GitHub drops one of over 1 MiB
_MOST_ANNOTATIONS = 50
_IN_MESSAGES = "%\r\n"
_IN_PROPERTIES = _IN_MESSAGES + ":,"
_LEVELS = {Verdict.ERROR: "error", Verdict.FAIL: "error", Verdict.WARN: "warning"}
_ORDER = (Verdict.ERROR, Verdict.FAIL, Verdict.WARN, Verdict.SKIPPED, Verdict.FORGIVEN)


def under_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def workflow_annotations(findings: Sequence[Finding], judgements: Sequence[Judgement], project_dir: Path) -> str:
    def annotation(level: str, title: str, message: str, file: str | None, line: int | None) -> str:
        properties = {"file": file and _in_repository(file, project_dir), "line": line, "title": title}
        listed = ",".join(f"{key}={_escaped(str(value), _IN_PROPERTIES)}" for key, value in properties.items() if value)
        return f"::{level} {listed}::{_escaped(message, _IN_MESSAGES)}\n"

    lines = [annotation("error", f.code, f.message, f.file, f.line) for f in findings if f.is_problem]
    for judgement in _gravest_first(judgements):
        if level := _LEVELS.get(judgement.verdict):
            test, message = judgement.test, "\n".join([counts_line(judgement), *detail_lines(judgement)])
            lines.append(annotation(level, test.name, message, test.file if test.in_root else None, None))
        if len(lines) >= _MOST_ANNOTATIONS:
            break
    lines += [annotation("warning", f.code, f.message, f.file, f.line) for f in findings if f.line and not f.is_problem]
    return "".join(lines[:_MOST_ANNOTATIONS])


def step_summary(result: RunResult, judgements: Sequence[Judgement], accept_command: str | None) -> str:
    outcome = "OK" if result.exit_code == 0 else f"exit {result.exit_code}"
    passed = sum(judgement.verdict is Verdict.PASS for judgement in judgements)
    lines = [f"## Data tests in {_plain(result.env or 'no environment')}: {outcome}", ""]
    lines += [f"{plural(passed, 'test')} of {len(judgements):,} passed outright.", ""]
    lines += [f"- **Problem** {_plain(f'{p.place} {p.message}')}" for p in result.problems]
    if listed := _gravest_first(judgements):
        lines += ["", "| Verdict | Test | Table | Rows | Details |", "| --- | --- | --- | --- | --- |"]
    for judgement in listed:
        details = detail_lines(judgement) if judgement.verdict in _LEVELS else []
        cells = (judgement.verdict.value, judgement.test.name, judgement.test.table_label, counts_line(judgement))
        lines.append(f"| {' | '.join(map(_plain, cells))} | {'<br>'.join(map(_plain, details))} |")
    lines += ["", *(f"- Notice: {_plain(f'{n.place} {n.message}')}" for n in result.notices)]
    if accept_command:
        lines += ["", "To accept the new rows as known:", "", f"    {accept_command}"]
    size = 0
    for number, line in enumerate(lines):
        size += len(line.encode()) + 1
        if size > _LARGEST_SUMMARY:
            lines[number:] = ["", "The rest does not fit here; see the log."]
            break
    return "\n".join(lines) + "\n"


def _gravest_first(judgements: Sequence[Judgement]) -> list[Judgement]:
    return [judgement for verdict in _ORDER for judgement in judgements if judgement.verdict is verdict]


def _in_repository(file: str, project_dir: Path) -> str:
    path = project_dir / file if (project_dir / file).exists() else Path(file)
    return Path(os.path.relpath(path.resolve(), Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve())).as_posix()


def _escaped(text: str, special: str) -> str:
    return "".join(f"%{ord(character):02X}" if character in special else character for character in text)


def _plain(text: str) -> str:
    """As character references, which are never Markdown or HTML."""
    text = one_line(" ".join(text.split()), 1000)
    return re.sub(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda found: f"&#{ord(found[0])};", text)
