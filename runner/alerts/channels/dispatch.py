"""Sends a message through the channel for its address, with retries and a deadline."""

from __future__ import annotations

import time
from concurrent.futures import Future, wait

from runner.alerts.channels.base import Channel
from runner.alerts.channels.chat import Chat
from runner.alerts.channels.deadline import within_deadline
from runner.alerts.channels.sns import Sns
from runner.alerts.digest import Message
from runner.alerts.markup import Style
from runner.errors import DeliveryError, NoAnswer, NotAccepted
from runner.model.enums import MessageFormat

_DEADLINE_SECONDS = 60
_RETRY_PAUSES = (1.0, 2.0)


class Dispatcher:
    """Every channel behind one interface."""

    def __init__(self) -> None:
        self._sns, self._chat = Sns(), Chat()
        self._stopped: Future[None] = Future()

    def style(self, address: str, message_format: MessageFormat) -> Style:
        return self._channel(address).style(address, message_format)

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        """Retries only a message that surely did not arrive, so that a slow service does not get it twice."""
        channel, ends, pauses = self._channel(address), time.monotonic() + _DEADLINE_SECONDS, list(_RETRY_PAUSES)
        while not self._stopped.done():
            try:
                return within_deadline(
                    lambda: channel.publish(address, message, env, message_id), ends - time.monotonic(), self._stopped
                )
            except TimeoutError:
                cause = f"the server had not finished answering after {_DEADLINE_SECONDS} seconds."
                raise NoAnswer(f"{cause} The message may have arrived.") from None
            except NotAccepted:
                if not pauses or time.monotonic() + pauses[0] >= ends:
                    raise
                wait([self._stopped], pauses.pop(0))
        raise DeliveryError("the run was stopped.")

    def stop(self) -> None:
        """Ends every wait at once, and sends nothing more. For Ctrl-C and SIGTERM."""
        self._stopped.set_result(None)

    def _channel(self, address: str) -> Channel:
        return self._sns if address.startswith("arn:") else self._chat
