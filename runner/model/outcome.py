"""What dbt found when it ran a test."""

from __future__ import annotations

from dataclasses import dataclass

from runner.model.data_test import DataTest
from runner.model.slice import Slice
from runner.model.statuses import DbtStatus


@dataclass(frozen=True)
class Outcome:
    """dbt's own result, before any row is forgiven."""

    test: DataTest
    status: DbtStatus
    failures: int = 0
    message: str = ""
    elapsed: float = 0.0
    slice: Slice = Slice()
    warn_error: bool = False

    @property
    def completed(self) -> bool:
        return self.status not in (DbtStatus.ERROR, DbtStatus.SKIPPED)

    @property
    def failing(self) -> bool:
        return self.status in (DbtStatus.FAIL, DbtStatus.WARN)
