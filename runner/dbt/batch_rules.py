"""What in a project keeps a test out of a batch, on either engine. Each rule gives its reason, or None."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from runner.model.project import DataTest

# The macros that dbt's test materialization wraps and sends a test's SQL with.
_WRAPPERS = ("get_test_sql", "get_limit_subquery_sql", "statement")


def special_config(test: DataTest, node: Any) -> str | None:
    """What in a test's config keeps "no rows" from meaning "passes", if anything."""
    extra = getattr(node.config, "_extra", None) or {}
    if not test.meta.batch:
        return "its meta.batch is false"
    if not test.thresholds.is_plain:
        return "it has its own fail_calc, warn_if or error_if"
    if getattr(node.config, "sql_header", None):
        return "it sets sql_header"
    # Adapters read keys that dbt itself does not know, such as `snowflake_warehouse` and `query_tag`.
    if keys := sorted(key for key, value in extra.items() if value is not None):
        return f"it sets {', '.join(keys)}"
    return None


def overridden_wrapper(macros: Iterable[Any], dbt_packages: Collection[str]) -> str | None:
    """Says so if a macro outside the packages of dbt and its adapter changes how tests are run."""
    for macro in macros:
        if macro.package_name not in dbt_packages and macro.name.rpartition("__")[2] in _WRAPPERS:
            return f"{macro.package_name} overrides {macro.name}"
    return None
