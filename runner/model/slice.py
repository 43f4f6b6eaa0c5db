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
