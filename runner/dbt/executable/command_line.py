"""The arguments and the environment that the dbt program is started with. dbt 1.x and v2 both take them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from runner.config.dbt_variables import dbt_variable
from runner.config.settings import Settings
from runner.dbt.profile import profiles_folder
from runner.errors import bad_input
from runner.model.request import RunRequest, Selection
from runner.privacy.secrets import secret_values

HIDDEN_VAR = "RUN_DATA_TESTS_HIDDEN_VAR_"
# Of the flags after `--`: those that choose among the nodes, and those that `dbt ls` needs to choose the same.
_NARROWING = ("--indirect-selection", "--resource-type", "--exclude-resource-type")
_FOR_LISTING = ("--state", "--defer", "--no-defer", "--favor-state", "--warn-error", "--no-partial-parse")
_OURS = ("--log-format", "--log-level", "--quiet", "-q", "--no-write-json", "--no-print", "--write-metadata")
# dbt's variables, less their prefix, that would undo a flag of ours.
_NEVER = r"STORE_FAILURES|QUIET|DEBUG|PRINT|WRITE_JSON|WRITE_METADATA|USE_INDEX|LOG_\w+"
NARROWING_VARIABLES = r"INDIRECT_SELECTION|(EXCLUDE_)?RESOURCE_TYPES?"


class CommandLine:
    """What every start of dbt in one run has in common."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._hidden: dict[str, str] = {}
        self._vars = {name: self._hide(name, value) for name, value in settings.dbt_vars.items()}

    def arguments(self, project_dir: Path, output: Path, keeps_log: bool = False) -> list[str]:
        """For the project in `project_dir`. dbt writes to `output`, and nowhere else."""
        settings = self._settings
        return [
            f"--project-dir={project_dir}",
            f"--profiles-dir={profiles_folder(settings.project_dir, settings.profiles_dir)}",
            f"--target={settings.target}",
            # On one line and in braces, as v2 takes no other YAML.
            f"--vars={yaml.safe_dump(self._vars, default_flow_style=True, width=math.inf).strip()}",
            f"--target-path={output}",
            f"--log-path={output}",
            "--log-format=json",
            "--log-level=info",
            "--log-format-file=text",
            f"--log-level-file={'debug' if keeps_log else 'error'}",
            "--no-send-anonymous-usage-stats",  # which also stops dbt writing .user.yml beside the profile
        ]

    def environment(self, without: str = "") -> dict[str, str]:
        """Our environment, less those of dbt's variables that match `without`."""
        unwanted = re.compile(rf"DBT_(ENGINE_)?({_NEVER}|{without})")
        kept = {name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)}
        # v2 would ask online for its latest version at each start, and add a backtrace to each message.
        return {**kept, **self._hidden, "DBT_DISABLE_VERSION_CHECK": "true", "RUST_BACKTRACE": "0"}

    def check_hidden_vars(self, text: str) -> None:
        """Raises Fault if dbt took the placeholder of a secret var for its value, as it does in a YAML file."""
        if found := re.search(rf"{HIDDEN_VAR}\d+", text):
            name = next((name for name, value in self._vars.items() if f"'{found[0]}'" in str(value)), found[0])
            message = (
                f"The var '{name}' looks secret, so it is kept off the command line of the dbt executable, and only "
                "SQL can read it. A YAML file reads it too: use env_var() there."
            )
            raise bad_input("usage", message)

    def _hide(self, var: str, value: Any) -> Any:
        """Anyone on the machine can read a command line, so a secret goes by the environment. `var()` renders it."""
        secrets = [each for each in secret_values({var: value}) if each and "env_var(" not in each]
        # `var()` renders nothing inside a mapping or a list. What `--vars` gave is on a command line already.
        if secrets and isinstance(value, Mapping | list) and var not in self._settings.cli_vars:
            message = (
                f"The config's var '{var}' has a secret inside it, which can't be kept off the command line of the "
                "dbt executable. Make the secret a var of its own, or read it with env_var()."
            )
            raise bad_input("usage", message)
        if not secrets or not isinstance(value, str):
            return value
        name = f"{HIDDEN_VAR}{len(self._hidden)}"
        self._hidden[name] = value
        return f"{{{{ env_var('{name}') }}}}"


