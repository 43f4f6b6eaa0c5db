"""The config in force for one environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from runner.errors import Fault
from runner.model.enums import MessageFormat
from runner.model.findings import Finding
from runner.model.grouping import Grouping
from runner.model.meta import Notify
from runner.model.project import DataTest
from runner.model.request import RunRequest
from runner.text.shell import REASON_PLACEHOLDER, command

# A command needs only the variables that it uses. These keys serve only to start dbt, or only a whole run.
_DBT_KEYS = ("target", "vars", "profiles_dir", "dbt_executable")
RUN_KEYS = (*_DBT_KEYS, "heartbeat_url", "publish_reports", "publish_schema", "footer", "accept_url")


@dataclass(frozen=True)
class RouteRule:
    """One of `routes`."""

    notify: Notify
    tag: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    package: tuple[str, ...] = ()
    notify_by: str | None = None


@dataclass(frozen=True)
class TopicSetting:
    """One of an environment's `topics`."""

    address: str | None = field(repr=False)  # an ARN, or a URL, which is a secret
    format: MessageFormat = MessageFormat.TEXT


@dataclass(frozen=True)
class ReportsPlace:
    """Where reports are written, and the address at which people find that place."""

    to: str
    url: str


@dataclass(frozen=True)
class Settings:
    """The keys of the file and of the environment, with their defaults filled in."""

    env: str
    target: str = ""
    is_configured: bool = False
    project_dir: Path = Path()
    profiles_dir: Path | None = None
    state: str = ""
    state_is_default: bool = True
    deliver: bool = False
    deliver_is_default: bool = True
    baseline: str | None = None
    publish_schema: str | None = None
    cli_vars: Mapping[str, object] = field(default_factory=dict)
    config_vars: Mapping[str, object] = field(default_factory=dict)
    topics: Mapping[str, TopicSetting] = field(default_factory=dict)
    exception_files: tuple[Path, ...] = ()
    require_scope: bool = False
    routes: tuple[RouteRule, ...] = ()
    groupings: Mapping[str, Grouping] = field(default_factory=dict)
    fallback: Notify = None
    errors_to: Notify = None
    remind_after: timedelta | None = timedelta(hours=24)
    timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    override_store_failures: bool = False
    max_rows: int = 10_000_000
    max_bytes: int = 1_000_000_000
    hold_for: timedelta = timedelta(days=7)
    dbt_executable: str | None = None  # a path, or a name to find on the PATH
    extra_sql: bool | None = None  # None: on, but for what is not worth its price on some warehouses
    batch_tests: bool = True
    changed_only: bool = False
    changed_overlap: timedelta = timedelta(hours=1)
    full_run_after: timedelta = timedelta(hours=24)
    write_artifacts: bool = False
    refresh_stored_failures: bool = False
    heartbeat_url: str | None = field(default=None, repr=False)
    publish_reports: ReportsPlace | None = None
    ignore_columns: tuple[str, ...] = ()
    show_columns: tuple[str, ...] = ()
    show_all: bool = False
    footer: str = ""
    ticket_url: str | None = None
    accept_url: str | None = None
    # Flags such as --config, which a command that we print needs to find the same project and state.
    place_flags: tuple[str, ...] = ()
    # The keys that were left out because a variable is not set, with the problem for a command that needs them.
    unset: Mapping[str, Finding] = field(default_factory=dict)
    # With a problem here, the settings are only good enough to report it.
    findings: tuple[Finding, ...] = ()

    @property
    def dbt_vars(self) -> dict[str, object]:
        return {**self.config_vars, **self.cli_vars}

    @property
    def offers_accept(self) -> bool:
        """Not in a pull request's job, whose folder ends with it."""
        return self.baseline is None or "://" in self.state

    def require_dbt_keys(self) -> None:
        """Raises Fault if dbt would start without a setting that the config gives it."""
        if problems := [self.unset[key] for key in _DBT_KEYS if key in self.unset]:
            raise Fault(*problems)

    def command(self, *words: str) -> str:
        return command(*words, "--env", self.env, *self.place_flags)

    def accept_command(self, *words: str) -> str:
        return self.command("known", "accept", *words, "--reason", REASON_PLACEHOLDER)

    def may_store(self, test: DataTest) -> bool:
        """Whether the test's rows may be stored and read."""
        return not test.meta.hides_rows and (self.override_store_failures or not test.refuses_storage)

    def allows_extra_sql(self, test: DataTest) -> bool:
        """Whether queries of our own may follow the test. Its `meta` overrides the config."""
        allowed = self.extra_sql if test.meta.extra_sql is None else test.meta.extra_sql
        return allowed is not False and self.may_store(test)

    def tests_changes_only(self, request: RunRequest) -> bool:
        """The flag overrides the config."""
        return self.changed_only if request.changed_only is None else request.changed_only

    def ignored_columns(self, test: DataTest) -> tuple[str, ...]:
        return (*test.meta.ignore_columns, *self.ignore_columns)
