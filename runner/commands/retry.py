"""`retry`: the build that goes on where the last one stopped."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from runner.commands.answer import Answer
from runner.config.load import load_settings
from runner.config.settings import Settings
from runner.dbt.artifacts import SCRUBBED, STALE_SOURCES, last_build
from runner.dbt.profile import default_target
from runner.errors import bad_input
from runner.model.request import RunRequest, Selection

# The flags of the last build that decide what is built, or where it is read from.
_SWITCHES = ("defer", "favor_state", "empty", "fail_fast")
_VALUES = ("state", "defer_state", "event_time_start", "event_time_end")


def retry_request(request: RunRequest) -> RunRequest | Answer:
    """A build of what failed or was skipped in the last one, with its flags and vars unless `request` overrides them.

    Returns an Answer if there is nothing to retry.
    """
    settings = load_settings(request.location, default_target)
    build = last_build(settings)
    before = build.arguments
    if (target := before.get("target") or settings.target) != settings.target:
        message = f"The last build used the dbt target '{target}', and this is '{settings.target}'. Pass its --env."
        raise bad_input("no_build_to_retry", message, str(build.path))
    if not build.unfinished:
        return Answer(settings.env, parts=[f"Nothing to retry: the build of {build.finished_at} left nothing undone."])
    return replace(
        request,
        location=replace(request.location, vars=_vars(before.get("vars") or {}, settings)),
        selection=Selection(only=build.unfinished),
        threads=request.threads or before.get("threads"),
        warn_error=request.warn_error or bool(before.get("warn_error")),
        dbt_args=(*_dbt_args(before), *request.dbt_args),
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


def _dbt_args(before: Mapping[str, Any]) -> list[str]:
    words = [f"--{name.replace('_', '-')}" for name in _SWITCHES if before.get(name)]
    words += [f"--{name.replace('_', '-')}={before[name]}" for name in _VALUES if before.get(name)]
    if sample := before.get("sample"):
        words.append(f"--sample={json.dumps(sample)}")
    if any((options := before.get("warn_error_options") or {}).values()):
        words.append(f"--warn-error-options={json.dumps(options)}")
    return words
