"""One line of `doctor`."""

from __future__ import annotations

from dataclasses import dataclass

from runner.model.enums import StrEnum
from runner.model.findings import ExitCode


class CheckStatus(StrEnum):
    PASS = "pass"
    NOTE = "note"  # runs will work, with a limit that hides no failure
    FAIL = "fail"


@dataclass(frozen=True)
class Check:
    """`detail` is what was seen, or the cause and the next step."""

    name: str
    result: CheckStatus
    detail: str
    exit_code: ExitCode = ExitCode.OK


def passed(name: str, detail: str = "") -> Check:
    """It works."""
    return Check(name, CheckStatus.PASS, detail)


def noted(name: str, detail: str) -> Check:
    """It works, within a limit."""
    return Check(name, CheckStatus.NOTE, detail)


def failed(name: str, detail: str, exit_code: ExitCode) -> Check:
    """It does not work. The exit code is the one that a run would end with."""
    return Check(name, CheckStatus.FAIL, detail, exit_code)
