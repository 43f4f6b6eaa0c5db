"""Finds a named test in the history, with no dbt project to ask."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from runner.commands.runs import finished_runs
from runner.errors import bad_input
from runner.model.rows import Meaning
from runner.state.history.records import meaning_in
from runner.state.history.store import RECENT_RUNS, History
from runner.state.history.tables import FAILING_ROWS, RESULTS, RUNS
from runner.text.phrases import did_you_mean, listed

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    """One test in one finished run."""

    history: History
    result: Record
    run: Record
    run_ids: list[str]  # up to this run, oldest first
    others: list[Record]  # the test's records in the other runs that were read, newest first

    @property
    def run_id(self) -> str:
        """The run that is explained."""
        return str(self.result["run_id"])

    @property
    def problems(self) -> list[Record]:
        """Of the whole run."""
        return list(json.loads(self.run["problems"] or "[]"))

    @property
    def meaning(self) -> Meaning:
        """What the test's rows stand for. A run that found no rows may not say, so another can stand in."""
        with_rows = (record for record in (self.result, *self.others) if record["num_failing_rows"])
        return next(filter(None, map(meaning_in, with_rows)), Meaning())

    @property
    def private(self) -> set[str]:
        """A column that has since been marked as personal data is hidden in older runs too."""
        return {name for record in (self.result, *self.others) for name in record["pii_columns"] or ()}

    def failing_rows(self, run_id: str, which: pl.Expr | None = None) -> pl.DataFrame:
        """The test's rows in a run, without their values."""
        chosen = self.is_the_test(run_id) if which is None else self.is_the_test(run_id) & which
        columns = ("row_key", "copies", "row_status", "exception_file", "exception_line", "first_seen", "gaps")
        lenient = run_id != self.run_id
        return self.history.read(
            FAILING_ROWS, [run_id], lambda rows: rows.filter(chosen).select(columns), lenient=lenient
        )

    def values_of(self, keys: list[str]) -> dict[str, dict[str, str | None]]:
        """One row for each of these keys."""
        chosen = self.is_the_test(self.run_id) & pl.col("row_key").is_in(keys)
        rows = self.history.read(
            FAILING_ROWS, [self.run_id], lambda rows: rows.filter(chosen).select("row_key", "row").unique("row_key")
        )
        return {key: json.loads(row) for key, row in rows.iter_rows()}

    def is_the_test(self, run_id: str) -> pl.Expr:
        """Picks out the test's rows in a run: by the unique id that it had then, or by name if that is not known."""
        for record in (self.result, *self.others):
            if record["run_id"] == run_id:
                return pl.col("unique_id") == str(record["unique_id"])
        return (pl.col("package") == str(self.result["package"])) & (
            pl.col("test_name") == str(self.result["test_name"])
        )


def find_case(history: History, text: str, run_id: str | None) -> Case:
    """The test in the given run, or in the latest that included it."""
    run_ids = finished_runs(history, run_id)
    records = _namesakes(history, text, run_ids, run_id)
    named = [record for record in records if text in _names(record)]
    if not named:
        names = history.read(RESULTS, run_ids[-RECENT_RUNS:], lambda rows: rows.select("test_name"), lenient=True)
        hint = did_you_mean(text, names["test_name"].unique()) or " Check --env, or run the test first."
        raise bad_input("unknown_test", f"No finished run has a test named '{text}'.{hint}")
    candidates = [record for record in named if run_id in (None, record["run_id"])]
    if not candidates:
        message = f"Run {run_id} did not include {text}. Its latest run is {named[0]['run_id']}."
        raise bad_input("not_in_run", message)
    _refuse_ambiguity(text, candidates)
    result = candidates[0]
    (run,) = history.read(RUNS, [result["run_id"]]).to_dicts()
    earlier = [each for each in run_ids if each <= result["run_id"]]
    return Case(history, result, run, earlier, _same_test(result, records))


def _namesakes(history: History, text: str, run_ids: list[str], run_id: str | None) -> list[Record]:
    """Newest first. A unique id holds the test's name, so this also finds its runs under another id."""
    could_be = pl.lit(text).str.contains(pl.col("test_name"), literal=True)
    # The newest run may have selected only one of two tests with a name, so the recent runs are all read.
    recent = run_ids[: -RECENT_RUNS - 1 : -1]
    records: list[Record] = [
        *history.read(RESULTS, recent, lambda rows: rows.filter(could_be), lenient=True).to_dicts()
    ]
    if not any(text in _names(record) for record in records):
        for batch in history.results(run_ids[:-RECENT_RUNS], could_be, lenient=True):
            records += batch.to_dicts()
            if any(text in _names(record) for record in batch.to_dicts()):
                break
    if run_id is not None and all(record["run_id"] != run_id for record in records):
        records += history.read(RESULTS, [run_id], lambda rows: rows.filter(could_be)).to_dicts()
    return records


def _names(record: Record) -> tuple[str, str, str]:
    return record["test_name"], f"{record['package']}.{record['test_name']}", record["unique_id"]


def _refuse_ambiguity(text: str, candidates: list[Record]) -> None:
    choices = {_names(record)[1] for record in candidates}
    if len(choices) == 1:
        choices = {record["unique_id"] for record in candidates if record["run_id"] == candidates[0]["run_id"]}
    if len(choices) > 1:
        message = f"'{text}' names {len(choices)} tests. Write one of: {listed(sorted(choices))}."
        raise bad_input("ambiguous_test", message)


def _same_test(result: Record, records: list[Record]) -> list[Record]:
    alike = [record for record in records if _names(record)[1] == _names(result)[1]]
    shared = len(alike) > len({record["run_id"] for record in alike})
    return [r for r in alike if r is not result and (not shared or r["unique_id"] == result["unique_id"])]


def when(moment: datetime) -> str:
    """A moment as `explain` writes it."""
    return f"{moment:%Y-%m-%d %H:%M} UTC"
