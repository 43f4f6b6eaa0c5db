"""A parsed dbt project, reduced to what the runner needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.model.findings import Finding
from runner.model.words import Kind, MessageFormat, ShrinkPolicy

EXCEPTIONS_SEED_SUFFIX = "test_exceptions"
NO_SINGLE_TABLE = "_singular"
DEFAULT_FAIL_CALC = "count(*)"
DEFAULT_CONDITION = "!= 0"


def names_exceptions_seed(name: str) -> bool:
    return name.lower().endswith(EXCEPTIONS_SEED_SUFFIX)


@dataclass(frozen=True)
class TopicRef:
    """A topic as someone wrote it: a name or an ARN."""

    text: str
    format: MessageFormat | None = None


# None: not set here, so look further. Empty: `false`, send nothing.
Notify = tuple[TopicRef, ...] | None


@dataclass(frozen=True)
class Scope:
    entity_columns: tuple[str, ...] = ()
    allows_days: bool = False
    day_column: str | None = None
    forbidden: bool = False


@dataclass(frozen=True)
class Meta:
    """The keys of a test's `meta` that the runner reads. Column names are in lower case."""

    primary_key: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    show_columns: tuple[str, ...] = ()
    show_all: bool = False
    pii_columns: tuple[str, ...] = ()
    scope: Scope | None = None
    pins: Mapping[str, int] = field(default_factory=dict)
    shrink: ShrinkPolicy = ShrinkPolicy.AUTO
    # The settings that decide which rows are known could not be read, so none is.
    unusable: bool = False
    notify: Notify = None
    notify_on_warn: bool = False
    table_name: str | None = None
    column_name: str | None = None
    category: str | None = None
    description: str | None = None


@dataclass(frozen=True)
class Column:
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


@dataclass(frozen=True)
class Thresholds:
    severity_is_error: bool = True
    fail_calc: str = DEFAULT_FAIL_CALC
    warn_if: str = DEFAULT_CONDITION
    error_if: str = DEFAULT_CONDITION

    @property
    def counts_rows(self) -> bool:
        return "".join(self.fail_calc.lower().split()) == DEFAULT_FAIL_CALC


@dataclass(frozen=True)
class DataTest:
    unique_id: str
    package: str
    name: str
    kind: Kind
    in_root: bool = True
    enabled: bool = True
    file: str = ""
    description: str = ""
    generic: str | None = None  # with its namespace, as in `dbt_utils.recency`
    arguments: Mapping[str, object] = field(default_factory=dict)
    arguments_hash: str | None = None
    name_is_generated: bool = False
    name_is_shared: bool = False  # with another test of the same package
    name_is_ambiguous: bool = False  # with any other test
    table_name: str = NO_SINGLE_TABLE
    source_name: str | None = None
    table_version: str | None = None
    column: str | None = None
    # The tested table, or every table that a singular test reads.
    tables: tuple[Table, ...] = ()
    pii_columns: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    group: str | None = None
    thresholds: Thresholds = Thresholds()
    refuses_storage: bool = False
    reads_exceptions_seed: bool = False
    meta: Meta = field(default_factory=Meta)

    @property
    def handle(self) -> str:
        """The shortest text that names this test, and no other, in a command."""
        if self.name_is_shared or self.kind is Kind.UNIT:
            return self.unique_id
        bare = self.in_root and not self.name_is_ambiguous and not self.name.startswith("-")
        return self.name if bare else f"{self.package}.{self.name}"

    @property
    def key(self) -> str:
        """What the alert memory knows this test by."""
        if self.name_is_shared or self.kind is Kind.UNIT:
            return self.unique_id
        return f"{self.package}.{self.name}"

    @property
    def can_have_snapshot(self) -> bool:
        return self.kind is not Kind.UNIT and not self.name_is_shared

    @property
    def table(self) -> Table | None:
        return self.tables[0] if len(self.tables) == 1 else None

    @property
    def table_label(self) -> str:
        """The table or tables, as a reader should see them."""
        if self.meta.table_name:
            return self.meta.table_name
        if self.table_name != NO_SINGLE_TABLE:
            return self.table_name
        return ", ".join(table.name for table in self.tables)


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
