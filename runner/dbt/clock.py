"""Which tests read the clock through Jinja, so that their SQL differs from one day to the next."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from runner.dbt.tables import described_in


def reads_clock(template: str) -> bool:
    """`modules.datetime` can also build a fixed date, so it counts only together with a call such as `now()`."""
    if "run_started_at" in template:
        return True
    return bool(re.search(r"modules\W+datetime", template) and re.search(r"\b(now|utcnow|today)\s*\(", template))


class ClockReaders:
    """`macros` are the manifest's, by unique id."""

    def __init__(self, project_dir: Path, macros: Mapping[str, Any]) -> None:
        self._root = project_dir
        self._macros = macros
        self._macro_reads = cache(self._macro_reads_clock)
        self._filters_in = cache(_filters_by_clock)

    def includes(self, node: Any) -> bool:
        """Whether the test's code, its arguments, its `where` or a macro that it calls reads the clock."""
        arguments = getattr(getattr(node, "test_metadata", None), "kwargs", None)
        if reads_clock(f"{node.raw_code} {arguments} {getattr(node, 'unrendered_config', None)}"):
            return True
        return any(map(self._macro_reads, _macros_of(node))) or self._where_reads_clock(node)

    def _macro_reads_clock(self, unique_id: str) -> bool:
        seen, pending = set(), [unique_id]
        while pending:
            if (name := pending.pop()) in self._macros and name not in seen:
                seen.add(name)
                pending += _macros_of(self._macros[name])
        return any(reads_clock(self._macros[name].macro_sql or "") for name in seen)

    def _where_reads_clock(self, node: Any) -> bool:
        """dbt renders a `where` as it parses the YAML, and keeps only the result."""
        if not (where := node.config.where):
            return False
        file = described_in(node)
        paths = (self._root / file, self._root / "dbt_packages" / node.package_name / file)
        return any(str(where).strip().startswith(start) for path in paths for start in self._filters_in(path))


def _macros_of(node: Any) -> list[str]:
    return list(getattr(getattr(node, "depends_on", None), "macros", None) or ())


def _filters_by_clock(path: Path) -> list[str]:
    """For each `where` in a YAML file that reads the clock, the text before its first Jinja."""
    try:
        text = path.read_text(encoding="utf-8")
        filters = _filters(yaml.safe_load(text)) if reads_clock(text) else ()
        return [re.split(r"\{[{%#]", where)[0].strip() for where in filters if reads_clock(where)]
    except (OSError, ValueError, yaml.YAMLError):
        return []


def _filters(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from [value["where"]] if isinstance(value.get("where"), str) else ()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _filters(item)
