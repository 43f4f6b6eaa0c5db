"""Tells a monitor that a run has finished, so that it can raise the alarm when none does."""

from __future__ import annotations

from runner.alerts.channels.dispatch import within_deadline
from runner.model.findings import Finding, notice

_DEADLINE_SECONDS = 20


def call_heartbeat(url: str) -> Finding | None:
    """The URL is a secret, so a fault is named by its kind alone."""
    import http.client
    import urllib.error
    import urllib.request

    try:
        within_deadline(lambda: urllib.request.urlopen(url, timeout=_DEADLINE_SECONDS).close(), _DEADLINE_SECONDS)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = (
            f"HTTP {error.code}"
            if isinstance(error, urllib.error.HTTPError)
            else type(getattr(error, "reason", error)).__name__
        )
        return notice(
            "heartbeat_failed",
            f"heartbeat_url could not be called ({cause}), so its monitor may raise an alarm. Check the URL.",
        )
    return None
