"""What a build makes besides the tests."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class BuiltNode:
    """A seed, snapshot or model. Its fields are those of `models` in `--json`."""

    name: str
    unique_id: str
    kind: str  # seed, snapshot or model
    status: str  # dbt's own: success, error, skipped
    message: str | None = None
    elapsed: float = 0.0
