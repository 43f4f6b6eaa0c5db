"""Rewrites a test's SQL as if dbt stored its failures. dbt 1.x compiles that SQL only when it does store them.

select amount from orders where amount is null  ->  select * from orders where amount is null
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

# dbt's not_null and dbt_utils' expression_is_true select every column only then, and both say so in this way.
_CHOICE = re.compile(
    r"""set\s+(?P<name>\w+)\s*=\s*['"]\*['"]\s+if\s+should_store_failures\(\)\s+else\s+(?P<narrow>\w+|['"]\w+['"])"""
    r".*?(?P<before>select\s+)\{\{\s*(?P=name)\s*\}\}(?P<after>\s+from\s)",
    re.DOTALL,
)


class StoredSql:
    """`macros` are the manifest's."""

    def __init__(self, macros: Mapping[str, Any]) -> None:
        self._choices = defaultdict(list)
        for macro in macros.values():
            if "should_store_failures" in (macro.macro_sql or "") and (choice := _CHOICE.search(macro.macro_sql)):
                self._choices[macro.name.rpartition("__")[2]].append(choice)  # default__x is called as x

    def of(self, node: Any) -> str:
        """The node's compiled SQL, with `*` in place of its narrow select list."""
        sql: str = node.compiled_code or ""
        for choice in self._choices.get(f"test_{node.test_metadata.name}", ()) if node.test_metadata else ():
            narrow = choice["narrow"]
            narrow = node.test_metadata.kwargs.get(narrow, narrow) if narrow.isidentifier() else narrow.strip("'\"")
            # The last, since the SQL of ephemeral models comes first.
            start, found, end = sql.rpartition(f"{choice['before']}{narrow}{choice['after']}")
            if found:
                return f"{start}{choice['before']}*{choice['after']}{end}"
        return sql
