"""A parsed dbt project, reduced to what the runner needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.model.connection import TableName
from runner.model.data_test import DataTest
from runner.model.findings import Finding
from runner.model.table import Table

EXCEPTIONS_SEED_SUFFIX = "test_exceptions"


def names_exceptions_seed(name: str) -> bool:
    """Whether a seed of this name holds exceptions."""
    return name.lower().endswith(EXCEPTIONS_SEED_SUFFIX)


@dataclass(frozen=True)
class Seed:
    """A CSV file of the project or of a package."""

    name: str
    package: str
    path: Path
    enabled: bool = True


@dataclass(frozen=True)
class Exposure:
    """A dashboard, report or application that is built on the data."""

    unique_id: str
    name: str
    kind: str = ""
    owner: str = ""
    url: str | None = None


@dataclass(frozen=True)
class Project:
    """A parsed dbt project, in values that hold nothing of dbt's."""

    name: str
    root: Path
    tests: tuple[DataTest, ...]  # the disabled ones too
    seeds: tuple[Seed, ...] = ()
    findings: tuple[Finding, ...] = ()
    exposures: tuple[Exposure, ...] = ()
    # Every model, source, seed and snapshot, by its unique id.
    tables: Mapping[str, Table] = field(default_factory=dict)
    # For each model, snapshot and exposure, the unique ids of what it is built from.
    parents: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Where dbt would store the tests' failing rows.
    audit_schemas: frozenset[TableName] = frozenset()
