"""Chooses the channel for an address."""

from __future__ import annotations

from runner.alerts.channels.base import Channel
from runner.alerts.channels.chat import Chat
from runner.alerts.channels.sns import Sns
from runner.alerts.digest import Message
from runner.alerts.markup import Style
from runner.model.enums import MessageFormat


class Dispatcher(Channel):
    """Every channel as one. Their libraries are slow to import, so each waits until it is needed."""

    def __init__(self) -> None:
        self._sns, self._chat = Sns(), Chat()

    def style(self, address: str, message_format: MessageFormat) -> Style:
        return self._channel(address).style(address, message_format)

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        self._channel(address).publish(address, message, env, message_id)

    def _channel(self, address: str) -> Channel:
        return self._sns if address.startswith("arn:") else self._chat
