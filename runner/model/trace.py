"""Where a failure began, what its new rows share, and who is affected.

These are stored in the history as JSON, so a field is never renamed.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

from runner.model.project import Exposure

Value = TypeVar("Value", "Trait", "Link", Exposure)


@dataclass(frozen=True)
class Trait:
    """A value, or a range of time, that most of a test's new rows have and few of the table's others do."""

    column: str
    value: str | None  # None for rows that have no value there
    matching: int
    examined: int
    rest_share: float  # from 0 to 1
    until: str | None = None  # the end of a range that starts at `value`
    # Whether the examined rows are only some of the new ones.
    sampled: bool = False
    # The value was taken out, for a reader who may not see it.
    withheld: bool = False


@dataclass(frozen=True)
class Link:
    """Another test that fails on the same records."""

    unique_id: str
    name: str
    table: str
    team: str = ""
    shared: int = 0  # how many records both fail on


@dataclass(frozen=True)
class Trace:
    """What is known of one test's new rows, beyond the rows themselves."""

    # How many different records they are. None if they name none.
    records: int | None = None
    # A test upstream, or on the same table, that fails on most of those records.
    cause: Link | None = None
    # The tests that are folded under this one.
    followers: tuple[Link, ...] = ()
    traits: tuple[Trait, ...] = ()
    exposures: tuple[Exposure, ...] = ()
    # Its place among the run's failures, upstream first.
    position: int | None = None

    @property
    def folded(self) -> bool:
        """Whether the cause fails on every one of this test's records, so that listing them again adds nothing."""
        return self.cause is not None and self.cause.shared == self.records

    def showing(self, columns: Collection[str]) -> Trace:
        """For a message, which may name any column but show the values of only these."""
        traits = [
            trait
            if trait.column in columns or trait.value is None
            else replace(trait, value="", until=trait.until and "", withheld=True)
            for trait in self.traits
        ]
        return replace(self, traits=tuple(traits))

    def to_dict(self) -> dict[str, Any]:
        """As `--json` has it."""
        shown = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return shown | {"folded": self.folded}

    def to_json(self) -> str:
        """As the history has it."""
        return json.dumps(self.to_dict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | None) -> Trace:
        """Empty for a run that stored none. Fields of a later version are passed over."""
        stored = json.loads(text or "{}")
        return cls(
            stored.get("records"),
            _built(Link, stored["cause"]) if stored.get("cause") else None,
            tuple(_built(Link, each) for each in stored.get("followers", ())),
            tuple(_built(Trait, each) for each in stored.get("traits", ())),
            tuple(_built(Exposure, each) for each in stored.get("exposures", ())),
            stored.get("position"),
        )


def _built(kind: type[Value], stored: Mapping[str, Any]) -> Value:
    return kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})
