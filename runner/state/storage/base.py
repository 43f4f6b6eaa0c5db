"""What the stored formats need from a folder or a bucket, and what the buckets share."""

from __future__ import annotations

import mimetypes
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Protocol, TypeVar

from runner.errors import StorageError

PARALLEL_REQUESTS = 16

Item = TypeVar("Item")
Output = TypeVar("Output")
_UNANSWERED_IN_A_ROW = 3
_PAUSE_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    key: str
    modified: datetime


class Storage(Protocol):
    """Keys are paths with `/`, and prefixes end in `/`. Every fault raises StorageError."""

    def address(self, key: str) -> str: ...

    def open(self, key: str) -> IO[bytes] | None:
        """A stream that can seek, which the caller closes. None only when the key surely does not exist."""

    def entries(self, prefix: str) -> list[Entry]: ...

    def folders(self, prefix: str) -> list[str]:
        """The prefixes directly under this one."""

    def create(self, key: str, data: IO[bytes]) -> bool:
        """Writes all or nothing, and never over another writer's. False if one was there first."""

    def replace(self, key: str, data: IO[bytes]) -> None: ...

    def delete(self, key: str) -> None: ...


def bucket_and_prefix(url: str) -> tuple[str, str]:
    """The parts of `scheme://bucket/prefix`."""
    bucket, _, prefix = url.partition("://")[2].partition("/")
    return bucket, prefix.strip("/") + "/"


def content_type(key: str) -> str:
    """So that a browser shows a published report, and does not download it."""
    return mimetypes.guess_type(key)[0] or "application/octet-stream"


def same_bytes(stored: IO[bytes] | None, data: IO[bytes]) -> bool:
    """Whether a stored file, which this closes, is the one that was to be written.

    A create that is refused may have lost to its own first try, whose answer never came. No two writers' files are
    alike, since each holds its writer's id.
    """
    if stored is None:
        return False
    data.seek(0)
    with stored:
        while (chunk := data.read(1 << 20)) == stored.read(1 << 20):
            if not chunk:
                return True
    return False


def in_parallel(work: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """The outputs, in order. After the first exception, work that has not started is dropped."""
    pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


class Outage:
    """Stops asking a service that has stopped answering, or hundreds of files would each wait out the timeouts."""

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
