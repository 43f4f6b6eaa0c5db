"""Turns whatever a driver raises into a WarehouseError that keeps its cause."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from runner.errors import WarehouseError

# dbt puts one of these above every error that it wraps.
_HEADING = re.compile(r"(Runtime|Database) Error")
_copy_errors: ContextVar[list[BaseException] | None] = ContextVar("copy_errors", default=None)


class NoExactText(WarehouseError):
    """A type has no text that is sure to keep its values apart."""

    def __init__(self, type_name: str) -> None:
        super().__init__(f"its type {type_name} can't be turned into text without loss")


@contextmanager
def driver_faults() -> Iterator[None]:
    """For code that talks to a driver, since each has exception classes of its own."""
    try:
        yield
    except WarehouseError:
        raise
    except Exception as error:
        raise WarehouseError(_cause(error)) from error


def run_copy(cursor: Any, sql: str, stream: Any) -> None:
    """Runs Postgres's COPY, to or from `stream`.

    If the connection is lost on the way, psycopg2 prints the server's error through `sys.excepthook`, with the row that
    it was on, and raises a vaguer one. We raise the server's, and print nothing.
    """
    if not isinstance(sys.excepthook, _CopyErrorHook):
        sys.excepthook = _CopyErrorHook(sys.excepthook)
    token = _copy_errors.set(errors := list[BaseException]())
    try:
        cursor.copy_expert(sql, stream, 1 << 20)
    except Exception as error:
        raise (errors[0] if errors else error) from None
    finally:
        _copy_errors.reset(token)


@dataclass(frozen=True)
class _CopyErrorHook:
    """It stays in place, since threads copy side by side. Outside a COPY it only calls the hook before it."""

    previous: Callable[..., object]

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: object) -> None:
        if (errors := _copy_errors.get()) is None:
            self.previous(kind, error, traceback)
        else:
            errors.append(error.__cause__ or error)


def _cause(error: Exception) -> str:
    """One line, since later ones quote the SQL or the data. A line that ends in a colon needs the next."""
    said = getattr(error, "orig", None) or getattr(error, "message", None) or error  # without a driver's own wrapping
    lines = [line.strip() for line in str(said).splitlines()]
    lines = [line for line in lines if line and not _HEADING.fullmatch(line)] or [type(error).__name__]
    return " ".join(lines[: 2 if lines[0].endswith(":") else 1])
