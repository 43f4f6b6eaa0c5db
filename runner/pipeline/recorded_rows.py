"""Reads a recorded run's rows back, for `known accept` and for a baseline."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.model.enums import DbtStatus, RowStatus
from runner.model.models import UNNAMED
from runner.model.project import DataTest
from runner.model.rows import KEY_FORMAT, Meaning, Shape, ValueKind
from runner.privacy.secrets import had_vars
from runner.reports.reader import check_run
from runner.state.history.files import newest_first
from runner.state.history.records import Record, coverage_in, identity_in, meaning_in
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, FAILING_ROWS, FIXED_ROWS, RESULTS, RUNS
from runner.triage.accept_candidate import AcceptCandidate, fixed_by
from runner.triage.coverage import is_other_data, sees_all_of
from runner.triage.key_choice import outlives_arguments
from runner.triage.known_rows import IS_NEW, ROW_STATUS

_RUNS_SEARCHED = 200


def predates_edit(test: DataTest, result: Record) -> bool:
    """Whether the test has since been changed in a way that its recorded rows don't fit."""
    lacks_key = result["num_failing_rows"] and not set(test.meta.primary_key) <= set(result["key_columns"] or ())
    if lacks_key and result["key_columns"] is not None:
        return True
    # Accepting them could show and store the values of a column that has been marked since, here or upstream.
    if result["num_failing_rows"] and _has_other_marks(test, result):
        return True
    if result["arguments_hash"] == test.arguments_hash:
        return False
    moved = result["column_name"] != (test.meta.column_name or test.column)
    measured = (meaning_in(result) or Meaning()).shape is Shape.MEASURE
    return moved or not outlives_arguments(test, result["key_columns"] or (), measured)


def _has_other_marks(test: DataTest, result: Record) -> bool:
    """An older release recorded only the names of the marked columns, and its alerts' commands must still work."""
    if (result["key_format"] or KEY_FORMAT) < KEY_FORMAT:
        return not test.pii_columns <= {UNNAMED, *(result["pii_columns"] or ())}
    return test.marks_hash not in (None, result["marks_hash"])


def results_of_run(history: History, run_id: str, tests: Sequence[DataTest]) -> dict[str, Record]:
    """These tests' results in one finished run, by unique id. A test that it lacks is left out."""
    check_run(history.run_ids(), run_id)
    records = {(r["package"], r["test_name"]): r for r in history.read(RESULTS, [run_id]).iter_rows(named=True)}
    return {test.unique_id: records[key] for test in tests if (key := (test.package, test.name)) in records}


def runs_with_vars(history: History, run_ids: Sequence[str], settings: Settings) -> list[str]:
    """Those that had the vars of `--vars`, newest first."""
    runs = history.read(RUNS, run_ids[::-1], lambda rows: rows.select("run_id", "vars"), lenient=True)
    return [run_id for run_id, given in runs.iter_rows() if had_vars(given or "{}", settings.cli_vars)]


def latest_results(history: History, tests: Sequence[DataTest], settings: Settings) -> dict[str, Record]:
    """Each test's newest result that still fits it. With `--vars`, that of a run with those vars."""
    names = [(test.package, test.name) for test in tests]
    records: dict[tuple[str, str], Any] = {} if settings.cli_vars else history.latest_results(names)
    alike = runs_with_vars(history, history.run_ids()[-_RUNS_SEARCHED:], settings) if settings.cli_vars else []
    for batch in newest_first(alike[::-1]):
        for record in history.read(RESULTS, batch).iter_rows(named=True):
            records.setdefault((record["package"], record["test_name"]), record)
        if records.keys() >= set(names):
            break
    found = ((test, records.get((test.package, test.name))) for test in tests)
    return {test.unique_id: its for test, its in found if its and not its["sampled"] and not predates_edit(test, its)}


def load_candidates(
    history: History, tests: Sequence[DataTest], results: Mapping[str, Record], in_full: Collection[str]
) -> list[AcceptCandidate]:
    """Each run's file is read once, however many tests it serves. Tests `in_full` get their `row` too."""
    candidates = []
    for run_id in sorted({result["run_id"] for result in results.values()}):
        # By the unique id that each had in that run.
        of_run = {
            results[test.unique_id]["unique_id"]: test
            for test in tests
            if results.get(test.unique_id, {}).get("run_id") == run_id
        }
        full = [then for then, test in of_run.items() if test.unique_id in in_full]
        rows = _rows_of(history, run_id, of_run, full)
        parts = rows.partition_by("unique_id", as_dict=True) if len(of_run) > 1 else {tuple(of_run): rows}
        as_of = history.read(RUNS, [run_id])["as_of"][0]
        exceptions = history.read(EXCEPTIONS, [run_id] if full else [], lenient=True).filter(~pl.col("expired"))
        for then, test in of_run.items():
            result, its = results[test.unique_id], parts.get((then,), rows.clear()).drop("unique_id")
            candidates.append(
                AcceptCandidate(
                    test,
                    run_id,
                    as_of,
                    history.order.start_of(run_id),
                    coverage_in(result),
                    result["dbt_status"] == DbtStatus.PASS,
                    result["snapshot_version"] is not None,
                    replace(identity_in(result), measured=its["gaps"].count() > 0),
                    meaning_in(result),
                    {name: ValueKind(kind) for name, kind in json.loads(result["column_kinds"] or "{}").items()},
                    tuple(result["pii_columns"] or ()),
                    tuple(result["shown_columns"] or ()),
                    its,
                    tuple(exceptions.filter(unique_id=then)["scope"]),
                )
            )
    return candidates


