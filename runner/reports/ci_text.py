"""A judged test in a few plain lines, as CI systems show it. They follow the rule for logs."""

from __future__ import annotations

import json

from runner.alerts.descriptions import what_it_checks
from runner.alerts.wording import describe_expired, describe_sample
from runner.model.evaluation import Evaluation
from runner.model.result import RunResult
from runner.model.trace import Trace
from runner.text.phrases import plural
from runner.triage.origins import shown_trace, trace_lines

_MOST_LINES = 10


def traces_of(result: RunResult) -> dict[str, Trace]:
    """By the tests' unique ids."""
    return {test.unique_id: Trace.from_json(json.dumps(test.trace)) for test in result.tests if test.trace}


def counts_line(evaluation: Evaluation) -> str:
    """How many rows have each status."""
    counts, whole = evaluation.counts_for_people, evaluation.wholesale
    if not evaluation.outcome.completed:
        return "did not run"
    if whole:
        return f"whole test excepted by {whole.file}:{whole.line}"
    if counts is None or not counts.total + counts.fixed:
        return f"dbt counted {plural(evaluation.outcome.failures, 'failure')}"
    inherited = f" ({counts.inherited:,} inherited)" if counts.inherited else ""
    return (
        f"{counts.new:,} new, {counts.known:,} known{inherited}, {counts.excepted:,} excepted, {counts.fixed:,} fixed"
    )


def detail_lines(evaluation: Evaluation, trace: Trace | None = None) -> list[str]:
    """A test that is folded under its cause leaves the rows to that one."""
    samples = [] if trace and trace.folded else evaluation.shown_samples()
    return [
        what_it_checks(evaluation.test),
        *evaluation.outcome.message.splitlines()[:_MOST_LINES],
        *evaluation.remarks,
        *trace_lines(shown_trace(trace, evaluation)),
        *(describe_expired(exception) for exception in evaluation.expired[:_MOST_LINES]),
        *(f"new: {describe_sample(row, evaluation.is_measure)}" for row in samples),
        *inherited_lines(evaluation),
    ]


def inherited_lines(evaluation: Evaluation) -> list[str]:
    """A few of the rows that fail in the baseline too."""
    return [
        f"inherited: {describe_sample(row, evaluation.is_measure)}" for row in evaluation.shown_samples(inherited=True)
    ]
