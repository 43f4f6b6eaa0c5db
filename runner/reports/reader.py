"""The one reader of the history, for `explain`, the page and the workbook.

It turns stored rows into runs and results, decides which columns to mask, and finds a test by its name.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from typing import Any

import polars as pl

from runner.errors import bad_input
from runner.model.enums import Verdict
from runner.model.findings import Finding
from runner.model.project import NO_SINGLE_TABLE
from runner.model.rows import Guarantee, Meaning, Shape, ValueKind
from runner.model.trace import Trace
from runner.privacy.secrets import without_arns
from runner.state.history.records import Record, meaning_in
from runner.state.history.store import RECENT_RUNS, History
from runner.state.history.tables import FAILING_ROWS, RESULTS, RUNS
from runner.text.phrases import did_you_mean, listed

COUNTED = ("excepted", "known", "new", "fixed")
_GUARANTEES = {
    Guarantee.EXACT: "once its rows are accepted, any other record that fails is reported.",
    Guarantee.COUNTED: "once its rows are accepted, more records or a worse measure is reported, but not an even swap.",
    Guarantee.NONE: "other failures could hide behind its rows, so they can be accepted only with --until.",
}


def finished_runs(history: History, named: str | None) -> list[str]:
    """Their ids, oldest first. Raises Fault if there is none, or if `named` is not among them."""
    finished = history.run_ids()
    if not finished:
        raise bad_input("no_history", "This environment has no finished run. Check --env, or run the tests first.")
    if named is not None:
        check_run(finished, named)
    return finished


def check_run(finished: Sequence[str], named: str) -> None:
    """Raises Fault if the run is not among these."""
    if named not in finished:
        hint = did_you_mean(named, finished) or (f" The newest are {listed(finished[:-4:-1])}." if finished else "")
        raise bad_input("unknown_run", f"This environment has no finished run '{named}'. Check --env.{hint}")


@dataclass(frozen=True)
class RecordedRun:
    """A row of `test_run`, with its true start."""

    run_id: str
    started_at: datetime
    run_date: date
    as_of: date
    ci_url: str | None
    problems: list[Finding]
    notifications: list[Record]


def read_run(history: History, run_id: str) -> RecordedRun:
    row = history.read(RUNS, [run_id]).with_columns(history.order.started_at).row(0, named=True)
    problems, notifications = (json.loads(row[name] or "[]") for name in ("problems", "notifications"))
    findings = [Finding(p["code"], without_arns(p["message"]), p["file"], p["line"]) for p in problems]
    return RecordedRun(run_id, row["started_at"], row["run_date"], row["as_of"], row["ci_url"], findings, notifications)


@dataclass(frozen=True)
class ResultRow:
    """A row of `test_run_result`. `result["column"]` gives a stored column as it is."""

    record: Record
    # Columns that are known from elsewhere to be personal data, as when they were marked after this run.
    also_personal: frozenset[str] = frozenset()

    def __getitem__(self, column: str) -> Any:
        return self.record[column]

    @property
    def qualified_name(self) -> str:
        return f"{self['package']}.{self['test_name']}"

    @property
    def table(self) -> str | None:
        return None if self["table_name"] == NO_SINGLE_TABLE else self["table_name"]

    @property
    def verdict(self) -> Verdict:
        return Verdict(self["status"])

    @property
    def rows_loaded(self) -> bool:
        return self["num_new"] is not None

    @property
    def in_records(self) -> bool:
        """Whether each of dbt's rows is a value, and the run found the records that have it."""
        return self["num_new_records"] is not None

    @property
    def counts(self) -> dict[str, int]:
        """In records if there are any, and otherwise in dbt's rows. Only for loaded rows."""
        counts = {name: self[f"num_{name}{'_records' * self.in_records}"] for name in COUNTED}
        return {"total": counts["excepted"] + counts["known"] + counts["new"], **counts}

    @cached_property
    def meaning(self) -> Meaning:
        return meaning_in(self.record) or Meaning()

    @property
    def guarantee(self) -> Guarantee | None:
        """None if the run found no rows, or an older release recorded it."""
        return self.meaning.guarantee

    @property
    def guarantee_lines(self) -> list[str]:
        """The guarantee in words, and what the key can miss."""
        words = self.guarantee and f"{self.guarantee}: {_GUARANTEES[self.guarantee]}"
        return [line for line in (words, self.meaning.blind_spot) if line]

    @property
    def is_measure(self) -> bool:
        """Whether a row is a number that is out of bounds, not a record."""
        return self.meaning.shape is Shape.MEASURE

    @cached_property
    def columns(self) -> dict[str, ValueKind]:
        return {name: ValueKind(kind) for name, kind in json.loads(self["column_kinds"] or "{}").items()}

    @property
    def key_columns(self) -> dict[str, ValueKind]:
        return {name: self.columns.get(name, ValueKind.TEXT) for name in self["key_columns"] or ()}

    @property
    def masked_columns(self) -> frozenset[str]:
        """No value of these may be shown, nor the hash that a key holds in its place."""
        personal = (self.meaning.private, self.meaning.hashed_watched)
        return self.also_personal.union(self["pii_columns"] or (), self["hashed_columns"] or (), *personal)

    @property
    def notes(self) -> list[str]:
        """Empty if they may quote personal data."""
        return [] if self.may_quote_personal_data else [without_arns(note) for note in self["notes"] or () if note]

    @property
    def may_quote_personal_data(self) -> bool:
        """The error that kept rows from loading may quote a value. It was masked only if the column was marked then."""
        return not self.rows_loaded and not self.also_personal <= set(self["pii_columns"] or ())

    @property
    def trace(self) -> Trace:
        trace = Trace.from_json(self["trace"])
        return trace.showing({trait.column for trait in trace.traits} - self.masked_columns)


