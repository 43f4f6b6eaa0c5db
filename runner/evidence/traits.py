"""Finds what a test's new rows share and the table's other rows don't, from one sample of each table in a run.

300 orders have no amount, and all of them have the status `lost`, as 2% of the other orders do. That gives:

    Trait(column="status", value="lost", matching=300, examined=300, rest_share=0.02)
"""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from runner.config.settings import Settings
from runner.errors import WarehouseError
from runner.evidence.own_columns import own_columns
from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Query, Reader
from runner.model.project import DataTest
from runner.model.rows import WEIGHT, FailingRows, Shape, ValueKind
from runner.model.trace import Trait

if TYPE_CHECKING:
    from runner.sql.table_selects import Conditions

_BILLED_BY_THE_BYTE = ("bigquery", "athena")
_RANDOM_IS_A_FRACTION = ("postgres", "duckdb")
_MOST_TRAITS = 3
_SAMPLE_ROWS = 10_000
# The keys that one statement may list, by how many columns a key has.
_MOST_KEYS = {1: 5_000, 2: 300, 3: 200}
_LONGEST_VALUE = 200
# A sample holds whole rows, so a table whose rows have more bytes than this is not sampled.
_WIDEST_ROW = 10_000
# Past this, the oldest samples are freed, and later tests of their tables get no traits.
_MOST_BYTES_KEPT = 24_000_000
# With these tests, every record that has a failing value fails.
_FAIL_BY_VALUE = ("unique", "accepted_values", "relationships", "not_accepted_values", "unique_combination_of_columns")
_FEWEST_ROWS = 10
_LEAST_RISK_RATIO = 3
_MOST_REST_SHARE = 1 / 3
# Many values of many columns are tried, so each must be this unlikely to stand out by luck.
_MOST_CHANCE = 1e-5
_TIME_KINDS = (ValueKind.DATE, ValueKind.TIMESTAMP, ValueKind.INSTANT)
# The ranges that are tried, as shares of the sorted values. The narrower ones leave out strays.
_RANGES = ((0.0, 1.0), (0.0, 0.9), (0.05, 0.95), (0.1, 1.0), (0.0, 0.7), (0.15, 0.85), (0.3, 1.0))


@dataclass(frozen=True)
class _Failing:
    """A test's new rows, under the names that their table has for the columns."""

    relation: str
    values: pl.DataFrame
    kinds: Mapping[str, ValueKind]
    key: list[str]
    key_is_sure: bool  # it finds the failing records, and no others
    weighted: bool  # a row may stand for many records
    count: int


@dataclass(frozen=True)
class _Sample:
    """Rows of a table: some drawn at random, and some of those that failed the first test to ask."""

    where: str
    drawn: pl.DataFrame
    asked_for: pl.DataFrame
    kinds: Mapping[str, ValueKind]
    first_count: int  # how many failed that test
    is_whole: bool  # `drawn` has all the rows

    @property
    def size(self) -> float:
        return self.drawn.estimated_size() + self.asked_for.estimated_size()


