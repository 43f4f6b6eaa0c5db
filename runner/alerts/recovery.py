"""What became of the rows that a topic was told of, once their test no longer fails."""

from __future__ import annotations

from datetime import date

import polars as pl

from runner.alerts.decision import Memory, digests
from runner.model.enums import RowStatus, Verdict
from runner.model.evaluation import Evaluation, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.triage.known_rows import IS_KNOWN, IS_NEW, acceptances_of

_MOST_EXCEPTIONS = 5


def recovery_of(
    evaluation: Evaluation, rows: SortedRows | None, memory: Memory, slides: bool
) -> tuple[list[str], bool]:
    """The lines that say it, and whether any of those rows is forgiven and still bad."""
    fixed = "fixed, or too old for the check to see" if slides else "fixed"
    if evaluation.wholesale:
        return [
            "The check still finds failures, and an exception now covers it.",
            _excepted(evaluation.wholesale),
        ], True
    if rows is None or not rows.marks.height:
        under = evaluation.verdict is Verdict.WARN or evaluation.outcome.failures > 0
        return ["The failures are now under the check's threshold." if under else f"The rows were {fixed}."], False
    marks, told = rows.marks, memory.told
    if not told.height or memory.key_columns != rows.layout.identity.columns:  # the told rows can't be picked out
        if evaluation.counts and evaluation.counts.new:
            return ["The rows that still fail are under the check's threshold."], False
        summary = "No new rows are left: those that still fail are accepted or covered by an exception."
        return [summary, *_who_forgave(rows, marks)], True
    failing = marks.group_by("row_key").agg(pl.col("row_status").min(), now=pl.col("copies").sum())
    still = told.join(failing.with_columns(digests(failing["row_key"])), on="digest")
    # A key with fewer copies than were told, and none of them new, is back to what was known before.
    still = still.filter((pl.col("now") >= pl.col("copies")) | IS_NEW)
    fates = dict(still["row_status"].value_counts().iter_rows())
    parts = [
        (told.height - still.height, fixed),
        (fates.get(RowStatus.KNOWN.value, 0), "accepted as known"),
        (fates.get(RowStatus.EXCEPTED.value, 0), "covered by an exception"),
        (fates.get(RowStatus.NEW.value, 0), "still failing, under the check's threshold"),
    ]
    summary = "Of the rows reported: " + "; ".join(f"{count:,} {fate}" for count, fate in parts if count) + "."
    forgivers = _who_forgave(rows, marks.join(still, on="row_key", how="semi"))
    return [summary, *forgivers], bool(forgivers)


def _who_forgave(rows: SortedRows, marks: pl.DataFrame) -> list[str]:
    exceptions = marks["exception"].drop_nulls().unique().sort().head(_MOST_EXCEPTIONS)
    lines = [_excepted(rows.exceptions[at]) for at in exceptions]
    if rows.known is None:
        return lines
    accepted = acceptances_of(rows.known, marks.filter(IS_KNOWN)["position"], pl.lit(True))
    return [*(f"Accepted by {by}, {_term(until)}: {reason}" for by, reason, until, _ in accepted.iter_rows()), *lines]


def _excepted(exception: ExceptionRule) -> str:
    ticket = f" (ticket {exception.ticket})" if exception.ticket else ""
    return f"Excepted by {exception.owner}{ticket}, {_term(exception.expires_on)}: {exception.reason}"


def _term(last_day: date | None) -> str:
    return f"until {last_day}" if last_day else "with no end date"
