"""Says which tests need `dbt test` itself. The others are only compiled by dbt, and run in the query project.

That project has none of the user's hooks or macros, and `dbt compile` is not the command that their Jinja expects.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from runner.config.dbt_variables import dbt_variable
from runner.config.settings import Settings
from runner.dbt.artifacts.manifest import Manifest
from runner.dbt.batch_rules import overridden_wrapper, special_config
from runner.dbt.flags import NARROWING, grouped, has_strict_warnings, is_on, passed_value
from runner.dbt.macros import SENDS_SQL, Macros
from runner.dbt.profile import Templates, project_flags, read_project_file
from runner.dbt.tables import jinja_texts
from runner.errors import Fault
from runner.model.project import DataTest, Kind
from runner.model.request import RunRequest

_HOOKS = "the project has on-run-start or on-run-end hooks"
_MATERIALIZATION = "the test materialization is not dbt's own"
ASKS_FOR_COMMAND = re.compile(r"flags\W+(get\W+)?(WHICH|INVOCATION_COMMAND)|invocation_args_dict|selected_resources")
_IN_FILES = {
    _MATERIALIZATION: re.compile(r"\{%-?\s*materialization\s+test\b"),
    "the project's Jinja asks which command is running": ASKS_FOR_COMMAND,
}
_USES_WAREHOUSE = re.compile(rf"{SENDS_SQL.pattern}|\badapter\s*(\[|\||\.(?!(dispatch|quote|type)\b))")
_READS_FLAGS = re.compile(r"\bflags\b(?!\.STORE_FAILURES\b)")
# Of the flags after `--`: those that `dbt ls` and `dbt compile` follow as `dbt test` does.
_HARMLESS = (*NARROWING, "--state", "--defer", "--no-defer", "--favor-state", "--threads", "--no-partial-parse")
# A variable or the project can set these too. `--empty` would have `dbt compile` write SQL that finds no rows.
_SWITCHES = ("--fail-fast", "--manage-state", "--empty", "--full-refresh")
_FOLDERS = {"model": "models", "macro": "macros", "test": "tests", "seed": "seeds", "snapshot": "snapshots"}


@dataclass(frozen=True)
class Outlook:
    """What the request and the project's files show, before dbt is started."""

    why_no_batches: str | None = None
    # Whether all tests can be compiled unseen. Otherwise one might send a statement, and send it again in `dbt test`.
    is_inert: bool = False


def outlook(settings: Settings, request: RunRequest, target: Mapping[str, Any]) -> Outlook:
    if reason := _in_request(settings, request, target):
        return Outlook(reason)
    try:
        packages = _packages(settings)
        projects = {root: read_project_file(root) for root in (settings.project_dir, *packages)}
        if any(each.get("on-run-start") or each.get("on-run-end") for each in projects.values()):
            return Outlook(_HOOKS)
        text = "\n".join(text for root, project in projects.items() for text in _texts(settings, root, project))
    except (Fault, OSError, ValueError, TypeError):
        return Outlook("the project's files could not be read")
    if reason := next((reason for reason, pattern in _IN_FILES.items() if pattern.search(text)), None):
        return Outlook(reason)
    declares = any((settings.project_dir / name).exists() for name in ("packages.yml", "dependencies.yml"))
    if declares and not packages:  # v2 would install them now
        return Outlook("the project's packages are not installed")
    return Outlook(is_inert=not _USES_WAREHOUSE.search(text))


def why_custom(manifest: Manifest) -> str | None:
    """Says so if the project or a package changes how dbt runs every test."""
    if manifest.own_macros.define("materialization_test_"):
        return _MATERIALIZATION
    return overridden_wrapper(manifest.macros.values(), ("dbt", f"dbt_{manifest.adapter_type}"))


class ManifestRules:
    """What the manifest shows."""

    def __init__(self, manifest: Manifest) -> None:
        self._nodes, self._macros = manifest.nodes, Macros(manifest.macros, None)
        self._reason_in = cache(self._search)  # generic tests share most of their text
        has_hooks = any(key.startswith("operation.") for key in manifest.nodes)
        self.why_no_batches = _HOOKS if has_hooks else why_custom(manifest)

    def why_alone(self, test: DataTest) -> str | None:
        if test.kind is Kind.UNIT:
            return "it is a unit test"
        node = self._nodes[test.unique_id]
        if reason := special_config(test, node):
            return reason
        if node.config.limit is not None:
            return "it sets limit"
        return next(filter(None, map(self._reason_in, jinja_texts(node, self._nodes))), None)

    def _search(self, jinja: str) -> str | None:
        jinja = self._macros.expanded(jinja)
        if _USES_WAREHOUSE.search(jinja):
            return "its Jinja may send a statement"
        return "its Jinja reads dbt's flags" if _READS_FLAGS.search(jinja) else None


def _in_request(settings: Settings, request: RunRequest, target: Mapping[str, Any]) -> str | None:
    flags = project_flags(settings.project_dir)
    if request.build:
        return "a build runs its tests between its models"
    if request.no_batch or not settings.batch_tests:
        return "batching is off"
    if target.get("type") == "duckdb" and str(target.get("path") or ":memory:").startswith(":memory:"):
        return "the database is in dbt's memory"
    if has_strict_warnings(request, flags):
        return "dbt's warnings may be errors"
    given = [name for name, _ in grouped(request.dbt_args) if not name.startswith(_HARMLESS)]
    given += [flag for flag in _SWITCHES if is_on(request, flag, flags)]
    given += ["--sample"] if passed_value(request, "--sample") else []
    return f"dbt is given {given[0]}" if given else None


def _packages(settings: Settings) -> list[Path]:
    declared = read_project_file(settings.project_dir).get("packages-install-path") or "dbt_packages"
    folder = dbt_variable("PACKAGES_INSTALL_PATH") or Templates(settings.dbt_vars).render(declared)
    return [path.parent for path in (settings.project_dir / str(folder)).glob("*/dbt_project.yml")]


def _texts(settings: Settings, root: Path, project: Mapping[str, Any]) -> Iterator[str]:
    yield str(project)
    for kind, default in _FOLDERS.items():
        for folder in project.get(f"{kind}-paths") or [default]:
            for path in (root / str(Templates(settings.dbt_vars).render(folder))).rglob("*"):
                if {".sql", ".yml", ".yaml"}.intersection(path.suffixes):
                    with suppress(IsADirectoryError):
                        yield path.read_text(encoding="utf-8", errors="replace")
