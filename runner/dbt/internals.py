"""How dbt names a generic test."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dbt.parser.generic_test_builders import synthesize_generic_test_names


def generated_name_suffix(arguments: Mapping[str, Any]) -> str:
    """How the name that dbt gives to a generic test with these arguments ends."""
    return str(synthesize_generic_test_names("", "", dict(arguments))[1]).removeprefix("_")
