"""The base of the fixed vocabularies. Their values are stored and printed, so they never change."""

from enum import Enum


class Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)
