"""What a batch found out about one test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

# Not what was read or billed, which would be counted once for each test of the batch.
_SHARED_FIELDS = ("_message", "code", "query_id", "job_id", "location", "project_id")


@dataclass(frozen=True)
class Proof:
    """Only "no rows" settles a test. Any other is run again, for its rows and its status."""

    most_rows: int  # it may have fewer, as when it groups the rows that were counted
    seconds: float  # the test's share of the batch's time
    batch_response: Mapping[str, object]

    @property
    def adapter_response(self) -> dict[str, object]:
        """What dbt's artifacts say that the warehouse answered."""
        return {name: value for name, value in self.batch_response.items() if name in _SHARED_FIELDS}
