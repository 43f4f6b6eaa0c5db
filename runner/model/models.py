"""What following a column through a project's models needs from dbt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from runner.model.connection import Query
from runner.model.project import Table

# Among the `pii_columns` of a table or test, it stands for personal columns whose names only the SQL can tell.
UNNAMED = "*"


@dataclass(frozen=True)
class Marks:
    """What a table itself says of personal data."""

    personal: frozenset[str] = frozenset()
    cleared: frozenset[str] = frozenset()  # these say `pii: false`
    whole: bool = False  # every column is personal, unless it is cleared


class Models(Protocol):
    """The project's tables and their SQL. Tables and tests are named by unique id."""

    @property
    def tables(self) -> Mapping[str, Table]: ...

    def marks(self, unique_id: str) -> Marks: ...

    def tables_read(self, unique_id: str) -> Mapping[str, Table]:
        """By their names in the SQL of a model or test. An ephemeral model has its CTE's name."""

    def queries(self, unique_id: str) -> Sequence[Query] | str:
        """Each select that fills the table, or why they can't be had. A source or seed has none."""
