"""What to read from a warehouse, and how much of it at most."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from runner.errors import TooManyRows
from runner.model.project import TableName


@dataclass(frozen=True)
class FromClause:
    """A stored table, or a select in brackets, as it would follow `from`."""

    sql: str
    table: TableName | None = None
    header: str = ""  # the test's `sql_header`


@dataclass(frozen=True)
class SelectList:
    """Expressions over a source. Each is text, or a float for the driver to bring whole."""

    source: FromClause
    expressions: tuple[str, ...]
    dtypes: tuple[type[pl.DataType], ...]
    # What the expressions call the source's columns, where that is not their own names.
    aliases: tuple[str, ...] = ()

    @property
    def sql(self) -> str:
        selected = ", ".join(f"{each} as {name}" for each, name in zip(self.expressions, self.schema, strict=True))
        aliases = f" ({', '.join(self.aliases)})" if self.aliases else ""
        # BigQuery would take a column that is named like the source for the whole row.
        return f"select {selected} from {self.source.sql} run_data_tests_source{aliases}"

    @property
    def schema(self) -> dict[str, type[pl.DataType]]:
        # Not a name that the source may have, since some warehouses would take the alias for it.
        return {f"text_{number}_": dtype for number, dtype in enumerate(self.dtypes)}


@dataclass(frozen=True)
class Limits:
    """`max_bytes` is the size of the values as text, with a byte between each two, as in a CSV file."""

    max_rows: int
    max_bytes: int

    def at_most(self, rows: int | None) -> Limits:
        """The same limits, with fewer rows if that is asked for."""
        return self if rows is None else Limits(min(rows, self.max_rows), self.max_bytes)

    def check(self, rows: int = 0, size: int = 0) -> None:
        """Raises TooManyRows if either is past its limit."""
        if rows > self.max_rows:
            raise TooManyRows(f"it has more than {self.max_rows:,} rows. Narrow it, or raise max_rows.")
        if size > self.max_bytes:
            step = "Narrow it, select fewer columns, or raise max_bytes."
            raise TooManyRows(f"its rows take more than {self.max_bytes:,} bytes. {step}")
