"""A test's rows while we work out which columns to add to them, and the select that fetches those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from runner.errors import TooManyRows, WarehouseError
from runner.evidence.context import LookUp, QueryContext
from runner.model.connection import Reader
from runner.model.rows import MOST_RECORDS, FailingRows, Meaning, ValueKind
from runner.sql.blocks import Source, Term
from runner.sql.expression_info import info_of
from runner.sql.filters import leave_out
from runner.sql.outline import Outline
from runner.sql.rewrite import PREFIX, AtGroups
from runner.sql.row_filters import Predicate, all_of, none_of, one_of

# A look-up names at most so many values of a column in one select, and runs at most so many selects.
_MOST_VALUES, _MOST_SELECTS = 2_500, 8


class Disagreement(WarehouseError):
    """Our select gave other rows than dbt's did."""


class ExtraQuery:
    """The test's SQL while columns are being added to it. Without a reader, only dbt's own columns can be had."""

    def __init__(
        self,
        context: QueryContext,
        rows: FailingRows,
        asked: LookUp | None = None,
        watches: bool = True,
        beneath: Outline | None = None,
    ) -> None:
        """With `beneath`, the rows are read from that SQL, and are not one for each of dbt's."""
        self.context, self.asked, self.watches, self.is_beneath = context, asked, watches, beneath is not None
        self._is_idle = rows.values.is_empty() and asked is None  # so no SQL is run
        self.outline = beneath or Outline(context.test, context.query, rows.values.columns, None, context.as_format_2)
        own = list(self.outline.columns)
        self.rows = replace(rows, values=rows.values.select(own), kinds={name: rows.kinds[name] for name in own})
        grain = self.outline.grain
        # Past a `limit` or a set operation, an added column would change which rows there are.
        self.can_add = context.reader is not None and not grain.limited and not grain.set_operations
        self._additions: dict[str, str] = {}  # for each added column, its name in our SQL
        self._private: list[str] = []
        self._table_columns: dict[Source, list[str]] = {}

    def key_columns(self, terms: Sequence[Term], name: str, owner: str, at_groups: AtGroups) -> list[str]:
        """The columns that hold one thing, as each branch of a union has it. Empty if it can't be had."""
        shown = [self.outline.column_with(term, loosely=term.source is None) for term in terms]
        if all(shown):
            return list(dict.fromkeys(filter(None, shown)))
        return [self.add(terms, name, owner, at_groups)] if self.can_add else []

    def add(self, terms: Sequence[Term], name: str, owner: str, at_groups: AtGroups) -> str:
        """Adds a column, and returns its name: `name` if that is free, and else one that starts with `owner`."""
        carried = self.outline.rewrite.carry(*terms, at_groups=at_groups)
        found = next((name for name, each in self._additions.items() if each == carried), None)
        if found is None:
            self._additions[found := self.free_name(name, owner)] = carried
            self._private += [found] if self.is_private(*terms) else []
        return found

    def add_carried(self, carried: str, name: str) -> None:
        """Names a column that the rewrite already has."""
        self._additions[name] = carried

    def working_column(self, term: Term) -> str | None:
        """A column to work from, which `finish` drops again unless it is dbt's own."""
        shown = self.outline.column_with(term)
        return shown or (self.outline.rewrite.carry(term) if self.can_add else None)

    def has(self, name: str) -> bool:
        return name in self._additions or name in self.rows.kinds

    def free_name(self, name: str, owner: str) -> str:
        """The same in every run, as it depends on the SQL alone."""
        found, number = name, 1
        while self.has(found):
            found, number = f"{owner}_{name}{'' if number == 1 else f'_{number}'}".lower(), number + 1
        return found

    def is_private(self, *terms: Term) -> bool:
        """Whether a personal value can show in these terms."""
        return self._any_personal(info_of(*terms).revealed)

    def is_personal(self, name: str) -> bool:
        """Whether one of the rows' columns is."""
        return name in self._private or name in self.context.test.pii_columns

    def add_private(self, names: Iterable[str]) -> None:
        self._private += names

    def quotes_a_person(self, *terms: Term) -> bool:
        """Whether one of these terms can be one person's own value, as `max(salary)` is."""
        return self._any_personal(info_of(*terms).quoted)

    def _any_personal(self, columns: set[tuple[Source | None, str]]) -> bool:
        """A column whose table is not known is personal if that of any table is."""
        test, tables = self.context.test, self.context.query.tables.values()
        return any(
            name in table.pii_columns
            for source, name in columns
            for table in ([source.table] if source and source.table else tables)
        ) or any(name in test.pii_columns for _, name in columns)

    def columns_of(self, source: Source) -> list[str] | None:
        """A table's columns. None if the test has no rows, since then nothing is asked."""
        if self._is_idle or self.context.reader is None:
            return None
        if source not in self._table_columns:
            found = self.context.reader.read(self.outline.rewrite.sql_for_columns(source))
            self._table_columns[source] = found.values.columns
        return self._table_columns[source]

    def fetch(self) -> FailingRows:
        """One row for each of dbt's, with the columns that were asked for."""
        if self.asked:
            return self.read(MOST_RECORDS + 2 * self.asked.keys.height)
        if self.is_beneath:
            rows = self.read(MOST_RECORDS)
            if rows.values.is_empty() and not self._is_idle:
                raise Disagreement("it gave no rows where dbt had some")
            return rows
        if not (self.outline.rewrite.added or self.outline.rewrite.breaks_ties):
            return self.rows
        rows, expected = self.read(), self.rows.values.height
        if rows.values.height != expected:
            raise Disagreement(f"it gave {rows.values.height:,} rows where dbt had {expected:,}")
        return rows

    def read(self, most_rows: int | None = None, but_for: pl.DataFrame | None = None) -> FailingRows:
        """The rows of the SQL as it now stands. Those with the values in `but_for` may be left out."""
        own, reader = self.rows.values.columns, self.context.reader
        if self._is_idle or reader is None:
            carried = dict.fromkeys(self.outline.rewrite.added, ValueKind.TEXT)
            empty = pl.DataFrame(schema=dict.fromkeys([*own, *carried], pl.String))
            found = FailingRows(empty, {**self.rows.kinds, **carried})
        elif scanned := self._from_records():
            found = scanned
        else:
            parts = [self._select(reader, condition, most_rows) for condition in self._conditions(but_for)]
            unreadable = {name: why for part in parts for name, why in part.unreadable.items()}
            found = replace(parts[0], values=pl.concat(part.values for part in parts), unreadable=unreadable)
        theirs = [name for name in found.values.columns if not name.startswith(PREFIX)]
        if len(theirs) != len(own):
            raise Disagreement("it gave other columns than dbt had")
        names = dict(zip(theirs, own, strict=True))
        values = found.values.rename(names)
        kinds = {names.get(name, name): kind for name, kind in found.kinds.items()}
        unreadable = {names.get(name, name): why for name, why in found.unreadable.items()}
        types = {names.get(name, name): each for name, each in found.types.items()}
        added = self._additions
        types |= {name: types[carried] for name, carried in added.items() if carried in types}
        kinds |= {name: kinds[carried] for name, carried in added.items()}
        unreadable |= {name: unreadable[carried] for name, carried in added.items() if carried in unreadable}
        values = values.with_columns(values[carried].alias(name) for name, carried in added.items())
        return FailingRows(values, kinds, unreadable=unreadable, types=types)

    def _from_records(self) -> FailingRows | None:
        """What the select would give, if all that it adds are columns of the scanned records, or their count."""
        records, rewrite = self.context.records, self.outline.rewrite
        if records is None or self.asked or self.is_beneath or rewrite.breaks_ties:
            return None
        return records.rows({name: _record_column(name, terms) for name, terms in rewrite.terms.items()})

    def _conditions(self, but_for: pl.DataFrame | None) -> list[Predicate | None]:
        """One for each select to run. Those of a look-up let through all that it asks about, and maybe more."""
        if self.asked is None:
            columns = [self._in_sql(name) for name in but_for.columns] if but_for is not None else []
            if but_for is None or not all(columns):
                return [None]
            kinds = [self.rows.kinds[name] for name in but_for.columns]
            return [none_of(list(filter(None, columns)), kinds, but_for.rows())]
        lists = [
            (column, self.asked.kinds[keys.name], keys.unique().sort().to_list())
            for keys in self.asked.keys.iter_columns()
            if keys.n_unique() <= _MOST_VALUES * _MOST_SELECTS and (column := self._in_sql(keys.name))
        ]
        lists = sorted((each for each in lists if one_of(*each)), key=lambda each: len(each[2]))
        if not lists:
            return [None]
        column, kind, values = lists.pop()
        short = [each for each in lists if len(each[2]) <= _MOST_VALUES]
        chunks = [values[at : at + _MOST_VALUES] for at in range(0, len(values), _MOST_VALUES)] or [[]]
        return [all_of([one_of(column, kind, chunk), *(one_of(*each) for each in short)]) for chunk in chunks]

    def _in_sql(self, name: str) -> str | None:
        """A name by which our SQL can filter on a column. dbt's own names have lost their capitals."""
        if name in self._additions:
            return self._additions[name]
        column = self.outline.outer_column(name)
        return self.outline.rewrite.carry(column) if column else None

    def _select(self, reader: Reader, condition: Predicate | None, most_rows: int | None) -> FailingRows:
        """We know columns in lower case, so on a fault we look whether one was made with capitals in quotes."""
        rewrite = self.outline.rewrite

        def read() -> FailingRows:
            select = rewrite.select(condition)
            if self.asked:
                leave_out(select, self.asked.keep)
            return reader.read(rewrite.sql(select), most_rows)

        try:
            return read()
        except WarehouseError as error:
            sql = None if isinstance(error, TooManyRows) else rewrite.sql_for_spellings()
            if sql is None or not rewrite.respell(reader.read(sql).values.to_series().to_list()):
                raise
        return read()

    def finish(self, rows: FailingRows, meaning: Meaning) -> FailingRows:
        """Drops the working columns, and fills in what every shape says of its columns."""
        names = [name for name in rows.values.columns if not name.startswith(PREFIX)]
        unsteady = tuple(dict.fromkeys((*self.outline.unsteady, *meaning.unsteady)))
        meaning = replace(
            meaning,
            added=tuple(name for name in names if name not in self.rows.kinds),
            private=tuple(name for name in self._private if name in names),
            unsteady=unsteady,
        )
        unreadable = {name: why for name, why in rows.unreadable.items() if name in names}
        kinds = {name: rows.kinds[name] for name in names}
        return replace(rows, values=rows.values.select(names), kinds=kinds, meaning=meaning, unreadable=unreadable)


def _record_column(name: str, terms: Sequence[Term]) -> str | None:
    """The column of the first table that the terms are, or None for `count(*)`. Otherwise `name`, which none has."""
    root, *others = (root for term in terms for root in term.roots())
    if not others and root.node.key == "count" and root.node.this.key == "star":
        return None
    steps = (root.source, *root.block.ancestors)
    is_first = not any(step.join for step in steps if isinstance(step, Source))
    return root.node.name.lower() if root.source and root.source.is_table and is_first and not others else name
