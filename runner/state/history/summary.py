"""Many runs in brief: a row for each run, and the few of their results that a report needs.

The index stores one summary for each month, and a prune stores one of the runs that it deletes. A summary only leaves
rows out and never adds them up, so two that cover the same runs can be merged without counting anything twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl

from runner.errors import DamagedFile
from runner.state.history.files import SUMMARY, Narrow, RunFiles, new_summary_key, summary_files
from runner.state.history.order import RunOrder
from runner.state.history.tables import RESULTS, RUNS, SAW_A_SAMPLE, SCHEMAS
from runner.state.storage.base import in_parallel

_RUNS_AT_ONCE = 24
_PRUNED = f"{SUMMARY}runs/"
_OF_A_RUN = ("run_id", "started_at", "run_date", "as_of", "root_package", "project_tests", "notifications")
_OF_A_RESULT = (
    *("run_id", "package", "test_name", "unique_id", "table_name", "status", "topics", "pii_columns", "column_kinds"),
    *("num_failing_rows", "num_excepted", "num_known", "num_new", "num_fixed"),
    *("num_excepted_records", "num_known_records", "num_new_records", "num_fixed_records"),
    *("shares", "fixes", "failed_groupings"),
)
# `complete`: the run covered every test of the project.
# `twin` (a stored name): another test in the run has the same name.
_RUNS = pl.Schema({**{name: SCHEMAS[RUNS][name] for name in _OF_A_RUN}, "complete": pl.Boolean()})
_RESULTS = pl.Schema({**{name: SCHEMAS[RESULTS][name] for name in _OF_A_RESULT}, "twin": pl.Boolean()})
# One file holds both tables, so that they are written together. Only a run's row has `started_at`.
_FILE = pl.Schema({**_RUNS, **_RESULTS})
# In place of the status of a test that found nothing under `--empty` or `--sample`, which proves nothing.
SAMPLED = "sampled"
IS_SAMPLED = pl.col("status") == SAMPLED
IS_RUN = pl.col("started_at").is_not_null()


@dataclass(frozen=True)
class Summary:
    """Both tables are oldest first, once they have been through `combined`."""

    runs: pl.DataFrame
    results: pl.DataFrame

    @property
    def run_ids(self) -> list[str]:
        return self.runs["run_id"].to_list()

    def where(self, wanted: pl.Expr) -> Summary:
        """`wanted` is a condition on `run_id`."""
        return Summary(self.runs.filter(wanted), self.results.filter(wanted))

    def thinned(self, order: RunOrder) -> Summary:
        """Keeps each day's last result of a test, and the last that had its rows loaded.

        It also keeps every result that fixed rows, and the last with each set of columns and marks of personal data.
        A day's last list of the project's tests stands for the day's others.
        """
        day = [order.positions.str.head(8).alias("utc_day"), "run_date", "as_of"]
        marks = pl.col("pii_columns").list.join("\n")
        kind = (pl.col("num_new").is_null(), IS_SAMPLED, pl.col("failed_groupings").is_null())
        same = pl.struct(*day, "unique_id", "table_name", "twin", "column_kinds", marks, *kind)
        fixed = (pl.sum_horizontal("num_fixed", "num_fixed_records") > 0) | (pl.col("fixes") != "[]")
        days = self.runs.select("run_id", "run_date", "as_of")
        dated = self.results.join(days, on="run_id", maintain_order="left")
        listing = pl.struct(*day, pl.col("project_tests").is_null()).is_last_distinct()
        return Summary(
            self.runs.with_columns(pl.when(listing).then("project_tests")),
            dated.filter(same.is_last_distinct() | fixed).select(_RESULTS.names()),
        )

    def save(self, files: RunFiles, key: str, **footer: object) -> None:
        files.save_derived(key, _FILE, pl.concat([self.runs, self.results], how="diagonal"), **footer)


def load_summary(files: RunFiles, key: str, narrow: Narrow = lambda rows: rows) -> tuple[Summary, Mapping[str, Any]]:
    """A saved summary and its footer. `narrow` must keep the runs' rows."""
    rows, footer = files.load_derived(key, _FILE, narrow)
    return Summary(rows.filter(IS_RUN).select(_RUNS.names()), rows.filter(~IS_RUN).select(_RESULTS.names())), footer


