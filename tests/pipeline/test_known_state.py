"""Guarantees, `--replace`, hashes of personal keys, and checks of the known rows against the history."""

from dataclasses import replace
from datetime import timedelta

import pytest

from runner.commands.known.relocate import relocate
from runner.commands.known.restore import restore
from runner.commands.known.revoke import revoke
from runner.commands.known.views import list_snapshots
from runner.commands.known.writer import Intent
from runner.model.meta import Meta
from runner.state.snapshots.store import SnapshotStore
from runner.workspace import open_workspace
from tests.support.state import all_text, known_rows, versions

# Only the worst record is shown, and its rank among the others can't be taken out.
UNPROVABLE = "select id from {orders} where amount is null qualify sum(id) over (order by id) < 4"
ANN = Intent("Why", "ann")


@pytest.fixture
def desk(open_desk):
    return open_desk()


def codes(answer):
    return [(finding.code, finding.is_problem) for finding in answer.findings]


class TestRowsWithoutAGuarantee:
    def test_they_are_accepted_only_for_a_time_and_all_prints_the_command(self, desk):
        desk.text = UNPROVABLE
        desk.bad("id <= 9"), desk.run()
        assert codes(desk.accept()) == [("no_guarantee", True)]
        skipped = desk.accept(tests=())
        assert codes(skipped) == [("no_guarantee", False)] and not versions(desk)
        assert "known accept check --until 7d --reason Backlog" in " ".join(skipped.parts)
        desk.accept(until="7d")
        assert desk.run().verdict == "forgiven"
        assert list_snapshots(desk.location).fields["snapshots"][0]["guarantee"] == "none"

    @pytest.mark.parametrize("pins", [{}, {"prod": 1}], ids=["", "pinned"])
    def test_a_test_that_loses_its_guarantee_has_thirty_days(self, desk, pins):
        desk.bad("id <= 2"), desk.accept(rerun=True)
        desk.text, desk.test = UNPROVABLE, replace(desk.test, meta=Meta(pins=pins, watch_columns=()))
        assert (desk.run().verdict, list(desk.notices), len(versions(desk))) == (
            "forgiven",
            ["no_guarantee"],
            2 - len(pins),
        )
        desk.later = timedelta(days=30)
        assert desk.run().verdict == "forgiven"
        desk.later = timedelta(days=31)
        assert (desk.run().verdict, desk.heard()) == ("fail", ["failure"])


class TestReplace:
    def test_it_asks_before_it_takes_in_more_rows_and_keeps_the_terms_of_the_others(self, desk):
        desk.bad("id = 1"), desk.accept(rerun=True, until="5d")
        (until,) = known_rows(desk)["until"]
        desk.bad("id <= 2")
        refused = desk.accept(replace=True, rerun=True)
        assert codes(refused) == [("usage", True)] and "--yes" in refused.findings[0].message
        assert len(versions(desk)) == 1
        desk.accept(replace=True, rerun=True, yes=True)
        assert known_rows(desk).sort("row_key")["until"].to_list() == [until, None]


class TestTheHistoryIsChecked:
    def test_a_deleted_version_is_not_replaced_by_the_one_before(self, desk):
        desk.bad("id <= 2"), desk.accept(rerun=True), desk.bad("id = 2"), desk.run()
        versions(desk)[-1].unlink()
        desk.bad("id <= 2")
        for _ in range(2):
            assert (desk.run().verdict, desk.exit_code) == ("fail", 3)
            assert "version 2 of its known rows has been deleted" in desk.notices["unreadable_snapshot"]
        restore(desk.location, "check", 1, ANN)
        assert (desk.run().verdict, desk.notices) == ("forgiven", {})

    def test_a_version_that_another_run_wrote_after_the_listing_is_not_taken_for_deleted(self, desk, monkeypatch):
        desk.bad("id <= 2"), desk.accept(rerun=True)
        before = open_workspace(desk.location).snapshots.survey()
        desk.bad("id = 2"), desk.run(), desk.bad("id <= 2")
        monkeypatch.setattr(SnapshotStore, "_survey", lambda _: before)
        assert (desk.run().rows.new, desk.exit_code) == (1, 1)

    def test_a_fix_that_could_not_be_saved_does_not_forgive_its_relapse(self, desk):
        desk.bad("id <= 2"), desk.accept(rerun=True), desk.bad("id = 2")
        with desk.failing("create test_known_failure"):
            assert desk.run().rows.fixed == 1
            desk.bad("id <= 2")
            assert (desk.run().rows.new, desk.heard()) == (1, ["failure"])
        assert (desk.run().rows.new, known_rows(desk)["row_key"].to_list()) == (1, ['{"id":"2"}'])
        desk.accept()
        assert desk.run().verdict == "forgiven"


def test_relocate_says_that_other_tables_hold_the_same_data(desk):
    desk.bad("id = 1"), desk.accept(rerun=True)
    desk.sql("create schema beta; create table beta.orders as from orders")
    desk.target = "beta"
    assert desk.run().verdict == "fail"
    assert f"known relocate --run {desk.run_id}" in desk.notices["another_tenant"]
    relocate(desk.location, desk.run_id, ANN)
    assert (desk.run().verdict, desk.notices) == ("forgiven", {})


class TestPersonalValues:
    @pytest.fixture
    def desk(self, desk):
        desk.sql("alter table orders add ssn text; alter table orders add pay int")
        desk.sql("update orders set ssn = 'ssn-' || (id + 700000), pay = if(id <= 3, -424242, 1)")
        desk.text, desk.table = "select * from {orders} where pay < 0", replace(desk.table, primary_key=("ssn",))
        desk.test = replace(desk.test, tables=(desk.table,))
        return desk

    def mark(self, desk):
        desk.table = replace(desk.table, pii_columns=frozenset({"ssn", "pay"}))
        desk.test = replace(desk.test, tables=(desk.table,), pii_columns=desk.table.pii_columns)

    def test_they_are_stored_only_as_keyed_hashes_and_can_still_be_named(self, desk):
        self.mark(desk)
        desk.run(), desk.accept(keys=("ssn=ssn-700001", "ssn=ssn-700002"))
        assert (desk.run().rows.known, desk.run().rows.new) == (2, 1)
        revoke(desk.location, "check", ["ssn=ssn-700002"], None, ANN)
        desk.sql("update orders set pay = -424241 where id = 1")
        assert desk.run().rows.new == 3
        assert "pay has changed since it was accepted" in desk.told()
        assert [word for word in ("ssn-7", "42424") if word in all_text(desk) + desk.told()] == []

    def test_known_rows_are_hashed_once_their_columns_are_marked(self, desk):
        desk.accept(rerun=True)
        self.mark(desk)
        assert (desk.run().verdict, desk.run().verdict, len(versions(desk))) == ("forgiven", "forgiven", 2)
        assert "ssn-7" not in (stored := known_rows(desk).write_json()) and "42424" not in stored

    def test_without_their_secret_no_row_is_known_and_none_is_dropped(self, desk):
        self.mark(desk)
        desk.accept(rerun=True)
        (desk.folder / "state/prod/secrets/current").unlink()
        assert (desk.run().verdict, desk.exit_code, len(versions(desk))) == ("fail", 3, 1)
        assert "RUN_DATA_TESTS_HASH_SECRET" in desk.notices["unreadable_snapshot"]
