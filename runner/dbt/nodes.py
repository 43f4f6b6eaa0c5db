"""Turns dbt's manifest into a Project. Its nodes are dbt's own objects, or those of `manifest.json`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from runner.config.meta import mistyped_meta_key, read_meta
from runner.config.settings import Settings
from runner.dbt.former_names import arguments_hash, generated_name_suffix, with_former_names
from runner.dbt.freshness import with_freshness_checks
from runner.dbt.profile import Templates, project_vars
from runner.dbt.tables import Tables, file_of, group_of, invalid_meta, meta_of, parents_of, tags_of
from runner.model.findings import Finding, notice
from runner.model.models import Marks
from runner.model.project import (
    NO_SINGLE_TABLE,
    DataTest,
    Exposure,
    Kind,
    Project,
    Seed,
    TableName,
    Thresholds,
    names_exceptions_seed,
)
from runner.text.columns import column_name

_TESTED = re.compile(r"\b(ref|source)\(\s*'([^']*)'(?:\s*,\s*'([^']*)')?")


def read_project(manifest: Any, name: str, settings: Settings, target: Mapping[str, object]) -> Project:
    """The project called `name`. `target` is what its Jinja knows by that name."""
    root, templates = settings.project_dir, Templates({**project_vars(settings), **settings.dbt_vars}, target)
    disabled = [node for nodes in manifest.disabled.values() for node in nodes]
    every = [(node, True) for node in (*manifest.nodes.values(), *manifest.unit_tests.values())]
    every = [(node, live and node.config.enabled) for node, live in (*every, *((n, False) for n in disabled))]
    findings: list[Finding] = []
    tables = Tables(manifest, templates, findings)
    nodes = [(node, live) for node, live in every if node.resource_type in ("test", "unit_test")]
    for node, live in nodes:
        if live and (column := _column(node)) and not node.config.where:
            tables.note_test(_tested_id(node, tables) or "", column, _generic(node) or "")
    tests = [_read_test(node, live, name, tables, templates, findings) for node, live in nodes]
    seeds = tuple(
        Seed(node.name, node.package_name, Path(node.root_path or root) / node.original_file_path, live)
        for node, live in every
        if node.resource_type == "seed"
    )
    findings += _broken_references(manifest, disabled, [node for node, live in nodes if not live])
    built = [node for node in manifest.nodes.values() if node.resource_type in ("model", "snapshot")]
    noted = tuple(dict.fromkeys(findings))  # the meta of a table without a test is no concern of ours
    readable = [node for node in (*manifest.nodes.values(), *manifest.sources.values()) if node.resource_type != "test"]
    project = Project(
        name,
        root,
        _with_name_clashes(_with_versions_apart(tests)),
        seeds,
        noted,
        tuple(_exposure(node) for node in manifest.exposures.values()),
        {node.unique_id: tables.table(node.unique_id) for node in readable},
        {node.unique_id: tuple(parents_of(node)) for node in (*built, *manifest.exposures.values())},
        frozenset(
            TableName(node.database, node.schema) for node, live in nodes if live and node.resource_type == "test"
        ),
    )
    return with_former_names(with_freshness_checks(project, manifest))


def _exposure(node: Any) -> Exposure:
    emails = [node.owner.email] if isinstance(node.owner.email, str) else node.owner.email or []
    owner = node.owner.name or ", ".join(emails)
    return Exposure(node.unique_id, node.label or node.name, str(node.type), owner, node.url)


def _read_test(
    node: Any, enabled: bool, root_package: str, tables: Tables, templates: Templates, findings: list[Finding]
) -> DataTest:
    written = meta_of(node)
    meta, faults = read_meta(written, templates.render)
    findings += [invalid_meta(node, fault) for fault in faults if enabled]
    findings += [
        notice("unknown_meta_key", f"{node.name}: meta.{key} is ignored. Did you mean '{meant}'?", file_of(node))
        for key in written
        if enabled and (meant := mistyped_meta_key(str(key)))
    ]
    generic = _generic(node)
    kind = Kind.UNIT if node.resource_type == "unit_test" else Kind.GENERIC if generic else Kind.SINGULAR
    parents = [parent for parent in parents_of(node) if tables.node(parent)]
    tested = _tested_id(node, tables)
    if kind is Kind.SINGULAR:
        read = [parent for parent in parents if not is_exceptions_seed(tables.node(parent))]
    else:
        read = [tested] if tested else parents[:1] if kind is Kind.UNIT else []
    source_name, table_name = _tested_names(node)
    if table_name is None and len(read) == 1:
        only = tables.node(read[0])
        source_name, table_name = getattr(only, "source_name", None), only.name
    described = partial(
        DataTest,
        unique_id=node.unique_id,
        package=node.package_name,
        name=node.name,
        kind=kind,
        in_root=node.package_name == root_package,
        enabled=enabled,
        file=file_of(node),
        description=node.description or "",
        table_name=table_name or NO_SINGLE_TABLE,
        source_name=source_name,
        tables=tuple(tables.table(unique_id) for unique_id in read),
        pii_columns=frozenset(meta.pii_columns).union(*(tables.pii_columns(parent) for parent in parents)),
        marks_hash=tables.marks_hash(Marks(frozenset(meta.pii_columns)), parents),
        tags=tags_of(node),
        group=group_of(node),
        meta=meta,
    )
    if kind is Kind.UNIT:
        return described()
    config = node.config
    return described(
        thresholds=Thresholds(config.severity.lower() == "error", config.fail_calc, config.warn_if, config.error_if),
        refuses_storage=config.store_failures is False or config.store_failures_as == "ephemeral",
        reads_exceptions_seed=any(names_exceptions_seed(ref.name) for ref in node.refs),
        **(_generic_fields(node, generic, source_name) if generic else {}),
    )


def _generic_fields(node: Any, generic: str, source_name: str | None) -> dict[str, Any]:
    arguments = {name: value for name, value in node.test_metadata.kwargs.items() if name != "model"}
    version = re.search(r"version='([^']*)'", str(node.test_metadata.kwargs.get("model")))
    prefix = ("source_" if source_name else "") + generic.replace(".", "_")
    has_prefix = node.name.replace("source_", "").startswith(prefix.replace("source_", ""))
    return {
        "generic": generic,
        "arguments": arguments,
        "arguments_hash": arguments_hash(generic, arguments),
        "name_is_generated": has_prefix and node.name.endswith(generated_name_suffix(arguments)),
        "column": _column(node),
        "table_version": version[1] if version else None,
    }


def is_exceptions_seed(node: Any) -> bool:
    return bool(node.resource_type == "seed" and names_exceptions_seed(node.name))


def _generic(node: Any) -> str | None:
    metadata = getattr(node, "test_metadata", None)
    return None if metadata is None else ".".join(filter(None, (metadata.namespace, metadata.name)))


def _column(node: Any) -> str | None:
    column = _generic(node) and (node.column_name or node.test_metadata.kwargs.get("column_name"))
    return column_name(column) if isinstance(column, str) else None


def _tested_names(node: Any) -> tuple[str | None, str | None]:
    """The source, if any, and the table. Read from the call, as a disabled test has no other link to them."""
    found = _TESTED.search(str(node.test_metadata.kwargs.get("model"))) if _generic(node) else None
    if found is None:
        return None, None
    return found[2] if found[1] == "source" else None, found[3] or found[2]


def _tested_id(node: Any, tables: Tables) -> str | None:
    if tables.node(getattr(node, "attached_node", None) or ""):
        return str(node.attached_node)
    source_name, table_name = _tested_names(node)  # a source's test has no attached_node
    for parent in parents_of(node):
        table = tables.node(parent)
        if table and (getattr(table, "source_name", None), table.name) == (source_name, table_name):
            return parent
    return None


def _with_versions_apart(tests: list[DataTest]) -> list[DataTest]:
    """dbt gives a test's `name:` to its copy on each version of a model. We call them `name.v1` and `name.v2`."""
    copies = {(t.package, t.name, t.table_name, t.table_version) for t in tests if t.enabled and t.table_version}
    versions = Counter(copy[:-1] for copy in copies)
    return [
        replace(test, name=f"{test.name}.v{test.table_version}")
        if test.table_version and versions[test.package, test.name, test.table_name] > 1
        else test
        for test in tests
    ]


def _with_name_clashes(tests: list[DataTest]) -> tuple[DataTest, ...]:
    live = [test for test in tests if test.enabled]
    in_package = Counter((test.package, test.name) for test in live if test.kind is not Kind.UNIT)
    anywhere = Counter(test.name for test in live)
    return tuple(
        replace(test, name_is_shared=in_package[test.package, test.name] > 1, name_is_ambiguous=True)
        if anywhere[test.name] > 1
        else test
        for test in tests
    )


def _broken_references(manifest: Any, disabled: list[Any], tests: list[Any]) -> list[Finding]:
    """dbt quietly disables a test whose `ref` names nothing, and it would never fail again."""
    names = {node.name for node in (*manifest.nodes.values(), *manifest.sources.values(), *disabled)}
    return [
        notice(
            "test_never_runs",
            f"{test.name} never runs: it reads '{name}', which is not in the project. Correct the name.",
            file_of(test),
        )
        for test in tests
        if test.unique_id in manifest.nodes
        for name in (*(ref.name for ref in test.refs), *(source[-1] for source in test.sources))
        if name not in names
    ]
