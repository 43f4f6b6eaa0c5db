"""Times as they are stored."""

from datetime import datetime, timezone

import polars as pl

MOMENT = pl.Datetime("ms", "UTC")  # Athena reads milliseconds only


def now() -> datetime:
    """To the millisecond, as it is stored."""
    moment = datetime.now(timezone.utc)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)
