"""Models, sources and seeds, as the runner sees them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any, TypeVar

from runner.config.meta import read_column, read_columns, read_count, read_names, read_notify, read_notify_by
from runner.dbt.profile import Templates
from runner.model.findings import Finding
from runner.model.models import UNNAMED, Marks
from runner.model.project import Column, Table
from runner.model.stored_names import short_hash
from runner.text.columns import column_name

Value = TypeVar("Value")


def meta_of(node: Any) -> dict[str, Any]:
    """`meta` sits on the node or under `config`, by dbt's version and by how it was written."""
    places = (getattr(node, "source_meta", None), getattr(node, "meta", None), _config(node, "meta"))
    return {key: value for meta in places if isinstance(meta, dict) for key, value in meta.items()}


def tags_of(node: Any) -> frozenset[str]:
    """The tags of a node or a column, wherever they were written."""
    places = (getattr(node, "tags", None), _config(node, "tags"))
    return frozenset(tag for tags in places if tags for tag in ([tags] if isinstance(tags, str) else tags))


def marks_of(node: Any) -> Marks:
    """What a table's own YAML and config say of personal data."""
    said = {column_name(name): _says_personal(column) for name, column in getattr(node, "columns", {}).items()}
    personal = {name for name, is_personal in said.items() if is_personal}
    return Marks(
        frozenset(personal | {name.partition(".")[0] for name in personal}),  # a struct holds its fields' values
        frozenset(name for name, is_personal in said.items() if is_personal is False),
        bool(_says_personal(node)),
    )


def _says_personal(node: Any) -> bool | None:
    """None if a table or column says nothing. Any `meta.pii` but false is a mark, such as `pii: email`."""
    said = str(meta_of(node).get("pii")).lower()
    return "pii" in {tag.lower() for tag in tags_of(node)} or (None if said == "none" else said != "false")


def group_of(node: Any) -> str | None:
    """The dbt group that a node belongs to."""
    return getattr(node, "group", None) or _config(node, "group") or None


def file_of(node: Any) -> str:
    """The node's file, relative to its package."""
    return _as_posix(node.original_file_path)


@lru_cache(maxsize=4096)  # many tests share a file
def _as_posix(path: str) -> str:
    return PurePath(path).as_posix()


def described_in(node: Any) -> str:
    """The YAML file that describes the node, or else its own file. dbt may put the package's name in front."""
    return str(getattr(node, "patch_path", None) or file_of(node)).rpartition("://")[2]


def parents_of(node: Any) -> list[str]:
    """The unique ids of what a node reads. Sorted, as dbt's own order differs by version."""
    return sorted(set(getattr(getattr(node, "depends_on", None), "nodes", None) or ()))


def is_ephemeral(node: Any) -> bool:
    return bool(getattr(node, "is_ephemeral_model", False))


def ephemeral_parents(node: Any, nodes: Mapping[str, Any]) -> list[Any]:
    """The models whose SQL dbt writes into this node's."""
    found: dict[str, Any] = {}
    pending = [node]
    while pending:
        for unique_id in parents_of(pending.pop()):
            if unique_id not in found and is_ephemeral(parent := nodes.get(unique_id)):
                found[unique_id] = parent
                pending.append(parent)
    return list(found.values())


def jinja_texts(node: Any, nodes: Mapping[str, Any]) -> Iterator[str]:
    """All that dbt renders to compile a node: its code, a generic test's arguments, and its ephemeral parents."""
    yield from (each.raw_code or "" for each in (node, *ephemeral_parents(node, nodes)))
    yield from map(str, getattr(getattr(node, "test_metadata", None), "kwargs", {}).values())


def _config(node: Any, key: str) -> Any:
    config = getattr(node, "config", None)
    return getattr(config, key, None) or (getattr(config, "_extra", None) or {}).get(key)


