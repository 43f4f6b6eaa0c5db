"""Finds the macros that a text calls. dbt's own list lacks those under `if execute`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

SENDS_SQL = re.compile(r"\b(run_query|statement|execute|add_query)\s*\(")
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_CALLED = re.compile(r"""\b\w+(?=\s*\()|(?<=dispatch\(['"])\w+""")


class Macros:
    """Those of the manifest's `macros` that belong to the project or a package. With no `adapter_type`, dbt's too."""

    def __init__(self, macros: Mapping[str, Any], adapter_type: str | None) -> None:
        self._by_name = defaultdict(list)
        for macro in macros.values():
            if not adapter_type or macro.package_name not in ("dbt", f"dbt_{adapter_type}"):
                self._by_name[macro.name.rpartition("__")[2]].append(macro)  # default__x is called as x

    def define(self, *prefixes: str) -> bool:
        """Whether a macro's name starts with one of these."""
        return any(name.startswith(prefixes) for name in self._by_name)

    def called_by(self, text: str) -> list[Any]:
        """However indirectly."""
        found, seen, pending = list[Any](), set[str](), [text]
        while pending:
            names = {name.rpartition("__")[2] for name in _CALLED.findall(_COMMENT.sub("", pending.pop()))} - seen
            seen |= names
            called = [macro for name in sorted(names) for macro in self._by_name.get(name, ())]
            found += called
            pending += [macro.macro_sql or "" for macro in called]
        return found

    def expanded(self, text: str) -> str:
        """The text, and that of each macro that it calls. Comments are left out."""
        texts = (text, *(macro.macro_sql or "" for macro in self.called_by(text)))
        return "\n".join(_COMMENT.sub("", each) for each in texts)
