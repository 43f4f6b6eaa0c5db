"""The base of the fixed vocabularies. Their values are stored and printed, so they never change."""

from enum import Enum


class Word(str, Enum):
    """An enum that is written as its value, like `StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)
