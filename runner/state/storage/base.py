"""What the stored formats need from a folder or a bucket."""

from __future__ import annotations

import mimetypes
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Protocol, TypeVar

PARALLEL_REQUESTS = 16

Item = TypeVar("Item")
Output = TypeVar("Output")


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
