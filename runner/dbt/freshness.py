"""A source's freshness as a check like any test."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from runner.dbt.tables import file_of, tags_of
from runner.model.enums import DbtStatus
from runner.model.findings import Finding, notice
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind, Project
from runner.text.phrases import plural

# dbt calls a source that is past `error_after` an error, and a check that could not run a runtime error.
_STATUSES = {"pass": DbtStatus.PASS, "warn": DbtStatus.WARN, "error": DbtStatus.FAIL}
_LIMITS = ("warn_after", "error_after")


def with_freshness_checks(project: Project, manifest: Any) -> Project:
    """Adds a check for each of the manifest's sources that has a limit. It has the source's unique id."""
    disabled = (node for nodes in manifest.disabled.values() for node in nodes if node.resource_type == "source")
    by_id = {source.unique_id: source for source in (*disabled, *manifest.sources.values()) if _limits(source)}
    checks = [_check(source, project) for source in by_id.values()]
    names = Counter(test.name for test in (*project.tests, *checks))
    checks = [replace(c, name_is_shared=True, name_is_ambiguous=True) if names[c.name] > 1 else c for c in checks]
    return replace(project, tests=(*project.tests, *checks))


def freshness_outcome(check: DataTest, status: str, loaded_at: datetime, age: float, elapsed: float) -> Outcome:
    """For a check that dbt could run. `age` is in seconds."""
    found = _STATUSES[status]
    if loaded_at.year == 1:  # dbt's date for a table without rows
        message = "It has no rows, or none with a load time."
    else:
        message = f"Its newest data is {_span(age)} old, from {loaded_at.astimezone(timezone.utc):%Y-%m-%d %H:%M} UTC."
    if found is DbtStatus.PASS:
        return Outcome(check, found, 0, message, elapsed)
    limit = "error_after" if found is DbtStatus.FAIL else "warn_after"
    return Outcome(check, found, 1, f"{message} The limit is {check.arguments[limit]} ({limit}).", elapsed)


def no_source_selected() -> Finding:
    """`--freshness` had nothing to check."""
    message = (
        "--freshness checked nothing, as no selected source has a freshness limit. "
        "Select the sources too, as in +orders or source:raw."
    )
    return notice("selects_nothing", message)


def _check(source: Any, project: Project) -> DataTest:
    table = project.tables.get(source.unique_id)  # a disabled source has none
    return DataTest(
        unique_id=source.unique_id,
        package=source.package_name,
        name=f"source_freshness_{source.source_name}_{source.name}",
        kind=Kind.FRESHNESS,
        in_root=source.package_name == project.name,
        enabled=table is not None,
        file=file_of(source),
        description=f"The source {source.source_name}.{source.name} must be loaded on time.",
        arguments=_limits(source),
        table_name=source.name,
        source_name=source.source_name,
        tables=(table,) if table else (),
        tags=tags_of(source),
    )


def _limits(source: Any) -> dict[str, object]:
    """Those that are set, in words."""
    limits = {name: getattr(getattr(source, "freshness", None), name, None) for name in _LIMITS}
    return {
        name: plural(limit.count, str(limit.period))
        for name, limit in limits.items()
        if limit and limit.count is not None and limit.period
    }


def _span(seconds: float) -> str:
    """Such as `3 days 4 hours` or `12 minutes`."""
    hours, minutes = divmod(max(int(seconds), 0) // 60, 60)
    days, hours = divmod(hours, 24)
    parts = ((days, "day"), (hours, "hour")) if days else ((hours, "hour"), (minutes, "minute"))
    return " ".join(plural(count, unit) for count, unit in parts if count) or "under a minute"
