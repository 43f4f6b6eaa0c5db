"""What a project's Jinja reads. dbt's artifacts don't say, so its text is searched."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.config.dbt_variables import dbt_environment
from runner.config.settings import Settings
from runner.dbt.artifacts.manifest import Manifest
from runner.dbt.coverage import NOT_SET, Inputs
from runner.dbt.profile import declared_vars, read_project_file
from runner.dbt.tables import described_in

_ENV_VAR = re.compile(r"""\benv_var\(\s*\\?["']+(\w+)""")  # YAML doubles a quote inside quotes
_YAML_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_CALLED_BY_DBT = "generate_database_name() generate_schema_name() generate_alias_name()"


def read_inputs(settings: Settings, manifest: Manifest, target: Mapping[str, Any]) -> Inputs:
    """The same as dbt notes while it parses, wherever a variable's name is written out. `target` is not rendered."""
    project = read_project_file(settings.project_dir)
    parsed = {key: value for key, value in project.items() if key != "query-comment"}
    text = "\n".join([json.dumps(parsed, default=str), *_project_texts(settings.project_dir, manifest)])
    text = manifest.own_macros.expanded(f"{_CALLED_BY_DBT} {text}")
    declared = declared_vars(settings.project_dir)
    return Inputs(settings.dbt_vars, declared, _env_vars(text), _env_vars(json.dumps(target, default=str)))


def _env_vars(text: str) -> dict[str, str]:
    return {name: dbt_environment().get(name, NOT_SET) for name in _ENV_VAR.findall(text)}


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
