"""What a topic was told outlasts the runs that can't see it, and a fix is remembered by those that can."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from runner.errors import DeliveryError
from runner.model.enums import DbtStatus
from runner.model.findings import notice
from runner.model.outcome import Outcome
from runner.pipeline import steps
from runner.pipeline.evaluator import RunEvaluator
from runner.state.parquet import FOOTER_KEY

BY_REGION = "select * from {orders} where amount is null and region = '{region}'"


@pytest.fixture
def run(monkeypatch):
    """Runs a desk, with dbt's `status` replaced or without its `rows`, and returns what `topic` heard."""
    judge, statuses = RunEvaluator.judge, [None]

    def judged(evaluator, outcome, handle):
        if statuses[-1] is DbtStatus.ERROR:  # as from an engine, it has no coverage
            return judge(evaluator, Outcome(outcome.test, DbtStatus.ERROR, message="bad cast"))
        return judge(evaluator, replace(outcome, status=statuses[-1] or outcome.status), handle)

    def ran(desk, region=None, rows=True, status=None, topic="finance", **variables):
        statuses.append(status)
        desk.in_place_of_rows = None if rows else lambda _: notice("rows_not_stored", "timeout")
        desk.run(vars={"region": region, **variables} if region else variables)
        desk.in_place_of_rows = None
        return desk.heard(topic)

    monkeypatch.setattr(RunEvaluator, "judge", judged)
    return ran


@pytest.fixture
def with_backlog(open_desk):
    """Ten known rows, all in the EU."""

    def opened(*sql, **variables):
        desk = open_desk(*sql)
        desk.bad("id <= 10")
        desk.accept(rerun=True, vars=variables)
        return desk

    return opened


def test_a_fix_is_remembered_by_a_run_that_cannot_read_the_known_rows(with_backlog, run):
    desk = with_backlog()
    desk.bad("id <= 12")
    run(desk)
    desk.bad("id <= 11")
    with desk.failing("open test_known_failure"):
        run(desk)
    assert "recovery" not in desk.heard()
    assert run(desk) == []
    desk.bad("id <= 12")
    assert run(desk) == ["failure"]


def test_a_relapse_straight_after_a_run_that_cannot_read_the_known_rows_is_told(with_backlog, run):
    desk = with_backlog()
    desk.bad("id <= 11")
    run(desk)
    desk.bad("id <= 10")
    with desk.failing("open test_known_failure"):
        assert run(desk) == []
    desk.bad("id <= 11")
    assert run(desk) == ["failure"]


@pytest.mark.parametrize("status", [None, DbtStatus.WARN], ids=["failing", "under the threshold"])
def test_a_run_without_rows_keeps_those_of_another_region(open_desk, run, status):
    desk = open_desk(BY_REGION)
    desk.bad("id in (1, 200)")
    run(desk, "eu"), run(desk, "us")
    assert run(desk, "us", rows=False, status=status) == []
    desk.bad("id = 1")
    assert (run(desk, "us"), run(desk, "eu")) == ([], [])
    desk.bad("false")
    assert run(desk, "eu") == ["recovery"]


def test_a_count_is_news_only_above_the_rows_that_were_told(open_desk, run):
    desk = open_desk()
    desk.bad("id <= 2")
    assert [run(desk, rows=rows) for rows in (True, False, True, False)] == [["failure"], [], [], []]
    desk.bad("id <= 3")
    assert [run(desk, rows=False), run(desk, rows=False)] == [["failure"], []]
    desk.bad("false")
    assert run(desk) == ["recovery"]


def test_a_count_of_one_region_is_not_hidden_by_another(open_desk, run):
    desk = open_desk(BY_REGION)
    desk.bad("id in (1, 2, 200)")
    run(desk, "eu"), run(desk, "eu", rows=False)
    assert (run(desk, "us", rows=False), run(desk, "eu", rows=False)) == (["failure"], [])
    desk.bad("false")
    assert (run(desk, "eu"), run(desk, "us")) == ([], ["recovery"])


@pytest.mark.parametrize("rows", [True, False])
def test_a_relapse_after_a_lower_count_is_told(open_desk, run, rows):
    desk = open_desk()
    desk.bad("id <= 3")
    run(desk)
    desk.bad("id <= 1")
    assert run(desk, rows=False) == []
    desk.bad("id <= 3")
    assert run(desk, rows=rows) == ["failure"]


def test_a_sample_does_not_lower_the_count_that_was_told(open_desk, run):
    desk, heard = open_desk(), []
    for desk.sampled in (False, True, False):
        desk.bad("id <= 2" if desk.sampled else "id <= 10")
        heard += run(desk, rows=False)
    assert heard == ["failure"]


def test_each_region_has_its_own_reminders(open_desk, run):
    desk, heard = open_desk(BY_REGION), []
    desk.bad("id in (1, 200)")
    for hour, region in ((0, "eu"), (1, "us"), (24, "eu"), (25, "us"), (26, "eu"), (27, "us")):
        desk.later = timedelta(hours=hour)
        heard.append(run(desk, region))
    assert heard == [["failure"], ["failure"], ["reminder"], ["reminder"], [], []]


def test_each_region_has_its_own_urgency(open_desk, run):
    desk = open_desk(BY_REGION, meta={"notify_on_warn": True})
    desk.bad("id in (1, 2, 3, 200)")
    heard = [run(desk, "eu") + run(desk, "us", status=DbtStatus.WARN) for _ in range(2)]
    assert heard == [["failure", "failure"], []]
    assert (run(desk, "eu"), run(desk, "us"), run(desk, "us")) == ([], ["failure"], [])


