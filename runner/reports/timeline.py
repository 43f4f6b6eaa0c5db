"""Where each test stood on each day, although a run may cover only some tests, or none."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from runner.model.enums import Verdict
from runner.reports.reader import RecordedRun, finished_runs, read_run
from runner.state.history.store import History
from runner.state.history.summary import IS_SAMPLED, combined, read_whole
from runner.state.history.tables import RESULTS, RUNS

_MOST_DAYS = 366
_MOST_RUNS_OF_ONE_DAY = 48


class Counts(NamedTuple):
    """Failing rows by status. `tolerated` are the new rows of a test that passed under its threshold."""

    new: int = 0
    known: int = 0
    tolerated: int = 0
    excepted: int = 0

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def backlog(self) -> int:
        """The rows that someone has to fix."""
        return self.new + self.known


COUNTS = Counts._fields


@dataclass(frozen=True)
class Timeline:
    """The runs that a report is drawn from."""

    # The runs up to the report's, numbered by `n`, each with its `day` and whether it has been `pruned`.
    runs: pl.DataFrame
    # The runs that the chart shows, numbered by `step`.
    steps: pl.DataFrame
    # The report's own run.
    run: RecordedRun
    # Whether pruning has thinned the results of the run's day, up to this run.
    thinned: bool
    # Every run's, as `_with_counts` describes.
    results: pl.DataFrame
    zone: str

    def day_of(self, moment: pl.Expr) -> pl.Expr:
        """A row is first seen when a run starts, so it takes that run's day, which `--as-of` may have set."""
        runs = self.runs.unique("started_at")
        starts = runs["started_at"].dt.epoch("ms")
        of_run = moment.dt.epoch("ms").replace_strict(starts, runs["day"], default=None, return_dtype=pl.Date)
        return pl.coalesce(of_run, moment.dt.convert_time_zone(self.zone).dt.date())

    def starting_at(self, step: int) -> Timeline:
        """Without the earlier steps. It always keeps the last."""
        later = self.steps.slice(min(step, self.steps.height - 1))
        return replace(self, steps=later.drop("step").with_row_index("step"))


def read_timeline(history: History, run_id: str | None, zone: str) -> Timeline:
    """The timeline up to a run, by default the newest."""
    finished = finished_runs(history, run_id)
    run, order, summary = read_run(history, run_id or finished[-1]), history.order, history.summary(finished)
    is_later = order.positions > pl.lit(order.position(run.run_id))
    # A run with a wrong clock recorded a wrong day, and `--as-of` defaults to that day.
    moved = pl.col("run_id").is_in(list(order.moved))
    true_day = pl.col("started_at").dt.convert_time_zone(zone).dt.date()
    every = summary.runs.with_columns(
        run_date=pl.when(moved).then(true_day).otherwise("run_date"),
        as_of=pl.when(moved & (pl.col("as_of") == pl.col("run_date"))).then(true_day).otherwise("as_of"),
        pruned=~pl.col("run_id").is_in(finished),
    )
    runs, pruned = every.filter(~is_later).with_row_index("n"), pl.col("pruned")
    # An unread later run might be the one that marks a column as personal data, so these must be readable.
    needed = [run.run_id, *(each for each in history.unreadable if order.position(each) > order.position(run.run_id))]
    history.read(RESULTS, needed, lambda rows: rows.select("pii_columns"))
    history.read(RUNS, needed[1:], lambda rows: rows.select("run_id"))

    # `--as-of` may replay past days in order. Once it jumps back, only the calendar orders the runs.
    runs = runs.with_columns(day="as_of" if runs["as_of"].is_sorted() else "run_date")
    run_by_run, same_day = runs["day"].n_unique() == 1 and runs.height > 1, pl.col("run_date") == runs["run_date"][-1]
    # A summary has each day's last results. A chart of single runs, or a run in mid-day, needs the others too.
    if run_by_run or run.run_id != finished[-1]:
        whole = read_whole(history, runs.filter(~pruned & (same_day | run_by_run))["run_id"].to_list())
        summary = combined(order, [summary, whole])
        runs = runs.update(summary.runs.select("run_id", "project_tests"), on="run_id")
    if run_by_run:
        steps = runs.filter(~pruned.cum_max(reverse=True)).tail(_MOST_RUNS_OF_ONE_DAY)
        steps = steps.with_columns(label=pl.col("started_at").dt.convert_time_zone(zone))
    else:
        steps = runs.filter(pl.col("day").is_last_distinct()).tail(_MOST_DAYS).with_columns(label="day")
    thinned = not every.filter(pruned & same_day & is_later).is_empty()
    steps = steps.select("n", "day", "label").with_row_index("step")
    return Timeline(runs, steps, run, thinned, _with_counts(summary.results, runs), zone)


