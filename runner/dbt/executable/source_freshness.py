"""Source freshness, from `dbt source freshness` and its `sources.json`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timezone
from typing import Any

from runner.dbt.artifacts.run_results import plain
from runner.dbt.executable.command_line import selector_part
from runner.dbt.executable.program import Exit
from runner.dbt.executable.user_project import UserProject
from runner.dbt.flags import NARROWING_VARIABLES
from runner.dbt.freshness import freshness_outcome
from runner.model.enums import DbtStatus
from runner.model.outcome import Outcome
from runner.model.project import DataTest
from runner.model.request import RunRequest
from runner.text.dates import parse_moment


def check_sources(user: UserProject, request: RunRequest, checks: Sequence[DataTest]) -> list[Outcome]:
    """An outcome for each check. One that dbt gives no age for is an error."""
    names = (selector_part("source", f"{check.package}.{check.source_name}.{check.table_name}") for check in checks)
    threads = [f"--threads={request.threads}"] if request.threads else []
    ended = user.run(["source", "freshness", *threads, "--select", *names], without=NARROWING_VARIABLES)
    results = {}
    with suppress(OSError, ValueError, LookupError):
        results = {
            each["unique_id"]: each for each in json.loads((user.output / "sources.json").read_bytes())["results"]
        }
    return [_outcome(user, check, results.get(check.unique_id, {}), ended) for check in checks]


def _outcome(user: UserProject, check: DataTest, result: Mapping[str, Any], ended: Exit) -> Outcome:
    with suppress(LookupError, ValueError, TypeError):
        loaded_at, age = parse_moment(result["max_loaded_at"]), result["max_loaded_at_time_ago_in_s"]
        loaded_at = loaded_at.replace(tzinfo=loaded_at.tzinfo or timezone.utc)
        return freshness_outcome(check, result["status"].lower(), loaded_at, age, result.get("execution_time") or 0.0)
    said = [event.message for event in ended.errors if event.unique_id == check.unique_id and not event.is_result]
    cause = plain(said[-1]) if said else user.cause(ended) if ended.code else "This dbt did not check its freshness."
    return Outcome(check, DbtStatus.ERROR, message=user.without_secrets(cause))
