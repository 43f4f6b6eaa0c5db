"""Lets the tests that have many rows take turns, so that memory grows with neither the threads nor the tests."""

from __future__ import annotations

import ctypes
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.model.rows import FEW_ROWS


class MemoryGate:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def for_rows(self, count: int) -> Iterator[None]:
        if count <= FEW_ROWS:
            yield
            return
        with self._lock:
            yield
            _return_freed_memory()


def _return_freed_memory() -> None:
    gc.collect(1)  # the command collects seldom, and each test leaves cycles behind
    # glibc keeps what each thread has freed for that thread alone, and the next test may be on another.
    with suppress(OSError, AttributeError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
