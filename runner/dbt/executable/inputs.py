"""What a project's Jinja reads and does. dbt's artifacts don't say, so its text is searched."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.config.settings import Settings
from runner.dbt.coverage import Inputs
from runner.dbt.executable.manifest import Manifest
from runner.dbt.profile import read_project_file
from runner.dbt.tables import described_in

_ENV_VAR = re.compile(r"""\benv_var\(\s*\\?["'](\w+)""")
_STATEMENT = re.compile(r"\b(run_query|statement|execute|add_query)\s*\(")
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_YAML_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
# What dbt notes for a variable that is not set.
_NOT_SET = "DBT_DEFAULT_PLACEHOLDER"
_CALLED_BY_DBT = "generate_database_name generate_schema_name generate_alias_name"


def read_inputs(settings: Settings, manifest: Manifest, target: Mapping[str, Any]) -> Inputs:
    """The same as dbt notes while it parses, wherever a variable's name is written out. `target` is not rendered."""
    project = read_project_file(settings.project_dir)
    parsed = {key: value for key, value in project.items() if key != "query-comment"}
    text = "\n".join([json.dumps(parsed, default=str), *_project_texts(settings.project_dir, manifest)])
    text = _with_macros(_CALLED_BY_DBT + " " + text, _macros_by_name(manifest))
    declared = project["vars"] if isinstance(project.get("vars"), dict) else {}
    return Inputs(settings.dbt_vars, declared, _env_vars(text), _env_vars(json.dumps(target, default=str)))


def sending_statements(manifest: Manifest, tests: Iterable[str]) -> set[str]:
    """Those of these tests whose Jinja may send a statement, such as one that prepares their session."""
    macros = _macros_by_name(manifest)
    nodes = {key: manifest.node(key) for key in tests}
    texts = {key: f"{node.raw_code} {node.test_metadata and node.test_metadata.kwargs}" for key, node in nodes.items()}
    return {key for key, text in texts.items() if _STATEMENT.search(_with_macros(text, macros))}


def _env_vars(text: str) -> dict[str, str]:
    return {name: os.environ.get(name, _NOT_SET) for name in _ENV_VAR.findall(text)}


def _project_texts(root: Path, manifest: Manifest) -> Iterator[str]:
    """Each node's Jinja, and the YAML files of the root project."""
    files = set()
    disabled = (node for nodes in manifest.disabled.values() for node in nodes)
    for node in (*manifest.nodes.values(), *manifest.sources.values(), *manifest.exposures.values(), *disabled):
        yield node.raw_code or ""
        if node.package_name == manifest.project_name:
            files |= {node.original_file_path, described_in(node)}
    for name in files:
        if name.endswith((".yml", ".yaml")) and not name.endswith("dbt_project.yml"):
            with suppress(OSError):
                yield _YAML_COMMENT.sub("", (root / name).read_text(errors="replace"))


def _macros_by_name(manifest: Manifest) -> Mapping[str, list[str]]:
    """The text of the project's and the packages' macros."""
    by_name = defaultdict(list)
    for macro in manifest.macros.values():
        if macro.package_name not in ("dbt", f"dbt_{manifest.adapter_type}"):
            by_name[macro.name.rpartition("__")[2]].append(macro.macro_sql or "")  # default__x is called as x
    return by_name


def _with_macros(text: str, macros: Mapping[str, list[str]]) -> str:
    """The text, and that of every macro that it names, however indirectly. Comments are left out."""
    found, pending, seen = [], [text], set[str]()
    while pending:
        found.append(_COMMENT.sub("", pending.pop()))
        names = set(re.findall(r"\w+", found[-1])) - seen
        seen |= names
        pending += [sql for name in names for sql in macros.get(name, ())]
    return "\n".join(found)