class Tables:
    """Reads each table of a manifest once, and adds what is wrong with its `meta` to `findings`."""

    def __init__(self, manifest: Any, templates: Templates, findings: list[Finding]) -> None:
        self._nodes = {**manifest.nodes, **manifest.sources}
        self._templates = templates
        self._findings = findings
        self._tables: dict[str, Table] = {}
        self._pii: dict[str, frozenset[str]] = {}
        self._marks_hashes: dict[str, str | None] = {}
        # For each table and column, the generics that test it on every row.
        self._tested: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    def node(self, unique_id: str) -> Any:
        """dbt's node, or None."""
        return self._nodes.get(unique_id)

    def note_test(self, unique_id: str, column: str, generic: str) -> None:
        """Records a test of a whole column. `unique` and `not_null` together show a key."""
        self._tested[unique_id][column].add(generic)

    def table(self, unique_id: str) -> Table:
        """Call it only after every `note_test`."""
        if unique_id not in self._tables:
            node = self._nodes[unique_id]
            meta = meta_of(node)
            declared = self._read(node, meta, "primary_key", read_columns)
            # dbt merges a source's meta into that of each of its tables.
            is_its_sources = meta.get("renamed_from") == (getattr(node, "source_meta", None) or {}).get("renamed_from")
            self._tables[unique_id] = Table(
                name=node.name,
                package=node.package_name,
                path=file_of(node),
                tags=tags_of(node),
                group=group_of(node),
                notify=self._read(node, meta, "notify", read_notify),
                notify_by=self._read(node, meta, "notify_by", read_notify_by),
                primary_key=declared or _constrained_key(node) or self._tested_key(unique_id) or _snapshot_key(node),
                key_is_declared=bool(declared),
                columns={column_name(name): self._column(node, c) for name, c in getattr(node, "columns", {}).items()},
                unique_id=unique_id,
                alias=getattr(node, "alias", None) or "",
                source_name=getattr(node, "source_name", None),
                pii_columns=self.pii_columns(unique_id),
                renamed_from=self._read(node, {} if is_its_sources else meta, "renamed_from", read_names) or (),
                block_above=self._read(node, meta, "block_above", read_count),
                changed_at=self._read(node, meta, "changed_at", read_column),
            )
        return self._tables[unique_id]

    def pii_columns(self, unique_id: str) -> frozenset[str]:
        """What is known without reading SQL: a column keeps the mark of an upstream column of its name, unless it
        says `pii: false`. It is empty only if there is no mark on the table or anywhere upstream.
        """
        pending = [] if unique_id in self._pii else [unique_id]
        while pending:  # not recursive, since a chain of models can be longer than Python's stack
            node = self._nodes.get(pending[-1])
            if waiting := [p for p in parents_of(node) if p not in self._pii and p not in pending]:
                pending.append(waiting[0])
                continue
            marks = marks_of(node)
            inherited = frozenset[str]().union(*(self._pii.get(parent, ()) for parent in parents_of(node)))
            names = (inherited - marks.cleared) | marks.personal
            self._marks_hashes[pending[-1]] = self.marks_hash(marks, parents_of(node))
            self._pii[pending.pop()] = names | {UNNAMED} if marks.whole or inherited else names
        return self._pii[unique_id]

    def marks_hash(self, own: Marks, parents: Sequence[str]) -> str | None:
        """Of the marks on a node and upstream of it. None without one. Call `pii_columns` on `parents` first."""
        inherited = [found for parent in parents if (found := self._marks_hashes.get(parent))]
        if not (own.whole or own.personal or inherited):
            return None
        return short_hash(repr((own.whole, sorted(own.personal), sorted(own.cleared), inherited)))

    def _column(self, node: Any, column: Any) -> Column:
        meta = meta_of(column)
        notify = self._read(node, meta, "notify", read_notify)
        renamed_from = self._read(node, meta, "renamed_from", read_columns) or ()
        return Column(notify, tags_of(column), _says_personal(column) is False, renamed_from)

    def _tested_key(self, unique_id: str) -> tuple[str, ...]:
        """Not dbt's own `primary_key`, which can join unrelated tests or come from a disabled one."""
        columns = [name for name, generics in self._tested[unique_id].items() if {"unique", "not_null"} <= generics]
        return tuple(columns) if len(columns) == 1 else ()

    def _read(self, node: Any, meta: dict[str, Any], key: str, read: Callable[[object], Value]) -> Value | None:
        try:
            return None if meta.get(key) is None else read(self._templates.render(meta[key]))
        except ValueError as error:
            self._findings.append(invalid_meta(node, f"meta.{key} {error}"))
            return None


def invalid_meta(node: Any, fault: str) -> Finding:
    """The problem for a fault in a node's `meta`, placed in the YAML file that describes the node."""
    return Finding(
        "invalid_meta", f"{node.name}: {fault}{'' if fault.endswith(('.', '?')) else '.'}", described_in(node)
    )


def _constrained_key(node: Any) -> tuple[str, ...]:
    for constraint in getattr(node, "constraints", None) or ():
        if constraint.type == "primary_key" and constraint.columns:
            return read_columns(list(constraint.columns))
    return tuple(
        column_name(name)
        for name, column in getattr(node, "columns", {}).items()
        if any(constraint.type == "primary_key" for constraint in column.constraints)
    )


def snapshot_column(node: Any, name: str) -> str:
    """What a dbt snapshot calls one of the columns that dbt adds, such as `dbt_scd_id`."""
    names = _config(node, "snapshot_meta_column_names")
    return column_name((names.get(name) if isinstance(names, dict) else getattr(names, name, None)) or name)


def _snapshot_key(node: Any) -> tuple[str, ...]:
    """dbt gives each version of a record an id, which stays when a later version sets its `dbt_valid_to`."""
    return (snapshot_column(node, "dbt_scd_id"),) if node.resource_type == "snapshot" else ()
