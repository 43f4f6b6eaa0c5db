"""Sends one message through Apprise: to Slack, Teams, email, a webhook, or any other service that it knows."""

from __future__ import annotations

import json
import logging
import re
import socket
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from runner.alerts.channels import pagers
from runner.alerts.channels.library_logs import LoggedWarning, captured_logs
from runner.alerts.digest import Message
from runner.alerts.markup import HTML, MARKDOWN, PLAIN, SLACK, TEAMS, Style
from runner.errors import DeliveryError, NoAnswer, NotAccepted, Unreachable
from runner.model.enums import AlertKind, MessageFormat
from runner.text.shell import PROGRAM

_CONNECT_SECONDS, _READ_SECONDS = 15, 45
_NOTIFY_TYPES = {AlertKind.RECOVERY: "success", AlertKind.REMINDER: "warning"}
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
# The attributes in which Apprise's classes list their recipients.
_RECIPIENT_LISTS = ("targets", "channels", "topics", "users", "groups", "rooms", "devices", "phone")


class Chat:
    """Apprise's own error messages can hold a part of the secret URL, so none is passed on."""

    def style(self, address: str, message_format: MessageFormat) -> Style:
        service = _service(address)
        return replace(
            _text_style(service, message_format),
            recipients=len(_recipients(service)),
            pages=pagers.pages(service),
            takes_recoveries=not pagers.pages(service) or pagers.can_resolve(service),
        )

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        import apprise

        service, sender = _service(address), apprise.Apprise(asset=_asset())
        if message.format is MessageFormat.JSON:  # an empty value takes out one of Apprise's own fields
            own = dict.fromkeys(("version", "title", "message", "attachments", "type"), "")
            service.payload_extras = own | json.loads(message.text)
        if message.recipient is not None:
            _keep_one_recipient(service, message.recipient)
        if pagers.pages(service):
            pagers.set_incident(service, message.incident, resolves=message.kind is AlertKind.RECOVERY)
        # Told that it has plain text, Apprise escapes it for the service. Told nothing, it keeps our markup.
        body_format = apprise.NotifyFormat.TEXT if _text_style(service, message.format).markup is PLAIN else None
        notify_type = apprise.NotifyType(_NOTIFY_TYPES.get(message.kind, "failure"))
        with captured_logs() as warnings:
            sender.add(service)
            if sender.notify(message.text, message.subject, notify_type, body_format=body_format):
                return
        error = _delivery_error(warnings)
        raise error if len(service) == 1 else DeliveryError(*error.args)  # a retry would repeat it to the others


def _text_style(service: Any, message_format: MessageFormat) -> Style:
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


def _recipients(service: Any) -> list[tuple[str, Any]]:
    """Each recipient with the attribute that lists it, if there are several and they can be sent to one by one."""
    lists = {name: value for name in _RECIPIENT_LISTS if isinstance(value := getattr(service, name, None), list)}
    found = [(name, each) for name, value in lists.items() for each in value]
    if len(found) != len(service) or pagers.pages(service):
        return []
    if type(service).__name__ == "NotifyEmail":
        copied = (service.cc | service.bcc) - {address for _, address in service.targets}
        found += [("targets", (service.names.get(address), address)) for address in sorted(copied)]
    return found if len(found) > 1 else []


def _keep_one_recipient(service: Any, position: int) -> None:
    recipients = _recipients(service)
    for name, _ in recipients:
        setattr(service, name, [])
    name, recipient = recipients[position]
    setattr(service, name, [recipient])
    if type(service).__name__ == "NotifyEmail":
        service.cc = service.bcc = set()


def _delivery_error(warnings: Sequence[LoggedWarning]) -> DeliveryError:
    """Why a send failed, and whether the message surely did not arrive."""
    from urllib3.exceptions import ConnectTimeoutError

    if found := re.search(r"error=(\d{3})\b", " ".join(warning.text for warning in warnings)):
        status = int(found[1])
        cause = f"the server answered with HTTP {status}."
        if status in NotAccepted.STATUSES:
            return NotAccepted(cause)
        step = "Check that the URL is right, and has not been revoked."
        return DeliveryError(f"{cause} {step if status < 500 else 'The message may have arrived.'}")
    errors = [cause for warning in warnings for cause in _causes(warning.error)]
    if any(isinstance(error, ConnectionRefusedError | socket.gaierror | ConnectTimeoutError) for error in errors):
        return Unreachable("the server could not be reached. Check the URL and the network.")
    if any(isinstance(error, TimeoutError) for error in errors):
        return NoAnswer("the server did not answer in time. The message may have arrived.")
    return DeliveryError("the server refused the message, or did not confirm it. Check the URL and its password.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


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
    if _has_unescaped_login(url):
        raise DeliveryError(
            "Its user name or password holds a character that would be read as the end of it. "
            "Write @ as %40, # as %23, / as %2F, ? as %3F and : as %3A, and name recipients with to=."
        )
    with captured_logs() as warnings:
        service: Any = apprise.Apprise.instantiate(url, asset=_asset())
        if service is None and re.match(r"https?://", url, re.IGNORECASE):
            service = _webhook(url)
    if is_mail and (service is None or service.invalid_targets or any("invalid" in each.text for each in warnings)):
        raise DeliveryError(f"The URL lacks an address, or has one that is not valid. Write {_EMAIL}")
    if service is None:
        raise DeliveryError("Apprise can't read the URL. Write a webhook's https address, or one of Apprise's URLs.")
    service.redirects = False  # a redirect drops the message, and the page that it leads to answers "OK"
    # Apprise waits 4 seconds, and a busy webhook takes longer. A longer wait in the URL stands.
    service.socket_connect_timeout = max(service.socket_connect_timeout, _READ_SECONDS if is_mail else _CONNECT_SECONDS)
    service.socket_read_timeout = max(service.socket_read_timeout, _READ_SECONDS)
    service.logger = logging.Logger("apprise", logging.WARNING)  # it must warn whatever level the caller has set
    return service


def _has_unescaped_login(url: str) -> bool:
    """As in mailtos://ann:p@ss@smtp.example.com, for which Apprise would send a part of the password to the host ss."""
    scheme, _, rest = url.partition("://")
    before_settings = re.split(r"\?[+:-]?[\w.-]+=", rest)[0]
    if not re.fullmatch(r"(mailto|http|json)s?", scheme.lower()) or "@" not in before_settings:
        return False
    parts = re.fullmatch(r"([^:@/?#]*(:[^:@/?#]*)?@)?(?P<host>[^:@/?#]*|\[.*\])(:\d+)?(?P<path>/.*)?", before_settings)
    if parts is None:
        return True
    # An @ in the path is a recipient's, unless the "host" before it is a piece of a password with a / in it.
    has_login = ":" in before_settings.partition("/")[0]
    return has_login and "@" in (parts["path"] or "") and not re.search(r"[.\]]|^localhost$", parts["host"])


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

    names: Any = {"app_id": PROGRAM, "app_desc": PROGRAM, "app_url": "", "image_url_mask": "", "image_url_logo": ""}
    # With a timeout of its own, Apprise sends on a thread that the process waits for at exit, even after SIGTERM.
    return apprise.AppriseAsset(**names, async_mode=False, service_timeout=0)
