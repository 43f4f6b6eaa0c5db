"""A result between dbt and us: its status, and our verdict as dbt would record it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from runner.model.enums import DbtStatus, Verdict
from runner.text.phrases import plural

if TYPE_CHECKING:
    from runner.dbt.engine import GateDecision

# dbt State did not run it, as nothing has changed.
REUSED = "reused"
# Our own status for a test that dbt is only to compile.
NOT_RUN = "not run"
COMPLETED = ("pass", "warn", "fail")
# The statuses that leave nothing to report or retry. Any other but `skipped` is a failure, whether we know it or not.
DONE = ("success", "pass", "warn", "no-op", REUSED)


@dataclass(frozen=True)
class Result:
    """What became of one node, in dbt's words."""

    status: str
    failures: int = 0
    message: str = ""
    elapsed: float = 0.0
    tested_at: datetime | None = None  # only in someone else's run


@dataclass(frozen=True)
class DbtResult:
    """The fields of a result in `run_results.json` that a verdict can change."""

    status: DbtStatus
    failures: int | None
    message: str | None


def status_of(word: object) -> DbtStatus:
    """dbt's status for a test. One that we don't know counts as an error."""
    return DbtStatus(str(word)) if str(word) in list(DbtStatus) else DbtStatus.ERROR


def to_dbt_result(decision: GateDecision, own: DbtResult) -> DbtResult:
    """A verdict as dbt would record it. Where no row was excepted or known, dbt's `own` result stays as it is."""
    status = DbtStatus.PASS if decision.verdict is Verdict.FORGIVEN else DbtStatus(decision.verdict)
    counts = decision.counts
    if counts is None or not (counts.known or counts.excepted):
        if status is own.status:
            return own
        message = f"{decision.verdict.capitalize()} by run-data-tests, where dbt said {own.status}"
        return DbtResult(status, 0 if status is DbtStatus.PASS else own.failures, message)
    parts = {"new": counts.new, "known": counts.known, "excepted": counts.excepted}
    said = f"Got {plural(counts.total, 'result')}: " + ", ".join(f"{n:,} {kind}" for kind, n in parts.items() if n)
    if status is DbtStatus.PASS:
        return DbtResult(status, 0, f"Forgiven. {said}" if decision.verdict is Verdict.FORGIVEN else said)
    return DbtResult(status, counts.new or own.failures, said)
