"""A rename, a move or a copy forgives no row that was revoked, fixed or another tenant's."""

from dataclasses import replace
from datetime import date, timedelta

import pytest

from runner.commands.known.accept import Acceptance, accept
from runner.commands.known.copy import copy
from runner.commands.known.move import move
from runner.commands.known.relocate import relocate
from runner.commands.known.restore import restore
from runner.commands.known.revoke import revoke
from runner.commands.known.writer import Intent
from runner.model.meta import Adoption
from runner.model.progress import Progress
from runner.model.project import Renames
from runner.model.request import Location

ANN = Intent("Agreed", "ann")
NEGATIVE = "select * from {orders} where amount < 0"


@pytest.fixture
def desk(open_desk):
    """Orders 1 and 2 are known under the name `check`."""
    desk = open_desk()
    desk.bad("id < 3"), desk.accept(), desk.run()
    return desk


def rename(desk, name="fresh", declared=True):
    desk.test = replace(desk.test, name=name, unique_id=f"test.shop.{name}", renames=Renames())
    if declared:
        declare(desk)


def declare(desk):
    desk.meta(renamed_from=("check",))
    desk.test = replace(desk.test, renames=Renames((replace(desk.test, name="check"),), {}, {}))


def known_move(desk):
    assert not move(desk.location, "check", "fresh", False, ANN).findings


def tenants(desk, **bad):
    for tenant, where in bad.items():
        desk.bad(where)
        desk.sql(f"create schema {tenant}; create table {tenant}.orders as from orders")


def counts(result):
    return result.rows.known, result.rows.new


@pytest.mark.parametrize("join", [declare, known_move])
class TestJoinedLate:
    @pytest.fixture(autouse=True)
    def undeclared(self, desk):
        rename(desk, declared=False), desk.run()

    def test_a_revoked_row_stays_new(self, desk, join):
        desk.accept(tests=("fresh",))
        revoke(desk.location, "fresh", ["id=2"], None, ANN)
        join(desk)
        assert counts(desk.run()) == (1, 1)

    def test_an_end_stays_and_other_rows_are_carried(self, desk, join):
        desk.accept(tests=("fresh",), keys=("id=2",), until="1d")
        desk.later = timedelta(days=3)
        join(desk)
        assert counts(desk.run()) == (1, 1)

    def test_a_row_that_was_fixed_and_came_back_stays_new(self, desk, join):
        desk.bad("id = 1"), desk.run(), desk.run()
        desk.bad("id < 3"), desk.run()
        join(desk)
        assert counts(desk.run()) == (1, 1)


def test_rows_can_be_moved_back(desk):
    rename(desk, declared=False), known_move(desk)
    rename(desk, "check", declared=False)
    move(desk.location, "fresh", "check", True, ANN)
    assert counts(desk.run()) == (2, 0)


@pytest.mark.parametrize("pins", [{}, {"prod": 2}])
def test_the_versions_after_a_pinned_one_are_carried_too(desk, pins):
    desk.meta(pins={"prod": 1})
    revoke(desk.location, "check", ["id=2"], None, ANN)
    rename(desk)
    assert counts(desk.run()) == (2, 0)
    desk.meta(pins=pins)
    assert counts(desk.run()) == (1, 1)


def test_a_rename_does_not_hide_a_deleted_version(desk):
    revoke(desk.location, "check", ["id=2"], None, ANN), desk.run()
    next(desk.folder.glob("state/**/snapshot_version=2/part-0.parquet")).unlink()
    rename(desk)
    for _ in range(2):
        assert counts(desk.run()) == (0, 2)
        assert "known restore fresh --version 1" in desk.notices["unreadable_snapshot"]
    restore(desk.location, "fresh", 1, ANN)
    assert (counts(desk.run()), desk.notices) == ((2, 0), {})


def test_an_undeclared_rename_does_not_adopt_again(open_desk):
    desk = open_desk(meta={"adopt": Adoption("Old", 5, date(2999, 1, 1))})
    desk.bad("id < 3"), desk.run()
    desk.bad("id < 4"), rename(desk, declared=False)
    assert counts(desk.run()) == (0, 3)
    assert "renamed" in desk.notices["not_adopted"]
    assert "known move check fresh" in desk.notices["orphan_snapshot"]


class TestCopy:
    def test_the_former_names_rows_do_not_come_back(self, desk):
        rename(desk), desk.run()
        revoke(desk.location, "fresh", ["id=2"], None, ANN)
        copy(desk.location, "prod", "ci", [], True, ANN)
        assert counts(desk.run("ci")) == (1, 1)

    def test_the_source_need_not_have_renamed_and_is_not_written(self, desk):
        rename(desk)
        before = set(desk.folder.glob("state/**/*"))
        for _ in range(2):
            copy(desk.location, "prod", "ci", [], True, ANN)
            assert counts(desk.run("ci")) == (2, 0)
        assert set(desk.folder.glob("state/**/*")) == before

    def test_the_rows_of_several_tenants_are_refused(self, open_desk):
        desk = open_desk()
        tenants(desk, acme="id = 1", beta="id = 2")
        for tenant in ("acme", "beta"):
            desk.accept(vars={"tenant": tenant})
        (refusal,) = copy(desk.location, "prod", "ci", [], True, ANN).findings
        assert "--baseline prod" in refusal.message
        assert counts(desk.run("ci", vars={"tenant": "beta"})) == (0, 1)


class TestRelocate:
    def test_it_does_not_take_another_tenants_rows(self, open_desk):
        desk = open_desk()
        tenants(desk, acme="false", beta="id = 1", acme2="id = 1")
        desk.run(vars={"tenant": "acme"}), desk.accept(vars={"tenant": "beta"}), desk.run(vars={"tenant": "acme2"})
        (refusal,) = relocate(desk.location, None, ANN).findings
        assert "several tenants" in refusal.message
        assert [counts(desk.run(vars={"tenant": each})) for each in ("acme2", "beta")] == [(0, 1), (1, 0)]

    def test_the_same_data_can_move_twice(self, desk):
        tenants(desk, second="id < 3", third="id < 3")
        for desk.target in ("second", "third"):
            desk.run(), relocate(desk.location, None, ANN)
            assert counts(desk.run()) == (2, 0)


class TestBaseline:
    def test_a_tenant_that_ran_long_ago_is_still_another(self, open_desk, monkeypatch):
        monkeypatch.setattr("runner.pipeline.baseline._LATEST", timedelta(0))
        desk = open_desk()
        tenants(desk, acme="id = 1", beta="false")
        desk.run(vars={"tenant": "beta"}), desk.accept(vars={"tenant": "acme"})
        desk.sql("update beta.orders set amount = null where id = 1")
        found = [counts(desk.run("ci", baseline="prod", vars={"tenant": each})) for each in ("acme", "beta")]
        assert found == [(1, 0), (0, 1)]

    def test_the_environments_own_acceptance_wins(self, open_desk):
        desk = open_desk(NEGATIVE)
        desk.sql("update orders set amount = -1 where id = 1"), desk.accept()
        desk.sql("update orders set amount = -900 where id = 1")
        assert counts(desk.run("ci", baseline="prod")) == (0, 1)
        accept(Location("ci", desk.config), Acceptance(("check",)), ANN, Progress())
        assert counts(desk.run("ci", baseline="prod")) == (1, 0)
