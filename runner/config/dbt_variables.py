"""The environment variables that set dbt's flags."""

from __future__ import annotations

import os


def dbt_variable(name: str) -> str | None:
    """`name` is without its prefix, as in `TARGET_PATH`. dbt reads each under a new prefix and an old one."""
    return os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}")
