"""Sends one message through Apprise: to Slack, Teams, email, a webhook, or any other service that it knows."""

from __future__ import annotations

import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from runner.alerts.channels.base import Channel
from runner.alerts.digest import Message
from runner.alerts.markup import HTML, MARKDOWN, PLAIN, SLACK, TEAMS, Style
from runner.errors import DeliveryError
from runner.model.enums import AlertKind, MessageFormat
from runner.text.shell import PROGRAM

_HEARD: ContextVar[list[str] | None] = ContextVar("heard", default=None)
_PAUSES = (1.0, 2.0)
_COLOURS = {AlertKind.RECOVERY: "success", AlertKind.REMINDER: "warning"}
_WEBHOOK = "NotifyJSON"
# By the name of Apprise's class. Another service gets plain text, of the size that Apprise gives for it.
_STYLES = {
    "NotifySlack": Style(SLACK, 7_000),
    "NotifyWorkflows": Style(TEAMS, 9_000),  # a card holds 28 KB, and JSON's escapes can treble the text
    "NotifyDiscord": Style(MARKDOWN, 1_850),
    "NotifyMattermost": Style(MARKDOWN, 3_850),
    "NotifyEmail": Style(HTML, 100_000),  # Gmail hides what comes after 102 KB
    _WEBHOOK: Style(PLAIN),
}
_ROOM_FOR_SUBJECT = 110
_EMAIL = "mailtos://USER:PASSWORD@smtp.example.com?from=alerts@example.com&to=team@example.com"
# These would not understand what a plain webhook is sent.
_NEVER_PLAIN = {
    "hooks.slack.com": "This is not a whole Slack webhook. Copy it again.",
    "webhook.office.com": "Teams no longer has connectors. Make a webhook with its Workflows app.",
    "logic.azure.com": "This is not a whole Teams webhook. Copy it again, with all that follows the ?.",
    "powerplatform.com": "This is not a whole Teams webhook. Copy it again, with all that follows the ?.",
}


class Chat(Channel):
    """Sends through Apprise. Its error messages can hold a part of the secret URL, so none is passed on."""

    def style(self, address: str, message_format: MessageFormat) -> Style:
        service = _service(address)
        kind = type(service).__name__
        if message_format is MessageFormat.CHATBOT or (message_format is MessageFormat.JSON and kind != _WEBHOOK):
            use = "a plain webhook or SNS" if message_format is MessageFormat.JSON else "SNS"
            raise DeliveryError(f"The format {message_format} is for {use}. Leave `format` out.")
        if kind == "NotifySlack" and service.mode in ("workflow", "trigger"):  # these show the text as it is
            return Style(PLAIN, 3_000)
        most = service.body_maxlen - (0 if service.title_maxlen else min(_ROOM_FOR_SUBJECT, service.body_maxlen // 2))
        if kind == "NotifySlack" and service.use_blocks:
            return Style(SLACK, min(most, 3_000))
        return _STYLES.get(kind, Style(PLAIN, most))

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        import apprise

        service, sender = _service(address), apprise.Apprise(asset=_asset())
        if message.format is MessageFormat.JSON:  # an empty value takes out one of Apprise's own fields
            own = dict.fromkeys(("version", "title", "message", "attachments", "type"), "")
            service.payload_extras = own | json.loads(message.text)
        sender.add(service)
        # Told that it has plain text, Apprise escapes it for the service. Told nothing, it keeps our markup.
        is_plain = self.style(address, message.format).markup is PLAIN
        for pause in (*_PAUSES, None):
            with _complaints() as complaints:
                colour = apprise.NotifyType(_COLOURS.get(message.kind, "failure"))
                body_format = apprise.NotifyFormat.TEXT if is_plain else None
                if sender.notify(message.text, message.subject, colour, body_format=body_format):
                    return
            status = next((int(code) for code in re.findall(r"error=(\d{3})\b", " ".join(complaints))), None)
            if pause is None or (status and status < 500 and status not in (408, 429)):
                raise DeliveryError(_cause(status))
            time.sleep(pause)


def _cause(status: int | None) -> str:
    if status is None:
        return "the server could not be reached, or refused the message. Check the URL, its password and the network."
    step = "Check that the URL is right, and has not been revoked." if status < 500 and status != 429 else ""
    return f"the server answered with HTTP {status}. {step}".strip()


def _service(url: str) -> Any:
    """Apprise's object for the URL. A web address that it does not know is a plain webhook."""
    try:
        import apprise
    except ImportError:
        step = "Install run-data-tests with its extra `chat`, as in: pip install 'run-data-tests[chat]'"
        raise DeliveryError(f"A URL needs Apprise. {step}") from None
    is_mail = url.lower().startswith("mailto")
    if is_mail and "://" not in url:
        raise DeliveryError(f"An email needs a server to send it. Write {_EMAIL}")
    with _complaints() as complaints:
        service = apprise.Apprise.instantiate(url, asset=_asset())
        if service is None and re.match(r"https?://", url, re.IGNORECASE):
            service = _webhook(url)
    if is_mail and (service is None or any("invalid" in each for each in complaints)):
        raise DeliveryError(f"The URL lacks an address, or has one that is not valid. Write {_EMAIL}")
    if service is None:
        raise DeliveryError("Apprise can't read the URL. Write a webhook's https address, or one of Apprise's URLs.")
    service.redirects = False  # a redirect drops the message, and the page that it leads to answers "OK"
    return service


def _webhook(url: str) -> Any:
    import apprise

    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    for host, cause in _NEVER_PLAIN.items():
        if f".{parts.hostname}".endswith(f".{host}"):
            raise DeliveryError(cause)
    scheme = "jsons" if parts.scheme == "https" else "json"
    service: Any = apprise.Apprise.instantiate(f"{scheme}://{parts.netloc}", asset=_asset())
    if service is not None:  # in a URL, Apprise would take the query for settings of its own
        service.fullpath, service.params = parts.path, parse_qsl(parts.query, keep_blank_values=True)
    return service


def _asset() -> Any:
    """Our name as the sender, and no pictures from Apprise's site."""
    import apprise

    return apprise.AppriseAsset(
        app_id=PROGRAM, app_desc=PROGRAM, app_url="", image_url_mask="", image_url_logo="", async_mode=False
    )


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """What Apprise says meanwhile, which is kept from the log of a program that calls `runner.run`."""
    heard: list[str] = []
    logging.getLogger("apprise").addFilter(_overhear)
    token = _HEARD.set(heard)
    try:
        yield heard
    finally:
        _HEARD.reset(token)


def _overhear(record: logging.LogRecord) -> bool:
    heard = _HEARD.get()
    if heard is not None and record.levelno >= logging.WARNING:
        heard.append(record.getMessage())
    return heard is None