def fixed_since(history: History, candidates: Sequence[AcceptCandidate]) -> list[pl.Series]:
    """For each candidate, which of its new rows a later run looked for and did not find."""
    fixed = [pl.repeat(False, candidate.rows.height, eager=True) for candidate in candidates]
    due = {(each.test.package, each.test.name): at for at, each in enumerate(candidates) if each.has_new_rows}
    finished, position = history.run_ids(), history.order.position
    earliest = min((position(candidates[at].run_id) for at in due.values()), default=None)
    later = [run_id for run_id in finished if position(run_id) > earliest][-_RUNS_SEARCHED:] if earliest else []
    loaded = pl.col("num_new").is_not_null() & pl.col("test_name").is_in([name for _, name in due])
    for result in history.read(RESULTS, later, lambda rows: rows.filter(loaded), lenient=True).iter_rows(named=True):
        at = due.get((result["package"], result["test_name"]))
        if at is None or result["sampled"] or position(result["run_id"]) <= position(candidates[at].run_id):
            continue
        hashed_alike = not result["num_failing_rows"] or identity_in(result).hashed == candidates[at].identity.hashed
        if hashed_alike:
            fixed[at] |= _fixed_in(history, result, candidates[at])
    return fixed


def _fixed_in(history: History, result: Record, candidate: AcceptCandidate) -> pl.Series | bool:
    """A run that saw all of the candidate's data need only lack a row. Any other must have recorded its fix."""
    seen, its = coverage_in(result), pl.col("unique_id") == result["unique_id"]
    sees_all = sees_all_of(seen, candidate.coverage)
    has_fixes = result["fixes"] not in (None, "[]") and not is_other_data(candidate.identity, seen, candidate.coverage)
    if not (sees_all or has_fixes):
        return False
    absent = fixed_by(candidate, tuple(result["key_columns"] or ()), _keys_of(history, result))
    fixes = history.read(FIXED_ROWS, [result["run_id"]] * has_fixes, lambda rows: rows.filter(its), lenient=True)

    def among(fixed: pl.DataFrame) -> pl.Series:
        return candidate.rows.select(IS_NEW & pl.col("row_key").is_in(fixed["row_key"].implode())).to_series()

    # A key that was accepted and has lost copies since must not get them back.
    return (absent if sees_all else absent & among(fixes)) | among(fixes.filter(row_status=RowStatus.KNOWN.value))


def _keys_of(history: History, result: Record) -> pl.Series:
    runs, its = [result["run_id"]] if result["num_failing_rows"] else [], pl.col("unique_id") == result["unique_id"]
    return history.read(FAILING_ROWS, runs, lambda rows: rows.filter(its).select("row_key")).to_series()


def _rows_of(history: History, run_id: str, tests: Mapping[str, DataTest], in_full: list[str]) -> pl.DataFrame:
    row = pl.when(pl.col("unique_id").is_in(in_full)).then("row") if in_full else pl.lit(None, pl.Null)
    test = pl.col("unique_id").cast(pl.Enum(list(tests)))
    columns = ("row_key", "copies", "gaps", "watched", "record_time", "first_seen", "topics")

    def of_these_tests(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.filter(pl.col("unique_id").is_in(list(tests)))
        return rows.select(test, *columns, pl.col("row_status").cast(ROW_STATUS), row=row)

    rows = history.read(FAILING_ROWS, [run_id], of_these_tests)
    undated = rows.select(pl.col("first_seen").is_null() & IS_NEW).to_series()
    names = {
        column: pl.col("unique_id").replace_strict({then: getattr(each, field) for then, each in tests.items()})
        for column, field in (("package", "package"), ("test_name", "name"))
    }
    dates = history.first_seen(run_id, rows.filter(undated).select("row_key", **names))["first_seen"]
    return rows.with_columns(rows["first_seen"].scatter(undated.arg_true(), dates))
