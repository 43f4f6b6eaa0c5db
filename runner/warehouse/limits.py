"""How much of a test's rows a run will hold."""

from __future__ import annotations

from dataclasses import dataclass

from runner.errors import TooManyRows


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
