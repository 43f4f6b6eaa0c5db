"""The queries that show whether known rows which are absent from a run are fixed.

For the test `select * from orders where day >= current_date - 3 and amount < 0`:

    look_up           are 4 and 6 still bad?    select * from (select … where true and amount < 0) where id in (4, 6)
    resolve_window    which days did it see?    select current_date - 3
    TableCounter      is a table half loaded?   select count(*) from orders
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import polars as pl

from runner.errors import WarehouseError
from runner.evidence.context import LookUp, QueryContext
from runner.identity.built_in import name_built_in_columns
from runner.model.connection import Query, Reader
from runner.model.coverage import Filters
from runner.model.project import names_exceptions_seed
from runner.model.rows import FailingRows, Guarantee, Shape, ValueKind
from runner.model.stored_names import short_hash


def look_up(
    context: QueryContext,
    rows: FailingRows,
    keys: pl.DataFrame,
    kinds: Mapping[str, ValueKind],
    keep: Collection[str] | None,
) -> FailingRows | None:
    """The rows with these keys, and maybe others, as `examine` would give them without the test's filters.

    `rows` is dbt's own result, and `keep` is as for `sql.filters.leave_out`. None where nothing can be proved.
    """
    if context.reader is None:
        return None
    from runner.evidence.extra_query import ExtraQuery  # sqlglot is slow to import
    from runner.evidence.shapes import interpret

    try:
        if not rows.values.columns:
            no_rows = context.reader.read(f"select * from (\n{context.query.sql}\n) rdt_rows where 1 = 0")
            rows = name_built_in_columns(context.test, no_rows)
        found, notices = interpret(ExtraQuery(context, rows, asked=LookUp(keys, kinds, keep)))
    except Exception:  # whatever went wrong, nothing is proved
        return None
    meaning = found.meaning
    is_proof = meaning.shape not in (Shape.MEASURE, Shape.CONSTANT) and meaning.guarantee is not Guarantee.NONE
    return found if is_proof and not notices else None


def resolve_window(
    query: Query, reader: Reader, filters: Filters, hashed_if_personal: Callable[[str, pl.DataFrame], str | None]
) -> Filters:
    """The filters with the ends of their window. They stay unresolved if the warehouse can't or won't give them.

    Ends that are personal can't be stored. Their hash goes into the rule, so that only the same window is forgiven.
    """
    if filters.is_resolved:
        return filters
    from runner.sql.filters import window_ends_sql, with_window_ends  # sqlglot is slow to import

    sql = window_ends_sql(query)
    if sql is None:
        return filters
    try:
        ends = reader.read(sql).values
    except WarehouseError:
        return filters
    if hashed := hashed_if_personal(sql, ends):
        return replace(filters, rule=short_hash(f"{filters.rule} {hashed}"))
    return with_window_ends(query, filters, ends.row(0)) if ends.height == 1 else filters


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