class TraitFinder:
    """Lasts for one run, and may be called from many threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._table_locks: dict[str, threading.Lock] = {}
        self._samples: dict[str, _Sample | None] = {}

    def traits_of(
        self,
        test: DataTest,
        query: Query,
        reader: Reader,
        new_rows: FailingRows,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[Trait, ...]:
        """Up to three: a time if there is one, then the clearest. Empty if we may not look, or can't.

        `sizes` has a recent count of each table's rows, by its unique id.
        """
        failing = _failing(test, query, new_rows) if self._may_look(test, query) else None
        if failing is None:
            return ()
        from runner.sql.table_selects import table_conditions

        conditions = table_conditions(query, failing.relation)
        if conditions is None:
            return ()
        size = (sizes or {}).get(query.tables[failing.relation].unique_id, 0)
        sample = self._sample(query, reader, failing, conditions.where, size)
        if sample is None or sample.where != conditions.where:  # another test's `where` chose other rows
            return ()
        traits = sorted(_traits(test, failing, sample, conditions), key=_contrast, reverse=True)
        # A time points to the load that went wrong, so other bad values must not crowd it out.
        when = [trait for trait in traits if sample.kinds[trait.column] in _TIME_KINDS and trait.value][:1]
        return tuple(dict.fromkeys((*when, *traits)))[:_MOST_TRAITS]

    def _may_look(self, test: DataTest, query: Query) -> bool:
        asked_for = test.meta.extra_sql or self._settings.extra_sql
        return self._settings.allows_extra_sql(test) and (bool(asked_for) or query.adapter not in _BILLED_BY_THE_BYTE)

    def _sample(self, query: Query, reader: Reader, failing: _Failing, where: str, size: int) -> _Sample | None:
        relation = failing.relation
        with self._lock:
            table_lock = self._table_locks.setdefault(relation, threading.Lock())
        with table_lock:
            if relation in self._samples:
                return self._samples[relation]
            sample = _read_sample(query, reader, failing, where, size)
            with self._lock:
                self._samples[relation] = sample
                kept = 0.0
                for name, each in reversed(list(self._samples.items())):
                    kept += each.size if each else 0
                    self._samples[name] = each if kept <= _MOST_BYTES_KEPT else None
            return sample


def _failing(test: DataTest, query: Query, rows: FailingRows) -> _Failing | None:
    """None for a handful of rows, for very wide ones, and for rows that are not a table's records."""
    meaning, values = rows.meaning, rows.values
    has_weights = meaning.weighted and WEIGHT in values.columns
    count = int(values[WEIGHT].cast(pl.Int64, strict=False).sum()) if has_weights else values.height
    if count < _FEWEST_ROWS or meaning.shape in (Shape.MEASURE, Shape.CONSTANT):
        return None
    if values.estimated_size() > _WIDEST_ROW * values.height:
        return None
    # dbt logs each statement, so no personal value may go into one.
    own = own_columns(test, query, rows, left_out={*meaning.private, *test.pii_columns})
    if own is None:
        return None
    columns, key = own.columns, own.primary_key
    by_value = (test.generic or "").rpartition(".")[2] in _FAIL_BY_VALUE and (meaning.weighted or not key)
    if by_value:
        tested = meaning.key or (test.column,)
        key = {theirs: ours for theirs, ours in columns.items() if ours in tested}
        key = key if len(key) == len(tested) else {}
    return _Failing(
        own.relation,
        values.select(pl.col(ours).alias(theirs) for theirs, ours in columns.items()),
        {theirs: rows.kinds[ours] for theirs, ours in columns.items()},
        list(key or columns),
        bool(key),
        by_value or meaning.weighted,
        count,
    )


def _read_sample(query: Query, reader: Reader, failing: _Failing, where: str, size: int) -> _Sample | None:
    from runner.sql.table_selects import ASKED_FOR, sample_sql

    keys = failing.values.select(failing.key).drop_nulls().unique().sort(failing.key)
    keys = keys.sample(min(keys.height, _MOST_KEYS.get(keys.width, 0)), seed=0)
    kinds = {name: failing.kinds[name] for name in failing.key}
    # Shuffling a large table takes far longer than reading it, so most of its rows are dropped first.
    is_thinned = query.adapter in _RANDOM_IS_A_FRACTION and not where and size > 10 * _SAMPLE_ROWS
    drawn_from = f"random() < {2 * _SAMPLE_ROWS / size:.12f}" if is_thinned else where
    try:
        read = reader.read(sample_sql(query, failing.relation, where, drawn_from, _SAMPLE_ROWS, kinds, keys.rows()))
    except WarehouseError:
        return None
    left_out = {ASKED_FOR, *query.tables[failing.relation].pii_columns, *read.unreadable}
    kept = [
        column.name
        for column in read.values
        if column.name not in left_out
        and read.kinds[column.name] not in DOCUMENT_KINDS
        and not (column.str.len_bytes() > _LONGEST_VALUE).any()
    ]
    asked = read.values[ASKED_FOR] == "1"
    values = read.values.select(kept)
    if not kept:
        return None
    drawn = values.filter(~asked)
    is_whole = drawn.height < _SAMPLE_ROWS and not is_thinned
    return _Sample(where, drawn, values.filter(asked), read.kinds, failing.count, is_whole)


