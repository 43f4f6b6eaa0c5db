"""The index and pruning change no answer: the same history is read with and without them."""

import json
import math
import os
import random
import shutil
import time
from datetime import timedelta

import polars as pl
import pytest

from runner.commands import history as commands
from runner.errors import Fault, StorageError
from runner.model.request import Location
from runner.state.history import first_seen, index, prune, store
from runner.state.history.order import RunOrder
from runner.state.history.renames import Rename
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, OF_EVERY_RUN, RESULTS, RUNS, file_of, new_run_id, start_of
from runner.state.storage.folder import Folder
from tests.reports.ledger import START, Ledger, result, unloaded

RUNS_MADE, STEP = 32, timedelta(hours=6)
NOW = START + STEP * (RUNS_MADE + 1)


class Past:
    """Eight days of runs that skip tests, error, fix rows and break them again. It knows each row's true date."""

    def __init__(self, root, seed, clocks=None):
        self.ledger, self.dates = Ledger(root), {}
        chance, failing = random.Random(seed), {name: {} for name in ("often", "seldom", "early", "twin")}
        for number in range(RUNS_MADE):
            odds = {"often": 0.9, "seldom": 0.3, "early": number < 5, "twin": 0.7}
            results, dates, moment = [], {}, START + STEP * number
            for name in [name for name in failing if chance.random() < odds[name]]:
                if chance.random() < 0.15:
                    results.append(unloaded(name, "error"))
                    continue
                before = failing[name]
                ids = [0, *(id for id in range(1, 7) if (id in before) != (chance.random() < 0.2))]
                failing[name] = {id: before.get(id, moment) for id in ids}
                dates |= {(name, f'{{"id":"{id}"}}'): since for id, since in failing[name].items()}
                rows = [{"id": str(id), "side": "ab"[id % 2], "email": "a@example.com"} for id in ids]
                marks = ["email"] if (name, number // 4) == ("often", 3) else []
                results.append(result(name, new=rows, num_fixed=len(before.keys() - ids), pii_columns=marks))
                if name == "twin":
                    results.append(result(name, unique_id="test.shop.twin.2"))
            told = [{"topic": "finance", "status": "sent", "told": {"rows shop.often": "failure"}}]
            fields = {"notifications": json.dumps(told if number % 7 == 0 else [])}
            fields |= {} if results else {"project_tests": None}
            fields |= {"clock": (clocks or {}).get(number, timedelta())}
            self.dates[self.ledger.run(*results, after=STEP if number else timedelta(days=1), **fields)] = dates

    def copy(self, root):
        other = object.__new__(Past)
        other.ledger, other.dates = Ledger(root), self.dates
        shutil.copytree(self.ledger.state, other.ledger.state)
        return other

    @property
    def history(self):
        return History(Folder(self.ledger.state))

    def index(self, moment=NOW):
        return index.update_index(Folder(self.ledger.state), moment, math.inf)

    def prune(self, keep="2d", keep_daily=None, dry_run=False):
        return commands.prune(Location("prod", self.ledger.config), keep, keep_daily, dry_run)

    def files(self):
        return {path: path.read_bytes() for path in self.ledger.state.rglob("*.parquet")}

    def assert_dates_are_true(self, run_ids=None):
        for run_id in run_ids or self.history.run_ids():
            keys = keys_of(self.dates[run_id])
            assert self.history.first_seen(run_id, keys)["first_seen"].to_list() == [*self.dates[run_id].values()]


def keys_of(pairs):
    keys = pl.DataFrame(list(pairs), {"test_name": pl.String, "row_key": pl.String}, orient="row")
    return keys.with_columns(package=pl.lit("shop"))


class Watched(Folder):
    """Counts what is read, and fails from a given change on."""

    def __init__(self, root, changes=math.inf):
        super().__init__(root)
        self.opened, self.changes = [], changes

    def open(self, key):
        self.opened.append(key)
        return super().open(key)

    def replace(self, key, data):
        self._change()
        super().replace(key, data)

    def delete(self, key):
        self._change()
        super().delete(key)

    def _change(self):
        self.changes -= 1
        if self.changes < 0:
            raise StorageError("The disk is gone.")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Past(tmp_path_factory.mktemp("past"), seed=1)


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    hours = {2: 9000, 9: 60, 10: -30, 17: -9000, 22: 9000, 27: 13, 31: -50}
    return Past(tmp_path_factory.mktemp("skewed"), 1, {run: timedelta(hours=off) for run, off in hours.items()})


@pytest.fixture(scope="module")
def report(original):
    return original.ledger.backlog()


@pytest.fixture
def past(original, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "now", lambda: NOW)
    monkeypatch.setattr(index, "RUNS_IN_A_STEP", 10)
    monkeypatch.setattr(index, "FEWEST_RUNS", 5)
    return original.copy(tmp_path)


def same(backlog, expected, but=()):
    """The commands name each copy's own config file."""

    def plain(one):
        tests = [vars(test) | dict.fromkeys(("accept_command", *but)) for test in one.tests]
        return vars(one) | {"tests": tests} | dict.fromkeys(("_reader", "_counted", *but))

    assert plain(backlog) == plain(expected)


def some(past):
    return past.history.run_ids()[::-13]


def finish(storage, run_id):
    """Finishes the run again, at its own time."""
    history = History(storage)
    history.write = lambda *_: None
    history.finish(run_id, history.read(RUNS, [run_id]).lazy())


class TestIndex:
    def test_without_one_dates_are_true(self, past):
        past.assert_dates_are_true(some(past))

    def test_the_report_adds_up_every_fix(self, past, report):
        assert report.overall.fixed == past.history.read(RESULTS, past.history.run_ids())["num_fixed"].sum() > 0

    @pytest.mark.parametrize("days_behind", [0, 3])
    def test_it_changes_no_answer(self, past, report, days_behind):
        assert past.index(NOW - timedelta(days=days_behind)) > 15
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true(some(past))

    def test_a_report_of_a_run_in_mid_day_has_that_runs_results(self, past):
        past.index()
        run_id = next(each for each in list(past.dates)[10:] if start_of(each).hour == 6 and past.dates[each])
        shown = past.ledger.backlog(run_id)
        for path in past.ledger.state.glob("test_run/*/*"):
            if path.stem > run_id:
                path.unlink()
        expected = past.ledger.backlog()
        assert (shown.overall.series, shown.overall.fixed) == (expected.overall.series, expected.overall.fixed)

    @pytest.mark.parametrize("ask", ["report", "first_seen", "latest_results", "messages"])
    def test_old_runs_files_are_not_read(self, past, ask):
        past.index()
        storage = Watched(past.ledger.state)
        history, run_ids = History(storage), past.history.run_ids()
        last = next(each for each in reversed(run_ids) if past.dates[each])
        {
            "report": lambda: history.summary(run_ids),
            "first_seen": lambda: history.first_seen(last, keys_of(past.dates[last])),
            "latest_results": lambda: history.latest_results([("shop", "early"), ("shop", "never_ran")]),
            "messages": lambda: list(history.messages(run_ids, ["rows shop.often"])),
        }[ask]()
        assert storage.opened
        assert not [key for key in storage.opened if any(run_id in key for run_id in run_ids[7:11])]

    def test_a_rare_tests_latest_result_is_found(self, past):
        past.index()
        found = past.history.latest_results([("shop", "early"), ("shop", "never_ran")])
        assert {test: record["run_id"] for test, record in found.items()} == {("shop", "early"): list(past.dates)[4]}

    def test_a_bound_on_the_runs_read_marks_the_dates_that_it_cuts(self, past):
        last = next(each for each in reversed(past.dates) if ("often", '{"id":"0"}') in past.dates[each])
        keys = keys_of([("often", '{"id":"0"}')])
        assert past.history.first_seen(last, keys, most_runs=15)["or_earlier"].to_list() == [True]
        past.index()
        assert past.history.first_seen(last, keys, most_runs=15)["or_earlier"].to_list() == [False]

    def test_damage_is_passed_over_and_then_repaired(self, past, report):
        past.index()
        for path in past.ledger.state.glob("history_index/**/*.parquet"):
            path.write_text("damaged")
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true(some(past)[:1])
        finish(Folder(past.ledger.state), list(past.dates)[-1])
        assert b"damaged" not in past.files().values()

    def test_a_run_that_finishes_after_it_was_made_counts(self, past, report):
        late = past.ledger.state / file_of(RUNS, list(past.dates)[22])
        aside = late.rename(past.ledger.root / "aside")
        past.index()
        aside.rename(late)
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true(some(past)[:1])

    @pytest.mark.parametrize("gone", [slice(0, 9), slice(14, 15)], ids=["expired", "a day's last"])
    def test_deleted_runs_leave_the_report(self, past, gone):
        past.index()
        for run_id in list(past.dates)[gone]:
            (past.ledger.state / file_of(RUNS, run_id)).unlink()
        indexed = past.ledger.backlog()
        shutil.rmtree(past.ledger.state / "history_index")
        rebuilt = past.ledger.backlog()
        # Only the index remembers when a row was first seen in a run that is gone.
        same(indexed, rebuilt, but=("overall", "by_topic"))
        assert (indexed.overall.series, indexed.overall.fixed) == (rebuilt.overall.series, rebuilt.overall.fixed)

    def test_a_damaged_run_is_still_reported_as_damaged(self, past):
        (past.ledger.state / file_of(RESULTS, list(past.dates)[10])).write_text("damaged")
        assert past.index()
        assert "1 file of the history could not be read" in " ".join(past.ledger.backlog().caveats)

    def test_a_network_fault_is_not_stored_as_a_break(self, past, monkeypatch):
        def flaky(self, key):
            if key.startswith(FAILING_ROWS):
                raise StorageError("503")
            return opened(self, key)

        opened = Folder.open
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr(Folder, "open", flaky)
            past.index()
        past.assert_dates_are_true(some(past)[:1])

    @pytest.mark.parametrize("most_keys", [0, 5])
    def test_tests_with_too_many_rows_are_dated_from_the_runs(self, past, monkeypatch, most_keys):
        monkeypatch.setattr(first_seen, "MOST_KEYS", most_keys)
        past.index(NOW - timedelta(days=4))
        monkeypatch.setattr(first_seen, "MOST_KEYS", 9)
        past.index()
        past.assert_dates_are_true(past.history.run_ids()[-2:])

    def test_runs_catch_up_in_steps_and_then_make_one_request(self, past, monkeypatch):
        monkeypatch.setattr(store, "_SECONDS_FOR_THE_INDEX", -1)
        reads = []
        for _ in range(5):
            storage = Watched(past.ledger.state)
            finish(storage, list(past.dates)[-1])
            reads.append(len(storage.opened) - 2)  # `finish` here reads the renames and the run
        assert max(reads) < 5 * index.RUNS_IN_A_STEP
        assert reads[1] > index.RUNS_IN_A_STEP
        assert reads[-1] == 1

    def test_a_run_that_may_not_write_it_still_finishes(self, past):
        finish(Watched(past.ledger.state, changes=0), list(past.dates)[-1])
        assert not (past.ledger.state / "history_index").exists()


class TestWrongClocks:
    """The same history, but some of its runs came from workers whose clocks were wrong."""

    @pytest.fixture
    def past(self, past, skewed, tmp_path_factory):
        self.right = past
        return skewed.copy(tmp_path_factory.mktemp("copy"))

    def assert_true(self, past, report):
        assert past.history.run_ids() == [each for each in past.dates if each in past.history.stored_at()]
        same(past.ledger.backlog(), report, but=("run_id", "latest", "loaded"))
        past.assert_dates_are_true(past.history.run_ids()[::-4])

    def test_the_report_and_the_dates_are_those_of_right_clocks(self, past, report):
        self.assert_true(past, report)
        assert past.index() > 15
        self.assert_true(past, report)

    def test_an_index_that_went_by_the_ids_is_not_believed(self, past, report, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr("runner.state.history.files.read_order", lambda *_: RunOrder())
            assert past.index(NOW + timedelta(days=400)) == RUNS_MADE
        self.assert_true(past, report)

    def test_a_prune_goes_by_the_true_order_which_then_outlives_the_files_times(self, past, report):
        def deleted(history):
            return [list(history.dates).index(run_id) for run_id in history.prune("2d").fields["deleted"]]

        assert {9, 10, 17} < set(numbers := deleted(past))
        assert numbers == deleted(self.right)
        for path in past.files():
            os.utime(path)
        shutil.rmtree(past.ledger.state / "history_index")
        self.assert_true(past, report)


class TestPrune:
    @pytest.mark.parametrize(("keep_daily", "indexed"), [(None, False), ("6d", True)], ids=["all", "daily, indexed"])
    def test_the_report_and_the_dates_stay_true(self, past, report, keep_daily, indexed):
        if indexed:
            past.index(NOW - timedelta(days=4))
        assert len(past.prune("2d", keep_daily).fields["deleted"]) > 8
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true(some(past))
        shutil.rmtree(past.ledger.state / "history_index")
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true(past.history.run_ids()[::2])

    def test_pruning_again_and_again_keeps_them_true(self, past, report):
        for keep, keep_daily in (("5d", "400d"), ("3d", "6d"), ("1d", None)):
            assert past.prune(keep, keep_daily).fields["deleted"]
        shutil.rmtree(past.ledger.state / "history_index")
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true()

    def test_every_file_of_a_run_goes_and_recent_runs_stay(self, past):
        deleted = past.prune("2d").fields["deleted"]
        assert max(map(start_of, deleted)) < NOW - timedelta(days=2)
        assert all(past.history.stored_at(name).keys() == past.dates.keys() - deleted for name in OF_EVERY_RUN)

    @pytest.mark.parametrize("changes", [2, 9, 26])
    def test_one_that_is_cut_short_loses_nothing_and_can_be_repeated(self, past, report, monkeypatch, changes):
        with monkeypatch.context() as patch, pytest.raises(Fault) as stopped:
            patch.setattr("runner.workspace.open_storage", lambda *_: Watched(past.ledger.state, changes))
            past.prune("2d", "6d")
        assert stopped.value.findings[0].code == "not_pruned"
        same(past.ledger.backlog(), report)
        past.assert_dates_are_true(past.history.run_ids()[::-7])
        (mark,) = past.ledger.state.glob("history_summary/pruning/*")
        os.utime(mark, (0, time.time() - 13 * 3600))
        past.prune("2d", "6d")
        assert sorted(past.history.stored_at(FAILING_ROWS)) == past.history.run_ids()
        assert not list(mark.parent.iterdir())

    def test_a_second_one_gives_way_while_the_first_is_at_work(self, past, monkeypatch):
        def meanwhile(*_):
            before = past.files()
            with pytest.raises(Fault, match="Another prune is under way"):
                past.prune("1d")
            unchanged.append(past.files() == before)

        unchanged = []
        monkeypatch.setattr(prune, "_save_order_and_dates", meanwhile)
        past.prune("7d")
        assert unchanged == [True]

    def test_a_dry_run_names_the_same_runs_and_changes_nothing(self, past):
        before = past.files()
        planned = past.prune(dry_run=True).fields["deleted"]
        assert past.files() == before
        assert past.prune().fields["deleted"] == planned

    def test_a_column_that_only_pruned_runs_marked_stays_masked(self, past):
        past.prune("2d")
        assert past.history.read(RESULTS, past.history.run_ids())["pii_columns"].list.len().sum() == 0
        assert [test.loaded.masked_columns for test in past.ledger.backlog().tests if test.name == "early"] == [
            {"email"}
        ]

    def test_where_charts_the_days_whose_rows_are_kept(self, past):
        whole = past.ledger.backlog(where=["side=a"])
        past.prune("2d", "5d")
        cut = past.ledger.backlog(where=["side=a"])
        assert 5 <= len(cut.overall.series) < len(whole.overall.series)
        assert cut.overall.series == whole.overall.series[-len(cut.overall.series) :]
        assert f"the chart starts on {cut.steps[0]}" in " ".join(cut.caveats)

    def test_every_run_that_stays_can_be_reported(self, past, original):
        past.prune("2d", "4d")
        for run_id in past.history.run_ids()[1:6:2]:
            shown = past.ledger.backlog(run_id)
            expected = original.ledger.backlog(run_id)
            assert "pruned" in " ".join(shown.caveats) or shown.overall.series[-1] == expected.overall.series[-1]

    def test_a_damaged_summary_stops_the_report(self, past):
        past.prune()
        next(past.ledger.state.glob("history_summary/runs/*")).write_text("damaged")
        assert past.ledger.command("--html", past.ledger.html).problems == ["unreadable_state"]

    def test_a_damaged_run_is_left_in_place(self, past):
        damaged = list(past.dates)[12]
        (past.ledger.state / file_of(RESULTS, damaged)).write_text("damaged")
        assert [finding.code for finding in past.prune().findings] == ["unreadable_history"]
        assert damaged in past.history.run_ids()

    @pytest.mark.parametrize("dataset", [RUNS, RESULTS])
    def test_a_run_that_was_damaged_after_it_was_indexed_keeps_its_summary(self, past, report, dataset):
        past.index()
        fixes = past.history.read(RESULTS, past.prune(dry_run=True).fields["deleted"]).filter(pl.col("num_fixed") > 0)
        damaged = fixes["run_id"][-1]
        (past.ledger.state / file_of(dataset, damaged)).write_text("damaged")
        pruned = past.prune()
        assert damaged in pruned.fields["deleted"]
        assert [finding.code for finding in pruned.findings] == ["unreadable_history"]
        shutil.rmtree(past.ledger.state / "history_index")
        after = past.ledger.backlog().overall
        assert (after.series, after.fixed) == (report.overall.series, report.overall.fixed)

    @pytest.mark.parametrize(
        ("keep", "keep_daily", "cause"),
        [("30", None, "not a length of time"), ("2h", None, "under a day"), ("30d", "7d", "shorter than --keep")],
        ids=["no unit", "too short", "daily is shorter"],
    )
    def test_a_bad_period_is_refused(self, past, keep, keep_daily, cause):
        with pytest.raises(Fault, match=cause):
            past.prune(keep, keep_daily)


def test_a_rename_carries_the_index_and_the_pruned_runs_along_once(past, report):
    """The two names are swapped, so a rename that applied twice would undo itself."""
    past.index()
    past.prune("4d")
    swap = {"often": "seldom", "seldom": "often"}
    past.history.add_renames([Rename(new_run_id(NOW), {f"shop.{old}": new for old, new in swap.items()}, {}, {})])
    past.dates = {
        run_id: {(swap.get(name, name), key): since for (name, key), since in dates.items()}
        for run_id, dates in past.dates.items()
    }
    trends = {swap.get(test.name, test.name): test.trend for test in report.tests}
    for keep in ("4d", "1d"):
        past.prune(keep)
        assert {test.name: test.trend for test in past.ledger.backlog().tests} == trends
        past.assert_dates_are_true(some(past))