def check_log_is_kept(request: RunRequest) -> None:
    """Raises Fault for a flag that would keep dbt's log or artifacts from us."""
    if flags := [words[0].partition("=")[0] for words in _flags(request) if words[0].startswith(_OURS)]:
        message = f"{flags[0]} can't be passed on to a dbt executable, whose log and artifacts the run reads."
        raise bad_input("usage", f"{message} Leave it out; --verbose shows the log.")


def selects_every_test(request: RunRequest, project_dir: Path) -> bool:
    """Whether it is a plain run that nothing narrows: no flag, no variable and no default selector."""
    narrowing = re.compile(rf"DBT_(ENGINE_)?({NARROWING_VARIABLES}|SELECT\w*|EXCLUDE)")
    is_plain = not (request.build or request.freshness or request.dbt_args) and request.selection == Selection()
    return is_plain and not (project_dir / "selectors.yml").exists() and not any(map(narrowing.fullmatch, os.environ))


def listing_flags(request: RunRequest, narrowing: bool = True) -> list[str]:
    """The request's flags that bear on what is selected, and on what is compiled."""
    wanted = (*_FOR_LISTING, *_NARROWING * narrowing)
    chosen = [word for words in _flags(request) if words[0].startswith(wanted) for word in words]
    return [*chosen, *["--warn-error"] * (request.warn_error and "--warn-error" not in chosen)]


def running_flags(request: RunRequest, narrowing: bool) -> list[str]:
    """The request's flags for `dbt test` or `dbt build`. Those that narrow a selection are left out of an exact one."""
    chosen = [word for words in _flags(request) if narrowing or not words[0].startswith(_NARROWING) for word in words]
    return [
        *chosen,
        *([f"--threads={request.threads}"] if request.threads else []),
        *["--warn-error"] * (request.warn_error and "--warn-error" not in chosen),
        *["--full-refresh"] * (request.build and request.full_refresh and "--full-refresh" not in chosen),
    ]


def passed_value(request: RunRequest, flag: str) -> str | None:
    """What a flag after `--` or its variable says: its value, "true" if it takes none, or None if it is not given."""
    for words in reversed(_flags(request)):
        name, _, value = words[0].partition("=")
        if name == flag:
            return value or (words[1] if len(words) > 1 else "true")
    return dbt_variable(flag.removeprefix("--").upper().replace("-", "_"))


def is_on(request: RunRequest, flag: str, project_flags: Mapping[str, Any]) -> bool:
    """Whether a switch such as `--fail-fast` is on: after `--`, in the environment or in dbt_project.yml."""
    if passed_value(request, flag.replace("--", "--no-")):
        return False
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


def exactly(nodes: Iterable[Any], among_models: bool) -> list[str]:
    """The flags that select these nodes. dbt can't select by unique id, so a test of the same name runs too."""
    criteria = set()
    for node in nodes:
        parts = {"fqn": ".".join(node.fqn)}
        if among_models:  # an fqn also matches all that is in a folder of that name
            parts |= {"resource_type": node.resource_type, "package": node.package_name}
            if node.resource_type not in ("test", "unit_test"):
                parts["file"] = Path(node.original_file_path).name
        criteria.add(",".join(selector_part(method, text) for method, text in parts.items()))
    return ["--indirect-selection=empty", "--select", *sorted(criteria)]


def selector_part(method: str, text: str) -> str:
    """A wildcard stands for each character that could have a meaning in a selector."""
    return f"{method}:{re.sub(r'[^A-Za-z0-9_.-]', '?', text)}"


def _flags(request: RunRequest) -> list[Sequence[str]]:
    """The words after `--`, each flag with its values."""
    flags: list[list[str]] = []
    for word in request.dbt_args:
        if word.startswith("-") or not flags:
            flags.append([])
        flags[-1].append("--fail-fast" if word == "-x" else word)
    return list(flags)
