"""The arguments and the environment that the dbt program is started with. dbt 1.x and v2 both take them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from runner.config.dbt_variables import dbt_environment
from runner.config.settings import Settings
from runner.dbt.arguments import place_arguments
from runner.dbt.flags import NARROWING, grouped, run_flags
from runner.errors import bad_input
from runner.model.request import RunRequest
from runner.privacy.secrets import secret_values

HIDDEN_VAR = "RUN_DATA_TESTS_HIDDEN_VAR_"
# Of the flags after `--`: those that `dbt ls` needs to select the same nodes.
_FOR_LISTING = ("--state", "--defer", "--no-defer", "--favor-state", "--warn-error", "--no-partial-parse")
_OURS = ("--log-format", "--log-level", "--quiet", "-q", "--no-write-json", "--no-print", "--write-metadata")
# dbt's variables, less their prefix, that would undo a flag of ours.
_NEVER = r"STORE_FAILURES|QUIET|DEBUG|PRINT|WRITE_JSON|WRITE_METADATA|USE_INDEX|LOG_\w+"


class CommandLine:
    """What every start of dbt in one run has in common."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._hidden: dict[str, str] = {}
        self._vars = {name: self._hide(name, value) for name, value in settings.dbt_vars.items()}

    def arguments(self, project_dir: Path, output: Path, keeps_log: bool = False, debug: bool = False) -> list[str]:
        """For the project in `project_dir`. dbt writes to `output`, and nowhere else."""
        return [
            *place_arguments(self._settings, project_dir, self._vars),
            f"--target-path={output}",
            f"--log-path={output}",
            "--log-format=json",
            f"--log-level={'debug' if debug else 'info'}",
            "--log-format-file=text",
            f"--log-level-file={'debug' if keeps_log else 'error'}",
        ]

    def environment(self, without: str = "") -> dict[str, str]:
        """Our environment, less those of dbt's variables that match `without`."""
        unwanted = re.compile(rf"DBT_(ENGINE_)?({_NEVER}|{without})")
        kept = {name: value for name, value in dbt_environment().items() if not unwanted.fullmatch(name)}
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
    if flags := [name for name, _ in grouped(request.dbt_args) if name.startswith(_OURS)]:
        message = f"{flags[0]} can't be passed on to a dbt executable, whose log and artifacts the run reads."
        raise bad_input("usage", f"{message} Leave it out; --verbose shows the log.")


def listing_flags(request: RunRequest, narrowing: bool = True) -> list[str]:
    """The request's flags that bear on what is selected, and on what is compiled."""
    wanted = (*_FOR_LISTING, *NARROWING)
    return [word for name, words in grouped(run_flags(request, narrowing)) if name.startswith(wanted) for word in words]


def exactly(nodes: Iterable[Any], among_models: bool) -> list[str]:
    """The flags that select these nodes. dbt can't select by unique id, so a test of the same name runs too."""
    return ["--indirect-selection=empty", "--select", *_criteria(nodes, among_models)]


def only_tests(unique_ids: Collection[str], nodes: Mapping[str, Any]) -> list[str]:
    """As `exactly`, for data tests. dbt tries each name on every node, so the others are named if they are fewer."""
    wanted = [nodes[key] for key in unique_ids]
    others = [nodes[key] for key in nodes.keys() - unique_ids if key.startswith("test.")]
    # To exclude one of these would exclude a wanted test with it.
    starts = {tuple(node.fqn[: at + 1]) for node in wanted for at in range(len(node.fqn))}
    if len(others) >= len(wanted) or any(tuple(node.fqn) in starts for node in others):
        return exactly(wanted, among_models=True)
    excluded = ["--exclude", *_criteria(others, among_models=True)] if others else []
    return ["--indirect-selection=empty", "--select", "resource_type:test", *excluded]


def _criteria(nodes: Iterable[Any], among_models: bool) -> list[str]:
    criteria = set()
    for node in nodes:
        parts = {"fqn": ".".join(node.fqn)}
        if among_models:  # an fqn also matches all that is in a folder of that name
            parts |= {"resource_type": node.resource_type, "package": node.package_name}
            if node.resource_type not in ("test", "unit_test"):
                parts["file"] = Path(node.original_file_path).name
        criteria.add(",".join(selector_part(method, text) for method, text in parts.items()))
    return sorted(criteria)


def selector_part(method: str, text: str) -> str:
    """A wildcard stands for each character that could have a meaning in a selector."""
    return f"{method}:{re.sub(r'[^A-Za-z0-9_.-]', '?', text)}"
