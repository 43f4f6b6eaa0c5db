"""The lines of a message by their roles, before a channel's markup is put on them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    """What a line is for."""

    GAP = auto()
    SUMMARY = auto()  # says what the subject does, uncut
    HEADING = auto()
    SENTENCE = auto()
    FIELD = auto()  # has a label
    NOTE = auto()  # belongs to the fields above it
    BULLET = auto()
    LINK = auto()  # has a label, and its text is an address that the config or the CI system gave
    COMMAND = auto()
    FOOTER = auto()  # from the config, so the addresses in it stay links


@dataclass(frozen=True)
class Line:
    """One line of a digest. Its text is never markup."""

    role: Role
    text: str = ""
    label: str = ""


GAP = Line(Role.GAP)
