"""What the words after `--`, dbt's variables and dbt_project.yml say of dbt's flags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from runner.config.dbt_variables import dbt_environment, dbt_variable
from runner.model.request import RunRequest, Selection

# They choose among the selected nodes, so they are left out of an exact selection.
NARROWING = ("--indirect-selection", "--resource-type", "--exclude-resource-type")
NARROWING_VARIABLES = r"INDIRECT_SELECTION|(EXCLUDE_)?RESOURCE_TYPES?"


def grouped(words: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Each flag's name, and the flag with its values."""
    flags: list[tuple[str, list[str]]] = []
    for word in ("--fail-fast" if word == "-x" else word for word in words):
        if word.startswith("-") or not flags:
            flags.append((word.partition("=")[0], []))
        flags[-1][1].append(word)
    return flags


def overridden(words: Iterable[str], by: Sequence[str]) -> list[str]:
    """Both sets of flags, with none in both. v2 refuses most flags if they are given twice."""
    names = {name for name, _ in grouped(by)}
    return [*(word for name, flag in grouped(words) if name not in names for word in flag), *by]


def run_flags(request: RunRequest, narrowing: bool = True) -> list[str]:
    """The request's flags for `dbt test` or `dbt build`."""
    own = [f"--threads={request.threads}"] if request.threads else []
    own += ["--warn-error"] * request.warn_error + ["--full-refresh"] * request.full_refresh
    flags = grouped(overridden(own, request.dbt_args))
    return [word for name, words in flags if narrowing or not name.startswith(NARROWING) for word in words]


def passed_value(request: RunRequest, flag: str) -> str | None:
    """A flag's value, "true" if it takes none, "false" for its `--no-` form, or None if it is not given."""
    for name, words in reversed(grouped(request.dbt_args)):
        if name == flag:
            return words[0].partition("=")[2] or (words[1] if len(words) > 1 else "true")
        if name == flag.replace("--", "--no-"):
            return "false"
    return dbt_variable(flag.removeprefix("--").upper().replace("-", "_"))


def is_on(request: RunRequest, flag: str, project_flags: Mapping[str, Any]) -> bool:
    """Whether a switch such as `--fail-fast` is on."""
    value = passed_value(request, flag) or project_flags.get(flag.removeprefix("--").replace("-", "_"))
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def warns_as_errors(request: RunRequest, project_flags: Mapping[str, Any]) -> bool:
    """Whether dbt fails a test that would only warn."""
    options = project_flags.get("warn_error_options")
    with suppress(yaml.YAMLError):
        options = yaml.safe_load(passed_value(request, "--warn-error-options") or "") or options

    def names(*keys: str) -> set[str]:
        given = [options.get(key) for key in keys] if isinstance(options, dict) else []
        return {str(name) for each in given for name in (each if isinstance(each, list) else [each])}

    by_options = names("error", "include") & {"all", "*", "LogTestResult"}
    by_options = set() if "LogTestResult" in names("warn", "exclude", "silence") else by_options
    return request.warn_error or is_on(request, "--warn-error", project_flags) or bool(by_options)


def has_strict_warnings(request: RunRequest, project_flags: Mapping[str, Any]) -> bool:
    """Whether any of dbt's warnings may be an error."""
    has_options = passed_value(request, "--warn-error-options") or project_flags.get("warn_error_options")
    return bool(has_options) or warns_as_errors(request, project_flags)


def selects_every_test(request: RunRequest, project_dir: Path) -> bool:
    """Whether it is a plain run that nothing narrows: no flag, no variable and no default selector."""
    narrowing = re.compile(rf"DBT_(ENGINE_)?({NARROWING_VARIABLES}|SELECT\w*|EXCLUDE)")
    return (
        not (request.build or request.freshness or request.dbt_args or request.from_artifacts)
        and request.selection == Selection()
        and not (project_dir / "selectors.yml").exists()
        and not any(map(narrowing.fullmatch, dbt_environment()))
    )


def selects_by_results(request: RunRequest) -> bool:
    """Whether dbt may read the last run's results to make its selection, as for `result:fail`."""
    selection = request.selection
    may_ask = selection.selector or "result:" in " ".join((*selection.select, *selection.exclude))
    return bool(may_ask and passed_value(request, "--state"))


def is_full_refresh(request: RunRequest) -> bool:
    """By our flag, by dbt's after `--`, or by its variable."""
    return request.full_refresh or is_on(request, "--full-refresh", {})
