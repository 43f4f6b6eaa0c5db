"""Finds the personal values in what a test returns, before anything else looks at its rows or adds to them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from runner.dbt.engine import ResultHandle
from runner.dbt.models import CompiledModels
from runner.errors import WarehouseError
from runner.model.connection import Reader
from runner.model.findings import Finding, notice
from runner.model.models import UNNAMED
from runner.model.project import DataTest, Table
from runner.model.rows import FailingRows

if TYPE_CHECKING:
    from runner.privacy.personal_data import PersonalData


def mark_personal(
    test: DataTest, handle: ResultHandle, names: Mapping[str, str], extra_sql: bool
) -> tuple[DataTest, ResultHandle, tuple[Finding, ...]]:
    """The test and handle to use from now on, with complete `pii_columns` on the test and its tables; and notices.

    `names` are the columns that dbt returned, each with the name that it goes by. `extra_sql` is whether queries of
    our own may follow, which can fetch any column of the test's tables.
    """
    if not test.pii_columns:
        return test, handle, ()
    models, query, reader = handle.models, handle.query, handle.reader
    in_rows = _personal_data(test, handle).in_rows(test, query, names) | _from_jinja(test, handle, names)
    if models is None:
        return replace(test, pii_columns=test.pii_columns | in_rows | {names[name] for name in in_rows}), handle, ()
    in_tables: dict[str, frozenset[str]] = {}
    for relation, table in {**models.tables_read(test.unique_id), **query.tables}.items():
        if table.pii_columns and relation in query.sql:
            found = models.personal_data.named_in_sql(table)
            try:
                if found is None and extra_sql:
                    found = models.personal_data.in_table(table, _columns_of(relation, table, models, reader))
            except WarehouseError as error:
                reader = _Refusing(f"the columns of {table.name}, which has personal data, are not known: {error}")
            in_tables[table.unique_id] = found or frozenset()

    def completed(table: Table) -> Table:
        return replace(table, pii_columns=table.pii_columns | in_tables.get(table.unique_id, frozenset()))

    # Another table's personal `id` must not mask this one's.
    keys = {name for table in test.tables for name in set(table.primary_key) - completed(table).pii_columns}
    readable = keys | {names[name] for name in names.keys() - in_rows}
    personal = {*in_rows, *(names[name] for name in in_rows), *(set[str]().union(*in_tables.values()) - readable)}
    notices = _not_followed(test, models) if in_rows - test.pii_columns else ()
    test = replace(test, pii_columns=test.pii_columns | personal, tables=tuple(map(completed, test.tables)))
    query = replace(query, tables={relation: completed(table) for relation, table in query.tables.items()})
    return test, replace(handle, query=query, reader=reader), notices


def has_personal_names(test: DataTest, handle: ResultHandle, columns: Collection[str]) -> bool:
    """Whether a `pivot` or Jinja may have named a column after a personal value, which no mask hides."""
    if not test.pii_columns:
        return False
    jinja = handle.models.jinja_of(test.unique_id).lower() if handle.models else ""
    # A warehouse's own name for a column without one, such as `count_star()`, is not in the SQL.
    if any(name in handle.query.sql.lower() and name not in jinja for name in _from_jinja(test, handle, columns)):
        return True
    written = {*re.findall(r"\w+", handle.query.sql.lower()), *(name for each in test.tables for name in each.columns)}
    behind = handle.models.to_follow([test.unique_id]) if handle.models else ()
    data, others = _personal_data(test, handle), set(columns) - written - test.pii_columns
    return data.in_column_names(test, handle.query, behind) and bool(data.in_rows(test, handle.query, others))


def selects_personal(test: DataTest, handle: ResultHandle, sql: str, columns: Collection[str]) -> bool:
    """Whether any of these columns of a select of ours, on the test's tables, may be personal."""
    query = replace(handle.query, sql=sql)
    return bool(test.pii_columns and _personal_data(test, handle).in_rows(test, query, columns))


