"""Reads a table or a select on any dialect, within the limits. A column that can't be read costs only itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from runner.errors import TooManyRows, UnusableColumns, WarehouseError
from runner.identity.canonical_text import spell
from runner.model.connection import Connection, SelectRunner
from runner.model.frames import nulls
from runner.model.rows import FailingRows, ValueKind
from runner.warehouse.chunks import size_of
from runner.warehouse.dialects.base import LOSSY, BaseDialect
from runner.warehouse.faults import NoExactText, driver_faults
from runner.warehouse.selection import FromClause, Limits, SelectList

# Faults that no column is to blame for. Looking for one would only repeat a slow or costly query.
_NOT_A_COLUMN = re.compile(r"(?i)time.?out|timed out|cancel|interrupt|exceed(ed|s) .*(limit|quota|memory)|no space")
_ANY_SIZE = (ValueKind.TEXT, ValueKind.JSON, ValueKind.TIMESTAMP_ARRAY)
_USUAL_BYTES = 8  # of a number or a date, which would be slow to write out only to measure it


@dataclass(frozen=True)
class _Column:
    name: str
    type_name: str
    kind: ValueKind
    quoted: str
    text: str = ""


def read_rows(connection: Connection, dialect: BaseDialect, source: FromClause, limits: Limits) -> FailingRows:
    """Raises TooManyRows past the limits, and WarehouseError if the rows can't be read at all."""
    return _Reader.on(connection, dialect, source, limits).read()


def download_rows(
    connection: Connection, dialect: BaseDialect, source: FromClause, limits: Limits
) -> tuple[int, Callable[[], FailingRows]]:
    """The number of rows, and a way to load them. A column that the warehouse refuses raises WarehouseError too."""
    reader = _Reader.on(connection, dialect, source, limits)
    with driver_faults():
        count, chunks = dialect.download(connection, reader.selection(reader.readable()[0]), limits)
    return count, replace(reader, downloaded=chunks).read


def read_rows_without_driver(
    query_runner: SelectRunner, dialect: BaseDialect, source: FromClause, limits: Limits
) -> FailingRows:
    """As `read_rows`. Nothing is measured first, since each statement costs a start of dbt."""

    def fetch(selection: SelectList, limits: Limits) -> Iterator[pl.DataFrame]:
        sql = dialect.limited(dialect.sql_without_driver(selection), limits.max_rows)
        frame = query_runner.select(sql, source.header, selection.schema)
        limits.check(frame.height, size_of(frame))
        yield frame

    described = [(name, dialect.plain_type(each)) for name, each in query_runner.describe(source.sql, source.header)]
    return _Reader(dialect.on(query_runner), source, limits, described, query_runner.quote, fetch).read()


