"""How long rows that vanish from an empty or half-loaded table are kept."""

from __future__ import annotations

from datetime import datetime, timedelta

from runner.model.hold import Hold

# Fewer rows than this can well be fixed at one go, and are not worth a query.
SUSPICIOUS_ABSENCE = 100


def may_hold(hold: Hold | None, now: datetime, hold_for: timedelta) -> bool:
    """Whether a hold may go on. A table that has looked unloaded for `hold_for` is not in the middle of a load."""
    return now - (hold.since if hold else now) < hold_for


def next_hold(hold: Hold | None, in_doubt: bool, keys: int, now: datetime) -> Hold | None:
    """What to remember after a run. A hold keeps its start for as long as the doubt lasts."""
    return Hold(hold.since if hold else now, keys) if in_doubt else None


def returned_keys(hold: Hold | None, absent: int, known: int) -> int:
    """How many of the keys that were held fail again. `absent` and `known` are this run's."""
    return max(0, min(hold.keys - absent, known)) if hold else 0
