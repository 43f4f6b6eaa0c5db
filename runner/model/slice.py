"""Which part of the data a test looked at."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Slice:
    """Which part of the data a run of a test looked at."""

    sql_hash: str = ""
    inputs_hash: str = ""
    # Of the databases and schemas that it read. Empty where that is not known, and then it matches any.
    places_hash: str = ""
    # Its SQL's bounds, such as `day <= '2026-01-31'`, as `sql/bounds.py` writes them. Empty where not known.
    window: str = ""
