"""Lets one prune work at a time. Each would delete runs that the other relies on to date the rows that stay."""

from __future__ import annotations

import io
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from runner.errors import StorageError
from runner.state.history.derived import SUMMARY
from runner.state.storage.base import Storage

_MARKS = f"{SUMMARY}pruning/"
# A prune takes minutes, so a mark this old was left by one that was killed.
_ABANDONED_AFTER_HOURS = 12


@contextmanager
def turn_to_prune(storage: Storage) -> Iterator[None]:
    """Raises `StorageError` if another prune is under way.

    Each writes a mark of its own and then looks for others, so of two that start together at least one gives way.
    """
    ours = _MARKS + secrets.token_hex(8)
    storage.replace(ours, io.BytesIO(b"`history prune` is under way.\n"))
    try:
        marks = {entry.key: entry.modified for entry in storage.entries(_MARKS)}
        newest = max(marks.values())  # by the storage's clock, as machines' clocks differ
        for key in marks.keys() - {ours}:
            if newest - marks[key] < timedelta(hours=_ABANDONED_AFTER_HOURS):
                raise StorageError(
                    f"Another prune is under way. If it has died, delete {storage.address(key)}, "
                    f"which is ignored once it is {_ABANDONED_AFTER_HOURS} hours old."
                )
            storage.delete(key)
        yield
    finally:
        with suppress(StorageError):  # the next prune's message names the mark
            storage.delete(ours)
