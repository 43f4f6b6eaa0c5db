"""Limits the whole time of a network call. A socket's timeout limits only each read, so a trickle never trips it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait


def within_deadline(call: Callable[[], None], seconds: float, *stop_signals: Future[None]) -> None:
    """Raises what `call` raises, or TimeoutError. A late call is left on a daemon thread, which can't delay an exit."""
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
