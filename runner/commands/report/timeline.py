"""Where each test stood on each day, although a run may cover only some tests, or none."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from runner.errors import bad_input
from runner.model.statuses import Verdict
from runner.reports.backlog import Counts
from runner.state.history.store import History
from runner.state.history.tables import RESULTS, RUNS
from runner.text.phrases import did_you_mean, listed

COUNTS = Counts._fields
_MOST_DAYS = 366
_MOST_RUNS_OF_ONE_DAY = 48


@dataclass(frozen=True)
class Timeline:
    # The finished runs up to the report's, numbered by `n`, each with its `day`.
    runs: pl.DataFrame
    # The runs that the chart shows, numbered by `step`.
    steps: pl.DataFrame
    # Runs after the report's. They count only for what they mark as personal data.
    later: list[str]

    @property
    def run(self) -> dict[str, Any]:
        return self.runs.row(-1, named=True)

    @property
    def labels(self) -> list[date]:
        return self.steps["label"].to_list()


def read_timeline(history: History, run_id: str | None, zone: str) -> Timeline:
    run_ids = history.run_ids()
    if not run_ids:
        raise bad_input("no_history", "This environment has no finished run. Check --env, or run the tests first.")
    if run_id is not None and run_id not in run_ids:
        hint = did_you_mean(run_id, run_ids) or f" The newest are {listed(run_ids[:-4:-1])}."
        raise bad_input("unknown_run", f"This environment has no finished run '{run_id}'.{hint}")
    at = run_ids.index(run_id) if run_id else len(run_ids) - 1
    runs = pl.concat([history.read(RUNS, run_ids[:at], lenient=True), history.read(RUNS, [run_ids[at]])])
    # `--as-of` may replay past days in order. Once it jumps back, only the calendar orders the runs.
    runs = runs.with_row_index("n").with_columns(day="as_of" if runs["as_of"].is_sorted() else "run_date")
    if runs["day"].n_unique() == 1 and runs.height > 1:
        steps = runs.tail(_MOST_RUNS_OF_ONE_DAY).with_columns(label=pl.col("started_at").dt.convert_time_zone(zone))
    else:
        steps = runs.filter(pl.col("day").is_last_distinct()).tail(_MOST_DAYS).with_columns(label="day")
    return Timeline(runs, steps.select("n", "day", "label").with_row_index("step"), run_ids[at + 1 :])


def read_results(history: History, timeline: Timeline) -> pl.DataFrame:
    """Each run's results in brief, oldest first. `test` is the same for a test in every run.

    `n` is null for the runs after the report's, and the counts are null where rows were not loaded.
    """

    def brief(rows: pl.LazyFrame) -> pl.LazyFrame:
        wanted = ("run_id", "package", "test_name", "unique_id", "table_name", "status", "topics")
        return rows.select(*wanted, "pii_columns", "column_kinds", "^num_.*$")

    *earlier, own = timeline.runs["run_id"]
    # An unread later run might be the one that marks a column as personal data.
    parts = [history.read(RESULTS, earlier, brief, lenient=True), history.read(RESULTS, [own, *timeline.later], brief)]
    passed, name = pl.col("status") == Verdict.PASS.value, pl.col("name")

    def count(column: str) -> pl.Expr:
        return pl.coalesce(column, pl.when(passed & (pl.col("num_failing_rows") == 0)).then(0))

    return (
        pl.concat(parts)
        .join(timeline.runs.select("run_id", "n"), on="run_id", how="left", maintain_order="left")
        .with_columns(name=pl.concat_str("package", "test_name", separator="."))
        .with_columns(twin=name.is_in(name.filter(pl.struct("run_id", "name").is_duplicated()).implode()))
        .with_columns(
            test=pl.when("twin").then("unique_id").otherwise(name),
            new=count("num_new") * ~passed,
            known=count("num_known"),
            tolerated=count("num_new") * passed,
            excepted=count("num_excepted"),
        )
    )


def last_of_each_step(results: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
    stepped = results.with_columns(step=timeline.steps["n"].search_sorted(results["n"]).cast(pl.UInt32))
    return stepped.unique(["test", "step"], keep="last", maintain_order=True)


def living_tests(results: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
    """(step, test), for the tests that had run by then and were still in the project."""
    n, project = pl.col("n"), pl.col("project_tests")
    ran = results.group_by("n").agg(ran=pl.col("name").n_unique())
    runs = timeline.runs.join(ran, on="n", how="left", maintain_order="left")
    marks = runs.select(
        n,
        parsed=pl.when(project.is_not_null()).then(n).forward_fill(),
        complete=pl.when(pl.col("ran") >= project.list.len()).then(n).forward_fill(),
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
        steps.join(results.select("test", "name", "twin").unique(), how="cross")
        .join(seen, on=["step", "test"], how="left")
        .join(present, on=["parsed", "name"], how="left")
        .sort("step")
        .with_columns(pl.col("seen").forward_fill().over("test"))
    )
    since = pl.col("seen")
    in_project = pl.col("present").is_not_null() | (since >= pl.col("parsed").fill_null(0))
    # The project lists names, so of two tests with one name, only a run of everything shows that one is gone.
    replaced = pl.col("twin") & (since < pl.col("complete").fill_null(0))
    return grid.filter(since.is_not_null() & in_project & ~replaced).select("step", "test")


def carried_forward(counted: pl.DataFrame, living: pl.DataFrame) -> pl.DataFrame:
    """The counts of each living test at each step: the last that were loaded, or zeros."""
    counts = counted.select("step", "test", *COUNTS).sort("step")
    joined = living.sort("step").join_asof(counts, on="step", by="test", check_sortedness=False)
    return joined.with_columns(pl.col(COUNTS).fill_null(0))


def totals(grid: pl.DataFrame, timeline: Timeline) -> list[Counts]:
    sums = grid.group_by("step").agg(pl.col(COUNTS).sum())
    every = timeline.steps.join(sums, on="step", how="left", maintain_order="left")
    return [Counts(*row) for row in every.select(pl.col(COUNTS).fill_null(0)).iter_rows()]
