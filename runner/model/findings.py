"""Exit codes, and the problems and notices that a command reports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class ExitCode(IntEnum):
    """A command exits with the highest that applies."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_JUDGED = 3
    NOT_WRITTEN = 4
    INTERRUPTED = 130
    TERMINATED = 143


@dataclass(frozen=True)
class Finding:
    """A problem, which raises the exit code, or a notice, which does not."""

    code: str
    message: str
    file: str | None = None
    line: int | None = None
    exit_code: ExitCode = ExitCode.BAD_INPUT
    # The test's key, or `topic NAME`, if only a run that includes it can show that the problem is gone.
    seen_by: str | None = None

    @property
    def is_problem(self) -> bool:
        return self.exit_code != ExitCode.OK

    @property
    def place(self) -> str:
        if self.file is None:
            return ""
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def to_dict(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "file": self.file, "line": self.line}


def notice(code: str, message: str, file: str | None = None, line: int | None = None) -> Finding:
    """A finding that leaves the exit code alone."""
    return Finding(code, message, file, line, ExitCode.OK)


def state_write_failed(message: str) -> Finding:
    """The problem for something that the state did not take."""
    return Finding("state_write_failed", message, exit_code=ExitCode.NOT_WRITTEN)


def worst_exit_code(findings: Iterable[Finding]) -> ExitCode:
    """0 if there are only notices."""
    return max((finding.exit_code for finding in findings), default=ExitCode.OK)
