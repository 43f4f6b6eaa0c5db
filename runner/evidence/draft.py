"""A test's rows while we work out which columns to add to them, and the select that fetches those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.errors import TooManyRows, WarehouseError
from runner.evidence.inquiry import Inquiry
from runner.model.connection import Reader
from runner.model.rows import FailingRows, Meaning, ValueKind
from runner.model.stored_names import short_hash
from runner.sql.blocks import Source, Term
from runner.sql.expression_info import info_of
from runner.sql.outline import Outline
from runner.sql.rewrite import PREFIX, AtGroups

_HASH_LENGTH = 24


class Disagreement(WarehouseError):
    """Our select gave other rows than dbt's did."""


@dataclass(frozen=True)
class _Addition:
    carried: tuple[str, ...]  # one for each branch of a union; at most one has a value in any row
    private: bool = False
    hashed: bool = False


class Draft:
    """The test's SQL while columns are being added to it. Without a reader, only dbt's own columns can be had."""

    def __init__(self, inquiry: Inquiry, rows: FailingRows) -> None:
        self.inquiry, self.rows = inquiry, rows
        self.outline = Outline(inquiry.test, inquiry.query, rows.values.columns)
        grain = self.outline.grain
        # Past a `limit` or a set operation, an added column would change which rows there are.
        self.can_add = inquiry.reader is not None and not grain.limited and not grain.set_operations
        self._additions: dict[str, _Addition] = {}
        self._table_columns: dict[Source, list[str]] = {}

    def key_columns(self, terms: Sequence[Term], name: str, owner: str, at_groups: AtGroups) -> list[str]:
        """The columns that hold one thing, as each branch of a union has it. Empty if it can't be had."""
        shown = [self.outline.column_with(term, loosely=term.source is None) for term in terms]
        if all(shown):
            return list(dict.fromkeys(filter(None, shown)))
        return [self.add(terms, name, owner, at_groups, in_key=True)] if self.can_add else []

    def add(self, terms: Sequence[Term], name: str, owner: str, at_groups: AtGroups, in_key: bool) -> str:
        """Adds a column, and returns its name: `name` if that is free, and else one that starts with `owner`."""
        carried = tuple(self.outline.rewrite.carry(term, at_groups) for term in terms)
        found = next((name for name, addition in self._additions.items() if addition.carried == carried), None)
        if found is None:
            found, private = self.free_name(name, owner), self.is_private(*terms)
            self._additions[found] = _Addition(carried, private, hashed=private and in_key)
        return found

    def add_carried(self, carried: str, name: str) -> None:
        """Names a column that the rewrite already has."""
        self._additions[name] = _Addition((carried,))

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

    def quotes_a_person(self, *terms: Term) -> bool:
        """Whether one of these terms can be one person's own value, as `max(salary)` is."""
        return self._any_personal(info_of(*terms).quoted)

    def _any_personal(self, columns: set[tuple[Source | None, str]]) -> bool:
        return any(
            name in self.inquiry.test.pii_columns or bool(source and source.table and name in source.table.pii_columns)
            for source, name in columns
        )

    def columns_of(self, source: Source) -> list[str] | None:
        """A table's columns. None if the test has no rows, since then nothing is asked."""
        if self.rows.values.is_empty() or self.inquiry.reader is None:
            return None
        if source not in self._table_columns:
            found = self.inquiry.reader.read(self.outline.rewrite.sql_for_columns(source))
            self._table_columns[source] = found.values.columns
        return self._table_columns[source]

    def fetch(self) -> FailingRows:
        """One row for each of dbt's, with the columns that were asked for."""
        if not self.outline.rewrite.added:
            return self.rows
        rows, expected = self.read(), self.rows.values.height
        if rows.values.height != expected:
            raise Disagreement(f"it gave {rows.values.height:,} rows where dbt had {expected:,}")
        return rows

    def read(self, most_rows: int | None = None) -> FailingRows:
        """The rows of the SQL as it now stands."""
        own = self.rows.values.columns
        if self.rows.values.is_empty() or self.inquiry.reader is None:
            carried = dict.fromkeys(self.outline.rewrite.added, ValueKind.TEXT)
            empty = pl.DataFrame(schema=dict.fromkeys([*own, *carried], pl.String))
            found = FailingRows(empty, {**self.rows.kinds, **carried})
        else:
            found = self._select(self.inquiry.reader, most_rows)
        theirs = [name for name in found.values.columns if not name.startswith(PREFIX)]
        if len(theirs) != len(own):
            raise Disagreement("it gave other columns than dbt had")
        names = dict(zip(theirs, own, strict=True))
        values = found.values.rename(names)
        kinds = {names.get(name, name): kind for name, kind in found.kinds.items()}
        unreadable = {names.get(name, name): why for name, why in found.unreadable.items()}
        for name, addition in self._additions.items():
            column = values.select(pl.coalesce(addition.carried).alias(name)).to_series()
            values = values.with_columns(_hashed(column) if addition.hashed else column)
            kinds[name] = ValueKind.TEXT if addition.hashed else kinds[addition.carried[0]]
            for why in filter(None, map(unreadable.get, addition.carried)):
                unreadable[name] = why
        return FailingRows(values, kinds, unreadable=unreadable)

    def _select(self, reader: Reader, most_rows: int | None) -> FailingRows:
        """We know columns in lower case, so on a fault we look whether one was made with capitals in quotes."""
        rewrite = self.outline.rewrite
        try:
            return reader.read(rewrite.sql(), most_rows)
        except WarehouseError as error:
            sql = None if isinstance(error, TooManyRows) else rewrite.sql_for_spellings()
            if sql is None or not rewrite.respell(reader.read(sql).values.to_series().to_list()):
                raise
        return reader.read(rewrite.sql(), most_rows)

    def finish(self, rows: FailingRows, meaning: Meaning) -> FailingRows:
        """Drops the working columns, and fills in what every shape says of its columns."""
        names = [name for name in rows.values.columns if not name.startswith(PREFIX)]
        unsteady = tuple(dict.fromkeys((*self.outline.unsteady, *meaning.unsteady)))
        meaning = replace(
            meaning,
            added=tuple(name for name in names if name not in self.rows.kinds),
            private=tuple(name for name, addition in self._additions.items() if addition.private and name in names),
            unsteady=unsteady,
        )
        unreadable = {name: why for name, why in rows.unreadable.items() if name in names}
        kinds = {name: rows.kinds[name] for name in names}
        return replace(rows, values=rows.values.select(names), kinds=kinds, meaning=meaning, unreadable=unreadable)


def _hashed(values: pl.Series) -> pl.Series:
    """Polars' own hash changes between its versions, so it can't be stored."""
    distinct = values.drop_nulls().unique().to_list()
    return values.replace(distinct, [short_hash(value, _HASH_LENGTH) for value in distinct]) if distinct else values
