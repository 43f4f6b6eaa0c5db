"""Sends a message through the channel for its address, with retries and a deadline."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from runner.alerts.channels.chat import Chat
from runner.alerts.channels.sns import Sns
from runner.alerts.digest import Message
from runner.alerts.markup import Style
from runner.errors import DeliveryError, NoAnswer, NotAccepted
from runner.model.enums import MessageFormat

_DEADLINE_SECONDS = 60
_RETRY_PAUSES = (1.0, 2.0)


class Dispatcher:
    """An address is an ARN or a URL. Every fault raises DeliveryError, whose text never holds the address.

    Each channel has the same `style` and `publish`. Its `publish` makes one attempt, and returns only once the service
    has taken the message.
    """

    def __init__(self) -> None:
        self._sns, self._chat = Sns(), Chat()
        self._stopped: Future[None] = Future()

    def style(self, address: str, message_format: MessageFormat) -> Style:
        """How to write for the address, if it can be used. Nothing is contacted."""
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

    def _channel(self, address: str) -> Sns | Chat:
        return self._sns if address.startswith("arn:") else self._chat


def within_deadline(call: Callable[[], None], seconds: float, *stop_signals: Future[None]) -> None:
    """Limits a call's whole time. A socket's timeout limits only each read, so a very slow answer never trips it.

    Raises what `call` raises, or TimeoutError. A late call is left on a daemon thread, which can't delay an exit.
    """
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            call()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    wait([outcome, *stop_signals], seconds, FIRST_COMPLETED)
    if not outcome.done():
        raise TimeoutError
    outcome.result()
