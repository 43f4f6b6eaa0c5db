"""GitHub Actions' step summary and annotations."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation
from runner.model.findings import Finding
from runner.model.result import RunResult
from runner.reports.ci_text import counts_line, detail_lines, inherited_lines, traces_of
from runner.text.phrases import listed, one_line, plural
from runner.triage.origins import table_label

_LARGEST_SUMMARY = 1_000_000  # GitHub drops one of over 1 MiB
_MOST_OF_A_LEVEL = 10  # GitHub drops a step's further annotations without a word
_IN_MESSAGES = "%\r\n"
_IN_PROPERTIES = _IN_MESSAGES + ":,"
_LEVELS = {Verdict.ERROR: "error", Verdict.FAIL: "error", Verdict.WARN: "warning"}
_ORDER = (Verdict.ERROR, Verdict.FAIL, Verdict.WARN, Verdict.SKIPPED, Verdict.FORGIVEN)


def under_github() -> bool:
    """Whether this process is a step of GitHub Actions."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def workflow_annotations(findings: Sequence[Finding], evaluations: Sequence[Evaluation], project_dir: Path) -> str:
    """Commands that mark files and lines. Where a level has more than GitHub shows, the last one names the rest."""

    def annotation(level: str, subject: Finding | Evaluation) -> str:
        if isinstance(subject, Finding):
            message, file, line = subject.message, subject.file, subject.line
        else:
            message = "\n".join([counts_line(subject), *detail_lines(subject)])
            file, line = subject.test.file if subject.test.in_root else None, None
        return _command(
            level, message, file=file and _in_repository(file, project_dir), line=line, title=_title(subject)
        )

    by_level: dict[str, list[Finding | Evaluation]] = {"error": [f for f in findings if f.is_problem], "warning": []}
    for evaluation in _gravest_first(evaluations):
        if evaluation.verdict in _LEVELS:
            by_level[_LEVELS[evaluation.verdict]].append(evaluation)
    by_level["warning"] += [f for f in findings if f.line and not f.is_problem]
    lines = []
    for level, subjects in by_level.items():
        room = _MOST_OF_A_LEVEL - (len(subjects) > _MOST_OF_A_LEVEL)
        lines += [annotation(level, subject) for subject in subjects[:room]]
        if rest := subjects[room:]:
            message = f"{listed(map(_title, rest))}. The log has them all."
            lines.append(_command(level, message, title=plural(len(rest), f"more {level}")))
    return "".join(lines)


def step_summary(result: RunResult, evaluations: Sequence[Evaluation], accept_command: str | None) -> str:
    """The run in Markdown, for the job's page."""
    outcome = "OK" if result.exit_code == 0 else f"exit {result.exit_code}"
    passed = sum(evaluation.verdict is Verdict.PASS for evaluation in evaluations)
    lines = [f"## Data tests in {_plain(result.env or 'no environment')}: {outcome}", ""]
    lines += [f"{plural(passed, 'test')} of {len(evaluations):,} passed outright.", ""]
    lines += [*_against_baseline(result.baseline, evaluations), ""] if result.baseline else []
    lines += [f"- **Problem** {_plain(f'{p.place} {p.message}')}" for p in result.problems]
    if notable := _gravest_first(evaluations):
        lines += ["", "| Verdict | Test | Table | Rows | Details |", "| --- | --- | --- | --- | --- |"]
    traces = traces_of(result)
    for evaluation in notable:
        trace = traces.get(evaluation.test.unique_id)
        details = detail_lines(evaluation, trace) if evaluation.verdict in _LEVELS else inherited_lines(evaluation)
        cells = (evaluation.verdict.value, evaluation.test.name, table_label(evaluation.test), counts_line(evaluation))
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


def _against_baseline(baseline: str, evaluations: Sequence[Evaluation]) -> Iterator[str]:
    """What the change introduces, inherits and fixes, with the tests of each."""
    yield f"Compared with {_plain(baseline)}:"
    yield ""
    for title, field in (("Introduced", "new"), ("Inherited", "inherited"), ("Fixed", "fixed")):
        counts = {each.test.name: getattr(each.counts_for_people, field, 0) for each in evaluations}
        names = [name for name, count in counts.items() if count]
        where = f", in {_plain(listed(names))}" if names else ""
        yield f"- **{title}:** {plural(sum(counts.values()), 'row')}{where}"


def _gravest_first(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    return [evaluation for verdict in _ORDER for evaluation in evaluations if evaluation.verdict is verdict]


def _title(subject: Finding | Evaluation) -> str:
    return subject.code if isinstance(subject, Finding) else subject.test.name


def _command(level: str, message: str, **properties: str | int | None) -> str:
    given = ",".join(f"{key}={_escaped(str(value), _IN_PROPERTIES)}" for key, value in properties.items() if value)
    return f"::{level} {given}::{_escaped(message, _IN_MESSAGES)}\n"


def _in_repository(file: str, project_dir: Path) -> str:
    path = project_dir / file if (project_dir / file).exists() else Path(file)
    return Path(os.path.relpath(path.resolve(), Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve())).as_posix()


def _escaped(text: str, special: str) -> str:
    return "".join(f"%{ord(character):02X}" if character in special else character for character in text)


def _plain(text: str) -> str:
    """As character references, which are never Markdown or HTML."""
    text = one_line(" ".join(text.split()), 1000)
    return re.sub(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda found: f"&#{ord(found[0])};", text)
