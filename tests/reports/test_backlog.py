"""What the reports count, whatever the runs left out."""

import json
from datetime import date, timedelta

import pytest

from runner.reports.timeline import Counts
from tests.reports.ledger import exception, march, result, unloaded

MINUTE = timedelta(minutes=1)


def known(series):
    return [counts.known for counts in series]


def named(backlog, name):
    (test,) = [test for test in backlog.tests if test.name == name]
    return test


def test_the_backlog_falls_overall_and_for_each_topic(ledger):
    for left in (3, 2, 1):
        ledger.run(
            result("a", known=range(left), num_fixed=int(left < 3)),
            result("b", known=[1], excepted=[2], topics=["ops", "finance"]),
            result("c", new=[1], topics=[]),
        )
    backlog = ledger.backlog()
    assert backlog.steps == [march(1), march(2), march(3)]
    assert backlog.overall.series == [Counts(new=1, known=n, excepted=1) for n in (4, 3, 2)]
    assert {each.label: known(each.series) for each in backlog.by_topic} == {
        "finance": [4, 3, 2],
        "ops": [1, 1, 1],
        "(no topic)": [0, 0, 0],
    }
    assert (backlog.overall.fixed, named(backlog, "a").trend) == (2, [3, 2, 1])
    assert backlog.tests[0].name == "c"


@pytest.mark.parametrize(
    ("results", "fields", "remark"),
    [
        ([result("b")], {}, "Not in this run"),
        ([], {"project_tests": None}, "This run covered none of the 2 tests"),
        ([unloaded("a", "error", notes=["No such table"])], {}, "No such table"),
        ([unloaded("a", "skipped")], {}, "The test was skipped"),
        ([unloaded("a", "fail", 20_000_000)], {}, "dbt counted 20,000,000 failures"),
    ],
    ids=["partial", "could not start", "error", "skipped", "status only"],
)
def test_a_run_without_a_tests_rows_does_not_lower_the_backlog(ledger, results, fields, remark):
    ledger.run(result("a", known=["k1", "k2"], new=["k3"]), result("b"))
    ledger.run(*results, **fields)
    assert ledger.backlog().overall.series == [Counts(new=1, known=2)] * 2
    ledger.report()
    assert remark in ledger.html.read_text()
    assert remark in str(list(ledger.book()["Summary"].values))
    assert ledger.book()["orders"].max_row == 4


def test_a_status_only_test_that_finds_nothing_has_no_backlog(ledger):
    ledger.run(result("a", known=[1]))
    ledger.run(unloaded("a", "pass", 0))
    assert known(ledger.backlog().overall.series) == [1, 0]


def test_an_unfinished_run_does_not_count(ledger):
    finished = ledger.run(result("a", known=[1]))
    ledger.run(result("a"), finished=False)
    assert (ledger.backlog().run_id, known(ledger.backlog().overall.series)) == (finished, [1])


def test_a_deleted_test_leaves_the_backlog_on_the_day_it_left_the_project(ledger):
    ledger.run(result("old", known=[1, 2]), result("kept", known=[1]))
    ledger.run(result("kept", known=[1]), gone=["old"])
    ledger.run(project_tests=None)
    backlog = ledger.backlog()
    assert known(backlog.overall.series) == [3, 1, 1]
    assert [test.name for test in backlog.tests] == ["kept"]


def test_a_new_unique_id_is_the_same_test_and_tests_of_one_name_are_not(ledger):
    twins = [result("twin", new=range(n), unique_id=f"test.shop.twin.{n}") for n in (1, 2)]
    ledger.run(result("a", known=[1], unique_id="test.shop.a.1"), *twins)
    ledger.run(twins[0])
    ledger.run(result("a", known=[1], unique_id="test.shop.a.2"), twins[0])
    assert ledger.backlog().overall.series == [Counts(3, 1), Counts(3, 1), Counts(1, 1)]


def test_rows_under_a_threshold_are_no_alarm(ledger):
    ledger.run(result("a", new=[1, 2], status="pass"))
    assert ledger.report().json["rows"] == {"new": 0, "known": 0, "tolerated": 2, "excepted": 0}
    assert "Nothing new" in ledger.html.read_text()
    assert ledger.book()["orders"]["B2"].value == "under threshold"


