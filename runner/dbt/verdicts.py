"""Between dbt's words for a test's result and ours."""

from __future__ import annotations

from dataclasses import dataclass

from runner.dbt.engine import GateDecision
from runner.model.enums import DbtStatus, Verdict
from runner.text.phrases import plural


@dataclass(frozen=True)
class DbtResult:
    """The fields of a result in `run_results.json` that a verdict can change."""

    status: DbtStatus
    failures: int | None
    message: str | None


def status_of(word: object) -> DbtStatus:
    """dbt's status for a test. One that we don't know counts as an error."""
    return DbtStatus(str(word)) if str(word) in list(DbtStatus) else DbtStatus.ERROR


def in_dbt_words(gate_decision: GateDecision, own: DbtResult) -> DbtResult:
    """A verdict as dbt would record it. Where no row was excepted or known, dbt's `own` result stays as it is."""
    status = DbtStatus.PASS if gate_decision.verdict is Verdict.FORGIVEN else DbtStatus(gate_decision.verdict)
    counts = gate_decision.counts
    if counts is None or not (counts.known or counts.excepted):
        if status is own.status:
            return own
        message = f"{gate_decision.verdict.capitalize()} by run-data-tests, where dbt said {own.status}"
        return DbtResult(status, 0 if status is DbtStatus.PASS else own.failures, message)
    parts = {"new": counts.new, "known": counts.known, "excepted": counts.excepted}
    said = f"Got {plural(counts.total, 'result')}: " + ", ".join(f"{n:,} {kind}" for kind, n in parts.items() if n)
    if status is DbtStatus.PASS:
        return DbtResult(status, 0, f"Forgiven. {said}" if gate_decision.verdict is Verdict.FORGIVEN else said)
    return DbtResult(status, counts.new or own.failures, said)
