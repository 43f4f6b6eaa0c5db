"""A doubt about a test's data that lasts from run to run."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Hold:
    """Since when a test's table has looked empty or half loaded, and how many known keys are kept meanwhile."""

    since: datetime
    keys: int
