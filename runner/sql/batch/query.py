"""One query that counts the rows of many tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.sql.batch.row_filter import Duplicates, RowFilter


@dataclass(frozen=True)
class Member:
    """A test that may go in a batch."""

    name: str
    sql: str
    filter: RowFilter | None = None
    duplicates: Duplicates | None = None  # only on Postgres


# Tests that are counted in one pass: several row filters with the same table and scope, or any one test.
Part = tuple[Member, ...]


@dataclass(frozen=True)
class Batch:
    """Its query gives a row for each part: the part's number, then a count for each of its tests."""

    parts: tuple[Part, ...]
    preamble: str = ""  # a statement that sets the warehouse up for the query

    @property
    def names(self) -> list[str]:
        """Those of its tests."""
        return [member.name for part in self.parts for member in part]

    @property
    def sql(self) -> str:
        """No test's SQL is inside another's, so none can read another's columns."""
        width = max(map(len, self.parts))
        selects = [select for number, part in enumerate(self.parts) for select in _selects(number, part, width)]
        return self.preamble + "\nunion all\n".join(selects)

    def tests_with_rows(self, answer: Sequence[Sequence[Any]]) -> dict[str, int]:
        """Each with the most that it can have. Raises LookupError or TypeError unless every test has its count."""
        counts = {int(number): found for number, *found in answer}
        return {
            member.name: count
            for number, part in enumerate(self.parts)
            for at, member in enumerate(part)
            if (count := int(counts[number][at])) != 0
        }


def _selects(number: int, part: Part, width: int) -> list[str]:
    def select(label: int, counts: list[str], source: str) -> str:
        columns = (f"{count} as rows_{at}" for at, count in enumerate(counts + ["0"] * (width - len(counts))))
        return f"select {label} as part_number, {', '.join(columns)}\nfrom {source}"

    subqueries = [f"(\n{member.sql}\n) dbt_internal_test" for member in part]
    # The warehouse checks each test's own SQL without running it. One that selects a dropped column must still error.
    checks = [select(-1, ["count(*)"], f"{subquery} where 1 = 0") for subquery in subqueries]
    if duplicates := part[0].duplicates:
        scope = " and ".join(f"({each})" for each in duplicates.scope or ["true"])
        return [select(number, [_copies(duplicates.keys)], f"{duplicates.table}\nwhere {scope}"), *checks]
    if len(part) == 1:
        return [select(number, ["count(*)"], subqueries[0])]
    filters = [member.filter for member in part if member.filter]
    # The `or` keeps whatever indexes and pruning the tests have apart.
    where = " and ".join(f"({each})" for each in (*filters[0].scope, " or ".join(f"({f.condition})" for f in filters)))
    counts = [f"count(case when ({each.condition}) then 1 end)" for each in filters]
    return [select(number, counts, f"{filters[0].table}\nwhere {where}"), *checks]


def _copies(keys: Sequence[str]) -> str:
    """Postgres sorts numbers in a third of the time that it takes to group, so the keys' hashes are counted.

    Keys that `group by` finds equal have one hash. If others share one, the test is only run again for nothing.
    """
    hashed = "0"
    for key in keys:
        hashed = f"hash_array_extended(array[({key})], {hashed})"
    return f"count(*) - count(distinct {hashed})"
