"""Writes one query that counts the rows of many tests.

select 0, count(case when a is null then 1 end), count(case when b < 0 then 1 end) from t where a is null or b < 0
union all select 1, count(*), 0 from (<any other test's SQL>) dbt_internal_test
"""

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


# Tests that are counted in one scan: several row filters with the same table and scope, or any one test.
Part = tuple[Member, ...]


@dataclass(frozen=True)
class Batch:
    """Its query gives a row for each part: the part's number, then a count for each of its tests."""

    parts: tuple[Part, ...]
    preamble: str = ""  # a statement that sets the warehouse up for the query

    @property
    def names(self) -> list[str]:
        return [member.name for part in self.parts for member in part]

    @property
    def sql(self) -> str:
        """No test's SQL is inside another's, so none can read another's columns."""
        width = max(map(len, self.parts))
        selects = [select for number, part in enumerate(self.parts) for select in _selects(number, part, width)]
        return self.preamble + "\nunion all\n".join(selects)

    def tests_with_rows(self, answer: Sequence[Sequence[Any]]) -> dict[str, int]:
        """Each with an upper bound on its rows. Raises LookupError or TypeError if a count is missing."""
        counts = {int(number): found for number, *found in answer}
        return {
            member.name: count
            for number, part in enumerate(self.parts)
            for at, member in enumerate(part)
            if (count := int(counts[number][at])) != 0
        }


def _selects(number: int, part: Part, width: int) -> list[str]:
    def select(label: int, counts: list[str], source: str) -> str:
        columns = (f"{count} as rdt_{at}_" for at, count in enumerate(counts + ["0"] * (width - len(counts))))
        # Odd names, since in some warehouses an alias hides a column of the same name.
        return f"select {label} as rdt_part_, {', '.join(columns)}\nfrom {source}"

    subqueries = [f"(\n{member.sql}\n) dbt_internal_test" for member in part]
    # The warehouse checks each test's own SQL without running it. One that selects a dropped column must still error.
    checks = [select(-1, ["count(*)"], f"{subquery} where 1 = 0") for subquery in subqueries]
    if duplicates := part[0].duplicates:
        scope = " and ".join(f"({each})" for each in duplicates.scope or ["true"])
        return [select(number, [_duplicate_count(duplicates.keys)], f"{duplicates.table}\nwhere {scope}"), *checks]
    if len(part) == 1:
        return [select(number, ["count(*)"], subqueries[0])]
    filters = [member.filter for member in part if member.filter]
    # The `or` keeps whatever indexes and pruning the tests have apart.
    where = " and ".join(f"({each})" for each in (*filters[0].scope, " or ".join(f"({f.condition})" for f in filters)))
    counts = [f"count(case when ({each.condition}) then 1 end)" for each in filters]
    return [select(number, counts, f"{filters[0].table}\nwhere {where}"), *checks]


def _duplicate_count(keys: Sequence[str]) -> str:
    """Postgres sorts numbers in a third of the time that it takes to group, so the keys' hashes are counted.

    Keys that `group by` finds equal have one hash. If others share one, the test is only run again for nothing.
    """
    hashed = "0"
    for key in keys:
        hashed = f"hash_array_extended(array[({key})], {hashed})"
    return f"count(*) - count(distinct {hashed})"