def _with_counts(results: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Results, oldest first. `test` is the same for a test in every run: its name, or its id if the name is shared.

    `n` is null for the runs after the report's, and for a pass on sampled data.
    The counts are null where rows were not loaded.
    Where one of dbt's rows stands for many records, the counts are of the records, as the report's rows are.
    """
    passed, name = pl.col("status") == Verdict.PASS.value, pl.col("name")

    def count(status: str) -> pl.Expr:
        none_failed = pl.when(passed & (pl.col("num_failing_rows") == 0)).then(0)
        return pl.coalesce(f"num_{status}_records", f"num_{status}", none_failed)

    return (
        results.join(runs.select("run_id", "n", "pruned"), on="run_id", how="left", maintain_order="left")
        .with_columns(name=pl.concat_str("package", "test_name", separator="."))
        .with_columns(name_is_shared=name.is_in(name.filter("twin").unique().implode()))
        .with_columns(
            n=pl.when(~IS_SAMPLED).then("n"),
            test=pl.when("name_is_shared").then("unique_id").otherwise(name),
            new=count("new") * ~passed,
            known=count("known"),
            tolerated=count("new") * passed,
            excepted=count("excepted"),
            fixed=count("fixed"),
        )
        .drop("^num_.*_records$", "twin")
    )


def last_of_each_step(results: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
    """Each test's last result in each step. Results before the first step count toward it."""
    stepped = results.with_columns(step=timeline.steps["n"].search_sorted(results["n"]).cast(pl.UInt32))
    return stepped.unique(["test", "step"], keep="last", maintain_order=True)


def tests_in_project(results: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
    """(step, test), for the tests that had run by then and were still in the project."""
    n, project = pl.col("n"), pl.col("project_tests")
    runs = timeline.runs
    marks = runs.select(
        n,
        parsed=pl.when(project.is_not_null()).then(n).forward_fill(),
        complete=pl.when("complete").then(n).forward_fill(),
    )
    steps = timeline.steps.select("step", "n").join(marks, on="n")
    present = (
        runs.select(parsed="n", name="project_tests")
        .join(steps, on="parsed", how="semi")
        .explode("name")
        .unique()
        .with_columns(present=True)
    )
    seen = last_of_each_step(results, timeline).select("step", "test", seen="n")
    grid = (
        steps.join(results.select("test", "name", "name_is_shared").unique(), how="cross")
        .join(seen, on=["step", "test"], how="left")
        .join(present, on=["parsed", "name"], how="left")
        .sort("step")
        .with_columns(pl.col("seen").forward_fill().over("test"))
    )
    since = pl.col("seen")
    in_project = pl.col("present").is_not_null() | (since >= pl.col("parsed").fill_null(0))
    # `project_tests` holds names only. If two tests share one, it takes a run of all tests to show that one is gone.
    replaced = pl.col("name_is_shared") & (since < pl.col("complete").fill_null(0))
    return grid.filter(since.is_not_null() & in_project & ~replaced).select("step", "test")


def carried_forward(counted: pl.DataFrame, tests: pl.DataFrame) -> pl.DataFrame:
    """The counts of each test at each step: the last that were loaded, with their `run_id`, or zeros."""
    counts = counted.select("step", "test", "run_id", *COUNTS).sort("step")
    joined = tests.sort("step").join_asof(counts, on="step", by="test", check_sortedness=False)
    return joined.with_columns(pl.col(COUNTS).fill_null(0))
