"""Reads the failing rows that a report shows, filtered by `--topic` and `--where`, and masked."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import polars as pl

from runner.errors import bad_input
from runner.identity.canonical_text import read_typed
from runner.identity.keys import key_fields
from runner.model.enums import RowStatus
from runner.model.rows import ValueKind
from runner.reports.reader import PersonalColumns, ResultRow
from runner.reports.scope import RESULT, Scope
from runner.reports.timeline import COUNTS, Timeline
from runner.state.history.files import Narrow
from runner.state.history.records import Record
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, OWNER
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
_ORDER = tuple(status.value for status in RowStatus)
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

    def without(self, names: Collection[str]) -> Where | None:
        """The other conditions, if there are any."""
        others = {name: values for name, values in self.values.items() if name not in names}
        return Where(others, self.zone) if others else None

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
    """The history's failing rows, as far as the scope and the conditions on columns let them through."""

    history: History
    timeline: Timeline
    scope: Scope
    where: Where | None

    def filters(self, result: Record) -> bool:
        """Whether some of a result's rows may be left out."""
        return bool(self.where or self.scope.values or (self.scope.topic and result["by_row"]))

    def shares(self, counted: pl.DataFrame) -> pl.DataFrame:
        """As `stored_shares`, counted from the matching rows."""
        in_records = counted.filter(pl.sum_horizontal(COUNTS) > pl.col("num_failing_rows"))
        by_copies = pl.concat_str(RESULT).is_in(in_records.select(pl.concat_str(RESULT)).to_series().implode())
        weight = pl.when(by_copies).then("copies").otherwise(1)
        sums = {status: (weight * (_STATUS == status)).sum() for status in _ORDER}
        return self.per_test(counted, lambda rows: rows.group_by(*RESULT, *OWNER).agg(**sums))

    def per_test(self, counted: pl.DataFrame, then: Narrow) -> pl.DataFrame:
        """Passes the rows of these results through `then`, reading each run's file once."""
        parts = in_parallel(lambda run: self._read(*run, then), self._runs_with_rows(counted))
        return pl.concat([self.history.read(FAILING_ROWS, [], then), *parts])

    def oldest(self, counted: pl.DataFrame) -> pl.DataFrame:
        """Each test's oldest new and known row of each owner, with the `moment` and the day it was `first_seen`."""
        alike = ["run_id", "package", "test_name", "unique_id", "row_status", *OWNER]

        def first(rows: pl.LazyFrame, *more: str) -> pl.LazyFrame:
            earliest = pl.col("first_seen") == pl.min("first_seen")
            return rows.group_by(*alike, *more).agg(pl.col("row_key").filter(earliest).min(), pl.min("first_seen"))

        def candidates(rows: pl.LazyFrame) -> pl.LazyFrame:
            rows = rows.filter(_STATUS != RowStatus.EXCEPTED.value).select(*alike, "row_key", "first_seen")
            return pl.concat([first(rows.drop_nulls("first_seen")), rows.filter(pl.col("first_seen").is_null())])

        def dated(run_id: str, tests: pl.DataFrame) -> pl.DataFrame:
            rows = self._read(run_id, tests, candidates)
            tolerant = tests.filter(pl.col("tolerated") > 0)["unique_id"].implode()
            rows = rows.filter((_STATUS != RowStatus.NEW.value) | ~pl.col("unique_id").is_in(tolerant))
            return first(self._dated(rows, run_id, _RUNS_SEARCHED).lazy(), "or_earlier").collect()

        runs = list(self._runs_with_rows(counted.filter(pl.col("new") + pl.col("known") > 0)))
        none = first(self.history.read(FAILING_ROWS, []).lazy().with_columns(or_earlier=False), "or_earlier").collect()
        found = pl.concat([none, *(dated(*run) for run in runs)])
        return found.with_columns(moment="first_seen", first_seen=self.timeline.day_of(pl.col("first_seen")))

    def rows(
        self, counted: pl.DataFrame, results: Mapping[str, ResultRow], most: int | None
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
            own = rows.filter(pl.col("unique_id").is_in(tests["unique_id"].to_list()), self.scope.holds)
            return then(self.where.keep(own, tests) if self.where else own)

        return self.history.read(FAILING_ROWS, [run_id], narrow)

    def _dated(self, rows: pl.DataFrame, run_id: str, most_runs: int | None) -> pl.DataFrame:
        """Fills `first_seen` for the rows that no snapshot has, and adds `or_earlier`."""
        undated = rows.filter(pl.col("first_seen").is_null()).drop("first_seen")
        dated = rows.drop_nulls("first_seen").with_columns(or_earlier=False)
        return pl.concat([dated, self.history.first_seen(run_id, undated, most_runs)], how="diagonal")

    def _shown(self, rows: pl.DataFrame, result: ResultRow, tolerated: bool) -> pl.DataFrame:
        return rows.select(
            _STATUS.replace(RowStatus.NEW.value, TOLERATED if tolerated else RowStatus.NEW.value).alias("status"),
            self.timeline.day_of(pl.col("first_seen")).alias("first_seen"),
            "or_earlier",
            "recorded",  # how many rows of this status the test has, with those that were left out
            "copies",
            pl.concat_str("exception_file", "exception_line", separator=":").alias("exception"),
            _masked("row_key", sorted(result.key_columns), result.masked_columns),
            _masked("row", list(result.columns), result.masked_columns),
            "groupings",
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


def with_groupings(rows: pl.DataFrame, titles: Mapping[str, str]) -> pl.DataFrame:
    """Adds the rows' values of these groupings to `row`, each under its title."""
    if not titles:
        return rows
    values = key_fields(pl.col("groupings").fill_null("{}"), list(titles))
    titled = values.struct.rename_fields([titles[name] for name in sorted(titles)])
    members = titled.struct.json_encode().str.strip_prefix("{")
    return rows.with_columns(row=pl.concat_str(pl.col("row").str.strip_suffix("}"), members, separator=","))


def sheet_header(columns: Collection[str]) -> list[str]:
    """The test's columns between the report's. On a clash ours are renamed, so that a keys file finds the test's."""
    taken = {_as_read(name) for name in columns}

    def free(title: str, suffix: str) -> str:
        return free(f"{title} {suffix}", suffix) if _as_read(title) in taken else title

    theirs = [free(name, "(data)") if name == "row_key" else name for name in columns]
    before, after = ([free(title, "(report)") for title in ours] for ours in (BEFORE_COLUMNS, AFTER_COLUMNS))
    return [*before, *theirs, *after, "row_key"]


def _as_read(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())
