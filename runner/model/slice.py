"""Which part of the data a test looked at."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from runner.model.stored_names import short_hash
from runner.model.table import Table

_QUOTES = r'["`\[\]]'


@dataclass(frozen=True)
class Slice:
    """Which part of the data a run of a test looked at."""

    sql_hash: str = ""
    inputs_hash: str = ""
    # Where each of its tables was, as `places_of` writes it. Empty where that is not known, and then it matches any.
    places: str = ""
    # Its SQL's bounds, such as `day <= '2026-01-31'`, as `sql/bounds.py` writes them. Empty where not known.
    window: str = ""


def places_of(relations: Mapping[str, Table]) -> str:
    """`table=place,…` in hashes, from the tables that a test read, by their names in its SQL."""
    pairs = (
        f"{short_hash(table.unique_id, 8)}={short_hash(re.sub(_QUOTES, '', name).lower(), 8)}"
        for name, table in relations.items()
    )
    return ",".join(sorted(pairs))
