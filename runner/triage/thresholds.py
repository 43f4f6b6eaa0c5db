"""Applies a test's severity and thresholds again, to the rows that are left."""

from __future__ import annotations

import re

from runner.model.enums import Verdict
from runner.model.project import Thresholds

_CONDITION = re.compile(r"(?:(>=?)(\d+(?:\.\d+)?))|(?:!=|<>)0")


def reapply(thresholds: Thresholds, count: int, warn_error: bool) -> Verdict | None:
    """The verdict that the test's thresholds give for this many rows.

    None when a condition is SQL that only the warehouse can evaluate, or one that fewer rows could break.
    """
    errors = _holds(thresholds.error_if, count) if thresholds.severity_is_error else False
    warns = _holds(thresholds.warn_if, count)
    if errors is None or warns is None or not thresholds.counts_rows:
        return None
    if errors or (warns and warn_error):
        return Verdict.FAIL
    return Verdict.WARN if warns else Verdict.FORGIVEN


def _holds(condition: str, count: int) -> bool | None:
    found = _CONDITION.fullmatch("".join(condition.split()))
    if found is None:
        return None
    if found[1] is None:
        return count != 0
    return count > float(found[2]) if found[1] == ">" else count >= float(found[2])