def _traits(test: DataTest, failing: _Failing, sample: _Sample, conditions: Conditions) -> Iterator[Trait]:
    key = [name for name in failing.key if name in sample.drawn.columns]
    if not key or (failing.key_is_sure and key != failing.key):
        return
    if not failing.key_is_sure and sample.drawn.select(key).n_unique() < 0.99 * sample.drawn.height:
        return  # the failing records can't be told from the rest
    keys = failing.values.select(key)
    rest = sample.drawn.join(keys, on=key, how="anti", nulls_equal=True)
    records = _failing_records(keys, failing.count, sample)
    rest_per_failing = rest.height / max(sample.drawn.height - rest.height, 1)
    for name in [name for name in rest.columns if name not in test.pii_columns]:
        values = failing.values[name] if name in failing.values.columns and not failing.weighted else records[name]
        column = _ColumnValues(
            values, rest[name], sample.kinds[name], rest_per_failing, len(values) < failing.count, not sample.is_whole
        )
        if trait := _best_trait(column, name in conditions.columns or name == test.column, conditions.values):
            yield trait


def _failing_records(keys: pl.DataFrame, count: int, sample: _Sample) -> pl.DataFrame:
    """A fair sample of the failing records, with all their columns."""
    drawn, asked_for = (
        rows.join(keys, on=keys.columns, how="semi", nulls_equal=True) for rows in (sample.drawn, sample.asked_for)
    )
    # Records fetched for the first test are a fair sample only if nearly all of this test's are among them.
    in_common = asked_for.height * sample.first_count / max(sample.asked_for.height, 1)
    is_fair = in_common >= 0.9 * count and sample.asked_for.height < _SAMPLE_ROWS
    return asked_for if is_fair and asked_for.height > drawn.height else drawn


@dataclass(frozen=True)
class _ColumnValues:
    """One column's values in the failing rows, and in the table's other rows."""

    failing: pl.Series
    rest: pl.Series
    kind: ValueKind
    # How many other rows the table has for each failing one.
    rest_per_failing: float
    failing_is_sample: bool = False
    rest_is_sample: bool = False


def _best_trait(column: _ColumnValues, tested: bool = False, required: Collection[str] = ()) -> Trait | None:
    """The value or range of time that best sets the failing rows apart, if one does.

    In a column that the test reads, nulls, ranges and `required` values are skipped: they only restate the test.
    """
    if min(len(column.failing), len(column.rest)) < _FEWEST_ROWS:
        return None
    traits = [_trait(column, value, until) for value, until in _candidates(column)]
    if tested:
        traits = [t for t in traits if t.value not in (None, "true", "false", *required) and t.until is None]
    return max((trait for trait in traits if _stands_out(trait, column)), key=_contrast, default=None)


def _contrast(trait: Trait) -> float:
    """How much more usual it is among the failing rows than among the rest."""
    return trait.matching / trait.examined - trait.rest_share


def _candidates(column: _ColumnValues) -> Iterator[tuple[str | None, str | None]]:
    yield column.failing.mode()[0], None
    if column.kind in _TIME_KINDS and len(times := column.failing.drop_nulls().sort()):
        for shares in _RANGES:
            first, last = (times[round(share * (len(times) - 1))] for share in shares)
            if first != last:
                yield first, last


def _trait(column: _ColumnValues, value: str | None, until: str | None) -> Trait:
    def matching(values: pl.Series) -> int:
        if value is None:
            return values.null_count()
        return int(((values >= value) & (values <= (until or value))).sum())

    failing, rest = column.failing, column.rest
    # A value that the sample lacks may still be in the table, so its share is never given as 0.
    rest_share = max(matching(rest), 0.5 if column.rest_is_sample else 0) / len(rest)
    return Trait(
        failing.name, value, matching(failing), len(failing), round(rest_share, 6), until, column.failing_is_sample
    )


def _stands_out(trait: Trait, column: _ColumnValues) -> bool:
    share, rest_share = trait.matching / trait.examined, trait.rest_share
    if share <= 0.5 or rest_share > _MOST_REST_SHARE:
        return False
    # The risk ratio: how likely a row is to fail if it has the trait, against one that has not.
    risk_with = share / (share + rest_share * column.rest_per_failing)
    risk_without = (1 - share) / (1 - share + (1 - rest_share) * column.rest_per_failing)
    return risk_with >= _LEAST_RISK_RATIO * risk_without and _chance(trait, len(column.rest)) <= _MOST_CHANCE


def _chance(trait: Trait, others: int) -> float:
    """Chernoff's bound on the chance of two shares so far apart, if all the rows were alike."""
    overall = (trait.matching + trait.rest_share * others) / (trait.examined + others)

    def divergence(share: float) -> float:
        return sum(p * math.log(p / q) for p, q in ((share, overall), (1 - share, 1 - overall)) if p)

    return math.exp(
        -trait.examined * divergence(trait.matching / trait.examined) - others * divergence(trait.rest_share)
    )
