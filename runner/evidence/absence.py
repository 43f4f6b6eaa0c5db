"""Asks the warehouse what a run could see: the ends of its window of time, and how many rows its tables have.

resolve_window    `day >= current_date - 7`                  start 2026-01-24T00:00:00
TableCounter      `select * from orders where amount < 0`    {"model.shop.orders": 1200}
"""

from __future__ import annotations

import threading

from runner.errors import WarehouseError
from runner.model.connection import Query, Reader
from runner.model.coverage import Filters
from runner.model.project import names_exceptions_seed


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
