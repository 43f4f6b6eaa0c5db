"""Has the dbt program compile models, in a folder of their own so that the run's artifacts stay as they are."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runner.dbt.artifacts.manifest import read_manifest
from runner.dbt.executable.command_line import exactly, listing_flags
from runner.dbt.executable.launch import Launch
from runner.dbt.flags import NARROWING_VARIABLES
from runner.errors import Fault
from runner.model.request import RunRequest

_MOST_STARTS = 3


def compile_models(launch: Launch, request: RunRequest, nodes: Sequence[Any], full_refresh: bool) -> dict[str, str]:
    """dbt 1.x stops at the first model that does not compile, so it is started again without that one."""
    output, command_line = launch.folder / "models", launch.command_line
    output.mkdir(exist_ok=True)
    with suppress(OSError):  # it only spares dbt a parse
        shutil.copy(launch.user.output / "partial_parse.msgpack", output)
    flags = [flag for flag in listing_flags(request, narrowing=False) if flag != "--warn-error"]
    flags += [*["--full-refresh"] * full_refresh, *command_line.arguments(launch.settings.project_dir, output)]
    # A model's own `full_refresh: false` beats the flag.
    left = [node for node in nodes if not (full_refresh and node.config.full_refresh is False)]
    with suppress(Fault, OSError, ValueError):
        for _ in range(_MOST_STARTS if left else 0):
            words = ["compile", *exactly(left, among_models=True), *flags]
            ended = launch.program.run(words, command_line.environment(NARROWING_VARIABLES), lambda _: None)
            if not ended.code:
                compiled = read_manifest(output).nodes
                return {node.unique_id: compiled[node.unique_id].compiled_code for node in left}
            said = "\n".join(f"{event.unique_id} {event.message}" for event in ended.errors)
            rest = [
                node for node in left if f"{node.unique_id} " not in said and f"({node.original_file_path})" not in said
            ]
            if len(rest) in (0, len(left)):
                break
            left = rest
    return {}