class PersonalColumns:
    """A column that is marked as personal data today is masked in yesterday's rows too."""

    def __init__(self, history: History, results: pl.DataFrame) -> None:
        """`results` has `run_id`, `test`, `table_name` and `pii_columns`."""
        self._order = history.order
        marks = results.select("test", "table_name", at=self._order.positions, column="pii_columns").explode("column")
        self._last_marked: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for owner in ("test", "table_name"):
            for name, column, at in marks.drop_nulls("column").group_by(owner, "column").agg(pl.max("at")).iter_rows():
                self._last_marked[owner, name][column] = at

    def marked_after(self, run_id: str, test: str, table: str | None) -> frozenset[str]:
        """The columns that a later run marked, in this test or in another test of its table.

        The others count because this test may not have run since, or may have had no rows to mark.
        """
        owners = [("test", test), *([("table_name", table)] if table and table != NO_SINGLE_TABLE else [])]
        position = self._order.position(run_id)
        return frozenset(name for owner in owners for name, at in self._last_marked[owner].items() if at > position)


@dataclass(frozen=True)
class ResultHistory:
    """One test in one run, with its results in the other recent runs."""

    history: History
    result: ResultRow
    run: RecordedRun
    # Up to this run, oldest first.
    run_ids: list[str]
    # Both are newest first.
    later: list[ResultRow]
    earlier: list[ResultRow]

    @property
    def results(self) -> list[ResultRow]:
        """This run's result first, then the later and the earlier ones."""
        return [self.result, *self.later, *self.earlier]

    @property
    def with_rows(self) -> ResultRow:
        """A run that found no rows may not say what the test's rows stand for, so another can stand in."""
        return next((each for each in self.results if each["num_failing_rows"] and each["meaning"]), self.result)

    def masking(self, columns: Collection[str]) -> ResultHistory:
        return replace(self, result=replace(self.result, also_personal=self.result.also_personal.union(columns)))

    def failing_rows(self, run_id: str, which: pl.Expr | None = None) -> pl.DataFrame:
        """The test's rows in a run, without their values."""
        chosen = self.is_the_test(run_id) if which is None else self.is_the_test(run_id) & which
        unread = ("run_id", "package", "test_name", "table_name", "unique_id", "row")
        lenient = run_id != self.run.run_id
        return self.history.read(FAILING_ROWS, [run_id], lambda rows: rows.filter(chosen).drop(unread), lenient=lenient)

    def values_of(self, keys: list[str]) -> dict[str, dict[str, str | None]]:
        """One row of this run for each of these keys. Columns that were marked since are not masked."""
        chosen = self.is_the_test(self.run.run_id) & pl.col("row_key").is_in(keys)
        rows = self.history.read(
            FAILING_ROWS, [self.run.run_id], lambda rows: rows.filter(chosen).select("row_key", "row").unique("row_key")
        )
        return {key: json.loads(row) for key, row in rows.iter_rows()}

    def is_the_test(self, run_id: str) -> pl.Expr:
        """Picks out the test's rows in a run: by the unique id that it had then, or by name if that is not known."""
        then = next((each for each in self.results if each["run_id"] == run_id), None)
        columns = ["unique_id"] if then else ["package", "test_name"]
        return pl.all_horizontal(pl.col(name) == str((then or self.result)[name]) for name in columns)


