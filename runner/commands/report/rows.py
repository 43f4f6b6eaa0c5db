"""Reads the failing rows that a report shows, filtered and masked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from runner.commands.report.scope import Where
from runner.commands.report.timeline import COUNTS, Timeline
from runner.model.enums import RowStatus, Verdict
from runner.reports.backlog import EXCEPTED_SHARE, TOLERATED, Standing
from runner.state.history.store import History, Narrow
from runner.state.history.tables import FAILING_ROWS
from runner.state.storage.base import in_parallel
from runner.text.rows import MASK

_ORDER = (RowStatus.NEW.value, RowStatus.KNOWN.value, RowStatus.EXCEPTED.value)
_STATUS = pl.col("row_status")
_RANK = _STATUS.replace_strict(_ORDER, range(len(_ORDER)), default=len(_ORDER))
_OF_STATUS = pl.len().over("unique_id", "row_status")
_SIZE = pl.col("row").str.len_bytes().cast(pl.Int64).alias("size")
# The history has an index of first days, which lacks the last day or so. This many runs reach it in an hourly job.
_RUNS_SEARCHED = 100


@dataclass(frozen=True)
class RowSource:
    """The history's failing rows, as far as `--where` lets them through."""

    history: History
    timeline: Timeline
    where: Where | None
    zone: str

    def recounted(self, counted: pl.DataFrame) -> pl.DataFrame:
        """These results with the counts of their matching rows alone."""
        passed = pl.col("status") == Verdict.PASS.value
        in_records = pl.sum_horizontal(COUNTS) > pl.col("num_failing_rows")
        sums = {status: (_STATUS == status).sum().cast(pl.Int64) for status in _ORDER}
        sums |= {f"{status}_copies": pl.col("copies").filter(_STATUS == status).sum() for status in _ORDER}
        found = self.per_test(counted, lambda rows: rows.group_by("run_id", "unique_id").agg(**sums))
        return (
            counted.with_columns(in_records=in_records)
            .drop(COUNTS)
            .join(found, on=["run_id", "unique_id"], how="left", maintain_order="left")
            .with_columns(pl.when("in_records").then(f"{s}_copies").otherwise(s).fill_null(0).alias(s) for s in _ORDER)
            .drop("in_records", "^.*_copies$")
            .with_columns(new=pl.col("new") * ~passed, tolerated=pl.col("new") * passed)
        )

    def per_test(self, counted: pl.DataFrame, then: Narrow) -> pl.DataFrame:
        """Passes the rows of these results through `then`, reading each run's file once."""
        parts = in_parallel(lambda run: self._read(*run, then), self._runs_with_rows(counted))
        return pl.concat([self.history.read(FAILING_ROWS, [], then), *parts])

    def oldest_known(self, counted: pl.DataFrame) -> dict[str, date]:
        """The day on which each test's oldest known row was first seen."""

        def oldest(rows: pl.LazyFrame) -> pl.LazyFrame:
            known = rows.filter(_STATUS == RowStatus.KNOWN.value)
            return known.group_by("unique_id").agg(pl.col("first_seen").min())

        found = self.per_test(counted.filter(pl.col("known") > 0), oldest).join(counted, on="unique_id")
        return dict(found.select("test", self._day(pl.col("first_seen"))).iter_rows())

    def rows(self, counted: pl.DataFrame, tests: Sequence[Standing], most: int | None) -> dict[str, pl.DataFrame]:
        """Each test's rows, new ones first, with the columns of `_shown`.

        `most` is for the page: it limits the rows' bytes, and how far back a row's first day is sought.
        """

        def chosen(rows: pl.LazyFrame) -> pl.LazyFrame:
            if most is None:
                return rows.with_columns(recorded=_OF_STATUS)
            # Chosen by their sizes alone, so that the other rows' values are never held.
            sizes = rows.select("unique_id", _STATUS, _SIZE).collect(engine="streaming")
            fates = sizes.select(recorded=_OF_STATUS, fits=_fitting(sizes, most))
            kept = rows.with_row_index("at").filter(pl.col("at").is_in(fates["fits"].arg_true().implode()))
            return kept.with_columns(recorded=pl.lit(fates["recorded"]).gather(pl.col("at"))).drop("at")

        runs = [
            self._dated(self._read(run_id, results, chosen), run_id, most and _RUNS_SEARCHED)
            for run_id, results in self._runs_with_rows(counted)
        ]
        if not runs:
            return {}
        rows = pl.concat(runs)
        if most is not None and len(runs) > 1:
            rows = rows.filter(_fitting(rows.select("unique_id", _STATUS, _SIZE), most))
        order = (_RANK, pl.col("row_key").str.len_bytes(), pl.col("row_key"))  # 9 comes before 10
        parts = rows.sort(order).partition_by("run_id", "unique_id", as_dict=True)
        standings = {test.id: test for test in tests}
        return {
            test: self._shown(parts[run_id, unique_id], standings[test], tolerated > 0)
            for test, run_id, unique_id, tolerated in counted.select("test", "run_id", "unique_id", "tolerated").rows()
            if (run_id, unique_id) in parts
        }

    def _runs_with_rows(self, counted: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
        for (run_id,), tests in counted.filter(pl.sum_horizontal(COUNTS) > 0).group_by("run_id"):
            yield str(run_id), tests

    def _read(self, run_id: str, tests: pl.DataFrame, then: Narrow) -> pl.DataFrame:
        def narrow(rows: pl.LazyFrame) -> pl.LazyFrame:
            own = rows.filter(pl.col("unique_id").is_in(tests["unique_id"].to_list()))
            return then(self.where.keep(own, tests) if self.where else own)

        return self.history.read(FAILING_ROWS, [run_id], narrow)

    def _dated(self, rows: pl.DataFrame, run_id: str, most_runs: int | None) -> pl.DataFrame:
        key = ["package", "test_name", "row_key"]
        undated = rows.filter(pl.col("first_seen").is_null()).select(key).unique()
        dates = self.history.first_seen(run_id, undated, most_runs).rename({"first_seen": "since"})
        dated = rows.join(dates, on=key, how="left", maintain_order="left")
        return dated.with_columns(pl.coalesce("first_seen", "since"))

    def _day(self, moment: pl.Expr) -> pl.Expr:
        """A row is first seen when a run starts, so it takes that run's day, which `--as-of` may have set."""
        runs = self.timeline.runs.unique("started_at")
        local = moment.dt.convert_time_zone(self.zone).dt.date()
        starts = runs["started_at"].dt.epoch("ms")
        of_run = moment.dt.epoch("ms").replace_strict(starts, runs["day"], default=None, return_dtype=pl.Date)
        return pl.coalesce(of_run, local).alias("first_seen")

    def _shown(self, rows: pl.DataFrame, test: Standing, tolerated: bool) -> pl.DataFrame:
        return rows.select(
            _STATUS.replace(RowStatus.NEW.value, TOLERATED if tolerated else RowStatus.NEW.value).alias("status"),
            self._day(pl.col("first_seen")),
            pl.col("or_earlier").fill_null(False),
            "recorded",  # how many rows of this status the test has, with those that were left out
            "copies",
            pl.concat_str("exception_file", "exception_line", separator=":").alias("exception"),
            _masked("row_key", sorted(test.key_columns), test.masked_columns),
            _masked("row", list(test.columns), test.masked_columns),
        )


def _fitting(sizes: pl.DataFrame, most: int) -> pl.Series:
    """Which rows fit in `most` bytes. New rows come before known ones, and the largest tests are cut first."""
    size, excepted = pl.col("size"), _STATUS == RowStatus.EXCEPTED.value
    room = pl.when(excepted).then(int(most * EXCEPTED_SHARE)).otherwise(most)
    queue = sizes.with_row_index("at").with_columns(depth=size.cum_sum().over("unique_id", _STATUS))
    is_first = pl.col("depth") == size
    fits = queue.sort(_RANK, "depth").select("at", fits=is_first | (size.cum_sum().over(excepted) <= room))
    return fits.sort("at")["fits"]


def _masked(document: str, columns: list[str], private: frozenset[str]) -> pl.Expr:
    if private.isdisjoint(columns):
        return pl.col(document)
    fields = pl.col(document).str.json_decode(pl.Struct(dict.fromkeys(columns, pl.String)))
    masks = [pl.lit(MASK).alias(name) for name in columns if name in private]
    return fields.struct.with_fields(masks).struct.json_encode().alias(document)
