"""Lets one large test at a time hold its rows, so that memory grows with neither the threads nor the tests."""

from __future__ import annotations

import ctypes
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from runner.model.rows import FEW_ROWS

_FEW_BYTES = 32_000_000
_TESTS_PER_FULL_COLLECTION = 10


class MemoryGate:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passed = 0  # how many large tests have had their turn

    @contextmanager
    def for_rows(self, count: int) -> Iterator[Callable[[float], None]]:
        """Many rows wait before they are loaded. Call what it yields with their bytes, since a few can be large too."""
        with ExitStack() as held:

            def wait_if(is_large: bool) -> None:
                if is_large:
                    held.enter_context(self._lock)
                    if self._passed:  # only now, since it takes a while and there may be no next test
                        _return_freed_memory(thoroughly=self._passed % _TESTS_PER_FULL_COLLECTION == 0)
                    self._passed += 1

            wait_if(count > FEW_ROWS)
            yield lambda size: wait_if(count <= FEW_ROWS and size > _FEW_BYTES)


def _return_freed_memory(thoroughly: bool) -> None:
    # Each test leaves cycles behind. Those of a test that waited here are old, and only a slow collection finds them.
    gc.collect(2 if thoroughly else 1)
    # glibc keeps what each thread has freed for that thread alone, and the next test may be on another.
    with suppress(OSError, AttributeError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
