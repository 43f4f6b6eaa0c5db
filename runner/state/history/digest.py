"""Many runs in brief: a row for each run, and the few of their results that a report needs.

A digest only leaves rows out and never adds them up. So two digests of the same runs can be merged without counting
anything twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from runner.state.history import derived
from runner.state.history.files import Narrow, RunFiles
from runner.state.history.tables import RESULTS, RUNS, SCHEMAS
from runner.state.storage.base import Storage

_OF_A_RUN = ("run_id", "started_at", "run_date", "as_of", "root_package", "project_tests", "notifications")
_OF_A_RESULT = (
    *("run_id", "package", "test_name", "unique_id", "table_name", "status", "topics", "pii_columns", "column_kinds"),
    *("num_failing_rows", "num_excepted", "num_known", "num_new", "num_fixed"),
    *("num_excepted_records", "num_known_records", "num_new_records", "num_fixed_records"),
)
# `complete`: the run covered every test of the project. `twin`: another test in the run has the same name.
_RUNS = pl.Schema({**{name: SCHEMAS[RUNS][name] for name in _OF_A_RUN}, "complete": pl.Boolean()})
_RESULTS = pl.Schema({**{name: SCHEMAS[RESULTS][name] for name in _OF_A_RESULT}, "twin": pl.Boolean()})
# One file holds both tables, so that they are written together. Only a run's row has `started_at`.
_FILE = pl.Schema({**_RUNS, **_RESULTS})
IS_RUN = pl.col("started_at").is_not_null()
UTC_DAY = pl.col("run_id").str.head(8)


@dataclass(frozen=True)
class Digest:
    """Both tables are oldest first."""

    runs: pl.DataFrame
    results: pl.DataFrame

    @property
    def run_ids(self) -> list[str]:
        """Of the runs that it covers."""
        return self.runs["run_id"].to_list()

    def where(self, wanted: pl.Expr) -> Digest:
        """`wanted` is a condition on `run_id`."""
        return Digest(self.runs.filter(wanted), self.results.filter(wanted))

    def thinned(self) -> Digest:
        """Keeps each day's last result of a test, and the last that had its rows loaded.

        It also keeps every result that fixed rows, and the last with each set of columns and marks of personal data.
        A day's last list of the project's tests stands for the day's others.
        """
        day = [UTC_DAY.alias("utc_day"), "run_date", "as_of"]
        marks = pl.col("pii_columns").list.join("\n")
        same = pl.struct(*day, "unique_id", "table_name", "twin", "column_kinds", marks, pl.col("num_new").is_null())
        fixed = pl.sum_horizontal("num_fixed", "num_fixed_records") > 0
        days = self.runs.select("run_id", "run_date", "as_of")
        dated = self.results.join(days, on="run_id", maintain_order="left")
        listing = pl.struct(*day, pl.col("project_tests").is_null()).is_last_distinct()
        return Digest(
            self.runs.with_columns(pl.when(listing).then("project_tests")),
            dated.filter(same.is_last_distinct() | fixed).select(_RESULTS.names()),
        )

    def save(self, storage: Storage, key: str, **footer: object) -> None:
        """Writes it as one file."""
        derived.save(storage, key, _FILE, pl.concat([self.runs, self.results], how="diagonal"), **footer)


def load_digest(storage: Storage, key: str, narrow: Narrow = lambda rows: rows) -> tuple[Digest, Sequence[str]]:
    """A saved digest, and the runs that were unreadable when it was made. `narrow` must keep the runs' rows."""
    rows, footer = derived.load(storage, key, _FILE, narrow)
    digest = Digest(rows.filter(IS_RUN).select(_RUNS.names()), rows.filter(~IS_RUN).select(_RESULTS.names()))
    return digest, footer.get("unreadable", ())


def merged(digests: Iterable[Digest]) -> Digest:
    """One digest of all their runs."""
    parts = [Digest(pl.DataFrame(schema=_RUNS), pl.DataFrame(schema=_RESULTS)), *digests]
    runs, results = pl.concat(part.runs for part in parts), pl.concat(part.results for part in parts)
    if repeated := runs.filter(pl.col("run_id").is_duplicated())["run_id"].to_list():
        runs = runs.sort(pl.col("project_tests").is_null()).unique("run_id", keep="first")
        again = pl.col("run_id").is_in(repeated)
        results = pl.concat([results.filter(~again), results.filter(again).unique(["run_id", "unique_id"])])
    return Digest(runs.sort("run_id"), results.sort("run_id", maintain_order=True))


def read_whole(files: RunFiles, run_ids: Sequence[str]) -> Digest:
    """Every result of these runs, from their own files. A file that can't be read is passed over."""
    runs = files.read(RUNS, run_ids, lambda rows: rows.select(_OF_A_RUN), lenient=True)
    results = files.read(RESULTS, runs["run_id"].to_list(), lambda rows: rows.select(_OF_A_RESULT), lenient=True)
    name = pl.struct("run_id", "package", "test_name")
    ran = results.filter(name.is_first_distinct()).group_by("run_id").len("ran")
    # Messages that were not sent matter only in their own run, and there may be many.
    sent = pl.when(pl.col("notifications").str.contains('"sent"', literal=True)).then("notifications")
    runs = runs.join(ran, on="run_id", how="left", maintain_order="left").with_columns(
        sent, complete=(pl.col("ran") >= pl.col("project_tests").list.len()).fill_null(False)
    )
    return Digest(runs.select(_RUNS.names()), results.with_columns(twin=name.is_duplicated()))


def read_thinned(files: RunFiles, run_ids: Sequence[str]) -> Digest:
    """Reads a day at a time, so that memory does not grow with the number of runs."""
    return merged(read_whole(files, list(day)).thinned() for _, day in groupby(run_ids, lambda run_id: run_id[:8]))


def by_month(run_ids: Sequence[str]) -> dict[str, list[str]]:
    """Sorted runs under their UTC months, such as `202603`."""
    return {month: list(its) for month, its in groupby(run_ids, lambda run_id: run_id[:6])}
