"""`init`: the files that a project starts with. It overwrites nothing."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from runner.config.document import FILE_NAME, find_config, nearest_project
from runner.dbt.profile import read_project_file
from runner.errors import not_written
from runner.manage.answer import Answer
from runner.model.project import EXCEPTIONS_SEED_SUFFIX
from runner.model.request import Location
from runner.waivers.rows import COLUMNS
from runner.workspace import open_workspace

_QC_SOURCE = re.compile(r"""^\s*-\s*name:\s*['"]?qc['"]?\s*$""", re.MULTILINE)


def init(location: Location) -> Answer:
    env, config = location.env or "prod", find_config(location)
    if config is not None and config.exists():
        settings = open_workspace(replace(location, env=env)).settings
        root, schema = settings.project_dir, settings.publish_schema or "qc"
        state = settings.state if "://" in settings.state else _relative(Path(settings.state), root)
    else:
        root, schema, state = (location.project_dir or nearest_project()).resolve(), "qc", ".data-tests"
        config = config or root / FILE_NAME
    project = read_project_file(root)
    seeds, models = (_folders(root, project, "seed-paths", "seeds"), _folders(root, project, "model-paths", "models"))
    seed = _first(seeds, f"*{EXCEPTIONS_SEED_SUFFIX}.csv")
    source = next(
        (path for path in _all(models, "*.y*ml") if _QC_SOURCE.search(path.read_text(errors="replace"))), None
    )

    wanted = {config: _starter("config.yml", project_dir=json.dumps(_relative(root, config.parent)))}
    wanted[seed or seeds[0] / f"{EXCEPTIONS_SEED_SUFFIX}.csv"] = ",".join(COLUMNS) + "\n"
    if seed is None:  # a seed that is there may be described already, and dbt refuses a second description
        wanted[seeds[0] / f"{EXCEPTIONS_SEED_SUFFIX}.yml"] = _seed_properties()
    location_text = json.dumps(json.dumps(f"{state.rstrip('/')}/{env}"))[1:-1]
    wanted[source or models[0] / "qc_source.yml"] = _starter(
        "source.yml", schema=json.dumps(schema), state=location_text
    )

    created = [path for path, text in wanted.items() if _create(path, text)]
    shown = {path: _relative(path, Path.cwd()) for path in wanted}
    lines = [f"Wrote {shown[path]}" if path in created else f"Kept {shown[path]}, which exists" for path in wanted]
    fields = {"created": [shown[p] for p in created], "kept": [shown[p] for p in wanted if p not in created]}
    return Answer(env, [*lines, "", "Next: run-data-tests --dry-run"], dict(fields))


def _starter(name: str, **values: str) -> str:
    text = (files("runner.manage") / "starter" / name).read_text(encoding="utf-8")
    return re.sub(r"<(\w+)>(?=[\n)])", lambda found: values.get(found[1], found[0]), text)


def _seed_properties() -> str:
    seed = {
        "name": EXCEPTIONS_SEED_SUFFIX,
        "description": "Reviewed exceptions to the data tests. run-data-tests reads the CSV itself.",
        "config": {"column_types": dict.fromkeys(COLUMNS, "text")},
    }
    note = "# Text columns, so that `dbt seed` does not turn a key such as 007 into 7.\n"
    return note + yaml.safe_dump({"version": 2, "seeds": [seed]}, sort_keys=False)


def _folders(root: Path, project: dict[str, Any], key: str, default: str) -> list[Path]:
    return [root / str(folder) for folder in project.get(key) or [default]]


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
