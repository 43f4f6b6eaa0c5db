"""Reads the failing rows that a report shows, filtered and masked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from runner.commands.report.scope import Where
from runner.commands.report.timeline import COUNTS, Timeline
from runner.model.statuses import RowStatus, Verdict
from runner.reports.backlog import TOLERATED, Standing
from runner.state.history.store import History, Narrow
from runner.state.history.tables import FAILING_ROWS
from runner.storage.base import in_parallel
from runner.text.rows import MASK

_ORDER = (RowStatus.NEW.value, RowStatus.KNOWN.value, RowStatus.EXCEPTED.value)
_STATUS = pl.col("row_status")


@dataclass(frozen=True)
class RowSource:
    history: History
    timeline: Timeline
    where: Where | None
    zone: str

    def recounted(self, counted: pl.DataFrame) -> pl.DataFrame:
        """These results with the counts of their matching rows alone."""
        passed = pl.col("status") == Verdict.PASS.value
        sums = {status: (_STATUS == status).sum().cast(pl.Int64) for status in _ORDER}
        found = self.per_test(counted, lambda rows: rows.group_by("run_id", "unique_id").agg(**sums))
        return (
            counted.drop(COUNTS)
            .join(found, on=["run_id", "unique_id"], how="left", maintain_order="left")
            .with_columns(pl.col(_ORDER).fill_null(0))
            .with_columns(new=pl.col("new") * ~passed, tolerated=pl.col("new") * passed)
        )

    def per_test(self, counted: pl.DataFrame, then: Narrow) -> pl.DataFrame:
        """Passes the rows of these results through `then`, reading each run's file once."""
        parts = in_parallel(lambda run: self._read(*run, then), self._runs_with_rows(counted))
        return pl.concat([self.history.read(FAILING_ROWS, [], then), *parts])

    def oldest_known(self, counted: pl.DataFrame) -> dict[str, date]:
        def oldest(rows: pl.LazyFrame) -> pl.LazyFrame:
            known = rows.filter(_STATUS == RowStatus.KNOWN.value)
            return known.group_by("unique_id").agg(pl.col("first_seen").min())

        found = self.per_test(counted.filter(pl.col("known") > 0), oldest).join(counted, on="unique_id")
        return dict(found.select("test", self._day(pl.col("first_seen"))).iter_rows())

    def rows(self, counted: pl.DataFrame, tests: Sequence[Standing], most: int | None) -> dict[str, pl.DataFrame]:
        """Each test's `status`, `first_seen`, `copies`, `exception`, `row_key` and `row`, new rows first.

        With `most`, only that many of each test, and only known rows are dated: dating the others reads past runs.
        """

        def chosen(rows: pl.LazyFrame) -> pl.LazyFrame:
            rank = _STATUS.replace_strict(_ORDER, range(len(_ORDER)), default=len(_ORDER))
            order = (rank, pl.col("row_key").str.len_bytes(), pl.col("row_key"))  # 9 comes before 10
            if most is not None:  # chosen by their keys, so that the other rows' values are never held
                rows = rows.with_row_index("position")
                keys = rows.select("position", "unique_id", "row_status", "row_key").sort(order)
                first = keys.group_by("unique_id").head(most).select("position").collect().to_series()
                rows = rows.filter(pl.col("position").is_in(first.to_list())).drop("position")
            return rows.sort(order)

        standings, found = {test.id: test for test in tests}, {}
        for run_id, results in self._runs_with_rows(counted):
            rows = self._read(run_id, results, chosen)
            if most is None:
                rows = self._dated(rows, run_id)
            parts = rows.partition_by("unique_id", as_dict=True)
            for test, unique_id, tolerated in results.select("test", "unique_id", "tolerated").iter_rows():
                if (unique_id,) in parts:
                    found[test] = self._shown(parts.pop((unique_id,)), standings[test], tolerated > 0)
        return found

    def _runs_with_rows(self, counted: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
        for (run_id,), tests in counted.filter(pl.sum_horizontal(COUNTS) > 0).group_by("run_id"):
            yield str(run_id), tests

    def _read(self, run_id: str, tests: pl.DataFrame, then: Narrow) -> pl.DataFrame:
        def narrow(rows: pl.LazyFrame) -> pl.LazyFrame:
            own = rows.filter(pl.col("unique_id").is_in(tests["unique_id"].to_list()))
            return then(self.where.keep(own, tests) if self.where else own)

        return self.history.read(FAILING_ROWS, [run_id], narrow)

    def _dated(self, rows: pl.DataFrame, run_id: str) -> pl.DataFrame:
        key = ["package", "test_name", "row_key"]
        undated = rows.filter(pl.col("first_seen").is_null()).select(key).unique()
        dates = self.history.first_seen(run_id, undated).rename({"first_seen": "since"})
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
            "copies",
            pl.concat_str("exception_file", "exception_line", separator=":").alias("exception"),
            _masked("row_key", sorted(test.key_columns), test.masked_columns),
            _masked("row", list(test.columns), test.masked_columns),
        )


def _masked(document: str, columns: list[str], private: frozenset[str]) -> pl.Expr:
    if private.isdisjoint(columns):
        return pl.col(document)
    fields = pl.col(document).str.json_decode(pl.Struct(dict.fromkeys(columns, pl.String)))
    masks = [pl.lit(MASK).alias(name) for name in columns if name in private]
    return fields.struct.with_fields(masks).struct.json_encode().alias(document)
