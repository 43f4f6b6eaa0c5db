"""A test's result between dbt and us: its status, its rows, and our verdict as dbt would record it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from runner.dbt.engine import GateDecision
from runner.dbt.faults import rows_not_read
from runner.errors import WarehouseError
from runner.model.enums import DbtStatus, Verdict
from runner.model.findings import Finding
from runner.model.project import DataTest
from runner.model.rows import FailingRows
from runner.privacy.database_errors import masked_error
from runner.text.phrases import plural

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


def masked_read(test: DataTest, without_secrets: Callable[[str], str], read: Callable[[], FailingRows]) -> FailingRows:
    """Calls `read`. A database's error may quote a value, whether it is raised or only costs a column."""
    try:
        rows = read()
    except WarehouseError as error:
        error.args = (without_secrets(str(error)),)
        raise
    return replace(rows, unreadable={c: masked_error(test, without_secrets(why)) for c, why in rows.unreadable.items()})


def rows_or_cause(test: DataTest, read: Callable[[], FailingRows]) -> FailingRows | Finding:
    try:
        return read()
    except WarehouseError as error:
        return rows_not_read(test, error)
