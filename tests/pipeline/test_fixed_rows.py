"""The history records a fix once, and only on proof."""

import json
from contextlib import nullcontext
from datetime import timedelta

import pytest

from runner.commands import history as commands
from runner.model.moments import now
from runner.reports.backlog import read_backlog
from runner.state.history.tables import FIXED_ROWS
from runner.workspace import open_workspace

WINDOW = "select * from {orders} where amount is null and day >= '{start}'"


def fixed(desk):
    history = open_workspace(desk.location).history
    return history.read(FIXED_ROWS, sorted(history.stored_at(FIXED_ROWS)))


def ids(desk):
    return sorted(int(json.loads(key)["id"]) for key in fixed(desk)["row_key"])


def overall(desk):
    workspace = open_workspace(desk.location)
    return read_backlog(workspace.history, workspace.settings, None, None).overall


def on_day(desk, day, bad):
    desk.later = timedelta(days=day)
    desk.bad(bad)
    desk.run()


def test_known_and_alerted_rows_are_dated_and_outlive_a_prune(open_desk, monkeypatch):
    desk = open_desk()
    on_day(desk, 0, "id in (1, 2, 3)"), desk.accept()
    on_day(desk, 1, "id in (2, 3, 4, 5)")
    on_day(desk, 4, "id in (2, 3, 5)")
    on_day(desk, 10, "id in (3, 5)")
    on_day(desk, 11, "id in (3, 5)")
    rows, history = fixed(desk), open_workspace(desk.location).history
    starts = [history.order.start_of(run_id) for run_id in history.run_ids()]
    assert [(status, starts.index(first), starts.index(end)) for status, first, end in rows[:, 7:10].rows()] == [
        ("known", 0, 1),
        ("new", 1, 2),
        ("known", 0, 3),
    ]
    before = overall(desk)
    assert (before.backlog, before.change, before.fixed, before.median_days) == (2, -1, 3, 3)
    assert (before.oldest.key, before.oldest.days) == ("id=3", 11)

    later = now() + timedelta(days=30)
    monkeypatch.setattr("runner.state.history.prune._lock", lambda _: nullcontext(later))  # the storage's clock
    monkeypatch.setattr(commands, "now", lambda: later)
    assert len(commands.prune(desk.location, "1d", None, False).fields["deleted"]) == 4
    assert (fixed(desk).equals(rows), overall(desk)) == (True, before)


@pytest.mark.parametrize("accepted", [True, False], ids=["known", "alerted"])
@pytest.mark.parametrize("unseen", ["outside the window", "filtered out", "half loaded", "sampled"])
def test_a_row_that_is_only_unseen_is_not_fixed(open_desk, unseen, accepted):
    desk, whole = open_desk(WINDOW), {"start": "2026-01-01"}
    desk.bad("id = 1")
    desk.run(vars=whole)
    if accepted:
        desk.accept(whole)
    desk.where, desk.sampled = "id > 5" if unseen == "filtered out" else None, unseen == "sampled"
    if unseen in ("half loaded", "sampled"):
        desk.sql("delete from orders where id < 200")
    test = desk.run(vars={"start": "2026-01-20"} if unseen == "outside the window" else whole)
    assert (test.verdict, ids(desk), overall(desk).fixed) == ("pass", [], 0)


@pytest.mark.parametrize("fault", ["publish", "create test_known_failure"], ids=["alerted", "known"])
def test_a_fix_that_is_found_again_is_recorded_once_and_one_after_a_relapse_again(open_desk, fault):
    desk = open_desk()
    on_day(desk, 0, "id = 1")
    if fault != "publish":
        desk.accept()
    with desk.failing(fault):
        on_day(desk, 1, "false"), on_day(desk, 2, "false")
    on_day(desk, 3, "false")
    assert (ids(desk), overall(desk).fixed) == ([1], 1)
    on_day(desk, 4, "id = 1"), on_day(desk, 6, "false")
    assert (ids(desk), overall(desk).fixed, overall(desk).median_days) == ([1, 1], 2, 1.5)


def test_a_row_that_was_alerted_and_then_accepted_is_one_fix(open_desk):
    desk = open_desk()
    on_day(desk, 0, "id = 1"), desk.accept()
    on_day(desk, 1, "false")
    assert fixed(desk).select("copies", "row_status").rows() == [(1, "known")]
