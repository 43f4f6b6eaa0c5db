"""What dbt found when it ran a test."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from runner.model.coverage import Coverage
from runner.model.enums import DbtStatus
from runner.model.project import DataTest


@dataclass(frozen=True)
class Outcome:
    """dbt's own result, before any row is forgiven."""

    test: DataTest
    status: DbtStatus
    failures: int = 0
    message: str = ""
    elapsed: float = 0.0
    coverage: Coverage = Coverage()
    warn_error: bool = False
    # The run had `--empty` or `--sample`, so its tables hold only a part of their rows.
    sampled: bool = False
    # Only changed records were tested. The other failing ones are carried forward from the last run.
    ran_in_part: bool = False
    # When dbt ran the test, if that was before this run.
    tested_at: datetime | None = None
    # Set where dbt's count is a personal value. `failures` is then 1.
    hashed_count: str | None = None

    @property
    def completed(self) -> bool:
        return self.status not in (DbtStatus.ERROR, DbtStatus.SKIPPED)

    @property
    def failing(self) -> bool:
        return self.status in (DbtStatus.FAIL, DbtStatus.WARN)
