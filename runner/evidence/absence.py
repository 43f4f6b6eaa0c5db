"""Asks the warehouse whether failing rows are gone because they were fixed, or because their data is missing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from runner.errors import WarehouseError
from runner.model.data_test import DataTest
from runner.model.project import names_exceptions_seed
from runner.model.query import Query, Reader
from runner.model.rows import ValueKind

_SAMPLE = 100
# A fix may delete a few records, so not every one has to be there.
_SHARE_THAT_REMAINS = 0.9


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
    from runner.sql.presence import records_sql

    found = _record_columns(test, query, keys.columns)
    if found is None:
        return None
    relation, columns, is_primary_key = found
    records = keys.select(*(pl.col(ours).alias(theirs) for theirs, ours in columns.items())).drop_nulls().unique()
    if not records.height or (not is_primary_key and records.height < keys.height * _SHARE_THAT_REMAINS):
        return None  # these columns don't tell the records apart, so finding their values would prove nothing
    sample = records.sort(records.columns).gather_every(-(-records.height // _SAMPLE))
    own_kinds = {theirs: kinds.get(ours, ValueKind.TEXT) for theirs, ours in columns.items()}
    probe = records_sql(query, relation, own_kinds, sample.rows())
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


def _record_columns(test: DataTest, query: Query, key: Sequence[str]) -> tuple[str, dict[str, str], bool] | None:
    """The relation, its columns to look by with the key's name for each, and whether they are its primary key."""
    from runner.sql.lineage import trace_columns
    from runner.sql.presence import judged_columns

    traced = trace_columns(query)
    # dbt logs each statement, so no personal value goes into one.
    usable = [name for name in key if name not in test.pii_columns]
    own: dict[str, dict[str, str]] = {}
    tested = [relation for relation, table in query.tables.items() if table == test.table]
    selected = {each.name for each in traced.fields} if traced else set()
    for name in usable:
        if traced and (origin := traced.origin(name)):
            own.setdefault(origin.relation, {})[origin.column] = name
        elif tested and name in (test.column, *query.tables[tested[0]].primary_key) and name not in selected:
            own.setdefault(tested[0], {})[name] = name  # the runner added it, or named it after the tested column
    own = {
        relation: {theirs: ours for theirs, ours in own[relation].items() if theirs not in test.pii_columns}
        for relation in sorted(own, key=lambda relation: relation not in tested)
    }
    for relation, columns in own.items():
        primary_key = query.tables[relation].primary_key
        if primary_key and set(primary_key) <= set(columns):
            return relation, {name: columns[name] for name in primary_key}, True
    judged = judged_columns(query)
    for relation, columns in own.items():
        if steady := {theirs: ours for theirs, ours in columns.items() if theirs not in judged}:
            return (relation, steady, False) if traced else None
    return None
