"""Variables in the config: `${NAME}` from the environment, and in `state`, `{{ var('name') }}` from the run's vars.

url: ${HOOK}                       →  url: https://…, or with HOOK unset, a topic without an address
state: s3://qc/{{ var('tenant') }}  →  state: s3://qc/acme
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

KeyPath = tuple[str | int, ...]

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}|\$\{")
_TOPIC_KEY = re.compile(
    r"(environments/[^/]+/topics/[^/]+|fallback|errors_to|routes/\d+/notify|groupings/\w+/notify/.+)(/\d+)?(/url|/arn)?"
)
STATE_VAR = re.compile(r"""\{\{\s*var\(\s*['"](\w+)['"]\s*(?:,\s*['"]([^'"]*)['"]\s*)?\)\s*\}\}""")


def expand(value: Any, key: KeyPath, unset: dict[KeyPath, str]) -> Any:
    """Fills in `${NAME}`, and drops empty keys. `unset` gets each key whose variable is not set, with its name.

    A topic's unset variable is no fault until the topic is needed, so the topic becomes just that `${NAME}`.
    """
    if isinstance(value, dict):
        # An empty var is a value, and a route without its condition would match every test.
        keeps_empty = key[2:3] == ("vars",) or key[:1] == ("routes",)
        return {
            name: expand(item, (*key, name), unset)
            for name, item in value.items()
            if item is not None or keeps_empty or ":" in str(name)  # {deliver:false} is one key, and a fault
        }
    if isinstance(value, list):
        return [expand(item, (*key, index), unset) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    def filled(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name is None:
            if found.group() == "${":
                unset[key] = ""
            return "${"
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            unset.setdefault(key, name)
        return os.environ.get(name, found.group())

    text = _PLACEHOLDER.sub(filled, value)
    return f"${{{unset.pop(key)}}}" if unset.get(key) and _TOPIC_KEY.fullmatch("/".join(map(str, key))) else text


def unset_variable(topic: str) -> str | None:
    """The variable that `expand` left in place of a topic, if it did."""
    return found[1] if (found := re.fullmatch(r"\$\{(\w+)\}", topic)) else None


def unset_message(name: str) -> str:
    """An empty name stands for a `${` that is not closed properly."""
    if not name:
        return "Write a variable as ${NAME} or ${NAME:-default}, or $${ for the text itself."
    return f"The environment variable {name} is not set. Set it, or write ${{{name}:-default}}."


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
