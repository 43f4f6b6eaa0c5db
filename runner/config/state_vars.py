"""Lets `state` use the run's vars, so that each tenant can have a state of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping

STATE_VAR = re.compile(r"""\{\{\s*var\(\s*['"](\w+)['"]\s*(?:,\s*['"]([^'"]*)['"]\s*)?\)\s*\}\}""")


def with_vars(state: str, values: Mapping[str, object]) -> str:
    """Fills in each `{{ var('name') }}` or `{{ var('name', 'default') }}`. Raises ValueError, saying why it can't."""

    def filled(found: re.Match[str]) -> str:
        name, value = found[1], values.get(found[1], found[2])
        if value is None:
            raise ValueError(f"needs the var '{name}'. Pass it with --vars, or write var('{name}', 'default').")
        if not re.fullmatch(r"\w[\w.@-]*", str(value)):  # a / or .. would reach another state
            raise ValueError(f"can't use the value of the var '{name}' as a folder. Use letters, digits, _, . and -.")
        return str(value)

    if "{{" in STATE_VAR.sub("", state):
        raise ValueError("can hold {{ var('name') }}, and no other template.")
    return STATE_VAR.sub(filled, state)
