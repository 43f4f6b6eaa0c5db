"""Stops asking a service that has stopped answering."""

from __future__ import annotations

import threading
import time

from runner.errors import StorageError

_UNANSWERED_IN_A_ROW = 3
_PAUSE_SECONDS = 60


class Outage:
    """Without it, each of hundreds of files would wait out the same timeouts. A single timeout starts no pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row = 0
        self._until = 0.0
        self._cause = ""

    def check(self, failed: str) -> None:
        """Raises StorageError during a pause. `failed` says what could not be done."""
        with self._lock:
            if self._in_a_row >= _UNANSWERED_IN_A_ROW and time.monotonic() < self._until:
                raise StorageError(f"{failed}: {self._cause}")

    def answered(self) -> None:
        """The service answered, if only to refuse."""
        with self._lock:
            self._in_a_row = 0

    def unanswered(self, cause: str) -> None:
        """A request got no answer, after all its retries."""
        with self._lock:
            self._in_a_row += 1
            self._until, self._cause = time.monotonic() + _PAUSE_SECONDS, cause
