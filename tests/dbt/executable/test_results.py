"""What v2 records wrongly. The artifacts and log lines are as 2.0.0-alpha.4 wrote them."""

import json

import pytest

from runner.dbt.executable.log_results import Cancelled, corrected_results
from runner.dbt.executable.program import Event, Exit
from runner.dbt.results import Result

TEST = "test.shop.mine"
REFUSED = (
    f"[error]: Error materializing test {TEST} (../t/run/shop/tests/mine.sql)\n  Binder Error: no such column\n"
    "  (in run/shop/tests/mine.sql:1:1). Treating as failing test."
)


@pytest.mark.parametrize(
    ("recorded", "logged", "error", "expected"),
    [
        pytest.param(("fail", 3, "Error"), ("fail", 3), None, Result("fail", 3, "Error"), id="a failure"),
        pytest.param(
            ("fail", 1, "Error"),
            ("fail", 1),
            REFUSED,
            Result("error", 0, "Binder Error: no such column"),
            id="an error",
        ),
        pytest.param(("error", 0, "Error"), ("error", 0), None, Result("fail"), id="a failure with no rows"),
        pytest.param(("error", None, "Compilation Error"), ("warn", 2), None, Result("warn", 2), id="after a hook"),
    ],
)
@pytest.mark.parametrize("event", ["Generic", "DbDriverFailed"], ids=["alpha", "named since beta.1"])
def test_the_log_corrects_a_result(tmp_path, event, recorded, logged, error, expected):
    result = {"unique_id": TEST, **dict(zip(("status", "failures", "message"), recorded, strict=True))}
    document = {
        "metadata": {"dbt_version": "2.0.0-alpha.4", "generated_at": "2026-01-01"},
        "args": {},
        "results": [result],
    }
    (tmp_path / "run_results.json").write_text(json.dumps(document))
    problems = (Event(event, "error", error, TEST),) if error else ()
    ended = Exit(1, problems, {TEST: Event("LogTestResult", "info", "", TEST, *logged)})
    assert corrected_results(tmp_path, ended).by_id == {TEST: expected}


def test_what_fail_fast_cancels_before_it_runs_is_no_success():
    """The events are those of v2's alpha."""
    cancelled = Cancelled()
    for name, unique_id, status in [
        ("LogSeedResult", "seed.shop.early", "success"),
        ("NodeExecuting", "model.shop.under_way", "executing"),
        ("SQLQuery", "model.shop.under_way", ""),
        ("SQLQuery", "model.shop.mart", ""),  # of its Jinja
        ("NodeExecuting", "model.shop.mart", "executing"),
        ("LogTestResult", "test.shop.fails", "fail"),
        ("LogModelResult", "model.shop.under_way", "success"),
        ("LogModelResult", "model.shop.mart", "success"),
        ("LogTestResult", "test.shop.unrun", "pass"),
        ("LogHookEndLine", "operation.shop.on-run-end-0", "success"),
    ]:
        cancelled.note(Event(name, "info", "", unique_id, status))
    assert cancelled.unique_ids == {"model.shop.mart", "test.shop.unrun"}
