"""`run_results.json`, corrected by the log where it does not tell the whole truth."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.dbt.artifacts import RESULTS
from runner.dbt.executable.manifest import written_by_v2
from runner.dbt.executable.program import Exit
from runner.dbt.faults import cause_of

# What v2 puts around the database's own words: labels, and places in files that will be gone.
_V2_FRAME = re.compile(
    r"^\[error\](?: \[[^\]]*\])?: |Error materializing (?:unit )?test \S+?(?::\s| \([^\n]*\)\n)"
    r"|\s*\(in \S+:\d+:\d+\)|\. Treating as failing test\.|\s*--> (?:\.\./|<|macros/query_macros\.sql)\S*$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Result:
    """What became of one node."""

    status: str
    failures: int = 0
    message: str = ""
    elapsed: float = 0.0


@dataclass(frozen=True)
class Results:
    """dbt's document, and what it says of each node by unique id."""

    document: Mapping[str, Any]
    by_id: Mapping[str, Result]


def read_results(folder: Path, ended: Exit) -> Results | None:
    """None if dbt left none that can be read."""
    try:
        document = json.loads((folder / RESULTS).read_bytes())
        by_id = {each["unique_id"]: _result(each) for each in document["results"]}
        is_v2 = written_by_v2(document)
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return Results(document, by_id | _from_log(ended, by_id) if is_v2 else by_id)


def plain(message: str) -> str:
    """A message of dbt's, without what only dbt can use."""
    return cause_of(_V2_FRAME.sub("", message))


def _result(fields: Mapping[str, Any]) -> Result:
    failures, elapsed = int(fields.get("failures") or 0), float(fields.get("execution_time") or 0)
    return Result(fields["status"], failures, plain(fields.get("message") or ""), elapsed)


def _from_log(ended: Exit, recorded: Mapping[str, Result]) -> dict[str, Result]:
    """What v2 records wrongly, or not at all.

    A test whose SQL is refused is a failure with one row, a failure with no rows is an error, and if a hook fails,
    every node is an error and the hook is left out.
    """
    errors = {event.unique_id: plain(event.message) for event in ended.errors if event.name == "Generic"}
    found = {}
    for unique_id, event in ended.finished.items():
        result = recorded.get(unique_id)
        if unique_id in errors:
            found[unique_id] = Result("error", 0, errors[unique_id], event.elapsed)
        elif result is None:
            found[unique_id] = Result(event.status, event.failures, plain(ended.cause), event.elapsed)
        elif result.status == "error" and result.message in ("Error", "Compilation Error"):
            is_failure = event.name == "LogTestResult" and result.message == "Error"
            found[unique_id] = Result("fail" if is_failure else event.status, event.failures, "", event.elapsed)
    return found
