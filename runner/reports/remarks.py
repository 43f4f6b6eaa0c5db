"""What both reports say about a test whose counts don't tell the whole story."""

from __future__ import annotations

from dataclasses import replace
from datetime import date

from runner.model.enums import Verdict
from runner.reports.backlog import Standing
from runner.text.phrases import plural
from runner.triage.origins_prose import trace_lines

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def day_in_words(day: date, with_year: bool = True) -> str:
    """Such as 9 Feb 2013, whatever the machine's language."""
    return f"{day.day} {_MONTHS[day.month - 1]}" + (f" {day.year}" if with_year else "")


def remarks_on(test: Standing) -> list[str]:
    """Sentences on why its counts may be old or partial, and the run's own notes."""
    remarks = []
    if not test.in_this_run:
        remarks.append(f"Not in this run. It last ran on {day_in_words(test.judged_on)}.")
    if test.verdict is Verdict.ERROR:
        remarks.append("The test could not run.")
    elif test.verdict is Verdict.SKIPPED:
        remarks.append("The test was skipped.")
    elif test.status_only and test.dbt_count:
        remarks.append(f"dbt counted {plural(test.dbt_count, 'failure')}, which the totals leave out.")
    if test.status_only and test.counted_on and test.counts and test.counts.total:
        remarks.append(f"Its rows and counts are those of {day_in_words(test.counted_on)}, the last that were loaded.")
    if test.fails_elsewhere:
        remarks.append("Its new rows are all outside this report's filter.")
    return [*remarks, *test.notes]


def findings_of(test: Standing) -> list[str]:
    """Where its failure began and what its new rows share. The page shows the rest of the trace with links."""
    return trace_lines(replace(test.trace, followers=(), exposures=()))
