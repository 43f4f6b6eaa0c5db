"""One of the config's `groupings`: a column that says whose a failing row is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.model.meta import TopicRef


@dataclass(frozen=True)
class Lookup:
    """The table that has a grouping's column, for records that lack it."""

    table: str  # a model's name, or `source.table`
    is_source: bool
    # Each column of the record, with the column of that table that it equals.
    match: Mapping[str, str]


@dataclass(frozen=True)
class Grouping:
    """Column names are in lower case."""

    name: str
    column: str
    lookup: Lookup | None = None
    # The topics of each value. None of them, for a value that says `false`.
    notify: Mapping[str, tuple[TopicRef, ...]] = field(default_factory=dict)
