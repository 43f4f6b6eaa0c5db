"""GitHub's annotations, within its limits, and the step summary."""

from pathlib import Path

from runner.model.findings import Finding, notice
from runner.model.result import DataTestResult, RunResult, SnapshotVersions
from runner.model.trace import Link, Trace
from runner.reports.github import step_summary, workflow_annotations
from tests.support.values import a_test, judged


def annotations(findings=(), fail=0, warn=0):
    statuses = ["fail"] * fail + ["warn"] * warn
    evaluations = [judged(None, a_test(f"t{n}"), status=status, failures=1) for n, status in enumerate(statuses)]
    return workflow_annotations(findings, evaluations, Path()).splitlines()


def test_ten_errors_are_each_shown():
    assert [line.partition("title=")[2].partition("::")[0] for line in annotations(fail=10)] == [
        f"t{n}" for n in range(10)
    ]


def test_the_tenth_error_names_those_that_do_not_fit():
    lines = annotations([Finding("missing_owner", "owner is empty")], fail=11)
    assert len(lines) == 10
    assert lines[-1] == "::error title=3 more errors::t8, t9, t10. The log has them all."


def test_errors_leave_the_warnings_their_own_room():
    lines = annotations([notice("expired", "It ran out", "exceptions.csv", 2)], fail=60, warn=1)
    assert [line.split()[0] for line in lines] == ["::error"] * 10 + ["::warning"] * 2


def test_the_summary_says_where_a_failure_began():
    evaluation = judged(None, status="fail", failures=1)
    trace = Trace(3, Link("test.shop.upstream", "upstream", "raw", "ingest", 3)).to_dict()
    test = DataTestResult(
        "", evaluation.test.unique_id, "", "", "fail", "fail", None, SnapshotVersions(), [], trace=trace
    )
    summary = step_summary(RunResult("run", "prod", 1, [test], [], [], []), [evaluation], None)
    assert "The same 3 records fail upstream on raw (ingest)." in summary
