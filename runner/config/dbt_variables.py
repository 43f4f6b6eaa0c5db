"""The environment variables that dbt sees: the process's own, and from dbt 1.12 on those of a `.env` file."""

from __future__ import annotations

import os
import re
import shutil
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# Not in `os.environ`, where one project's variables would stay for the next call of `runner.run()`.
_from_file: Mapping[str, str] = {}


def dbt_environment() -> Mapping[str, str]:
    """As in dbt, a variable that is set beats the file."""
    return {**_from_file, **os.environ} if _from_file else os.environ


def dbt_variable(name: str) -> str | None:
    """`name` is without its prefix, as in `TARGET_PATH`. dbt reads each under a new prefix and an old one."""
    environment = dbt_environment()
    return environment.get(f"DBT_ENGINE_{name}") or environment.get(f"DBT_{name}")


def read_dotenv(executable: str | None) -> None:
    """Reads the nearest `.env` at or above the working directory, if this dbt, or else the installed one, would."""
    global _from_file
    values: Mapping[str, str | None] = {}
    with suppress(OSError, ValueError):  # dbt says what is wrong with the file
        path = next(filter(Path.is_file, (each / ".env" for each in (Path.cwd(), *Path.cwd().parents))), None)
        if path and not _is_before_1_12(executable):
            from dotenv.main import DotEnv

            values = DotEnv(path, encoding="utf-8", override=False).dict()
    _from_file = {name: value for name, value in values.items() if value is not None}


def _is_before_1_12(executable: str | None) -> bool:
    """By the package that is installed with the program, as asking the program takes seconds."""
    folders = [Path(sysconfig.get_path("purelib"))]
    if executable:
        program = Path(shutil.which(os.path.expanduser(executable)) or executable).resolve()  # noqa: PTH111
        folders = list(program.parent.parent.glob("lib/python*/*-packages"))
    installed = (path.name for folder in folders for path in folder.glob("dbt_core-*.dist-info"))
    return any(re.match(r"dbt_core-1\.(\d|10|11)\.", name) for name in installed)
