"""Decides the key by which a test's rows are compared with its snapshot, or why they can't be."""

from __future__ import annotations

from dataclasses import dataclass

from runner.config.settings import Settings
from runner.identity.choice import choose_identity, narrow_identity, weakness
from runner.model.findings import ExitCode, Finding, notice
from runner.model.project import DataTest
from runner.model.rows import MOST_RECORDS, WEIGHT, FailingRows, KeySource, RowIdentity
from runner.model.snapshot import Snapshot
from runner.text.phrases import did_you_mean, listed
from runner.text.shell import ENDS_IN_A_WEEK
from runner.triage.fit import mismatch, missing_evidence, other_arguments


@dataclass(frozen=True)
class Comparison:
    """The key in force for one run of a test."""

    identity: RowIdentity
    # False if no row can be known.
    is_possible: bool = True
    # False if the key is coarser than the snapshot's, which must then not be rewritten by it.
    may_shrink: bool = True
    findings: tuple[Finding, ...] = ()


def compare_by(
    test: DataTest, rows: FailingRows, snapshot: Snapshot | None, settings: Settings, run_id: str | None
) -> Comparison:
    """The snapshot's key if it still fits, and else the test's own. `run_id` is None if the run won't be recorded."""
    columns, ignored = rows.values.columns, settings.ignored_columns(test)
    natural = choose_identity(test, columns, rows.meaning, rows.gaps is not None, ignored)
    if test.meta.unusable:
        return Comparison(natural, is_possible=False)
    if snapshot is None or not snapshot.size:
        lacking = [name for name in test.meta.primary_key if columns and name not in columns]
        return Comparison(natural, not lacking, findings=(_bad_key(test, lacking, columns),) if lacking else ())
    header, restart = snapshot.header, restart_command(test, settings, run_id)
    identity = narrow_identity(test, header.identity, natural, ignored)
    if cause := mismatch(test, header, identity, columns):
        return Comparison(natural, False, findings=(mismatch_problem(test, cause, restart),))
    if identity.value_columns and rows.meaning.weighted and _records(rows) > MOST_RECORDS:
        return Comparison(RowIdentity(tuple(sorted(identity.value_columns)), KeySource.SHAPE, True), may_shrink=False)
    if cause := missing_evidence(identity, rows):
        problem = not_compared(test, f"{cause}. If that is to stay so, start again: {restart}")
        return Comparison(natural, False, findings=(problem,))
    if rows.values.height and (weak := weakness(identity, natural, rows) or other_arguments(test, header, identity)):
        until = ENDS_IN_A_WEEK if natural.source is KeySource.COUNT else ()
        restart = restart_command(test, settings, run_id, *until)
        message = f"The key of {test.name}'s snapshot is weak: {weak}. Look at its rows, and start again: {restart}"
        return Comparison(identity, findings=(notice("weak_key", message, test.file),))
    return Comparison(identity)


def restart_command(test: DataTest, settings: Settings, run_id: str | None, *flags: str) -> str:
    """The `known accept --replace` that starts the test's snapshot again."""
    return settings.accept_command(test.handle, "--replace", *(("--run", run_id) if run_id else ("--rerun",)), *flags)


def mismatch_problem(test: DataTest, cause: str, restart: str) -> Finding:
    """The problem for a snapshot that no longer fits its test."""
    message = f"No row of {test.name} counts as known: {cause}. Undo that, or start again: {restart}"
    return Finding("snapshot_mismatch", message, test.file, seen_by=test.key)


def not_compared(test: DataTest, cause: str) -> Finding:
    """The problem for a run that lacks what it needs to compare a test's rows."""
    message = f"The rows of {test.name} could not be compared with the forgiven ones: {cause}"
    return Finding("rows_not_compared", message, test.file, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)


def _records(rows: FailingRows) -> int:
    return int(rows.values[WEIGHT].cast(int, strict=False).sum())


def _bad_key(test: DataTest, lacking: list[str], columns: list[str]) -> Finding:
    step = did_you_mean(lacking[0], columns) or " Select it in the test, or correct the key."
    message = f"{test.name}: meta.primary_key names {listed(lacking)}, and its rows have {listed(columns)}.{step}"
    return Finding("invalid_meta", message, test.file, seen_by=test.key)
