"""Follows a column upstream through the project's models.

    stg_customers: select phone as contact from raw.customers      mart: select * from stg_customers
    ancestors of mart.contact  ->  stg_customers.contact, raw.customers.phone

Here an Origin's relation is a table's unique id. A column of a model whose SQL can't be had or read derives from all
the columns of all the model's parents.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace

from runner.model.models import Models
from runner.model.project import Table
from runner.sql.lineage import ANY, Origin, SelectColumns, trace_columns


class ModelLineage:
    """Reads each model once, when it is first needed. See `trace_columns` for `values_only`."""

    def __init__(self, models: Models, values_only: bool = True) -> None:
        self._models, self._values_only = models, values_only
        self._traced: dict[str, list[SelectColumns]] = {}
        # Why a model could not be followed, by its unique id.
        self.not_followed: dict[str, str] = {}

    def ancestors(
        self, columns: Iterable[Origin], narrow: Callable[[Origin], Origin | None] = lambda c: c
    ) -> Iterator[Origin]:
        """These columns and all that they derive from. `narrow` gives what to follow of a column, or None to stop."""
        seen = set(columns)
        pending = list(seen)
        while pending:
            yield (column := pending.pop())
            if followed := narrow(column):
                found = self._parents(followed) - seen
                seen |= found
                pending += found

    def originals(self, column: Origin, within: Container[str]) -> list[Origin]:
        """The column, and each one upstream that it is proved to be a plain copy of. Only models `within` are read."""
        found = [column]
        while column.relation in within:
            origins = {select.origin(column.column) for select in self.selects(column.relation)}
            origin, tables = origins.pop() if len(origins) == 1 else None, self._models.tables_read(column.relation)
            if origin is None or origin.relation not in tables:
                break
            (column,) = in_project([origin], tables)
            if column in found:  # an incremental model that reads itself
                break
            found.append(column)
        return found

    def selects(self, unique_id: str) -> list[SelectColumns]:
        """The columns of each select that fills the table. Empty for a source, a seed or a model not followed."""
        if unique_id not in self._traced:
            queries = self._models.queries(unique_id)
            traced = [] if isinstance(queries, str) else [trace_columns(each, self._values_only) for each in queries]
            if isinstance(queries, str) or None in traced:
                self.not_followed[unique_id] = queries if isinstance(queries, str) else "its SQL can't be parsed"
                traced = []
            self._traced[unique_id] = list(filter(None, traced))
        return self._traced[unique_id]

    def _parents(self, column: Origin) -> set[Origin]:
        unique_id, selects = column.relation, self.selects(column.relation)
        tables = self._models.tables_read(unique_id)
        if not selects:
            return in_project([Origin(ANY, ANY)], tables) - {Origin(unique_id, ANY)}
        if column.column != ANY:
            return in_project((each for select in selects for each in select.sources(column.column)), tables)
        rest = SelectColumns(item for select in selects for item in select.without(column.but))
        unnamed = SelectColumns([*rest.stars, *rest.named.get(None, ())])
        return {Origin(unique_id, name) for name in rest.named if name} | in_project(unnamed.all_sources, tables)


def in_project(sources: Iterable[Origin], tables: Mapping[str, Table]) -> set[Origin]:
    """The sources of a select that reads `tables`, by unique id. A table that we don't know may be any of them."""
    return {
        replace(source, relation=table.unique_id or table.name)
        for source in sources
        for table in ([tables[source.relation]] if source.relation in tables else tables.values())
    }
