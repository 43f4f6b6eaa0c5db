"""A dbt project of a few singular tests, with the user's profile and none of the user's models or hooks."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from runner.config.settings import Settings
from runner.dbt.profile import profiles_folder, read_project_file
from runner.model.project import Project, TableName

_OWN = "run_data_tests_doctor"
_KINDS_OF_FILE = ("model", "seed", "test", "analysis", "macro", "snapshot", "docs")


@contextmanager
def throwaway_project(settings: Settings, project: Project, tests: Mapping[str, str]) -> Iterator[Settings]:
    """The settings that run it. `tests` has the SQL of each, by its name."""
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as folder, _cache_in(folder):
        root = Path(folder, "project")
        (root / _OWN / "tests").mkdir(parents=True)
        (root / _OWN / "macros").mkdir()
        for name, sql in tests.items():
            (root / _OWN / f"tests/{name}.sql").write_text(f"{{% raw %}}{sql}{{% endraw %}}\n")
        if project.audit_schemas:
            (root / _OWN / "macros/place.sql").write_text(_schema_macros(min(project.audit_schemas, key=str)))
        theirs = read_project_file(settings.project_dir)
        own = {key: theirs[key] for key in ("profile", "quoting", "query-comment") if key in theirs}
        own |= {f"{kind}-paths": [f"{_OWN}/{kind}s"] for kind in _KINDS_OF_FILE}
        own |= {"name": _OWN, "packages-install-path": f"{_OWN}/packages"}
        (root / "dbt_project.yml").write_text(yaml.safe_dump(own))
        for entry in settings.project_dir.iterdir():  # for a profile that names a file in the project
            if entry.suffix not in (".yml", ".yaml") and not entry.name.startswith(".") and entry.name != "functions":
                (root / entry.name).symlink_to(entry)
        profiles = profiles_folder(settings.project_dir, settings.profiles_dir)
        yield replace(settings, project_dir=root, profiles_dir=profiles, batch_tests=False, write_artifacts=False)


def _schema_macros(audit_schema: TableName) -> str:
    """Macros that store rows in the schema that the user's tests use, since the role has its rights there."""
    return "".join(
        f"{{% macro generate_{part}_name(custom, node) %}}{{{{ return({json.dumps(name)}) }}}}{{% endmacro %}}\n"
        for part, name in (("schema", audit_schema.schema), ("database", audit_schema.database))
        if name
    )


@contextmanager
def _cache_in(folder: str) -> Iterator[None]:
    """The saved parse of a throwaway project would never be used again."""
    before = os.environ.get("XDG_CACHE_HOME")
    os.environ["XDG_CACHE_HOME"] = folder
    try:
        yield
    finally:
        if before is None:
            del os.environ["XDG_CACHE_HOME"]
        else:
            os.environ["XDG_CACHE_HOME"] = before
