"""What a run needs from a service that carries alerts."""

from __future__ import annotations

from typing import Protocol

from runner.alerts.digest import Message
from runner.alerts.markup import Style
from runner.model.enums import MessageFormat

# The server says that it did not take the request, and may take the next. A gateway's 502 or 504 is not among them,
# as the server behind it may have taken it.
RETRIED_STATUSES = (408, 429, 500, 503)


class Channel(Protocol):
    """An address is an ARN or a URL. Every fault raises DeliveryError, whose text never holds the address."""

    def style(self, address: str, message_format: MessageFormat) -> Style:
        """How to write for the address, if it can be used. Nothing is contacted."""

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        """One attempt. Returns only once the service has taken the message."""
