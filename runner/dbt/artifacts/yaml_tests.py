"""The generic tests as the YAML files declare them, where the manifest of dbt v2 says something else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from runner.dbt.artifacts.manifest import Manifest
from runner.dbt.former_names import generated_name_suffix
from runner.model.findings import ExitCode, Finding
from runner.model.project import Kind, Project
from runner.text.phrases import plural

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class YamlTests:
    """`root` is the project's folder."""

    def __init__(self, manifest: Manifest, root: Path) -> None:
        self._manifest, self._root = manifest, root
        self._documents: dict[tuple[str, str], Any] = {}

    def restore_names(self) -> None:
        """v2 sorts a mapping among a test's arguments, which gives the test another name than its known rows have."""
        for node in self._manifest.nodes.values():
            given = node.test_metadata.kwargs if node.test_metadata else {}
            if not any(_mappings(list(given.values()))):
                continue
            written = {
                _text(each): each for each in _mappings(self._document(node.package_name, node.original_file_path))
            }
            arguments = {name: _as_written(value, written) for name, value in given.items()}
            if node.name.endswith(suffix := generated_name_suffix(given)):
                node.name = node.name.removesuffix(suffix) + generated_name_suffix(arguments)
            node.test_metadata.kwargs = arguments

    def lost_tests(self, project: Project) -> Iterator[Finding]:
        """Of two tests whose generated names are equal, v2 keeps one and says nothing."""
        generic = (test for test in project.tests if test.kind is Kind.GENERIC)
        kept = Counter((test.package, test.source_name, test.table_name, test.table_version) for test in generic)
        for node in (*self._manifest.nodes.values(), *self._manifest.sources.values()):
            file = (node.original_file_path if node.source_name else node.patch_path or "").rpartition("://")[2]
            if not file or node.resource_type == "test" or not node.config.enabled:
                continue
            entry, version = self._entry(node, file), None if node.version is None else str(node.version)
            lost = _count_tests(entry) - kept[node.package_name, node.source_name, node.name, version]
            # A version with columns or tests of its own may leave out some of the model's.
            if lost > 0 and not any({"columns", "tests", "data_tests"} & set(v) for v in _under(entry, "versions")):
                message = (
                    f"{plural(lost, 'test')} of {node.name} never ran: this dbt keeps only one of the tests whose "
                    "names are equal. Give each of those a `name:` of its own."
                )
                yield Finding("test_never_runs", message, file, exit_code=ExitCode.NOT_JUDGED)

    def _entry(self, node: Any, file: str) -> Any:
        """What the file says of a model, seed, snapshot or source table."""
        entries = _under(self._document(node.package_name, file), f"{node.resource_type}s")
        if node.source_name:
            entries = [table for each in _named(entries, node.source_name) for table in _under(each, "tables")]
        return next(_named(entries, node.name), None)

    def _document(self, package: str, file: str) -> Any:
        if (package, file) not in self._documents:
            self._documents[package, file] = None
            folder = self._root if package == self._manifest.project_name else self._root / "dbt_packages" / package
            with suppress(OSError, ValueError, yaml.YAMLError):
                self._documents[package, file] = yaml.load((folder / file).read_bytes(), _LOADER)
        return self._documents[package, file]


def _under(entry: Any, key: str) -> list[Any]:
    found = entry.get(key) if isinstance(entry, dict) else None
    return found if isinstance(found, list) else []


def _named(entries: list[Any], name: str) -> Iterator[Any]:
    return (each for each in entries if isinstance(each, dict) and str(each.get("name")) == name)


def _count_tests(table: Any) -> int:
    return sum(len(_under(each, "data_tests") or _under(each, "tests")) for each in (table, *_under(table, "columns")))


def _mappings(value: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _mappings(item)


def _as_written(value: Any, written: dict[str, Any]) -> Any:
    """The same value, with the keys of each mapping in the file's order."""
    if isinstance(value, list):
        return [_as_written(item, written) for item in value]
    if isinstance(value, dict):
        return {str(key): _as_written(value[str(key)], written) for key in written.get(_text(value), value)}
    return value


def _text(value: Any) -> str:
    """The same for two values that differ only in the order of their keys."""
    if isinstance(value, dict):
        return repr(sorted((str(key), _text(item)) for key, item in value.items()))
    return repr([_text(item) for item in value] if isinstance(value, list) else str(value))
