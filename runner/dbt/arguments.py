"""The arguments that dbt is invoked with."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from runner.config.settings import Settings
from runner.dbt.profile import profiles_folder
from runner.errors import bad_input
from runner.model.request import RunRequest, Selection

_BEFORE = "Put it before the --."
# These would make dbt run something other than what was parsed and is judged.
_RESERVED = {
    **dict.fromkeys(("--target", "-t"), "Use --env, or `target` in the config."),
    **dict.fromkeys(("--project-dir", "--profiles-dir", "--vars", "--select", "--exclude", "--selector"), _BEFORE),
    **dict.fromkeys(("-s", "-m", "--models", "--model"), "Use --select, before the --."),
    **dict.fromkeys(("--target-path", "--log-path"), "Each run has a folder of its own; --verbose shows the log."),
    **dict.fromkeys(("--store-failures", "--no-store-failures"), "The run stores failing rows by itself."),
    **dict.fromkeys(("--help", "-h", "--version", "-V", "-v"), "It would run no test."),
    "--profile": "Set `profile` in dbt_project.yml, or DBT_PROFILE.",
}


def check_passed_on(arguments: Sequence[str]) -> None:
    for argument in arguments:
        is_bundle = argument.startswith("-") and not argument.startswith("--")  # -xt is -x and -t
        for flag in [f"-{letter}" for letter in argument[1:]] if is_bundle else [argument.partition("=")[0]]:
            if flag in _RESERVED:
                raise bad_input("usage", f"{flag} can't be passed on to dbt. {_RESERVED[flag]}")


def parse_arguments(request: RunRequest) -> list[str]:
    """A saved parse repeats none of its warnings, so it can't be used where they are errors."""
    strict = (
        request.warn_error
        or any(argument.startswith("--warn-error") for argument in request.dbt_args)
        or any(re.fullmatch(r"DBT_(ENGINE_)?WARN_ERROR.*", name) for name in os.environ)
    )
    afresh = strict or "--no-partial-parse" in request.dbt_args
    return ["--no-partial-parse"] * afresh + ["--warn-error"] * request.warn_error


def common_arguments(settings: Settings, scratch: Path, verbose: bool) -> list[str]:
    return [
        f"--project-dir={settings.project_dir}",
        f"--profiles-dir={profiles_folder(settings.project_dir, settings.profiles_dir)}",
        f"--target={settings.target}",
        f"--vars={yaml.safe_dump(settings.dbt_vars)}",
        f"--target-path={scratch}",
        f"--log-path={scratch}",
        f"--log-level={'info' if verbose else 'none'}",
        "--log-level-file=none",
        "--no-write-json",
        "--no-send-anonymous-usage-stats",  # which also stops dbt writing .user.yml beside the profile
    ]


def selection_arguments(selection: Selection) -> list[str]:
    if selection.only is not None:
        return ["--select", "fqn:*"]
    return [
        *(word for criterion in selection.select for word in ("--select", criterion)),
        *(word for criterion in selection.exclude for word in ("--exclude", criterion)),
        *(("--selector", selection.selector) if selection.selector else ()),
    ]
