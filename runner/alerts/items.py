"""One test or problem as it appears in a digest."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from runner.model.messages import AlertKind
from runner.model.result import RowCounts
from runner.model.waiver import Waiver

MOST_SAMPLES = 10


@dataclass(frozen=True)
class Item:
    concern_key: str
    kind: AlertKind
    name: str
    table: str = ""
    checks: str = ""
    verdict: str | None = None  # None for a problem
    counts: RowCounts | None = None
    untold: int | None = None  # new rows that this topic has not heard of, if it has heard of others
    since: datetime | None = None
    samples: list[dict[str, str | None]] = field(default_factory=list)
    details: tuple[str, ...] = ()
    expired: tuple[Waiver, ...] = ()
    accept_as: str | None = None
