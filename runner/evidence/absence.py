"""Asks the warehouse what a run could see: the ends of its window of time, and how many rows its tables have.

resolve_window    `day >= current_date - 7`                  start 2026-01-24T00:00:00
TableCounter      `select * from orders where amount < 0`    {"model.shop.orders": 1200}
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from runner.errors import WarehouseError
from runner.evidence.absence_columns import own_columns
from runner.model.connection import Query, Reader
from runner.model.coverage import Filters
from runner.model.project import DataTest, names_exceptions_seed
from runner.model.rows import ValueKind

_SAMPLE = 100
# A fix may delete a few records, so not every one has to be there.
_SHARE_THAT_REMAINS = 0.9


def resolve_window(query: Query, reader: Reader, filters: Filters) -> Filters:
    """The filters with the ends of their window. They stay unresolved if the warehouse can't or won't give them."""
    if filters.is_resolved:
        return filters
    from runner.sql.filters import window_ends_sql, with_window_ends  # sqlglot is slow to import

    sql = window_ends_sql(query)
    if sql is None:
        return filters
    try:
        rows = reader.read(sql).values.rows()
    except WarehouseError:
        return filters
    return with_window_ends(query, filters, rows[0]) if len(rows) == 1 else filters


class TableCounter:
    """Counts the rows of the tables that rules need. One serves a whole run, and counts each table at most once."""

    def __init__(self) -> None:
        self._counts: dict[str, int | None] = {}
        self._locks: dict[str, threading.Lock] = {}

    def counts(self, query: Query, reader: Reader) -> dict[str, int]:
        """By unique id, for each table whose lost rows could pass for a fix. One that can't be counted is left out."""
        from runner.sql.emptiness import needed_relations  # sqlglot is slow to import

        tables = {relation: query.tables[relation] for relation in needed_relations(query)}
        counts = {
            table.unique_id: self._count(relation, reader)
            for relation, table in tables.items()
            if not names_exceptions_seed(table.name)
        }
        return {unique_id: count for unique_id, count in counts.items() if count is not None}

    def _count(self, relation: str, reader: Reader) -> int | None:
        with self._locks.setdefault(relation, threading.Lock()):  # other tables are counted meanwhile
            if relation not in self._counts:
                try:
                    self._counts[relation] = int(reader.read(f"select count(*) as n from {relation}").values.item())
                except WarehouseError:
                    self._counts[relation] = None
            return self._counts[relation]


def empty_tables(query: Query, reader: Reader, known_empty: Collection[str] = ()) -> tuple[str, ...]:
    """The names of the tables that are empty, where that could be why the test has no failing rows.

    `known_empty` names tables that were empty while the rows still failed, and so explain nothing.
    A table that can't be looked at is not called empty.
    """
    from runner.sql.emptiness import needed_relations

    names = {relation: query.tables[relation].name for relation in needed_relations(query)}
    asked = [
        relation for relation, name in names.items() if name not in known_empty and not names_exceptions_seed(name)
    ]
    return tuple(dict.fromkeys(names[relation] for relation in _empty(query, reader, asked)))


def records_remain(
    test: DataTest, query: Query, reader: Reader, keys: pl.DataFrame, kinds: Mapping[str, ValueKind]
) -> bool | None:
    """Whether the records of these vanished keys are still in their table, by a sample. None if there is no telling.

    `keys` has a text column for each of the snapshot's key columns, and `kinds` has their kinds.
    """
    from runner.sql.presence import judged_columns, records_sql

    own = own_columns(test, query, keys.columns)
    if own is None:
        return None
    judged = judged_columns(query)
    columns = own.primary_key or {theirs: ours for theirs, ours in own.columns.items() if theirs not in judged}
    if not columns:
        return None
    records = keys.select(*(pl.col(ours).alias(theirs) for theirs, ours in columns.items())).drop_nulls().unique()
    if not records.height or (not own.primary_key and records.height < keys.height * _SHARE_THAT_REMAINS):
        return None  # these columns don't tell the records apart, so finding their values would prove nothing
    sample = records.sort(records.columns).gather_every(-(-records.height // _SAMPLE))
    own_kinds = {theirs: kinds.get(ours, ValueKind.TEXT) for theirs, ours in columns.items()}
    probe = records_sql(query, own.relation, own_kinds, sample.rows())
    if probe is None:
        return None
    sql, asked = probe
    try:
        return int(reader.read(sql).values.item()) >= asked * _SHARE_THAT_REMAINS
    except WarehouseError:
        return None


def _empty(query: Query, reader: Reader, relations: Sequence[str]) -> list[str]:
    from runner.sql.presence import any_rows_sql

    if not relations:
        return []
    try:
        found = {int(row[0]) for row in reader.read(any_rows_sql(query, relations)).values.rows()}
    except WarehouseError:
        # One table that refuses must not hide that another is empty.
        return [name for one in relations for name in _empty(query, reader, [one])] if len(relations) > 1 else []
    return [relation for at, relation in enumerate(relations) if at not in found]
