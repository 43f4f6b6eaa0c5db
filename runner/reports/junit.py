"""A run as JUnit XML. Forgiven tests and warnings pass, with a note."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation
from runner.model.result import RunResult
from runner.reports.ci_text import counts_line, detail_lines, traces_of
from runner.text.phrases import one_line
from runner.text.shell import PROGRAM

_ELEMENTS = {Verdict.FAIL: "failure", Verdict.ERROR: "error", Verdict.SKIPPED: "skipped"}


def junit_xml(result: RunResult, evaluations: Sequence[Evaluation]) -> str:
    """One case for each test, and one for each problem."""
    root, traces = Element("testsuites"), traces_of(result)
    suite = SubElement(root, "testsuite", name=_text(f"{PROGRAM} {result.env or ''}".strip()))
    for evaluation in evaluations:
        test, verdict = evaluation.test, evaluation.verdict
        case = SubElement(
            suite,
            "testcase",
            classname=_text(f"{test.package}.{test.table_name}"),
            name=_text(test.unique_id if test.name_is_shared else test.name),
            file=_text(test.file),
            time=f"{evaluation.outcome.elapsed:.3f}",
        )
        if verdict is not Verdict.PASS:
            headline = f"{verdict}: {counts_line(evaluation)}"
            attributes = {"message": _text(headline)} if verdict in _ELEMENTS else {}
            note = SubElement(case, _ELEMENTS.get(verdict, "system-out"), attributes)
            note.text = "\n".join(map(_text, (headline, *detail_lines(evaluation, traces.get(test.unique_id)))))
    # A run that could not judge everything must not look green.
    for problem in result.problems:
        case = SubElement(suite, "testcase", classname=PROGRAM, name=_text(f"{problem.code} {problem.place}".strip()))
        lines = [_text(line) for line in problem.message.splitlines()]
        SubElement(case, "error", message=lines[0]).text = "\n".join(lines)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _text(text: str) -> str:
    """XML can't hold control characters, nor these two."""
    return one_line(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