def has_personal_count(test: DataTest, handle: ResultHandle) -> bool:
    """Whether dbt's count of failures is made of personal values, as with `fail_calc: max(salary)`."""
    calculation = test.thresholds.fail_calc
    if test.thresholds.counts_rows:
        return False
    is_listed = not set(test.meta.pii_columns).isdisjoint(re.findall(r"\w+", calculation.lower()))
    sql = f"select {calculation} as rdt_count from (\n{handle.query.sql}\n) t"
    return is_listed or selects_personal(test, handle, sql, ["rdt_count"])


def has_personal_dates(test: DataTest, handle: ResultHandle) -> bool:
    """Whether Jinja may have read a personal date, such as `max(born)`, and written it into the SQL."""
    models = handle.models
    if not (test.pii_columns and models and models.sends_statements(test.unique_id)):
        return False
    jinja = f"{models.jinja_of(test.unique_id)} {handle.variables}".lower()
    marked = (table for table in models.tables_read(test.unique_id).values() if table.pii_columns)
    personal = [_personal_data(test, handle).named_in_sql(table) for table in marked]
    # A `*` reads columns without naming them. That of `count(*)` reads none.
    if None in personal or re.search(r"(select|distinct|[.,])\s*\*", jinja):
        return True
    return any(name in jinja for names in (test.pii_columns - {UNNAMED}, *personal) for name in names or ())


def sql_to_store(test: DataTest, handle: ResultHandle) -> str:
    """Jinja such as `get_column_values` writes the values that it reads into the SQL."""
    if test.pii_columns and handle.models and handle.models.sends_statements(test.unique_id):
        return "-- Not stored: the test's Jinja queries the warehouse, and may have written personal values into it."
    return handle.query.sql


def _from_jinja(test: DataTest, handle: ResultHandle, columns: Collection[str]) -> frozenset[str]:
    """The columns that may hold a value which the test's Jinja read from the warehouse and wrote into a select list."""
    models = handle.models
    if not (models and models.sends_statements(test.unique_id)):
        return frozenset()
    from runner.sql.lineage import selected_literals  # sqlglot is slow to import

    written = f"{models.jinja_of(test.unique_id)} {handle.variables}"
    if all(literal in written for literal in selected_literals(handle.query)):
        return frozenset()
    return _personal_data(test, handle).computed(test, handle.query, columns)


def _personal_data(test: DataTest, handle: ResultHandle) -> PersonalData:
    from runner.privacy.personal_data import PersonalData, TablesOnly  # sqlglot is slow to import

    if handle.models is None:
        return PersonalData(TablesOnly(handle.query.tables))
    handle.models.compile_for([test.unique_id])
    return handle.models.personal_data


def _columns_of(relation: str, table: Table, models: CompiledModels, reader: Reader) -> list[str]:
    if relation.startswith("__dbt__cte__"):
        queries = models.queries(table.unique_id)
        if isinstance(queries, str):
            raise WarehouseError(queries)
        relation = f"(\n{queries[0].sql}\n) t"
    return reader.read(f"select * from {relation} where 1 = 0").values.columns


def _not_followed(test: DataTest, models: CompiledModels) -> tuple[Finding, ...]:
    causes = models.personal_data.lineage.not_followed
    return tuple(
        notice(
            "model_not_followed",
            f"Personal data goes into {models.tables[key].name}, and can't be followed through it: {causes[key]}. "
            "Its columns are masked. Give `meta: {pii: false}` to those that are not personal.",
            models.tables[key].path,
        )
        for key in sorted(models.to_follow([test.unique_id]))
        if key in causes and any(t.pii_columns for t in models.tables_read(key).values() if t.unique_id != key)
    )


@dataclass(frozen=True)
class _Refusing:
    """A Reader for when any column that it fetched might be personal."""

    cause: str

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        raise WarehouseError(self.cause)