def test_replayed_days_date_the_chart_and_the_rows(ledger):
    for day, left in ((9, 4), (9, 3), (12, 2)):
        ledger.run(result("a", known=range(left)), as_of=date(2013, 2, day), after=MINUTE if left < 4 else timedelta(1))
    backlog = ledger.backlog()
    assert (backlog.steps, known(backlog.overall.series)) == ([date(2013, 2, 9), date(2013, 2, 12)], [3, 2])
    assert backlog.tests[0].oldest_known == date(2013, 2, 9)


def test_days_that_jump_back_give_way_to_the_calendar(ledger):
    ledger.run(result("a"), as_of=date(2030, 1, 1))
    ledger.run(result("a"))
    assert ledger.backlog().steps == [march(1), march(2)]


def test_the_runs_of_a_first_day_are_shown_one_by_one(ledger):
    ledger.run(result("a", new=[1]))
    ledger.run(result("a", known=[1]), after=MINUTE)
    assert ledger.backlog().overall.series == [Counts(new=1), Counts(known=1)]


def test_an_earlier_run_is_reported_as_things_stood(ledger):
    first = ledger.run(result("a", new=[1]))
    ledger.run(result("a"), result("b", new=[1, 2]))
    backlog = ledger.backlog(first)
    assert ([test.name for test in backlog.tests], backlog.overall.series) == (["a"], [Counts(new=1)])


def test_exceptions_that_need_a_look_come_first(ledger):
    def listed(covered):
        return [
            exception("a", 2, covered and 1),
            exception("a", 3, covered and 0),
            exception("a", 4, covered and 0, expires_on=march(1)),
            exception("a", 5, covered and 1, expires_on=march(16)),
            exception("a", 6, covered and 1, expires_on=march(17)),
            exception("b", 2, 0),
        ]

    ledger.run(result("a", excepted=[1, 2, 3]), result("b"), exceptions=listed(True))
    ledger.run(result("b"), exceptions=listed(None))
    uses = [(u.place[-1], u.expires_soon, u.expired, u.covers_nothing, u.covered) for u in ledger.backlog().exceptions]
    assert uses == [
        ("5", True, False, False, 1),
        ("4", False, True, True, 0),
        ("3", False, False, True, 0),
        ("6", False, False, False, 1),
        ("2", False, False, False, 1),
    ]


def test_the_last_runs_problems_are_shown(ledger):
    ledger.run(result("a"), exceptions=[exception("a", 2, 0)])
    problem = {"code": "dbt_failed", "message": "dbt could not parse", "file": "models/x.sql", "line": 3}
    ledger.run(project_tests=None, problems=json.dumps([problem]))
    ledger.report()
    assert ledger.everything_written().count("models/x.sql:3: dbt could not parse") == 2
    assert "Nothing new" not in ledger.html.read_text()
    assert len(ledger.backlog().exceptions) == 1


def test_a_history_of_one_run_that_could_not_start(ledger):
    ledger.run(project_tests=None, root_package=None)
    ledger.report()
    assert "No test ran" in ledger.html.read_text()
    assert ledger.book().sheetnames == ["Summary", "Progress"]


def test_a_damaged_old_run_is_left_out_and_a_damaged_last_run_stops_the_report(ledger):
    runs = [ledger.run(result("a", known=range(left))) for left in (3, 2, 1)]
    next(ledger.state.glob(f"test_run_result/*/{runs[1]}.parquet")).write_text("damaged")
    assert "unreadable_history" in ledger.report().notices
    assert known(ledger.backlog().overall.series) == [3, 3, 1]
    next(ledger.state.glob(f"test_run_result/*/{runs[2]}.parquet")).write_text("damaged")
    assert ledger.command("--html", ledger.html).exit_code == 3


def test_new_rows_stay_in_the_headline_while_their_test_is_skipped(ledger):
    ledger.run(result("a", new=[1]), result("b"))
    ledger.run(unloaded("a", "skipped"), result("b"))
    ledger.report()
    assert ">1 test that had new rows was skipped</h1>" in ledger.html.read_text()
