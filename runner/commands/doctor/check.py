"""One line of `doctor`."""

from __future__ import annotations

from dataclasses import dataclass

from runner.model.enums import StrEnum
from runner.model.findings import ExitCode


class Result(StrEnum):
    PASS = "pass"
    NOTE = "note"  # runs will work, with a limit that hides no failure
    FAIL = "fail"


@dataclass(frozen=True)
class Check:
    """`detail` is what was seen, or the cause and the next step."""

    name: str
    result: Result
    detail: str
    exit_code: ExitCode = ExitCode.OK


def passed(name: str, detail: str = "") -> Check:
    """It works."""
    return Check(name, Result.PASS, detail)


def noted(name: str, detail: str) -> Check:
    """It works, within a limit."""
    return Check(name, Result.NOTE, detail)


def failed(name: str, detail: str, exit_code: ExitCode) -> Check:
    """It does not work. The exit code is the one that a run would end with."""
    return Check(name, Result.FAIL, detail, exit_code)
