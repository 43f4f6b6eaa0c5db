"""What the page says of the backlog as a whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

from runner.model.enums import Verdict
from runner.reports.backlog import TOLERATED, Backlog, Standing, added_up
from runner.text.phrases import plural

GLOSSARY = {
    "new": "A row that fails, and that nobody has accepted or excepted.",
    "known": "A row that someone accepted as backlog. It is new again if it is fixed and breaks once more.",
    "excepted": "A row that an exception in the dbt project covers.",
    TOLERATED: "A new row of a test that allows a few, and still passes.",
    "forgiven": "A test that dbt fails, but that passes once its known and excepted rows are set aside.",
    "structural": "An exception with no end date, for data that is this way by design.",
}


def headline(backlog: Backlog) -> tuple[str, str]:
    """The verdict on the whole, and a sentence for it."""
    by_verdict = {v: [t for t in backlog.tests if t.needs_attention and t.verdict is v] for v in Verdict}
    failing, errors, warnings = by_verdict[Verdict.FAIL], by_verdict[Verdict.ERROR], by_verdict[Verdict.WARN]
    unrun = f"{plural(len(errors), 'test')} could not run"
    if failing:
        return "fail", _failures(failing, warnings, backlog.topic) + (f"; {unrun}" if errors else "")
    if errors:
        return "error", unrun
    if backlog.problems:
        return "error", "The run had problems"
    if warnings:
        return "warn", f"No test fails, and {plural(len(warnings), 'test warns', 'tests warn')}"
    if not any(test.in_this_run and test.verdict is not Verdict.SKIPPED for test in backlog.tests):
        return "skipped", "No test ran"
    return "pass", "Nothing new"


def _failures(failing: Sequence[Standing], warnings: Sequence[Standing], topic: str | None) -> str:
    if any(test.status_only or not (test.counts and test.counts.new) for test in failing):
        return f"{plural(len(failing), 'test is', 'tests are')} failing"
    tests = [test for test in (*failing, *warnings) if test.counts and test.counts.new]
    records = different_records(tests, topic)
    rows = added_up(test.counts for test in tests if test.counts and not test.is_measure).new
    measures = added_up(test.counts for test in tests if test.counts and test.is_measure).new
    found = [plural(records or rows, "new failing record" if records else "new failing row")] if rows else []
    found += [f"{plural(measures, 'measure')} out of bounds"] if measures else []
    return f"{' and '.join(found)} in {plural(len(tests), 'test')}"


def different_records(tests: Sequence[Standing], topic: str | None) -> int | None:
    """Their new rows, with each record counted once, as in the run's digest. None if no record fails twice."""
    traces = [test.trace for test in tests if test.in_this_run and test.trace.records]
    apart = sum(trace.records or 0 for trace in traces)
    twice = apart - max((trace.records_by_topic.get(topic or "", apart) for trace in traces), default=0)
    every = sum(test.trace.records or test.counts.new for test in tests if test.counts and not test.is_measure)
    return every - twice if twice > 0 else None


def cards(backlog: Backlog) -> list[tuple[Standing, list[Standing]]]:
    """The tests that need attention, each with those that only repeat its records. A warning hides no failure."""
    tests = {test.unique_id: test for test in backlog.tests if test.needs_attention}
    followers: dict[str, list[Standing]] = {unique_id: [] for unique_id in tests}
    for test in tests.values():
        cause = tests.get(test.trace.cause.unique_id) if test.trace.cause and test.trace.folded else None
        if cause and cause.in_this_run and test.in_this_run and cause.verdict in (Verdict.FAIL, test.verdict):
            followers[cause.unique_id].append(test)
            del followers[test.unique_id]
    return [(tests[unique_id], others) for unique_id, others in followers.items()]


def known_change(backlog: Backlog) -> tuple[int, date]:
    """How much the known rows have grown since the chart's first step that had any, and that step."""
    start = next((at for at, counts in enumerate(backlog.overall) if counts.known), 0)
    return backlog.overall[-1].known - backlog.overall[start].known, backlog.steps[start]


def rows_by_status(counts: Mapping[str, int]) -> str:
    """Such as "2 known rows and 1 excepted row"."""
    return " and ".join(plural(count, f"{status.replace(' ', '-')} row") for status, count in counts.items())
