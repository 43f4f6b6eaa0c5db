"""The arguments that dbt is invoked with."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from runner.config.settings import Settings
from runner.dbt.artifacts.folder import log_folder, log_level, target_folder
from runner.dbt.flags import has_strict_warnings
from runner.dbt.profile import profiles_folder
from runner.errors import bad_input
from runner.model.request import RunRequest, Selection

_BEFORE = "Put it before the --."
# These would make dbt run something other than what was parsed and is judged.
_RESERVED = {
    **dict.fromkeys(("--target", "-t"), "Use --env, or `target` in the config."),
    **dict.fromkeys(("--project-dir", "--profiles-dir", "--vars", "--select", "--exclude", "--selector"), _BEFORE),
    **dict.fromkeys(("-s", "-m", "--models", "--model"), "Use --select, before the --."),
    **dict.fromkeys(("--target-path", "--log-path"), "Set DBT_TARGET_PATH or DBT_LOG_PATH instead."),
    **dict.fromkeys(("--store-failures", "--no-store-failures"), "The run stores failing rows by itself."),
    **dict.fromkeys(("--help", "-h", "--version", "-V", "-v"), "It would run no test."),
    **dict.fromkeys(("--full-refresh", "-f"), _BEFORE),
    "--profile": "Set `profile` in dbt_project.yml, or DBT_PROFILE.",
}


def check_request(request: RunRequest) -> None:
    """Raises Fault for flags that don't go together."""
    check_passed_on(request.dbt_args)
    if request.build and request.dry_run:
        message = "A build can't be a dry run, as it replaces tables. `dbt ls` shows what it would select."
        raise bad_input("usage", message)
    if request.full_refresh and not request.build:
        raise bad_input("usage", "--full-refresh is for a build. Use `run-data-tests build --full-refresh`.")
    has_flags = request.build or request.freshness or request.write_artifacts or request.dbt_args
    if request.from_artifacts and (has_flags or request.selection != Selection()):
        message = "--from-artifacts judges what dbt has run already. Give dbt the selection and its own flags."
        raise bad_input("usage", message)


def check_passed_on(arguments: Sequence[str]) -> None:
    """Raises Fault for a flag after `--` that the runner sets itself."""
    for argument in arguments:
        is_bundle = argument.startswith("-") and not argument.startswith("--")  # -xt is -x and -t
        for flag in [f"-{letter}" for letter in argument[1:]] if is_bundle else [argument.partition("=")[0]]:
            if flag in _RESERVED:
                raise bad_input("usage", f"{flag} can't be passed on to dbt. {_RESERVED[flag]}")


def parse_arguments(request: RunRequest) -> list[str]:
    """A saved parse repeats none of its warnings, so it can't be used where they are errors."""
    afresh = has_strict_warnings(request, {}) or "--no-partial-parse" in request.dbt_args
    return ["--no-partial-parse"] * afresh + ["--warn-error"] * request.warn_error


def place_arguments(settings: Settings, project_dir: Path, variables: Mapping[str, object]) -> list[str]:
    """What every start of dbt is given, on both engines."""
    return [
        f"--project-dir={project_dir}",
        f"--profiles-dir={profiles_folder(settings.project_dir, settings.profiles_dir)}",
        f"--target={settings.target}",
        # On one line and in braces, as v2 takes no other YAML.
        f"--vars={yaml.safe_dump(variables, default_flow_style=True, width=math.inf).strip()}",
        "--no-send-anonymous-usage-stats",  # which also stops dbt writing .user.yml beside the profile
    ]


def common_arguments(settings: Settings, temp_dir: Path | None, verbose: bool) -> list[str]:
    """With `temp_dir`, dbt writes only there, and as little as it can. Without, it writes its usual artifacts."""
    return [
        *place_arguments(settings, settings.project_dir, settings.dbt_vars),
        f"--target-path={temp_dir or target_folder(settings)}",
        f"--log-path={temp_dir or log_folder(settings)}",
        f"--log-level={'info' if verbose else 'none'}",
        *(("--log-level-file=none", "--no-write-json") if temp_dir else (f"--log-level-file={log_level(settings)}",)),
    ]


def selection_arguments(selection: Selection) -> list[str]:
    """For `only`, everything: a command line can't hold thousands of names, so the engine narrows it."""
    if selection.only is not None:
        return ["--select", "fqn:*"]
    return [
        *(word for criterion in selection.select for word in ("--select", criterion)),
        *(word for criterion in selection.exclude for word in ("--exclude", criterion)),
        *(("--selector", selection.selector) if selection.selector else ()),
    ]
