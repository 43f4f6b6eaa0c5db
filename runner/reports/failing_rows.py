"""Reads the failing rows that a report shows, filtered by `--where` and masked."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo

import polars as pl

from runner.errors import bad_input
from runner.identity.canonical_text import read_typed
from runner.identity.keys import key_fields
from runner.model.enums import RowStatus, Verdict
from runner.model.rows import ValueKind
from runner.reports.reader import PersonalColumns, RecordedResult
from runner.reports.timeline import COUNTS, Timeline
from runner.state.history.files import Narrow
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS
from runner.state.storage.base import in_parallel
from runner.text.phrases import did_you_mean, listed
from runner.text.rows import MASK

# The status of a new row of a test that passed. It is no alarm, so the reports keep it apart.
TOLERATED = "under threshold"
# The bytes of rows that a page holds, as the history's JSON. Excepted rows get a share of that on top.
MOST_BYTES = 100_000_000
EXCEPTED_SHARE = 0.05
# The report's own columns around a test's, in the workbook and in the page's CSV.
BEFORE_COLUMNS = ("Test", "Row status", "First seen")
AFTER_COLUMNS = ("Copies", "Exception")
_ORDER = (RowStatus.NEW.value, RowStatus.KNOWN.value, RowStatus.EXCEPTED.value)
_STATUS = pl.col("row_status")
_RANK = _STATUS.replace_strict(_ORDER, range(len(_ORDER)), default=len(_ORDER))
_OF_STATUS = pl.len().over("unique_id", "row_status")
_SIZE = pl.col("row").str.len_bytes().cast(pl.Int64).alias("size")
# The history has an index of first days, which lacks the last day or so. This many runs reach it in an hourly job.
_RUNS_SEARCHED = 100


@dataclass(frozen=True)
class Where:
    """A row must match every column, with any of that column's values."""

    values: Mapping[str, Sequence[str]]
    zone: tzinfo

    @classmethod
    def parse(cls, conditions: Sequence[str], zone: tzinfo) -> Where:
        """From `--where COLUMN=VALUE` flags."""
        values: dict[str, list[str]] = defaultdict(list)
        for condition in conditions:
            name, equals, value = condition.partition("=")
            if not equals or not name.strip():
                raise bad_input("usage", f"--where '{condition}' is not COLUMN=VALUE. Write it as in region=north.")
            values[name.strip().lower()].append(value)
        return cls(dict(values), zone)

    def __str__(self) -> str:
        return ", ".join(f"{name} = {' or '.join(v or '(empty)' for v in vs)}" for name, vs in self.values.items())

    def with_filterable(self, results: pl.DataFrame, personal: PersonalColumns) -> pl.DataFrame:
        """Adds `filterable`, which says that a result's rows can be filtered.

        They must have every column, and none may be personal: a count of matches would show that a value exists.
        """
        shape = ["test", "table_name", "column_kinds", "pii_columns"]
        shapes = results.drop_nulls("column_kinds").unique(shape, keep="last")
        present: set[str] = set()
        usable: set[str] = set()
        fits = []
        for run_id, test, table, kinds, marked in shapes.select("run_id", *shape).iter_rows():
            columns = set(json.loads(kinds))
            unmasked = columns - set(marked or ()) - personal.marked_after(run_id, test, table)
            present |= columns
            usable |= unmasked
            fits.append(set(self.values) <= unmasked)
        for name in self.values:
            if name not in present:
                hint = did_you_mean(name, present) or (f" They have {listed(sorted(present))}." if present else "")
                raise bad_input("unknown_column", f"No test's failing rows have the column '{name}'.{hint}")
            if name not in usable:
                raise bad_input("masked_column", f"'{name}' holds personal data. Give --where another column.")
        fitting = shapes.select(shape).with_columns(filterable=pl.Series(fits, dtype=pl.Boolean))
        joined = results.join(fitting, on=shape, how="left", nulls_equal=True, maintain_order="left")
        return joined.with_columns(pl.col("filterable").fill_null(False))

    def keep(self, rows: pl.LazyFrame, tests: pl.DataFrame) -> pl.LazyFrame:
        """The matching rows of one run. `tests` has that run's `unique_id` and `column_kinds`."""
        by_kinds: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for unique_id, text in tests.select("unique_id", "column_kinds").iter_rows():
            kinds = json.loads(text)
            by_kinds[tuple(kinds[name] for name in self.values)].append(unique_id)
        matches = [pl.lit(False)]
        for kinds, unique_ids in by_kinds.items():
            each = (self._matches(at, ValueKind(kind)) for at, kind in enumerate(kinds))
            matches.append(pl.all_horizontal(pl.col("unique_id").is_in(unique_ids), *each))
        cells = key_fields(pl.col("row"), list(self.values))
        return rows.with_columns(cells=cells).filter(pl.any_horizontal(matches)).drop("cells")

    def _matches(self, at: int, kind: ValueKind) -> pl.Expr:
        name, typed = list(self.values.items())[at]
        wanted = read_typed(pl.Series("value", typed, pl.String), kind, self.zone).to_list()
        cell = pl.col("cells").struct[sorted(self.values).index(name)]
        return cell.fill_null("").is_in([*wanted, *([""] if "" in typed else [])])


@dataclass(frozen=True)
class FailingRowReader:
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

    def rows(
        self, counted: pl.DataFrame, results: Mapping[str, RecordedResult], most: int | None
    ) -> dict[str, pl.DataFrame]:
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
        return {
            test: self._shown(parts[run_id, unique_id], results[test], tolerated > 0)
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

    def _shown(self, rows: pl.DataFrame, result: RecordedResult, tolerated: bool) -> pl.DataFrame:
        return rows.select(
            _STATUS.replace(RowStatus.NEW.value, TOLERATED if tolerated else RowStatus.NEW.value).alias("status"),
            self._day(pl.col("first_seen")),
            pl.col("or_earlier").fill_null(False),
            "recorded",  # how many rows of this status the test has, with those that were left out
            "copies",
            pl.concat_str("exception_file", "exception_line", separator=":").alias("exception"),
            _masked("row_key", sorted(result.key_columns), result.masked_columns),
            _masked("row", list(result.columns), result.masked_columns),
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


def sheet_header(columns: Collection[str]) -> list[str]:
    """A test's columns amid the report's. A keys file finds the test's by name, so ours give way, but for `row_key`."""
    taken = {_as_read(name) for name in columns}

    def free(title: str, suffix: str) -> str:
        return free(f"{title} {suffix}", suffix) if _as_read(title) in taken else title

    theirs = [free(name, "(data)") if name == "row_key" else name for name in columns]
    before, after = ([free(title, "(report)") for title in ours] for ours in (BEFORE_COLUMNS, AFTER_COLUMNS))
    return [*before, *theirs, *after, "row_key"]


def _as_read(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())
