"""Runs dbt data tests, forgives the failing rows that are already triaged, and alerts on the new ones.

`run` and the `RunResult` that it returns are the whole public API.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from runner.model.result import RunResult

__all__ = ["RunResult", "run"]


def run(
    env: str | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    project_dir: str | os.PathLike[str] | None = None,
    profiles_dir: str | os.PathLike[str] | None = None,
    select: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    selector: str | None = None,
    vars: Mapping[str, object] | str | None = None,
    threads: int | None = None,
    warn_error: bool = False,
    dbt_args: Sequence[str] = (),
    allow_empty: bool = False,
    dry_run: bool = False,
    no_notify: bool = False,
    as_of: date | str | None = None,
    shrink: bool = False,
    build: bool = False,
    full_refresh: bool = False,
    freshness: bool = False,
    write_artifacts: bool = False,
    no_batch: bool = False,
    dbt_executable: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
    from_artifacts: str | os.PathLike[str] | None = None,
    changed_only: bool | None = None,
) -> RunResult:
    """Does what the command does, with an argument for each flag, and returns what `--json` would hold.

    It prints nothing and raises nothing but a signal's exception: look at `exit_code` and `problems`.
    """
    from runner.model.request import Location, RunRequest, Selection
    from runner.pipeline.run import Run  # here, so that `--help` need not import Polars
    from runner.pipeline.steps import execute

    def path(given: str | os.PathLike[str] | None) -> Path | None:
        return None if given is None else Path(given)

    def words(given: str | Sequence[str] | None) -> tuple[str, ...]:
        return (given,) if isinstance(given, str) else tuple(given or ())

    executable = None if dbt_executable is None else os.fspath(dbt_executable)
    request = RunRequest(
        Location(env, path(config), path(project_dir), path(profiles_dir), vars or {}, executable, baseline),
        Selection(words(select), words(exclude), selector),
        threads=threads,
        warn_error=warn_error,
        dbt_args=words(dbt_args),
        allow_empty=allow_empty,
        dry_run=dry_run,
        no_notify=no_notify,
        as_of=as_of,
        shrink=shrink,
        build=build,
        full_refresh=full_refresh,
        freshness=freshness,
        write_artifacts=write_artifacts,
        no_batch=no_batch,
        changed_only=changed_only,
        from_artifacts=path(from_artifacts),
    )
    return execute(Run.of(request)).result()
