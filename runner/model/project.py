"""A parsed dbt project with its tables and tests, reduced to what the runner needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.model.enums import StrEnum
from runner.model.findings import Finding
from runner.model.meta import Meta, Notify


@dataclass(frozen=True)
class TableName:
    database: str | None
    schema: str
    name: str = ""


@dataclass(frozen=True)
class Column:
    """What a described column says of itself."""

    notify: Notify = None
    tags: frozenset[str] = frozenset()
    is_public: bool = False  # it says `pii: false`
    renamed_from: tuple[str, ...] = ()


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
    alias: str = ""  # what dbt calls a model in SQL, also in the name of an ephemeral model's CTE
    renamed_from: tuple[str, ...] = ()
    block_above: int | None = None
    notify_by: str | None = None
    # The column that every insert and update sets, as it was written.
    changed_at: str | None = None


NO_SINGLE_TABLE = "_singular"
DEFAULT_FAIL_CALC = "count(*)"
DEFAULT_CONDITION = "!= 0"


class Kind(StrEnum):
    """What sort of check dbt runs."""

    SINGULAR = "singular"
    GENERIC = "generic"
    UNIT = "unit"
    FRESHNESS = "freshness"


@dataclass(frozen=True)
class Thresholds:
    """The test's config that turns its rows into dbt's status."""

    severity_is_error: bool = True
    fail_calc: str = DEFAULT_FAIL_CALC
    warn_if: str = DEFAULT_CONDITION
    error_if: str = DEFAULT_CONDITION

    @property
    def counts_rows(self) -> bool:
        return "".join(self.fail_calc.lower().split()) == DEFAULT_FAIL_CALC

    @property
    def is_plain(self) -> bool:
        """Whether the test passes with no rows, and does not pass with any."""
        plain = DEFAULT_CONDITION.replace(" ", "")
        return self.counts_rows and "".join(self.warn_if.split()) == "".join(self.error_if.split()) == plain


@dataclass(frozen=True)
class Renames:
    """What `meta.renamed_from` changes for one test."""

    # The test as it may have been before, with the fewest changes first. It can have had the same name.
    tests: tuple[DataTest, ...] = ()
    # From the former name to the present one.
    columns: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class DataTest:
    """What the runner needs of a test, whichever dbt parsed it."""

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
    marks_hash: str | None = None  # of its own and all upstream marks of personal data
    tags: frozenset[str] = frozenset()
    group: str | None = None
    thresholds: Thresholds = Thresholds()
    refuses_storage: bool = False
    reads_exceptions_seed: bool = False
    meta: Meta = field(default_factory=Meta)
    renames: Renames = field(default_factory=Renames)

    @property
    def handle(self) -> str:
        """The shortest text that names this test, and no other, in a command."""
        if self.name_is_shared or self.kind is Kind.UNIT:
            return self.unique_id
        bare = self.in_root and not self.name_is_ambiguous and not self.name.startswith("-")
        return self.name if bare else f"{self.package}.{self.name}"

    @property
    def name_in_dbt(self) -> str:
        """dbt gives a named test the same name on each version of a model, and `name` adds the version."""
        return self.name.removesuffix(f".v{self.table_version}")

    @property
    def key(self) -> str:
        """What the alert memory knows this test by."""
        if self.name_is_shared or self.kind is Kind.UNIT:
            return self.unique_id
        return f"{self.package}.{self.name}"

    @property
    def can_have_snapshot(self) -> bool:
        return self.kind in (Kind.SINGULAR, Kind.GENERIC) and not self.name_is_shared

    @property
    def former_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(test.name for test in self.renames.tests if test.name != self.name))

    @property
    def block_above(self) -> int:
        """The most new records that let a build go on: the test's own number, or the least of its tables'."""
        inherited = min((table.block_above or 0 for table in self.tables), default=0)
        return inherited if self.meta.block_above is None else self.meta.block_above

    @property
    def table(self) -> Table | None:
        return self.tables[0] if len(self.tables) == 1 else None

    @property
    def table_ids(self) -> set[str]:
        return {table.unique_id for table in self.tables}

    @property
    def table_label(self) -> str:
        """The table or tables, as a reader should see them."""
        if self.meta.table_name:
            return self.meta.table_name
        if self.table_name != NO_SINGLE_TABLE:
            return self.table_name
        return ", ".join(table.name for table in self.tables)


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


def with_ancestors(project: Project, unique_ids: Iterable[str]) -> set[str]:
    """These nodes, and all that they are built from."""
    found, pending = set(), list(unique_ids)
    while pending:
        if (unique_id := pending.pop()) not in found:
            found.add(unique_id)
            pending += project.parents.get(unique_id, ())
    return found
