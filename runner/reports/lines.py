"""A judged test in a few plain lines, as CI systems show it. They follow the rule for logs."""

from __future__ import annotations

from runner.alerts.descriptions import what_it_checks
from runner.alerts.prose import describe_expired, describe_sample
from runner.model.judgement import Judgement
from runner.text.phrases import plural

_MOST_LINES = 10


def counts_line(judgement: Judgement) -> str:
    counts, whole = judgement.counts_for_people, judgement.wholesale
    if not judgement.outcome.completed:
        return "did not run"
    if whole:
        return f"whole test excepted by {whole.file}:{whole.line}"
    if counts is None or not counts.total + counts.fixed:
        return f"dbt counted {plural(judgement.outcome.failures, 'failure')}"
    return f"{counts.new:,} new, {counts.known:,} known, {counts.excepted:,} excepted, {counts.fixed:,} fixed"


def detail_lines(judgement: Judgement) -> list[str]:
    return [
        what_it_checks(judgement.test),
        *judgement.outcome.message.splitlines()[:_MOST_LINES],
        *judgement.remarks,
        *(describe_expired(waiver) for waiver in judgement.expired[:_MOST_LINES]),
        *(f"new: {describe_sample(row, judgement.is_measure)}" for row in judgement.shown_samples()),
    ]
