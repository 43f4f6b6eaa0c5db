"""What a run needs from a service that carries alerts."""

from __future__ import annotations

from typing import Protocol

from runner.alerts.digest import Message
from runner.alerts.markup import Style
from runner.model.enums import MessageFormat


class Channel(Protocol):
    """An address is an ARN or a URL. Every fault raises DeliveryError, whose words never hold the address."""

    def style(self, address: str, message_format: MessageFormat) -> Style:
        """How to write for the address, if it can be used. Nothing is contacted."""

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        """Returns only once the service has taken the message."""
