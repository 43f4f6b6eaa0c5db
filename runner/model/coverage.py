"""Which part of the data a run of a test looked at."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property

from runner.model.project import Table
from runner.model.stored_names import short_hash

# How stored rows hold a Coverage, in the order of its fields.
COVERAGE_COLUMNS = ("sql_hash", "inputs_hash", "places", "slice_window", "inputs")
_QUOTES = r'["`\[\]]'


@dataclass(frozen=True)
class Coverage:
    """Which part of the data a run of a test looked at."""

    sql_hash: str = ""
    inputs_hash: str = ""
    # Where each of its tables was, as `places_of` writes it. Empty where that is not known, and then it matches any.
    places: str = ""
    # Its `Filters` as JSON. Empty where its SQL was not read.
    window: str = ""
    # `name=value,…` in hashes: the target's name, and each var and variable that the run was given.
    inputs: str = ""

    @property
    def columns(self) -> dict[str, str]:
        """As stored rows hold it."""
        values = (self.sql_hash, self.inputs_hash, self.places, self.window, self.inputs)
        return dict(zip(COVERAGE_COLUMNS, values, strict=True))

    @cached_property
    def filters(self) -> Filters | None:
        if not self.window:
            return None
        stored = json.loads(self.window)
        return Filters(**stored | {"conditions": tuple(stored["conditions"])})


@dataclass(frozen=True)
class Filters:
    """What a test's SQL says about which part of the data it looks at. It is stored, so it holds no plain SQL."""

    # A hash of all of its conditions but the windows of time. Comments, schema names and dates don't change it.
    rule: str = ""
    # A hash for each condition of its `where` config, and for each that holds a var's value. Windows are not listed.
    conditions: tuple[str, ...] = ()
    has_window: bool = False
    # The window moves although the SQL stays the same, as with `current_date - 7` or `(select max(day) …)`.
    moves: bool = False
    # The window's first and last moment as `2026-01-31T10:00:00` in UTC, both inside it. None for an open end.
    start: str | None = None
    end: str | None = None
    # False if it has a window whose ends could not be worked out.
    is_resolved: bool = True

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))


def places_of(relations: Mapping[str, Table]) -> str:
    """`table=place,…` in hashes, from the tables that a test read, by their names in its SQL."""
    pairs = (
        f"{short_hash(table.unique_id, 8)}={short_hash(re.sub(_QUOTES, '', name).lower(), 8)}"
        for name, table in relations.items()
    )
    return ",".join(sorted(pairs))