@dataclass(frozen=True)
class _Reader:
    dialect: BaseDialect
    source: FromClause
    limits: Limits
    described: Sequence[tuple[str, str]]  # the source's columns: their names and types
    quote: Callable[[str], str]
    fetch: Callable[[SelectList, Limits], Iterator[pl.DataFrame]]
    measures_first: bool = False
    downloaded: Iterator[pl.DataFrame] | None = None  # the readable columns, if they are fetched already

    @classmethod
    def on(cls, connection: Connection, dialect: BaseDialect, source: FromClause, limits: Limits) -> _Reader:
        with driver_faults():
            dialect.run_header(connection, source)
            described = dialect.columns(connection, source)
        fetch = partial(dialect.fetch, connection)
        return cls(dialect, source, limits, described, connection.quote, fetch, dialect.measures_first)

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(f"c{n}" for n in range(len(self.described))) if self.dialect.columns_by_position else ()

    @cached_property
    def columns(self) -> list[_Column]:
        names = column_names([name for name, _ in self.described])
        quoted = self.aliases or [self.quote(name) for name, _ in self.described]
        return [
            _Column(name, type_name, self.dialect.kind_of(type_name), reference)
            for name, (_, type_name), reference in zip(names, self.described, quoted, strict=True)
        ]

    def readable(self) -> tuple[list[_Column], dict[str, str]]:
        """The columns that have an exact text, with its SQL; and why each of the others has none."""
        readable, unreadable = [], {}
        for column in self.columns:
            try:
                readable.append(replace(column, text=self.dialect.as_text(column.quoted, column.type_name)))
            except NoExactText as why:
                unreadable[column.name] = str(why)
        return readable, unreadable

    def selection(self, columns: Sequence[_Column]) -> SelectList:
        dtypes = tuple(self.dialect.dtype_of(column.type_name) for column in columns)
        return SelectList(self.source, tuple(column.text for column in columns), dtypes, self.aliases)

    def read(self) -> FailingRows:
        columns, (readable, unreadable) = self.columns, self.readable()
        try:
            values = self._values(readable)
        except WarehouseError as error:
            if not self._may_be_a_column(error) or self._fault_of([]) or not (faulty := self._faulty(readable)):
                raise
            unreadable |= faulty
            values = self._values([column for column in readable if column.name not in faulty])
        for column in readable:
            if LOSSY in column.text and column.name not in unreadable and (values[column.name] == LOSSY).any():
                unreadable[column.name] = str(NoExactText(column.type_name))
        kinds = {column.name: column.kind for column in columns}
        types = {column.name: column.type_name.lower() for column in columns}
        every = [nulls(values.height, pl.String, name) if name in unreadable else values[name] for name in kinds]
        return FailingRows(pl.DataFrame(every), kinds, unreadable=unreadable, types=types)

    def _values(self, columns: Sequence[_Column]) -> pl.DataFrame:
        if self.measures_first:
            self._measure(columns)
        # With no column to read, the rows must still be counted.
        columns = columns or [_Column("*rows", "", ValueKind.TEXT, "", "'1'")]
        with driver_faults():
            fetched = self.downloaded or self.fetch(self.selection(columns), self.limits)
            # Not a for loop, whose variable would keep each frame alive while its columns are rewritten.
            chunks = map(partial(self._texts, columns), fetched)
            values = failing_rows(chunks, {column.name: column.kind for column in columns}).values
        self.limits.check(values.height)
        return values

    def _texts(self, columns: Sequence[_Column], chunk: pl.DataFrame) -> list[pl.Series]:
        return [self.dialect.finished(texts, c.type_name) for c, texts in zip(columns, chunk, strict=True)]

    def _measure(self, columns: Sequence[_Column]) -> None:
        sizes = [
            f"sum({self.dialect.length_of(c.text)})" if c.kind in _ANY_SIZE else f"count({c.quoted})" for c in columns
        ]
        rows, *found = (int(each or 0) for each in self._aggregates(sizes))
        size = sum(n * (1 if c.kind in _ANY_SIZE else _USUAL_BYTES) for c, n in zip(columns, found, strict=True))
        self.limits.check(rows, size + rows * len(columns))

    def _aggregates(self, aggregates: Sequence[str]) -> tuple[str | None, ...]:
        """The count of rows, then these."""
        texts = tuple(self.dialect.cast(each) for each in ("count(*)", *aggregates))
        selection = SelectList(self.source, texts, (pl.String,) * len(texts), self.aliases)
        with driver_faults():
            return pl.concat(self.fetch(selection, Limits(1, 1 << 20))).row(0)

    def _faulty(self, columns: Sequence[_Column]) -> dict[str, str]:
        """The columns that the warehouse refuses to turn into text, each with its cause, found by bisection."""
        if not columns or (fault := self._fault_of(columns)) is None:
            return {}
        if len(columns) == 1:
            return {columns[0].name: f"the warehouse refused it: {fault}"}
        half = len(columns) // 2
        return self._faulty(columns[:half]) | self._faulty(columns[half:])

    def _fault_of(self, columns: Sequence[_Column]) -> WarehouseError | None:
        texts = [
            c.text if self.dialect.dtype_of(c.type_name) is pl.String else self.dialect.cast(c.text) for c in columns
        ]
        try:
            self._aggregates([f"max({self.dialect.length_of(text)})" for text in texts])
        except WarehouseError as error:
            if not self._may_be_a_column(error):
                raise
            return error
        return None

    def _may_be_a_column(self, error: WarehouseError) -> bool:
        return not (isinstance(error, TooManyRows) or self.dialect.is_lost(error) or _NOT_A_COLUMN.search(str(error)))


def column_names(names: Sequence[str]) -> list[str]:
    """The names in lower case. Raises UnusableColumns if a frame could not have them."""
    lower = [name.lower() for name in names]
    for name in lower:
        # Polars reads `*` and `^…$` as patterns.
        if lower.count(name) > 1 or re.fullmatch(r"\*|\^.*\$|", name):
            raise UnusableColumns(f"its column '{name}' can't be told from the others. Rename it.")
    if not lower:
        raise UnusableColumns("its rows have no columns. Select at least one.")
    return lower


def failing_rows(chunks: Iterable[list[pl.Series]], kinds: Mapping[str, ValueKind]) -> FailingRows:
    """Each chunk has a column for each of `kinds`. It is emptied, so that no column is held twice."""
    # One chunk for each chunk: columns that are cut in different places would all be copied at their next use.
    frames = [
        pl.DataFrame([spell(texts.pop(0).cast(pl.String).alias(name), kind).rechunk() for name, kind in kinds.items()])
        for texts in chunks
    ]
    return FailingRows(pl.concat(frames) if frames else pl.DataFrame(schema=dict.fromkeys(kinds, pl.String)), kinds)
