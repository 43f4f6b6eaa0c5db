"""`run_results.json`, from dbt 1.x or v2."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from dateutil.parser import isoparse

from runner.dbt.artifacts.manifest import written_by_v2
from runner.dbt.faults import cause_of
from runner.dbt.flags import overridden
from runner.dbt.results import REUSED, Result

RESULTS = "run_results.json"
# A key of ours among its `args`: the flags that a build was given, of which v2 records few.
KEPT_FLAGS = "run_data_tests_flags"
# The flags that decide what is built or fails, or where it is read from.
SWITCHES = ("--defer", "--favor-state", "--empty", "--fail-fast", "--warn-error")
VALUES = ("--state", "--defer-state", "--event-time-start", "--event-time-end", "--sample", "--warn-error-options")

# What v2 puts around the database's own words: labels, and places in files that will be gone.
_V2_FRAME = re.compile(
    r"^\[error\](?: \[[^\]]*\])?: |Error materializing (?:unit )?test \S+?(?::\s| \([^\n]*\)\n)"
    r"|\s*\(in \S+:\d+:\d+\)|\. Treating as failing test\.|\s*--> (?:\.\./|<|macros/query_macros\.sql)\S*$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class RunResults:
    """dbt's document, and what it says of each node by unique id."""

    path: Path
    document: Mapping[str, Any]
    arguments: Mapping[str, Any]
    by_id: Mapping[str, Result]
    finished_at: datetime
    is_v2: bool

    @property
    def flags(self) -> list[str]:
        """Those that were recorded, as dbt takes them."""
        words = []
        for flag in (*SWITCHES, *VALUES):
            value = self.arguments.get(flag.removeprefix("--").replace("-", "_"))
            if isinstance(value, dict):
                value = any(value.values()) and json.dumps(value)
            words += [flag if flag in SWITCHES else f"{flag}={value}"] if value else []
        return overridden(self.arguments.get(KEPT_FLAGS, ()), words)

    def tested_at(self, unique_id: str) -> datetime:
        """A clock that is fast must not put a result after those that are still to come."""
        return min(self.by_id[unique_id].tested_at or self.finished_at, datetime.now(timezone.utc))


def read_run_results(path: Path, with_times: bool = False) -> RunResults | None:
    """None if there are none that can be read."""
    try:
        document = json.loads(path.read_bytes())
        by_id = {each["unique_id"]: _result(each, with_times) for each in document["results"]}
        finished_at = _moment(document["metadata"]["generated_at"])
        return RunResults(path, document, dict(document["args"]), by_id, finished_at, written_by_v2(document))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def plain(message: str) -> str:
    """A message of dbt's, without what only dbt can use."""
    return cause_of(_V2_FRAME.sub("", message))


def _result(fields: Mapping[str, Any], with_times: bool) -> Result:
    failures, elapsed = int(fields.get("failures") or 0), float(fields.get("execution_time") or 0)
    ends = [each["completed_at"] for each in fields.get("timing") or () if with_times and each.get("completed_at")]
    # dbt State on 1.x calls a test that it did not run a pass.
    is_reused = fields["status"] == "pass" and "NO-OP" in f"{fields.get('adapter_response')} {fields.get('message')}"
    status = REUSED if is_reused else str(fields["status"])
    return Result(status, failures, plain(fields.get("message") or ""), elapsed, max(map(_moment, ends), default=None))


def _moment(text: str) -> datetime:
    """The history keeps milliseconds, and the same result must not seem later when it is read again."""
    moment: datetime = isoparse(text)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000, tzinfo=moment.tzinfo or timezone.utc)
