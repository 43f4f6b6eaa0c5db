"""Finds the config file and reads its YAML, remembering the line of every key."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runner.config.dbt_variables import dbt_variable
from runner.config.variables import KeyPath
from runner.errors import UnreadableFile, bad_input
from runner.model.findings import Finding
from runner.model.request import Location
from runner.text.sheets import read_text

FILE_NAME = "run-data-tests.yml"
_MOST_VALUES = 100_000


@dataclass(frozen=True)
class Document:
    """The config file as YAML gives it, with the line of each key for error messages."""

    path: Path | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def problem(self, key: KeyPath, message: str) -> Finding:
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        return Finding("invalid_config", message, str(self.path), line)


def find_config(location: Location) -> Path | None:
    """The file that a flag or variable names, or else the first in the usual folders."""
    named = location.config or os.environ.get("RUN_DATA_TESTS_CONFIG")
    if named:
        return Path(named)
    folders = [Path(), Path("config"), location.project_dir or nearest_project()]
    candidates = (folder / name for folder in folders for name in (FILE_NAME, "run-data-tests.yaml"))
    return next((path for path in candidates if path.is_file()), None)


def nearest_project() -> Path:
    """The project that dbt itself would choose."""
    named = dbt_variable("PROJECT_DIR")
    if named:
        return Path(named)
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / "dbt_project.yml").is_file()), here)


def read_document(path: Path | None) -> Document:
    """Without a path it is empty, and every key takes its default."""
    if path is None:
        return Document()
    lines: dict[KeyPath, int] = {}
    try:
        text = read_text(path)[0]
        root = yaml.compose(text, yaml.SafeLoader)
        _note_lines(root, (), lines)
        data = root and yaml.constructor.SafeConstructor().construct_document(root)
    except UnreadableFile as error:
        raise bad_input("invalid_config", str(error), str(path), error.line) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        message = f"This is not valid YAML: {cause}. Indent with spaces, and quote values that hold : or {{."
        raise bad_input("invalid_config", message, str(path), mark.line + 1 if mark else None) from None
    if data is not None and not isinstance(data, dict):
        raise bad_input("invalid_config", "The file must hold `key: value` lines.", str(path), 1)
    return Document(path, data or {}, lines)


def _note_lines(node: yaml.Node | None, key: KeyPath, lines: dict[KeyPath, int]) -> None:
    if len(lines) > _MOST_VALUES:
        raise UnreadableFile(f"The file expands to more than {_MOST_VALUES:,} values. Shorten it.")
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            here, line = (*key, str(name.value)), name.start_mark.line + 1
            if here in lines:
                raise UnreadableFile(f"'{name.value}' is already set on line {lines[here]}. Keep one.", line)
            lines[here] = line
            if key[:1] == ("groupings",) and name.value != "<<":  # or the region NO is false, and the store 010 is 8
                name.tag = "tag:yaml.org,2002:str"
            _note_lines(value, here, lines)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            lines[(*key, index)] = item.start_mark.line + 1
            _note_lines(item, (*key, index), lines)
