"""Keeps a topic's URL out of the log of a program that calls `runner.run`.

Apprise, urllib3 and their like log the URLs that they call. A filter would have to name each of their loggers, so the
records are caught where all of them are made.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LoggedWarning:
    text: str
    # What the library was handling when it warned. Apprise reports a failed send in no other way.
    error: BaseException | None


_WARNINGS: ContextVar[list[LoggedWarning] | None] = ContextVar("warnings", default=None)


@contextmanager
def captured_logs() -> Iterator[list[LoggedWarning]]:
    """Drops whatever this thread logs meanwhile, and collects the warnings. Other threads log as usual."""
    if not isinstance(factory := logging.getLogRecordFactory(), _CapturingFactory):
        logging.setLogRecordFactory(_CapturingFactory(factory))
    warnings: list[LoggedWarning] = []
    token = _WARNINGS.set(warnings)
    try:
        yield warnings
    finally:
        _WARNINGS.reset(token)


@dataclass(frozen=True)
class _CapturingFactory:
    make_record: Callable[..., logging.LogRecord]

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record, warnings = self.make_record(*args, **kwargs), _WARNINGS.get()
        if warnings is not None:
            if record.levelno >= logging.WARNING:
                warnings.append(LoggedWarning(record.getMessage(), sys.exc_info()[1]))
            record.levelno = logging.NOTSET - 1  # below every handler's level
            record.msg, record.args, record.exc_info = "", (), None  # filters still see the record
        return record
