"""What a command other than the run has to say."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from runner.model.findings import Finding


@dataclass(frozen=True)
class Grid:
    """A table to print."""

    header: tuple[str, ...]
    rows: list[tuple[object, ...]]


@dataclass
class CommandResult:
    """What a command returns, for `cli/` to print and to write as JSON."""

    env: str | None = None
    # For people: lines and tables, in order.
    parts: list[str | Grid] = field(default_factory=list)
    # For programs: the fields that `--json` adds to those of every command.
    fields: dict[str, object] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    # What the files in the findings are relative to.
    project_dir: Path | None = None
