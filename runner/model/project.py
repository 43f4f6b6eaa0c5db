"""A parsed dbt project, reduced to what the runner needs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from runner.model.data_test import DataTest
from runner.model.findings import Finding

EXCEPTIONS_SEED_SUFFIX = "test_exceptions"


def names_exceptions_seed(name: str) -> bool:
    return name.lower().endswith(EXCEPTIONS_SEED_SUFFIX)


@dataclass(frozen=True)
class Seed:
    name: str
    package: str
    path: Path
    enabled: bool = True


@dataclass(frozen=True)
class Project:
    name: str
    root: Path
    tests: tuple[DataTest, ...]  # the disabled ones too
    seeds: tuple[Seed, ...] = ()
    findings: tuple[Finding, ...] = ()
