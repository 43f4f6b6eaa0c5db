"""The commands that we print for people to paste."""

from __future__ import annotations

import shlex

from runner.text.phrases import one_line

PROGRAM = "run-data-tests"
REASON_PLACEHOLDER = "WHY"
# For rows that can only be accepted for a time.
ENDS_IN_A_WEEK = ("--until", "7d")


def command(*words: str) -> str:
    """A command that is safe to paste into a shell."""
    return one_line(shlex.join((PROGRAM, *words)))
