"""Which of the columns of a test's rows are a table's own, so that its records can be looked up by them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from runner.model.connection import Query
from runner.model.project import DataTest
from runner.model.rows import Meaning


@dataclass(frozen=True)
class OwnColumns:
    """Columns of one table that a test's rows hold unchanged. Each mapping is from the table's name to the rows'."""

    relation: str
    columns: dict[str, str]
    primary_key: dict[str, str]  # empty unless the rows hold all of it


def own_columns(
    test: DataTest, query: Query, names: Collection[str], meaning: Meaning | None = None
) -> OwnColumns | None:
    """Those of the table whose key the rows hold, or else of the tested one. None if there are none to be sure of.

    Personal columns are left out: dbt logs each statement, so none of their values may go into one.
    """
    from runner.sql.lineage import trace_columns

    traced = trace_columns(query)
    selected = {each.name for each in traced.fields} if traced else set()
    tested = next((relation for relation, table in query.tables.items() if table == test.table), None)
    own: dict[str, dict[str, str]] = {tested: {}} if tested else {}
    holder = next((name for name, table in query.tables.items() if meaning and table.name == meaning.table), None)
    carried = {ours: theirs for theirs, ours in meaning.record_key} if meaning else {}
    for name in names:
        if holder and name in carried:
            relation, column = holder, carried[name]
        elif traced and (origin := traced.origin(name)):
            relation, column = origin.relation, origin.column
        elif tested and name not in selected and name in (test.column, *query.tables[tested].primary_key):
            relation, column = tested, name  # the runner added it, or named it after the tested column
        else:
            continue
        if test.pii_columns.isdisjoint((name, column)):
            own.setdefault(relation, {})[column] = name
    found = []
    for relation, columns in own.items():
        key = tuple(carried.values()) if carried and relation == holder else query.tables[relation].primary_key
        primary_key = {name: columns[name] for name in key} if set(key) <= set(columns) else {}
        if primary_key or (columns and traced):
            found.append(OwnColumns(relation, columns, primary_key))
    return min(found, key=lambda each: not each.primary_key, default=None)
