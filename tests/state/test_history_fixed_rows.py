"""A file that can't be read must not make the history drop a fix in silence, or record it twice."""

import pytest

from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, FIXED_ROWS, RESULTS, file_of
from runner.state.storage.folder import Folder
from tests.support.desk import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Order 1 has failed in one run, and has been corrected since."""
    desk = Desk(tmp_path, monkeypatch, "select * from {orders} where amount is null")
    desk.sql("create or replace table orders as select n as id, nullif(n, 1) as amount from range(1, 301) t (n)")
    desk.run()
    desk.sql("update orders set amount = 1")
    desk.state = tmp_path / "state/prod"
    return desk


def fixes(desk):
    history = History(Folder(desk.state))
    return history.read(FIXED_ROWS, sorted(history.stored_at(FIXED_ROWS)))["copies"].sum()


def record_the_fix(desk):
    """The alert memory is not updated, so the next run finds the fix again."""
    with desk.failing("replace alert_memory", "delete alert_memory"):
        desk.run()
    assert fixes(desk) == 1


@pytest.mark.parametrize("dataset", [RESULTS, FAILING_ROWS])
def test_a_network_fault_does_not_drop_a_fix_in_silence(desk, dataset):
    with desk.failing(f"open {dataset}/"):
        desk.run()
    assert (desk.exit_code, "state_write_failed" in desk.notices) == (4, True)
    assert desk.run_id in History(Folder(desk.state)).run_ids()


@pytest.mark.parametrize("dataset", [RESULTS, FIXED_ROWS])
def test_a_network_fault_does_not_double_a_fix(desk, dataset):
    record_the_fix(desk)
    with desk.failing(f"open {file_of(dataset, desk.run_id)}"):
        desk.run()
    assert fixes(desk) == 1


@pytest.mark.parametrize("recorded", [False, True], ids=["drop", "double"])
def test_damaged_results_do_not_drop_or_double_a_fix(desk, recorded):
    if recorded:
        record_the_fix(desk)
    (desk.state / file_of(RESULTS, desk.run_id)).write_text("damaged")
    desk.run()
    assert (desk.exit_code, fixes(desk)) == (0, 1)