def find_result(history: History, name: str, run_id: str | None) -> ResultHistory:
    """The named test in the given run, or in the latest that included it. No dbt project is needed."""
    run_ids = finished_runs(history, run_id)
    for each_name in dict.fromkeys((name, _present_name(history, name))):  # an alert may be from before a rename
        similar = _similar_results(history, each_name, run_ids, run_id)
        if named := [each for each in similar if _has_name(each, each_name)]:
            break
    if not named:
        names = history.read(RESULTS, run_ids[-RECENT_RUNS:], lambda rows: rows.select("test_name"), lenient=True)
        hint = did_you_mean(name, names["test_name"].unique()) or " Check --env, or run the test first."
        raise bad_input("unknown_test", f"No finished run has a test named '{name}'.{hint}")
    candidates = [each for each in named if run_id in (None, each["run_id"])]
    if not candidates:
        raise bad_input("not_in_run", f"Run {run_id} did not include {name}. Its latest run is {named[0]['run_id']}.")
    result = candidates[0]
    choices = {each.qualified_name for each in candidates}
    if len(choices) == 1:
        choices = {each["unique_id"] for each in candidates if each["run_id"] == result["run_id"]}
    if len(choices) > 1:
        message = f"'{name}' names {len(choices)} tests. Write one of: {listed(sorted(choices))}."
        raise bad_input("ambiguous_test", message)

    same = [each for each in similar if each.qualified_name == result.qualified_name]
    if len(same) > len({each["run_id"] for each in same}):  # two tests share the name
        same = [each for each in same if each["unique_id"] == result["unique_id"]]
    at, until = same.index(result), run_ids.index(result["run_id"]) + 1
    of_table = frozenset[str]()
    if later := run_ids[until:]:
        marks = PersonalColumns(history, history.summary(later).results.with_columns(test="unique_id"))
        of_table = marks.marked_after(result["run_id"], result["unique_id"], result.table)
    found = ResultHistory(
        history, result, read_run(history, result["run_id"]), run_ids[:until], same[:at], same[at + 1 :]
    )
    return found.masking(of_table.union(*(each.masked_columns for each in same)))


def _present_name(history: History, name: str) -> str:
    for rename in history.renames:
        former = next((each for each in rename.tests if name in (each, each.partition(".")[2])), None)
        name = f"{former.partition('.')[0]}.{rename.tests[former]}" if former else name
    return name


def _similar_results(history: History, name: str, run_ids: list[str], run_id: str | None) -> list[ResultRow]:
    """Newest first. A unique id holds the test's name, so this also finds its runs under another id."""
    could_be = pl.lit(name).str.contains(pl.col("test_name"), literal=True)
    # The newest run may have selected only one of two tests with a name, so the recent runs are all read.
    recent = history.read(RESULTS, run_ids[: -RECENT_RUNS - 1 : -1], lambda rows: rows.filter(could_be), lenient=True)
    found = [ResultRow(record) for record in recent.to_dicts()]
    older = history.results(run_ids[:-RECENT_RUNS], could_be, lenient=True)
    while not any(_has_name(each, name) for each in found) and (batch := next(older, None)) is not None:
        found += map(ResultRow, batch.to_dicts())
    if run_id is not None and all(each["run_id"] != run_id for each in found):
        found += map(ResultRow, history.read(RESULTS, [run_id], lambda rows: rows.filter(could_be)).to_dicts())
    return sorted(found, key=lambda each: history.order.position(each["run_id"]), reverse=True)


def _has_name(result: ResultRow, name: str) -> bool:
    return name in (result["test_name"], result.qualified_name, result["unique_id"])
