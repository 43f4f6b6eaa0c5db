"""The keys of a test's `meta` that the runner reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from runner.model.enums import MessageFormat, StrEnum


class ShrinkPolicy(StrEnum):
    """`known_failures.shrink`: whether absent rows leave the snapshot."""

    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


def is_url(text: str) -> bool:
    """Whether a topic's address is meant as a URL, valid or not."""
    return "://" in text or text.lower().startswith(("mailto:", "http:", "https:"))


@dataclass(frozen=True)
class TopicRef:
    """A topic as someone wrote it: a name, an ARN or a URL."""

    text: str = field(repr=False)  # a URL is a secret
    format: MessageFormat | None = None

    @property
    def is_url(self) -> bool:
        return is_url(self.text)


# None: not set here, so look further. Empty: `false`, send nothing.
Notify = tuple[TopicRef, ...] | None


@dataclass(frozen=True)
class ExceptionScope:
    """`exception_scope`: what the test's exceptions may name."""

    entity_columns: tuple[str, ...] = ()
    allows_days: bool = False
    day_column: str | None = None
    forbidden: bool = False


@dataclass(frozen=True)
class Adoption:
    """`known_failures.adopt`: the terms on which a new test's first run accepts its backlog."""

    reason: str
    at_most: int
    before: date  # the last day on which it may


@dataclass(frozen=True)
class Meta:
    """The keys of a test's `meta` that the runner reads. Column names are in lower case."""

    primary_key: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    # None: the columns that the rule reads. Empty: a record is known by its key alone.
    watch_columns: tuple[str, ...] | None = None
    show_columns: tuple[str, ...] = ()
    show_all: bool = False
    pii_columns: tuple[str, ...] = ()
    # `pii_columns` could not be read, so any column may be personal.
    hides_rows: bool = False
    scope: ExceptionScope | None = None
    pins: Mapping[str, int] = field(default_factory=dict)
    shrink: ShrinkPolicy = ShrinkPolicy.AUTO
    adopt: Adoption | None = None
    block_above: int | None = None
    renamed_from: tuple[str, ...] = ()
    # The settings that decide which rows are known could not be read, so none is.
    unusable: bool = False
    # How much wider than was accepted a measure's gap may be: in the measure's own unit, or as a share of the gap.
    tolerance: float = 0.0
    tolerance_share: float = 0.0
    has_tolerance: bool = False  # `tolerance: 0` is not the same as none
    extra_sql: bool | None = None
    batch: bool = True
    notify: Notify = None
    notify_by: str | None = None  # a grouping's name; empty for `false`
    notify_on_warn: bool = False
    table_name: str | None = None
    column_name: str | None = None
    category: str | None = None
    description: str | None = None
