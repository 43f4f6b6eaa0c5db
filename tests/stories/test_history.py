"""`history prune` on the runs of real dbt, and on a released state."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from runner.commands import history as commands
from runner.model.moments import now
from tests.support.shop import AMOUNT

RELEASED = Path(__file__).with_name("released_state") / "format_1"


@pytest.fixture(autouse=True)
def every_run_is_old(monkeypatch):
    monkeypatch.setattr(commands, "_period", lambda *_: timedelta(days=-3650))


def test_a_row_keeps_its_first_day_in_a_bucket_whose_runs_were_pruned(shop, aws):
    shop.config(fallback="team", prod={"state": f"s3://{aws.bucket()}/qc", "topics": {"team": aws.inbox().arn}})
    shop.failing(1)
    first = shop.run().json["run_id"]
    shop.run()
    began = shop.run("explain", AMOUNT, "--key", "id=1").json["keys"][0]["failing_since"]

    assert shop.run("history", "prune", "--keep", "30d").json["deleted"] == [first]
    explained = shop.run("explain", AMOUNT, "--key", "id=1")
    assert (explained.json["keys"][0]["failing_since"], explained.notices) == (began, [])
    assert "team may have been told from" in explained.output
    assert shop.run("explain", AMOUNT, "--run", first).problems == ["unknown_run"]


def test_a_released_history_gives_the_same_answers_after_pruning(shop):
    def answers():
        rows = shop.run("report", "--html", "report.html").json["rows"]
        return rows, [key["failing_since"] for key in shop.run("explain", AMOUNT, "--key", "id=2").json["keys"]]

    shutil.copytree(RELEASED, shop.state)
    before = answers()
    assert before[1][0] is not None
    assert len(shop.run("history", "prune", "--keep", "30d").json["deleted"]) == 1
    assert answers() == before


def test_a_run_on_a_fast_clock_does_not_stay_the_latest_in_a_bucket(shop, aws, monkeypatch):
    shop.config(prod={"state": f"s3://{aws.bucket()}/qc"})
    shop.failing(1)
    with monkeypatch.context() as patch:
        patch.setattr("runner.pipeline.run.now", lambda: now() + timedelta(days=365))
        fast = shop.run().json["run_id"]
    shop.failing(2)
    last = shop.run()
    assert (fast > last.json["run_id"], last.problems) == (True, [])
    assert shop.run("report", "--html", "report.html").json["run_id"] == last.json["run_id"]
    shop.accept(AMOUNT)
    assert shop.run("explain", AMOUNT, "--key", "id=1").json["keys"][0]["accepted"] is None
    assert shop.run().verdicts[AMOUNT] == "forgiven"
