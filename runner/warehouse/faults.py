"""Turns whatever a driver raises into a WarehouseError that keeps its cause."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from runner.errors import WarehouseError

# dbt puts one of these above every error that it wraps.
_HEADING = re.compile(r"(Runtime|Database) Error")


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


def _cause(error: Exception) -> str:
    """One line, since later ones quote the SQL or the data. A line that ends in a colon needs the next."""
    said = getattr(error, "orig", None) or getattr(error, "message", None) or error  # without a driver's own wrapping
    lines = [line.strip() for line in str(said).splitlines()]
    lines = [line for line in lines if line and not _HEADING.fullmatch(line)] or [type(error).__name__]
    return " ".join(lines[: 2 if lines[0].endswith(":") else 1])
