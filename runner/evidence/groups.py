"""Finds each failing row's value of a grouping. It only reads the rows, so it can't change a key or a count.

    the row      id=7
    its record   select distinct id, store_id from orders where id in (7)    ->  store_id=3
    the look-up  select distinct id, region from stores                      ->  region=N

A row that has no key is matched by all the columns that it holds. Its own record is then among those found, so a value
that they all share is the row's.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from runner.errors import TooManyRows, WarehouseError
from runner.evidence.own_columns import OwnColumns, own_columns
from runner.model.connection import Query, Reader
from runner.model.grouping import Grouping
from runner.model.project import DataTest
from runner.model.rows import FailingRows, ValueKind

# A look-up table of up to so many rows is read once in a run. A larger one is asked for each test's values.
_SMALL_TABLE = 10_000
_MOST_ROWS, _MOST_WHOLE_ROWS = 2_000_000, 100_000
_VALUE = "#value"


class PersonalColumn(Exception):
    """A grouping's values are stored and shown, so they can't be personal. The message is the table's name."""


@dataclass(frozen=True)
class TableCache:
    """What a run has read. Threads share it, and at worst read something twice."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    # By the grouping's name. None for a table that is not small.
    lookups: dict[str, pl.DataFrame | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Records:
    """The records behind one test's rows. A statement that fails raises WarehouseError."""

    test: DataTest
    query: Query
    rows: FailingRows
    personal: Collection[str]  # of the rows' columns
    reader: Reader | None  # None when extra SQL is off
    cache: TableCache
    _fetched: dict[tuple[str, ...], pl.DataFrame] = field(default_factory=dict)

    def own_values(self, column: str) -> pl.Series | None:
        """Each row's value in a column of its record. None if the records have no such column."""
        if not self.have([column]):
            return None
        if self._is_personal(column):
            raise PersonalColumn(self.rows.meaning.table or self.test.table_label)
        candidates, on = self._candidates([column])
        return self._only_value(candidates.with_columns(pl.col(f"#{column}").alias(_VALUE)), on)

    def looked_up(self, grouping: Grouping, relations: Sequence[str]) -> pl.Series:
        """Each row's value in the look-up table, which is the first of `relations` that can be read."""
        assert grouping.lookup is not None
        match = grouping.lookup.match
        if any(theirs == grouping.column and self._is_personal(ours) for ours, theirs in match.items()):
            raise PersonalColumn(self.rows.meaning.table or self.test.table_label)  # its value would be a copy
        candidates, on = self._candidates(list(match))
        wanted = {theirs: candidates[f"#{ours}"] for ours, theirs in match.items() if not self._is_personal(ours)}
        for number, relation in enumerate(relations, 1):
            try:
                table = self._lookup_table(grouping, relation, wanted)
                break
            except WarehouseError:
                if number == len(relations):
                    raise
        keys = {f"#{ours}": theirs for ours, theirs in match.items()}
        table = table.select(pl.col(grouping.column).alias(_VALUE), **keys)
        return self._only_value(candidates.join(table, on=list(keys), how="left"), on)

    def have(self, columns: Collection[str]) -> bool:
        """Whether the records have all these columns, selected or not."""
        lacking = set(columns) - self._held
        if not lacking or self.reader is None or self._own is None:
            return not lacking
        relation = self._own.relation
        if relation not in self.cache.columns:
            self.cache.columns[relation] = self.reader.read(f"select * from {relation} where 1 = 0").values.columns
        return lacking <= set(self.cache.columns[relation])

    @cached_property
    def _held(self) -> set[str]:
        return set(self.rows.values.columns) - set(self.rows.unreadable)

    @cached_property
    def _own(self) -> OwnColumns | None:
        own = own_columns(self.test, self.query, self.rows)
        if own is None or self.rows.meaning.record_key or len(own.columns) == 1:
            return own
        # Where a table is read twice, a row's columns may be of two records, and together match a third.
        return own if self.query.sql.count(own.relation) == 1 else None

    def _is_personal(self, column: str) -> bool:
        if column in self._held:
            return column in self.personal
        table = self.query.tables[self._own.relation] if self._own else None
        return column in self.test.pii_columns or (table is not None and column in table.pii_columns)

    def _candidates(self, columns: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
        """The possible values of these columns, named `#column`, and the rows' columns to join them on."""
        held = [name for name in columns if name in self._held]
        lacking = tuple(name for name in columns if name not in held)
        key = (self._own.primary_key or self._own.columns) if lacking and self._own else {}
        on = list(dict.fromkeys((*key.values(), *held)))
        found = self.rows.values.select(on).unique().with_columns(**{f"#{name}": pl.col(name) for name in held})
        if not lacking:
            return found, on
        if lacking not in self._fetched:
            self._fetched[lacking] = self._fetch(key, lacking)
        return found.join(self._fetched[lacking], on=list(key.values()), how="left", nulls_equal=True), on

    def _fetch(self, key: Mapping[str, str], columns: Sequence[str]) -> pl.DataFrame:
        from runner.sql.table_selects import table_conditions

        assert self._own is not None
        relation, values = self._own.relation, self.rows.values
        conditions = table_conditions(self.query, relation)
        # An excepted value's records are not fetched, so its row has no key, and that must not widen the select.
        keyed = values.select(key.values()).filter(pl.any_horizontal(pl.all().is_not_null()))
        # dbt logs each statement, so no personal value goes into one.
        wanted = {
            theirs: (self.rows.kinds[ours], keyed[ours].unique().sort().to_list())
            for theirs, ours in key.items()
            if ours not in self.personal and not keyed[ours].has_nulls()
        }
        names = {**{ours: theirs for theirs, ours in key.items()}, **{f"#{name}": name for name in columns}}
        if keyed.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        found = self._read(relation, [*key, *columns], _MOST_ROWS, conditions.where if conditions else "", wanted)
        return found.values.select(**names)

    def _lookup_table(self, grouping: Grouping, relation: str, wanted: Mapping[str, pl.Series]) -> pl.DataFrame:
        assert grouping.lookup is not None and self.reader is not None
        columns = [*grouping.lookup.match.values(), grouping.column]
        if grouping.name not in self.cache.lookups:
            try:
                whole = self._read(relation, columns, _SMALL_TABLE).values
                if whole.is_empty():  # as in the middle of a load. Every row would seem to have lost its owner.
                    raise WarehouseError("it has no rows")
                self.cache.lookups[grouping.name] = whole
            except TooManyRows:
                self.cache.lookups[grouping.name] = None
        if (small := self.cache.lookups[grouping.name]) is not None:
            return small
        kinds = self._read(relation, columns, where="1 = 0").kinds
        lists = {name: (kinds[name], values.drop_nulls().unique().sort().to_list()) for name, values in wanted.items()}
        return self._read(relation, columns, _MOST_ROWS, wanted=lists).values

    def _read(
        self,
        relation: str,
        columns: Sequence[str],
        most_rows: int | None = None,
        where: str = "",
        wanted: Mapping[str, tuple[ValueKind, Sequence[str]]] | None = None,
    ) -> FailingRows:
        from runner.sql.table_selects import distinct_sql

        assert self.reader is not None
        names = list(dict.fromkeys(columns))
        try:
            selects = distinct_sql(self.query, relation, names, where, wanted)
            parts = [self.reader.read(sql, most_rows) for sql in selects]
        except TooManyRows:
            raise
        except WarehouseError:  # we know columns in lower case, and one may have been made with capitals in quotes
            parts = [self.reader.read(distinct_sql(self.query, relation, None, where)[0], _MOST_WHOLE_ROWS)]
        for name in names:
            if name not in parts[0].kinds or any(name in part.unreadable for part in parts):
                raise WarehouseError(f"it has no column {name} that can be read")
        return replace(parts[0], values=pl.concat(part.values.select(names) for part in parts).unique())

    def _only_value(self, candidates: pl.DataFrame, on: list[str]) -> pl.Series:
        value = pl.col(_VALUE)
        only = candidates.group_by(on).agg(pl.when(value.n_unique() == 1).then(value.first()))
        rows = self.rows.values.select(on)
        return rows.join(only, on=on, how="left", nulls_equal=True, maintain_order="left")[_VALUE]
