"""On-call services. Each failing test opens an incident under a key of its own, and its recovery resolves that one.

Left to Apprise's defaults, a recovery would open a new incident, or be dropped and reported as sent.
"""

from __future__ import annotations

import importlib
from typing import Any

# By the name of Apprise's class: the attribute that holds an incident's key, or None if Apprise can't resolve one.
_KEY_ATTRIBUTES = {
    "NotifyPagerDuty": "dedup",
    "NotifyFireHydrant": "dedup",
    "NotifyGoAlert": "dedup",
    "NotifyILert": "dedup",
    "NotifyIncidentIO": "dedup",
    "NotifyOpsiMate": "dedup",
    "NotifySquadcast": "dedup",
    "NotifyOpsgenie": "alias",
    "NotifyJira": "alias",
    "NotifyPagerTree": "thirdparty",
    "NotifySIGNL4": "external_id",
    "NotifySplunk": "entity_id",
    "NotifyBetterStack": None,
    "NotifySpike": None,
    "NotifyXMatters": None,
}
# Apprise closes their alerts only by ids that it keeps in a cache on disk, so they are closed here by alias.
_ALERT_APIS = {"NotifyOpsgenie": "OPSGENIE_API_LOOKUP", "NotifyJira": "JIRA_API_LOOKUP"}


def pages(service: Any) -> bool:
    """Whether a message to the service opens an incident. Better Stack also has a mode that only logs."""
    return type(service).__name__ in _KEY_ATTRIBUTES and getattr(service, "mode", None) != "logs"


def can_resolve(service: Any) -> bool:
    return _KEY_ATTRIBUTES.get(type(service).__name__) is not None


def set_incident(service: Any, key: str, resolves: bool) -> None:
    """Replaces a key from the URL too: shared by all tests, it would let one recovery resolve every failure."""
    if attribute := _KEY_ATTRIBUTES[type(service).__name__]:
        setattr(service, attribute, key)
    if resolves:
        service.action = "map"  # by the message's type, under which a success resolves
    if api := _ALERT_APIS.get(type(service).__name__):
        service.batch_size = service.default_batch_size  # a second request with the same alias adds no responders
        if resolves:
            alerts = getattr(importlib.import_module(type(service).__module__), api)[service.region_name]
            service.send = lambda body, **_: _close_alert(service, f"{alerts}/{key}/close", body)


def _close_alert(service: Any, url: str, note: str) -> bool:
    import requests

    accepted, _ = service._fetch(
        requests.post, url, {"source": service.app_desc, "note": note}, {"identifierType": "alias"}
    )
    return bool(accepted)
