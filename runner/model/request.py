"""What a caller asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path


@dataclass(frozen=True)
class Location:
    """The flags that every command takes."""

    env: str | None = None
    config: Path | None = None
    project_dir: Path | None = None
    profiles_dir: Path | None = None
    vars: Mapping[str, object] | str = field(default_factory=dict)
    dbt_executable: str | None = None
    baseline: str | None = None  # only a run takes it


@dataclass(frozen=True)
class Selection:
    """Which nodes to run, in dbt's terms."""

    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    selector: str | None = None
    # Exactly these unique ids, in place of the above.
    only: frozenset[str] | None = None


@dataclass(frozen=True)
class RunRequest:
    """Everything that the command line or `runner.run()` asks of one run."""

    location: Location = field(default_factory=Location)
    selection: Selection = Selection()
    threads: int | None = None
    warn_error: bool = False
    dbt_args: tuple[str, ...] = ()
    allow_empty: bool = False
    dry_run: bool = False
    no_notify: bool = False
    as_of: date | str | None = None
    shrink: bool = False
    verbose: bool = False
    # Seeds, snapshots and models too, as in `dbt build`.
    build: bool = False
    full_refresh: bool = False
    freshness: bool = False
    write_artifacts: bool = False
    no_batch: bool = False
    changed_only: bool | None = None  # None leaves it to the config
    # Judge as if no test had a snapshot, so that `known accept --replace` gets today's keys.
    afresh: bool = False
    # The folder of a finished `dbt test` or `dbt build`, to judge in place of running one.
    from_artifacts: Path | None = None
