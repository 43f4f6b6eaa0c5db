"""Turns dbt's results into our values, and our verdicts into dbt's results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from runner.dbt.engine import GateDecision
from runner.model.enums import DbtStatus, Verdict
from runner.model.project import DataTest, Kind, Project
from runner.model.result import BuiltNode
from runner.model.rows import FailingRows
from runner.privacy.database_errors import masked_error
from runner.text.phrases import plural

BUILT_KINDS = ("seed", "snapshot", "model", "function")
# A microbatch model with some failed batches is a partial success.
FAILED_STATUSES = ("error", "partial success")
NO_ROWS = FailingRows(pl.DataFrame(), {})


@dataclass(frozen=True)
class DbtResult:
    """The fields of a result in `run_results.json` that a verdict can change."""

    status: DbtStatus
    failures: int | None
    message: str | None


def status_of(word: object) -> DbtStatus:
    """dbt's status for a test. One that we don't know counts as an error."""
    return DbtStatus(str(word)) if str(word) in list(DbtStatus) else DbtStatus.ERROR


def to_dbt_result(gate_decision: GateDecision, own: DbtResult) -> DbtResult:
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


def built_node(node: Any, status: str, message: str | None, elapsed: float, project: Project) -> BuiltNode:
    """An error may quote a value, so it is masked as that of a test on the same table would be."""
    version = getattr(node, "version", None)
    name = node.name if version is None else f"{node.name}.v{version}"
    if message and status in FAILED_STATUSES and (table := project.tables.get(node.unique_id)):
        on_it = DataTest(node.unique_id, table.package, name, Kind.SINGULAR, pii_columns=table.pii_columns)
        message = masked_error(on_it, message)
    return BuiltNode(name, node.unique_id, str(node.resource_type), status, message, elapsed)
