"""`retry`: the build that goes on where the last one stopped."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from runner.commands.answer import CommandResult
from runner.config.load import load_settings
from runner.config.settings import Settings
from runner.dbt.artifacts.folder import BASELINE, SCRUBBED, STALE_SOURCES, last_build
from runner.dbt.artifacts.run_results import KEPT_FLAGS
from runner.dbt.flags import overridden
from runner.dbt.profile import default_target
from runner.errors import bad_input
from runner.model.request import RunRequest, Selection


def retry_request(request: RunRequest) -> RunRequest | CommandResult:
    """A build of what failed or was skipped in the last one, with its flags and vars unless `request` overrides them.

    Returns a CommandResult if there is nothing to retry.
    """
    settings = load_settings(request.location, default_target)
    build = last_build(settings)
    results, before = build.results, build.results.arguments
    if (target := before.get("target") or settings.target) != settings.target:
        message = f"The last build used the dbt target '{target}', and this is '{settings.target}'. Pass its --env."
        raise bad_input("no_build_to_retry", message, str(results.path))
    if not build.unfinished:
        said = f"Nothing to retry: the build of {results.finished_at:%Y-%m-%d %H:%M} UTC left nothing undone."
        return CommandResult(settings.env, parts=[said])
    if results.is_v2 and KEPT_FLAGS not in before:
        message = (
            "dbt v2 made the last build by itself, and did not record its vars or flags such as --sample. "
            f"Run the same build with: {settings.command('build')}"
        )
        raise bad_input("no_build_to_retry", message, str(results.path))
    variables, baseline = _vars(before.get("vars") or {}, settings), before.get(BASELINE)
    return replace(
        request,
        location=replace(request.location, vars=variables, baseline=baseline),
        selection=Selection(only=build.unfinished),
        threads=request.threads or before.get("threads"),
        warn_error=request.warn_error or bool(before.get("warn_error")),
        dbt_args=tuple(overridden(results.flags, request.dbt_args)),
        build=True,
        full_refresh=bool(before.get("full_refresh")),
        freshness=bool(before.get(STALE_SOURCES)),
        allow_empty=True,
    )


def _vars(before: Mapping[str, object], settings: Settings) -> dict[str, object]:
    """The last build's `--vars`. dbt records them mixed with the config's vars, which are left out here."""
    given = {name: value for name, value in before.items() if not _same(value, settings.config_vars.get(name))}
    for name in [name for name, value in given.items() if SCRUBBED in str(value)]:
        del given[name]
        if name not in settings.dbt_vars:
            raise bad_input("usage", f"dbt did not record the secret var '{name}'. Pass it again with --vars.")
    return {**given, **settings.cli_vars}


def _same(recorded: object, configured: object) -> bool:
    return bool(recorded == json.loads(json.dumps(configured, default=str)))
