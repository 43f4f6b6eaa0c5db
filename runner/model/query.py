"""A compiled test, and the means to ask the warehouse more about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from runner.model.rows import FailingRows
from runner.model.table import Table


@dataclass(frozen=True)
class Query:
    """A test's compiled SQL."""

    sql: str
    adapter: str  # dbt's name for the warehouse, such as `postgres`
    # Every model, source and seed that it reads, by the relation's name as dbt wrote it into the SQL.
    tables: Mapping[str, Table] = field(default_factory=dict)


class Reader(Protocol):
    """Runs a select of ours as the test's own ran: same role, same `sql_header`. Good only while the test is judged."""

    def read(self, sql: str, most_rows: int | None = None) -> FailingRows:
        """Raises TooManyRows past `most_rows` or the run's limits, and WarehouseError for any other fault."""
