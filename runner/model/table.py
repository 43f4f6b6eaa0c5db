"""A table that tests read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.model.meta import Notify


@dataclass(frozen=True)
class Column:
    """What a described column says about who is told."""

    notify: Notify = None
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Table:
    """A model, source, seed or dbt snapshot that a test reads."""

    name: str
    package: str = ""
    path: str = ""
    tags: frozenset[str] = frozenset()
    group: str | None = None
    notify: Notify = None
    primary_key: tuple[str, ...] = ()
    key_is_declared: bool = False
    columns: Mapping[str, Column] = field(default_factory=dict)
    unique_id: str = ""
    source_name: str | None = None
    pii_columns: frozenset[str] = frozenset()
