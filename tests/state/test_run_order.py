"""Runs from workers with wrong clocks keep their true order, through the real run and the commands."""

import os
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from runner.commands import history as history_commands
from runner.commands.explain import explain
from runner.commands.report import write_reports
from runner.model.moments import now
from runner.model.request import Location
from runner.state.history.order import RunOrder, read_order, with_run_placed
from runner.state.history.renames import Rename, save_renames
from runner.state.history.store import History
from runner.state.history.summary import load_summary, read_whole
from runner.state.history.tables import RESULTS, new_run_id
from runner.state.storage.folder import Folder
from tests.reports.ledger import START, Ledger, result
from tests.support.desk import Desk

YEAR, HOUR, SECOND = timedelta(days=365), timedelta(hours=1), timedelta(seconds=1)
NOON = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, "select * from {orders} where amount is null")
    desk.sql("create or replace table orders (id int, amount int); insert into orders values (1, 5), (2, 5)")
    (tmp_path / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")

    def run(failing, clock=timedelta()):
        desk.sql(f"update orders set amount = nullif(id, {failing})")
        with monkeypatch.context() as patch:
            patch.setattr("runner.pipeline.run.now", lambda: now() + clock)
            desk.run()
        return desk.run_id

    desk.run_with, desk.location = run, Location("prod", desk.config)
    return desk


@pytest.mark.parametrize(
    "clocks", [(YEAR, timedelta()), (timedelta(), -YEAR), (30 * SECOND, -20 * SECOND)], ids=["fast", "slow", "seconds"]
)
def test_the_run_that_came_last_is_the_latest(desk, tmp_path, clocks):
    began = now()
    first, last = desk.run_with(1, clocks[0]), desk.run_with(2, clocks[1])
    assert first > last
    # A copy has new file times, in any order.
    shutil.copytree(tmp_path / "state", tmp_path / "copy", copy_function=shutil.copy)
    assert History(Folder(tmp_path / "copy/prod")).run_ids() == [first, last]

    explained = explain(desk.location, "check", "id=2", None, whole_rows=False).fields
    assert (explained["run_id"], explained["keys"][0]["status"]) == (last, "new")
    assert began - SECOND <= explained["keys"][0]["failing_since"] == explained["started_at"] <= now()
    assert explained["keys"][0]["told"][0]["first"] == explained["started_at"]
    assert write_reports(desk.location, tmp_path / "report.html", None, None, None, ()).fields["run_id"] == last
    desk.accept()
    assert desk.run().rows.known == 1


def test_a_fast_run_of_an_older_release_does_not_hide_a_later_failure(ledger):
    ledger.run(result("amounts"), clock=YEAR)
    ledger.run(result("amounts", new=[1]))
    assert ledger.report().json["rows"]["new"] == 1
    assert [step.year for step in ledger.backlog().steps] == [2026, 2026]


def test_a_prune_on_a_fast_clock_keeps_recent_runs(desk, monkeypatch):
    for _ in range(3):
        desk.run_with(1)
    monkeypatch.setattr(history_commands, "now", lambda: now() + YEAR)
    assert history_commands.prune(desk.location, "30d", None, dry_run=False).fields["deleted"] == []


def test_a_prune_keeps_the_files_of_a_run_on_a_slow_clock_that_is_still_going(ledger):
    ledger.run(result("amounts"))
    ledger.run(result("amounts", new=[1]), finished=False)
    files = list(ledger.state.rglob("*.parquet"))
    for path in files:
        os.utime(path)
    history_commands.prune(Location("prod", ledger.config), "1d", None, dry_run=False)
    assert all(path.exists() for path in files)


def swap(run_id):
    return Rename(run_id, {"shop.a": "b", "shop.b": "a"}, {}, {})


def names(ledger):
    history = History(Folder(ledger.state))
    return history.read(RESULTS, history.run_ids())["test_name"].to_list()


@pytest.mark.parametrize("clock", [YEAR, -YEAR], ids=["fast", "slow"])
@pytest.mark.parametrize("wrong", range(3), ids=["before", "renaming", "after"])
def test_a_rename_applies_to_the_runs_that_truly_came_before(ledger, wrong, clock):
    run_ids = [ledger.run(result(name), clock=clock * (at == wrong)) for at, name in enumerate("abb")]
    save_renames(ledger.history.storage, [swap(run_ids[1])])
    assert names(ledger) == ["b", "b", "b"]


def test_a_rename_of_a_summary_goes_by_the_true_order(ledger):
    run_ids = [ledger.run(result("a"), clock=YEAR), ledger.run(result("b"))]
    read_whole(ledger.history, run_ids).save(ledger.history, "summary.parquet")
    save_renames(ledger.history.storage, [swap(run_ids[1])])
    assert load_summary(History(Folder(ledger.state)), "summary.parquet")[0].results["test_name"].to_list() == [
        "b",
        "b",
    ]


@pytest.mark.parametrize("clock", [YEAR, -10 * YEAR], ids=["fast", "slow"])
def test_a_rename_has_its_place_though_its_run_never_finishes(ledger, clock):
    ledger.run(result("a"))
    History(Folder(ledger.state)).add_renames([swap(new_run_id(now() + clock))])
    ledger.run(result("b"), after=now() + HOUR - START)
    assert names(ledger) == ["b", "b"]


def on_one_disk(*starts):
    """Runs whose files are dated by their own clocks. Returns each run's place and corrected start."""
    order, stored_at = RunOrder(), {}
    for start in starts:
        stored_at[run_id := new_run_id(start)] = start + SECOND
        order = with_run_placed(order, stored_at, run_id, SECOND)
    assert order.sorted(stored_at) == list(stored_at)
    return [round((order.start_of(run_id) - NOON) / HOUR) for run_id in stored_at]


def test_a_disk_whose_clock_jumps_and_comes_back_keeps_the_order_and_the_dates():
    assert on_one_disk(NOON, NOON + YEAR, NOON + 2 * HOUR, NOON + 3 * HOUR) == [0, 2, 2, 3]
    assert on_one_disk(NOON, NOON + HOUR, NOON - YEAR, NOON + 3 * HOUR) == [0, 1, 1, 3]


def test_runs_that_overlap_keep_the_order_of_their_starts():
    long, short = new_run_id(NOON), new_run_id(NOON + HOUR)
    assert with_run_placed(RunOrder(), {short: NOON + 2 * HOUR, long: NOON + 3 * HOUR}, long, 3 * HOUR) == RunOrder()


@pytest.mark.parametrize("stored", [NOON + YEAR, NOON.replace(year=1980)], ids=["copied", "unpacked"])
def test_the_time_of_a_copied_file_moves_no_run(tmp_path, stored):
    assert read_order(Folder(tmp_path), {new_run_id(NOON): stored}) == RunOrder()


def test_a_run_whose_order_is_not_stored_is_not_said_to_be_lost(desk, tmp_path):
    with desk.failing("replace history_summary/order"):
        run_id = desk.run_with(1, YEAR)
    assert (desk.exit_code, History(Folder(tmp_path / "state/prod")).run_ids()) == (4, [run_id])
    assert "may be out of order" in desk.notices["state_write_failed"]
