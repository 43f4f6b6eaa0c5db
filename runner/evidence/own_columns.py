"""Which table a test's rows are of, and which of its columns they hold unchanged."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from runner.identity.canonical_text import DOCUMENT_KINDS
from runner.model.connection import Query
from runner.model.project import DataTest
from runner.model.rows import FailingRows


@dataclass(frozen=True)
class OwnColumns:
    """Each mapping is from the table's name for a column to the rows'."""

    relation: str
    columns: dict[str, str]
    primary_key: dict[str, str]  # empty unless the rows hold all of it


def own_columns(test: DataTest, query: Query, rows: FailingRows, left_out: Collection[str] = ()) -> OwnColumns | None:
    """Those of the table whose key the rows hold, or else of the tested one. None if there are none to be sure of."""
    from runner.sql.lineage import trace_columns

    traced, meaning = trace_columns(query), rows.meaning
    selected = {each.name for each in traced.fields} if traced else set()
    tested = next((relation for relation, table in query.tables.items() if table == test.table), None)
    holder = next((relation for relation, table in query.tables.items() if table.name == meaning.table), None)
    own: dict[str, dict[str, str]] = {relation: {} for relation in (tested, holder) if relation}
    carried = {ours: theirs for theirs, ours in meaning.record_key}
    unusable = {*left_out, *meaning.unsteady, *rows.unreadable}
    # The record's key comes first: a table that is joined to itself gives another record's under the same name.
    for name in sorted((name for name in rows.values.columns if name not in unusable), key=lambda n: n not in carried):
        if holder and name in carried:
            relation, column = holder, carried[name]
        elif traced and (origin := traced.origin(name)):
            relation, column = origin.relation, origin.column
        elif tested and name not in selected and name in (test.column, *query.tables[tested].primary_key):
            relation, column = tested, name  # the runner added it, or named it after the tested column
        else:
            continue
        if column not in left_out and rows.kinds[name] not in DOCUMENT_KINDS and relation in query.tables:
            own.setdefault(relation, {}).setdefault(column, name)
    found = []
    for relation, columns in own.items():
        key = tuple(carried.values()) if carried and relation == holder else query.tables[relation].primary_key
        primary_key = {name: columns[name] for name in key} if set(key) <= set(columns) else {}
        if primary_key or (columns and traced):
            found.append(OwnColumns(relation, columns, primary_key))
    return min(found, key=lambda each: not each.primary_key, default=None)
