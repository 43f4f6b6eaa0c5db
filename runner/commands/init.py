"""`init`: the files that a project starts with. It overwrites nothing."""

from __future__ import annotations

import itertools
import json
import os
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from runner.commands.answer import CommandResult
from runner.config.document import FILE_NAME, find_config, nearest_project
from runner.dbt.profile import Templates, adapter_types, read_project_file
from runner.errors import not_judged, not_written
from runner.exceptions.validation import COLUMNS
from runner.model.project import EXCEPTIONS_SEED_SUFFIX
from runner.model.request import Location
from runner.state.storage.locations import state_address
from runner.workspace import open_workspace

# The warehouses that have no type `text`.
_TEXT_TYPES = dict.fromkeys(("bigquery", "spark", "databricks", "athena"), "string") | {"trino": "varchar"}
_QC_MACRO = "create_qc_tables.sql"


def init(location: Location) -> CommandResult:
    """Writes those of the starter files that the project lacks."""
    env, config, profiles_dir = location.env or "prod", find_config(location), location.profiles_dir
    if config is not None and config.exists():
        settings = open_workspace(replace(location, env=env)).settings
        root, profiles_dir, schema = settings.project_dir, settings.profiles_dir, settings.publish_schema or "qc"
        state = settings.state if "://" in settings.state else _relative(Path(settings.state), root)
    else:
        root, schema, state = (location.project_dir or nearest_project()).resolve(), "qc", ".data-tests"
        config = config or root / FILE_NAME
    project = read_project_file(root)
    seeds, models = (_folders(root, project, "seed-paths", "seeds"), _folders(root, project, "model-paths", "models"))
    seed = _first(seeds, f"*{EXCEPTIONS_SEED_SUFFIX}.csv")
    source = next((path for path in _all(models, "*.y*ml") if _has_qc_source(path)), None)
    adapters = adapter_types(root, profiles_dir)

    wanted = {config: _starter("config.yml", project_dir=json.dumps(_relative(root, config.parent)))}
    wanted[seed or seeds[0] / f"{EXCEPTIONS_SEED_SUFFIX}.csv"] = ",".join(COLUMNS) + "\n"
    if seed is None:  # a seed that is there may be described already, and dbt refuses a second description
        wanted[seeds[0] / f"{EXCEPTIONS_SEED_SUFFIX}.yml"] = _seed_properties(adapters)
    location_text = json.dumps(state_address(state, env))
    wanted[source or _free_name(models[0], "qc_source")] = _starter(
        "source.yml", schema=json.dumps(schema), state=json.dumps(location_text)[1:-1]
    )
    if "bigquery" in adapters:
        macros = _folders(root, project, "macro-paths", "macros")
        macro = _first(macros, _QC_MACRO) or macros[0] / _QC_MACRO
        wanted[macro] = _starter("bigquery.sql", state=location_text)

    created = [path for path, text in wanted.items() if _create(path, text)]
    shown = {path: _relative(path, Path.cwd()) for path in wanted}
    lines = [f"Wrote {shown[path]}" if path in created else f"Kept {shown[path]}, which exists" for path in wanted]
    fields = {"created": [shown[p] for p in created], "kept": [shown[p] for p in wanted if p not in created]}
    return CommandResult(
        env,
        [*lines, "", f"Next: set `state` in {shown[config]} before you accept any rows, then run `doctor`."],
        dict(fields),
    )


def _starter(name: str, **values: str) -> str:
    text = (files("runner.commands") / "starter" / name).read_text(encoding="utf-8")
    return re.sub(r"<(\w+)>(?=[\n)])", lambda found: values.get(found[1], found[0]), text)


def _seed_properties(adapters: set[str]) -> str:
    text_type = next((name for adapter, name in _TEXT_TYPES.items() if adapter in adapters), "text")
    seed = {
        "name": EXCEPTIONS_SEED_SUFFIX,
        "description": "Reviewed exceptions to the data tests. run-data-tests reads the CSV itself.",
        "config": {"column_types": dict.fromkeys(COLUMNS, text_type)},
    }
    note = "# Text columns, so that `dbt seed` does not turn a key such as 007 into 7.\n"
    return note + yaml.safe_dump({"version": 2, "seeds": [seed]}, sort_keys=False)


def _folders(root: Path, project: dict[str, Any], key: str, default: str) -> list[Path]:
    try:
        return [root / str(Templates({}).render(folder)) for folder in project.get(key) or [default]]
    except ValueError as error:
        raise not_judged("dbt_parse_failed", f"{key} {error}.", "dbt_project.yml") from None


def _has_qc_source(path: Path) -> bool:
    try:
        return any(source["name"] == "qc" for source in yaml.safe_load(path.read_bytes())["sources"])
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return False


def _free_name(folder: Path, stem: str) -> Path:
    paths = (folder / f"{stem}{f'_{number}' if number > 1 else ''}.yml" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _all(folders: list[Path], pattern: str) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.rglob(pattern))]


def _first(folders: list[Path], pattern: str) -> Path | None:
    return next(iter(_all(folders, pattern)), None)


def _relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def _create(path: Path, text: str) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        if path.exists():
            return False
        raise not_written(
            "output_not_written", f"Could not write {path}: {error.strerror}. Check its folder."
        ) from None
    return True
