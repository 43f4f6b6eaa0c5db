"""What a freshness check says."""

from datetime import datetime, timezone

import pytest

from runner.dbt.freshness import freshness_outcome
from runner.model.project import DataTest, Kind

CHECK = DataTest("source.s", "shop", "s", Kind.FRESHNESS, arguments={"warn_after": "6 hours", "error_after": "1 day"})
AT = datetime(2026, 3, 1, 8, 30, tzinfo=timezone.utc)
SINCE = "old, from 2026-03-01 08:30 UTC."
CASES = {
    "fresh": ("pass", AT, 20, "pass", f"Its newest data is under a minute {SINCE}"),
    "late": (
        "warn",
        AT,
        25_260,
        "warn",
        f"Its newest data is 7 hours 1 minute {SINCE} The limit is 6 hours (warn_after).",
    ),
    "stale": ("error", AT, 259_500, "fail", f"Its newest data is 3 days {SINCE} The limit is 1 day (error_after)."),
    "empty": (
        "error",
        AT.replace(1),
        6e10,
        "fail",
        "It has no rows, or none with a load time. The limit is 1 day (error_after).",
    ),
}


@pytest.mark.parametrize(("said", "loaded_at", "age", "status", "message"), CASES.values(), ids=CASES)
def test_a_source_that_is(said, loaded_at, age, status, message):
    outcome = freshness_outcome(CHECK, said, loaded_at, age, 0.0)
    assert (outcome.status, outcome.message) == (status, message)
