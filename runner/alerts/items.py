"""One test or problem as it appears in a digest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from runner.model.enums import AlertKind
from runner.model.evaluation import Sample
from runner.model.exception_rule import ExceptionRule
from runner.model.result import RowCounts
from runner.model.trace import Trace


@dataclass(frozen=True)
class Item:
    """One entry of a digest. It holds only what a message may show."""

    concern_key: str
    kind: AlertKind
    name: str
    table: str = ""
    checks: str = ""
    verdict: str | None = None  # None for a problem
    counts: RowCounts | None = None
    untold: int | None = None  # new rows that this topic has not heard of, if it has heard of others
    since: datetime | None = None
    samples: Sequence[Sample] = ()
    details: tuple[str, ...] = ()
    expired: tuple[ExceptionRule, ...] = ()
    accept_as: str | None = None
    # In records, where one of dbt's rows is a value that many records have. `untold` is then in records too.
    records: RowCounts | None = None
    # Its rows are numbers out of bounds, and not bad records.
    is_measure: bool = False
    # A recovery whose rows are accepted or excepted, and not fixed.
    still_bad: bool = False
    # A recovery of a test that looks only at recent data, whose rows may just have become too old.
    out_of_sight: bool = False
    # The models that were not built because it fails.
    held_back: tuple[str, ...] = ()
    # The rest is known only once every test is judged.
    unique_id: str = ""
    trace: Trace = field(default_factory=Trace)
    noun: str = "rows"  # what its records are, such as "orders"

    @property
    def bad_rows(self) -> RowCounts | None:
        """The counts that people are told, if they are of bad rows."""
        return None if self.is_measure else self.records or self.counts

    @property
    def news(self) -> int:
        """How many bad rows the topic now hears of for the first time."""
        if self.bad_rows is None:
            return 0
        return self.bad_rows.new if self.untold is None else self.untold