def combined(order: RunOrder, summaries: Iterable[Summary]) -> Summary:
    """One summary of all their runs, in the true order and with the true start of each."""
    parts = [Summary(pl.DataFrame(schema=_RUNS), pl.DataFrame(schema=_RESULTS)), *summaries]
    runs, results = pl.concat(part.runs for part in parts), pl.concat(part.results for part in parts)
    if repeated := runs.filter(pl.col("run_id").is_duplicated())["run_id"].to_list():
        runs = runs.sort(pl.col("project_tests").is_null()).unique("run_id", keep="first")
        again = pl.col("run_id").is_in(repeated)
        results = pl.concat([results.filter(~again), results.filter(again).unique(["run_id", "unique_id"])])
    runs = runs.with_columns(order.started_at).sort(order.positions)
    return Summary(runs, results.sort(order.positions, maintain_order=True))


def read_whole(files: RunFiles, run_ids: Sequence[str]) -> Summary:
    """Every result of these runs, from their own files. A file that can't be read is skipped."""
    runs = files.read(RUNS, run_ids, lambda rows: rows.select(_OF_A_RUN), lenient=True)
    results = files.read(RESULTS, runs["run_id"].to_list(), _in_brief, lenient=True)
    name = pl.struct("run_id", "package", "test_name")
    ran = results.filter(name.is_first_distinct() & ~IS_SAMPLED).group_by("run_id").len("ran")
    # Messages that were not sent matter only in their own run, and there may be many.
    sent = pl.when(pl.col("notifications").str.contains('"sent"', literal=True)).then("notifications")
    runs = runs.join(ran, on="run_id", how="left", maintain_order="left").with_columns(
        sent, complete=(pl.col("ran") >= pl.col("project_tests").list.len()).fill_null(False)
    )
    return Summary(runs.select(_RUNS.names()), results.with_columns(twin=name.is_duplicated()))


def _in_brief(results: pl.LazyFrame) -> pl.LazyFrame:
    """A sampled run sees only some rows, so it has no counts here. A failure that it found still stands."""
    found_none = pl.col("status").is_in(["pass", "forgiven"])
    counts = [name for name in _OF_A_RESULT if name.startswith("num_") and name != "num_failing_rows"]
    return results.with_columns(
        *(pl.when(~SAW_A_SAMPLE).then(name) for name in counts),
        status=pl.when(SAW_A_SAMPLE & found_none).then(pl.lit(SAMPLED)).otherwise("status"),
    ).select(_OF_A_RESULT)


def read_thinned(files: RunFiles, run_ids: Iterable[str]) -> Summary:
    """Reads a few whole days at a time, so that memory does not grow with the number of runs."""
    order, batches = files.order, list[list[str]]()
    for _, day in groupby(order.sorted(run_ids), lambda run_id: order.position(run_id)[:8]):
        if not batches or len(batches[-1]) >= _RUNS_AT_ONCE:
            batches.append([])
        batches[-1] += day
    return combined(order, (read_whole(files, batch).thinned(order) for batch in batches))


def by_month(order: RunOrder, run_ids: Iterable[str]) -> dict[str, list[str]]:
    """The runs in order, under their UTC months, such as `202603`."""
    return {month: list(its) for month, its in groupby(order.sorted(run_ids), lambda each: order.position(each)[:6])}


def read_pruned(files: RunFiles, narrow: Narrow = lambda rows: rows) -> Summary:
    """The summary of every pruned run. No file may be skipped, as it may be the one that marks a column as personal."""
    keys = [key for month in summary_files(files.storage, _PRUNED).values() for key in month]
    try:
        return combined(files.order, in_parallel(lambda key: load_summary(files, key, narrow)[0], keys))
    except DamagedFile as error:
        step = "If `history prune` is running, try again. Otherwise restore the file, or delete it and lose its runs."
        raise DamagedFile(f"{error} {step}") from error


def add_pruned(files: RunFiles, doomed: Summary) -> None:
    """Adds runs that are about to be deleted to the summaries of their months.

    They are read afresh, but of a run with a damaged file `doomed` may hold the only copy, from the index.
    """
    storage, order = files.storage, files.order
    for month, of_month in by_month(order, doomed.run_ids).items():
        earlier = summary_files(storage, _PRUNED).get(month, [])
        afresh = read_thinned(files, of_month)
        damaged = pl.col("run_id").is_in(list(files.unreadable.intersection(of_month)))
        parts = [afresh.where(~damaged), doomed.where(damaged), *(load_summary(files, key)[0] for key in earlier)]
        whole = combined(order, parts)
        whole.thinned(order).save(files, new_summary_key(_PRUNED, month))
        in_parallel(storage.delete, earlier)
