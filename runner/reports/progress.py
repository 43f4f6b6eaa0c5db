"""How each topic and each grouping value is doing: its backlog over time, its fixes and its oldest row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import polars as pl

from runner.model.moments import MOMENT
from runner.reports.scope import has_grouping, look_up_failed, value_of
from runner.reports.timeline import COUNTS, Counts, Timeline, carried_forward

NO_TOPIC = "(no topic)"
NO_VALUE = "(no value)"


class OldestRow(NamedTuple):
    """The new or known row that has failed for longest."""

    first_seen: date
    or_earlier: bool
    days: int
    test: str  # its id in the report
    key: str  # masked, as an alert prints it


@dataclass(frozen=True)
class Standing:
    """One owner's figures."""

    # A topic, or a grouping's value. "" for rows that have none.
    owner: str
    label: str
    steps: Sequence[date]
    series: Sequence[Counts]
    # Its rows in each test now, by the test's id.
    tests: Mapping[str, Counts]
    # None where a filter on a column makes it unknown.
    fixed: int | None
    median_days: float | None
    oldest: OldestRow | None

    @property
    def backlog(self) -> int:
        return self.series[-1].backlog

    @property
    def change(self) -> int:
        return self.backlog - self.series[0].backlog


@dataclass(frozen=True)
class BacklogProgress:
    """The frames that standings are drawn from. Each but the first three has an owner's columns and `test`."""

    timeline: Timeline
    # The results that count at each step, and the (step, test) that were in the project.
    counted: pl.DataFrame
    present: pl.DataFrame
    shares: pl.DataFrame
    fixes: pl.DataFrame | None
    # From `FailingRowReader.oldest`, with `key`.
    oldest: pl.DataFrame

    def overall(self) -> Standing:
        found = self._standings(lambda rows: rows.with_columns(owner=pl.lit("")), self.counted, 0, "All")
        fixed = None if self.fixes is None else 0
        steps = self.timeline.steps["label"].to_list()
        return found[0] if found else Standing("", "All", steps, [Counts()] * len(steps), {}, fixed, None, None)

    def by_topic(self) -> list[Standing]:
        topics = pl.when(pl.col("topics").list.len() > 0).then("topics").otherwise([""])
        return self._standings(lambda rows: rows.with_columns(owner=topics).explode("owner"), self.counted, 0, NO_TOPIC)

    def by_grouping(self, name: str) -> list[Standing]:
        """In a run where the grouping's look-up failed, a test keeps its counts from the run before."""
        counted = self.counted.filter(~look_up_failed(name))
        start = first_step_with(name, counted)
        return self._standings(lambda rows: rows.with_columns(value_of(name)), counted, start, NO_VALUE)

    def _standings(
        self, owned: Callable[[pl.DataFrame], pl.DataFrame], counted: pl.DataFrame, start: int, nobody: str
    ) -> list[Standing]:
        """`owned` adds `owner`. The largest backlog comes first."""
        steps = self.timeline.steps.slice(start)
        grid = carried_forward(counted, self.present).filter(pl.col("step") >= start).select("step", "test", "run_id")
        shares = owned(self.shares.filter(pl.sum_horizontal(COUNTS) > 0)).drop_nulls("owner")
        sums = pl.col(COUNTS).sum()
        grid = grid.join(shares.group_by("test", "run_id", "owner").agg(sums), on=["test", "run_id"])
        series: dict[str, list[Counts]] = defaultdict(lambda: [Counts()] * steps.height)
        for owner, step, *counts in grid.group_by("owner", "step").agg(sums).iter_rows():
            series[owner][step - start] = Counts(*counts)
        tests: dict[str, dict[str, Counts]] = defaultdict(dict)
        for owner, test, *counts in grid.filter(step=steps["step"][-1]).group_by("owner", "test").agg(sums).iter_rows():
            tests[owner][test] = Counts(*counts)
        fixes = {} if self.fixes is None else self._fixes(owned(self.fixes).drop_nulls("owner"), steps["day"][0])
        first = owned(self.oldest).sort("moment", "test", "row_key").unique("owner", keep="first")
        days = (self.timeline.runs["day"][-1] - pl.col("first_seen")).dt.total_days().clip(0)
        oldest = {
            owner: OldestRow(*row)
            for owner, *row in first.select("owner", "first_seen", "or_earlier", days, "test", "key").iter_rows()
        }
        labels, found = steps["label"].to_list(), []
        for each in {*series, *fixes}:
            fixed, median = fixes.get(each, (None if self.fixes is None else 0, None))
            found.append(
                Standing(each, each or nobody, labels, series[each], tests[each], fixed, median, oldest.get(each))
            )
        return sorted(found, key=lambda each: (-each.backlog, -each.series[-1].total, each.label))

    def _fixes(self, fixes: pl.DataFrame, since: date) -> dict[str, tuple[int, float | None]]:
        """Each owner's rows fixed, and their median days to fix."""
        first_day = self.timeline.day_of(pl.col("first_seen").cast(MOMENT))
        dated = fixes.join(self.timeline.runs.select("n", "day"), on="n").filter(pl.col("day") >= since)
        dated = dated.with_columns(days=(pl.col("day") - first_day).dt.total_days().clip(0)).sort("days")
        # One entry stands for `fixed` rows, so the middle rows are found by counting through them.
        days, rows = pl.col("days"), pl.col("fixed") * pl.col("days").is_not_null()
        passed, half = rows.cum_sum(), rows.sum() / 2
        median = (days.filter(passed >= half).first() + days.filter(passed > half).first()) / 2
        return {row[0]: row[1:] for row in dated.group_by("owner").agg(pl.sum("fixed"), median.alias("m")).iter_rows()}


def first_step_with(grouping: str, counted: pl.DataFrame) -> int:
    """Where a grouping's figures start. Rows from before it was configured can't be counted by value."""
    with_rows = counted.filter(pl.sum_horizontal(COUNTS) > 0, has_grouping(grouping).any().over("test"))
    first = with_rows.select(pl.col("step").min(), grouped=pl.col("step").filter(has_grouping(grouping)).min()).row(0)
    return int(first[1]) if first[0] != first[1] else 0
