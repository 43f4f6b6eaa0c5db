"""The compiled SQL of the models behind a test, for following personal data. `dbt test` compiles no model itself."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from runner.dbt.macros import SENDS_SQL, Macros
from runner.dbt.tables import is_ephemeral, jinja_texts, marks_of, parents_of, snapshot_column
from runner.model.connection import Query
from runner.model.models import Marks
from runner.model.project import Table

if TYPE_CHECKING:
    from runner.privacy.personal_data import PersonalData

# Gives the SQL of those of dbt's nodes that compile, by unique id. If told to, as for a full refresh.
Compile = Callable[[Sequence[Any], bool], Mapping[str, str]]

_WRITING_SQL = re.compile(
    r"\b(insert|delete|update|merge|truncate|drop|create|alter|grant|revoke|copy|unload|refresh|exec|execute\s+immediate)\s"
    r"|[\"'}]\s*call\s",
    re.IGNORECASE,
)
_WRITING_CALL = re.compile(r"\b(drop|truncate|rename|create|alter|expand)_(relation|schema|\w*column\w*)\s*\(")
# An incremental run's SQL then has all that a full refresh's has.
_ONLY_ADDS = re.compile(r"\{%-?\s*if\s+is_incremental\(\)\s*-?%\}(?:(?!\{%).)*\{%-?\s*endif\s*-?%\}", re.DOTALL)


class CompiledModels:
    """It does nothing until it is asked, and compiles each model at most once. Threads may share it."""

    def __init__(self, manifest: Any, tables: Mapping[str, Table], adapter_type: str, compile_nodes: Compile) -> None:
        self.tables = tables
        self._manifest, self._adapter_type, self._compile_nodes = manifest, adapter_type, compile_nodes
        self._lock = threading.Lock()
        self._queries: dict[str, Sequence[Query] | str] = {}
        self._marks, self._tables_read = cache(lambda key: marks_of(self._node(key))), cache(self._find_tables_read)
        self._jinja = lru_cache(maxsize=64)(self._expanded_jinja)  # several readers ask about the same test in turn

    @cached_property
    def personal_data(self) -> PersonalData:
        from runner.privacy.personal_data import PersonalData  # sqlglot is slow to import

        return PersonalData(self)

    def marks(self, unique_id: str) -> Marks:
        return self._marks(unique_id)

    def tables_read(self, unique_id: str) -> Mapping[str, Table]:
        return self._tables_read(unique_id)

    def queries(self, unique_id: str) -> Sequence[Query] | str:
        self.compile([unique_id])
        return self._queries[unique_id]

    def compile_for(self, tests: Iterable[str]) -> None:
        """Compiles together all the models that lie between a marked column and one of these tests."""
        self.compile(self.to_follow(tests))

    def to_follow(self, tests: Iterable[str]) -> set[str]:
        """The tables behind these tests that have a mark on them or upstream. One that is all personal ends the way."""
        found, pending = set[str](), list(tests)
        while pending:
            for key in set(parents_of(self._node(pending.pop()))) - found:
                is_end = key not in self.tables or (self.marks(key).whole and not is_ephemeral(self._node(key)))
                if not is_end and self.tables[key].pii_columns:
                    found.add(key)
                    pending.append(key)
        return found

    def sends_statements(self, test: str) -> bool:
        """Whether a test's Jinja may send one, to prepare its session or to write what it reads into its SQL."""
        return SENDS_SQL.search(self.jinja_of(test)) is not None

    def jinja_of(self, test: str) -> str:
        """With its arguments, its ephemeral parents, and the macros that it calls."""
        return self._jinja(test)

    def _expanded_jinja(self, test: str) -> str:
        return self._macros.expanded(" ".join(jinja_texts(self._node(test), self._manifest.nodes)))

    def _node(self, unique_id: str) -> Any:
        """None for a unit test or a function."""
        return self._manifest.nodes.get(unique_id) or self._manifest.sources.get(unique_id)

    def _find_tables_read(self, unique_id: str) -> dict[str, Table]:
        """With the model's own table, which `{{ this }}` names, and with those that its ephemeral parents read."""
        found: dict[str, Table] = {}
        for key in filter(self.tables.__contains__, (unique_id, *parents_of(self._node(unique_id)))):
            node = self._node(key)
            if not is_ephemeral(node):
                places = (node, getattr(node, "defer_relation", None))
                found |= {place.relation_name: self.tables[key] for place in places if place and place.relation_name}
            elif key != unique_id:
                found |= {f"__dbt__cte__{node.alias or node.name}": self.tables[key], **self.tables_read(key)}
        return found

    def compile(self, unique_ids: Collection[str]) -> None:
        """Compiles these together, which for a dbt executable is one start."""
        with self._lock:
            nodes = []
            for node in (self._node(key) for key in sorted(unique_ids) if key not in self._queries):
                if node.resource_type not in ("model", "snapshot"):
                    self._queries[node.unique_id] = ()
                elif obstacle := self._obstacle(node):
                    self._queries[node.unique_id] = obstacle
                else:
                    nodes.append(node)
            twice = {node.unique_id: node for node in nodes if self._differs_on_full_refresh(node)}
            usual = self._compile_nodes(nodes, False) if nodes else {}
            refreshed = self._compile_nodes(list(twice.values()), True) if twice else {}
            for node in nodes:
                key = node.unique_id
                selects = [usual.get(key), *([refreshed.get(key)] if key in twice else []), *_added_by_dbt(node)]
                queries = [Query(sql or "", self._adapter_type, self.tables_read(key)) for sql in selects]
                self._queries[key] = queries if all(selects) else "dbt could not compile it"

    def _obstacle(self, node: Any) -> str | None:
        """Compiling runs a model's Jinja, and a run of tests must never change the warehouse."""
        if node.language == "python":
            return "it is a Python model"
        # dbt compiles a model's ephemeral parents with it.
        inlined = (self._node(table.unique_id) for table in self.tables_read(node.unique_id).values())
        text = self._with_macros([node, *filter(is_ephemeral, inlined)])
        if _WRITING_CALL.search(text) or (SENDS_SQL.search(text) and _WRITING_SQL.search(text)):
            return "compiling it might write to the warehouse"
        return None

    def _differs_on_full_refresh(self, node: Any) -> bool:
        """The table holds rows from both forms of the SQL."""
        is_incremental = node.config.materialized == "incremental"
        return is_incremental and "is_incremental" in _ONLY_ADDS.sub("", self._with_macros([node]))

    def _with_macros(self, nodes: Iterable[Any]) -> str:
        return self._macros.expanded("\n".join(node.raw_code or "" for node in nodes))

    @cached_property
    def _macros(self) -> Macros:
        return Macros(self._manifest.macros, self._adapter_type)


def _added_by_dbt(node: Any) -> list[str]:
    """A snapshot's own columns. Its id is a plain hash of the record's key, which is as personal as the key is."""
    if node.resource_type != "snapshot":
        return []
    key, time = node.config.unique_key, node.config.updated_at or "null"
    values = {
        "dbt_scd_id": f"coalesce({', '.join(key) if isinstance(key, list) else key}, {time})",
        **dict.fromkeys(("dbt_updated_at", "dbt_valid_from", "dbt_valid_to"), time),
        "dbt_is_deleted": "null",
    }
    items = ", ".join(f"{value} as {snapshot_column(node, name)}" for name, value in values.items())
    return [f"select {items} from {node.relation_name}"]
