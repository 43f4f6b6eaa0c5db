"""Which columns hold personal data: those that are marked, and those that a marked column's values flow into.

    raw.customers.phone is marked      stg_customers: select id, phone as contact from raw.customers
    ->  stg_customers.contact is personal, and stg_customers.id is not

It imports sqlglot, so import it only for a test that has rows and a mark upstream.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from runner.model.connection import Query
from runner.model.models import UNNAMED, Marks, Models
from runner.model.project import DataTest, Table
from runner.model.rows import WEIGHT
from runner.sql.lineage import ANY, Origin, Star, pivoted_on, trace_columns
from runner.sql.model_lineage import ModelLineage, in_project

# No column has this name. If it is personal, then so is any column whose name we don't know.
_UNKNOWN_NAME = "?"


class PersonalData:
    """Lasts for one run, and may be called from many threads."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self.lineage = ModelLineage(models)
        self._clean: set[Origin] = set()

    def in_rows(self, test: DataTest, query: Query, columns: Collection[str]) -> frozenset[str]:
        """Which of the columns that dbt returned hold personal values, or can't be shown not to."""
        query = self._with_all_tables(test, query)
        tables, traced = query.tables, trace_columns(query)
        if traced is None:
            return frozenset(columns) - {WEIGHT}
        # `not_null` selects one column when it counts, and all of its table's when it stores.
        selects_all = (test.generic or "").removeprefix("dbt.") == "not_null"
        if selects_all and not all(map(traced.may_have, columns)):
            traced.extend(Star(Origin(relation, ANY)) for relation in tables)

        def is_personal(name: str) -> bool:
            sources, origin = traced.sources(name), traced.origin(name)
            return (
                name in test.pii_columns
                or not traced.may_have(name)
                or any(source.column in (ANY, listed) for source in sources for listed in test.meta.pii_columns)
                or self._any_personal(in_project(sources, tables))
                or any(map(self._is_left_over, in_project([origin] if origin else [], tables)))
            )

        return frozenset(filter(is_personal, columns))

    def computed(self, test: DataTest, query: Query, columns: Collection[str]) -> frozenset[str]:
        """Those of these columns that are not plain copies of a table's."""
        traced = trace_columns(self._with_all_tables(test, query))
        return frozenset(name for name in columns if not (traced and traced.origin(name))) - {WEIGHT}

    def in_column_names(self, test: DataTest, query: Query, models: Iterable[str]) -> bool:
        """Whether the test, or one of these models behind it, names columns after personal values."""
        queries = [self._with_all_tables(test, query)]
        queries += [each for found in map(self._models.queries, models) if not isinstance(found, str) for each in found]
        return any(self._any_personal(in_project(pivoted_on(each), each.tables)) for each in queries)

    def in_table(self, table: Table, columns: Iterable[str]) -> frozenset[str]:
        """Which of these columns, which the table is known to have, are personal."""
        found = [Origin(table.unique_id, name) for name in columns]
        return frozenset(each.column for each in found if self._any_personal([each]) or self._is_left_over(each))

    def named_in_sql(self, table: Table) -> frozenset[str] | None:
        """All of the table's personal columns. None if it may have some whose names are in no SQL or YAML."""
        if self._any_personal([Origin(table.unique_id, _UNKNOWN_NAME)]):
            return None
        whole_rows = self.lineage.ancestors([Origin(table.unique_id, ANY)], self._to_follow)
        names = {column.column for column in whole_rows} - {ANY}
        return frozenset(name for name in names if self._any_personal([Origin(table.unique_id, name)]))

    def _with_all_tables(self, test: DataTest, query: Query) -> Query:
        """With the ephemeral models that the test reads, too."""
        return replace(query, tables={**query.tables, **self._models.tables_read(test.unique_id)})

    def _any_personal(self, columns: Iterable[Origin]) -> bool:
        seen = []
        for column in self.lineage.ancestors(columns, self._unless_clean):
            if self._is_marked(column):
                return True
            seen.append(column)
        self._clean.update(seen)
        return False

    def _is_marked(self, column: Origin) -> bool:
        marks = self._models.marks(column.relation)
        if column.column == ANY:
            return marks.whole or not marks.personal <= column.but
        if column.column in self._models.tables[column.relation].pii_columns:
            return True
        if marks.whole or column.column in marks.cleared:
            return column.column not in marks.cleared
        # `select tel as phone, tel as contact`, in a model that marks `phone` while its source has no mark.
        for select in self.lineage.selects(column.relation) if marks.personal else ():
            names = {ANY, *marks.personal, *(each.column for each in map(select.origin, marks.personal) if each)}
            if any(source.column in names for source in select.sources(column.column)):
                return True
        return False

    def _unless_clean(self, column: Origin) -> Origin | None:
        return None if column in self._clean else self._to_follow(column)

    def _to_follow(self, column: Origin) -> Origin | None:
        """The column to follow upstream. None where no mark is upstream, so that such models are never compiled."""
        marks, table = self._models.marks(column.relation), self._models.tables[column.relation]
        if not table.pii_columns or marks.whole or column.column in marks.cleared:
            return None
        return replace(column, but=column.but | marks.cleared) if column.column == ANY else column

    def _is_left_over(self, column: Origin) -> bool:
        """Whether a table has a column that its SQL no longer makes, so that nothing says what it holds."""
        seen = set()
        while column not in seen and self._to_follow(column) and self.lineage.selects(column.relation):
            seen.add(column)
            selects = [each for each in self.lineage.selects(column.relation) if each.may_have(column.column)]
            if not selects:
                return True
            naming = [each for each in selects if column.column in each.named]
            if origin := (naming or selects)[0].origin(column.column):
                (column,) = in_project([origin], self._models.tables_read(column.relation))
        return False


class TablesOnly:
    """Models for a caller without dbt: each table's `pii_columns` are its marks, and nothing is upstream of it."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self.tables = {table.unique_id or table.name: table for table in tables.values()}

    def marks(self, unique_id: str) -> Marks:
        names = self.tables[unique_id].pii_columns
        return Marks(names, whole=UNNAMED in names)

    def tables_read(self, unique_id: str) -> Mapping[str, Table]:
        return {}

    def queries(self, unique_id: str) -> Sequence[Query]:
        return ()