def test_a_memory_without_a_time_and_urgency_for_each_row_uses_those_of_the_file(open_desk, run):
    desk = open_desk()
    desk.bad("id = 1")
    run(desk)
    (path,) = desk.folder.glob("**/alert_memory/*/rows-*.parquet")
    footer = {FOOTER_KEY: pl.read_parquet_metadata(path)[FOOTER_KEY]}
    pl.read_parquet(path.read_bytes()).drop("last_told", "urgency").write_parquet(path, metadata=footer)
    assert run(desk) == []
    desk.later = timedelta(days=1)
    assert run(desk) == ["reminder"]


@pytest.mark.parametrize("rows", [True, False], ids=["told of rows", "told a count"])
def test_a_late_recovery_says_that_rows_were_accepted(open_desk, run, rows):
    desk = open_desk()
    desk.bad("id = 1")
    run(desk, rows=rows), desk.accept(rerun=True)
    with desk.failing("publish"):
        run(desk)
    assert (run(desk), desk.inbox["finance"][0]["tests"][0]["section"]) == (["recovery"], "forgiven")


def test_a_late_recovery_says_that_rows_were_fixed(with_backlog, run):
    desk = with_backlog()
    desk.bad("id <= 11")
    run(desk)
    desk.bad("id <= 10")
    with desk.failing("publish"):
        run(desk)
    assert run(desk) == ["recovery"]
    (entry,) = desk.inbox["finance"][0]["tests"]
    assert (entry.get("section"), entry["details"]) == (None, ["The rows were fixed."])


@pytest.mark.parametrize(("topic", "kind"), [("finance", "failure"), ("engineers", "error")])
def test_an_unchecked_test_is_resolved_only_in_its_own_region(with_backlog, run, topic, kind):
    desk = with_backlog(BY_REGION, region="eu")
    desk.bad("id <= 13")
    heard = [run(desk, "eu", rows=False, topic=topic) + run(desk, "us", topic=topic) for _ in range(2)]
    assert heard == [[kind], []]
    desk.bad("id <= 10")
    assert run(desk, "eu", topic=topic) == ["recovery"]


def test_another_region_does_not_restart_the_wait_of_an_unchecked_test(with_backlog, run):
    desk = with_backlog(BY_REGION, region="eu")
    assert run(desk, "eu", rows=False) + run(desk, "us") == []
    desk.later = timedelta(days=1)
    assert run(desk, "eu", rows=False) + run(desk, "us") == ["error"]


def test_an_unchecked_test_is_resolved_once_its_window_has_moved_on(with_backlog, run):
    desk = with_backlog("select * from {orders} where amount is null and day = date '{ds}'", ds="2026-01-01")
    desk.bad("id <= 10 or id between 20 and 39")
    desk.sql("update orders set day = date '2026-01-03' where id between 30 and 39")
    assert (run(desk, rows=False, ds="2026-01-03"), desk.heard("engineers")) == (["failure"], ["error"])
    assert (run(desk, ds="2026-01-09"), desk.heard("engineers")) == (["recovery"], ["recovery"])


@pytest.mark.parametrize("sampled", [False, True], ids=["an empty table", "a sample"])
def test_an_unchecked_test_is_not_resolved_by_a_part_of_the_data(with_backlog, run, sampled):
    desk = with_backlog()
    run(desk)
    desk.bad("id <= 13")
    assert run(desk, rows=False) == ["failure"]
    desk.sampled = sampled
    desk.sql("delete from orders where id < 100" if sampled else "delete from orders")
    assert run(desk) == []


def test_an_error_is_not_resolved_by_a_sample(open_desk, run):
    desk = open_desk()
    heard = [run(desk, status=DbtStatus.ERROR, topic="engineers")]
    for desk.sampled in (True, False):
        heard.append(run(desk, topic="engineers"))
    assert heard == [["error"], [], ["recovery"]]


def test_a_topic_is_called_reachable_only_once_it_takes_a_message(open_desk, run):
    desk = open_desk(BY_REGION)
    desk.bad("id = 1")
    receive = desk._receive

    def refuse_finance(arn, *rest):
        if arn.endswith("finance"):
            raise DeliveryError("down")
        receive(arn, *rest)

    desk._receive = refuse_finance
    assert [run(desk, region, topic="engineers") for region in ("eu", "us", "eu")] == [["error"], [], []]
    desk._receive = receive
    assert (run(desk, "eu"), desk.heard("engineers")) == (["failure"], ["recovery"])


def test_a_retry_does_not_resolve_a_problem_of_the_setup(open_desk, run, monkeypatch):
    desk, send_alerts = open_desk(meta={"notify_by": "regoin"}), steps.send_alerts

    def as_retry(whole, *rest):
        selection = replace(whole.request.selection, only=(desk.test.unique_id,))
        return send_alerts(replace(whole, request=replace(whole.request, selection=selection)), *rest)

    assert run(desk, topic="engineers") == ["error"]
    with monkeypatch.context() as patch:
        patch.setattr(steps, "send_alerts", as_retry)
        assert run(desk, topic="engineers") == []
    desk.meta(notify_by=None)
    assert run(desk, topic="engineers") == ["recovery"]
