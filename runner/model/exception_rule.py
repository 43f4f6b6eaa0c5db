"""One valid row of an exceptions file."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from runner.model.project import DataTest


@dataclass(frozen=True)
class ExceptionRule:
    """A valid row of an exceptions file, tied to its test."""

    file: str
    line: int
    test: DataTest
    reason: str = ""
    owner: str = ""
    ticket: str = ""
    expires_on: date | None = None
    entity_column: str | None = None
    entity_keys: tuple[str, ...] = ()
    keys_from: str | None = None
    day_from: date | None = None
    day_to: date | None = None

    @property
    def has_days(self) -> bool:
        return self.day_from is not None or self.day_to is not None

    @property
    def wholesale(self) -> bool:
        return self.entity_column is None and not self.has_days

    @property
    def exception_kind(self) -> str:
        return "structural" if self.expires_on is None else "temporary"

    def expired(self, as_of: date) -> bool:
        return self.expires_on is not None and self.expires_on < as_of
