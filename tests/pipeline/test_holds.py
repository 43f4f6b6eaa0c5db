"""A fix is believed, a relapse is told, and a table in the middle of a load is neither."""

from datetime import timedelta

import pytest

from runner.model.project import Table

UP_TO = "select * from {orders} where amount is null and day <= '{ds}'"
BETWEEN = "select * from {orders} where amount is null and day >= '{start}' and day < '{end}'"


def test_an_audit_model_that_is_empty_when_all_is_well_is_fixed(open_desk):
    desk = open_desk("select id from {orders}")
    desk.sql("delete from orders where id > 1")
    desk.run(), desk.accept()
    desk.sql("delete from orders")
    assert (desk.run().rows.fixed, desk.heard()) == (1, ["recovery"])
    desk.sql("insert into orders (id) values (1)")
    assert (desk.run().verdict, desk.heard()) == ("fail", ["failure"])


@pytest.mark.parametrize(
    "lookup",
    [
        "and id not in (select id from main.lookup)",
        "or id in (select id from main.lookup)",
        "union all select id from main.lookup where id > 0",
    ],
)
def test_a_lookup_that_has_always_been_empty_holds_nothing(open_desk, lookup):
    desk = open_desk("select id from {orders} where amount is null " + lookup)
    desk.lookups = {"main.lookup": Table("lookup", unique_id="source.shop.lookup")}
    desk.sql("create table lookup (id int)")
    desk.bad("id = 1")
    desk.run(), desk.accept()
    desk.bad("false")
    assert (desk.run().rows.fixed, desk.heard()) == (1, ["recovery"])


def test_a_bound_that_widens_is_the_same_slice(open_desk):
    desk = open_desk(UP_TO)
    desk.bad("id = 1")
    desk.run(vars={"ds": "2026-01-05"}), desk.accept()
    desk.bad("false")
    assert (desk.run(vars={"ds": "2026-01-06"}).rows.fixed, desk.heard()) == (1, ["recovery"])
    desk.bad("id = 1")
    assert (desk.run(vars={"ds": "2026-01-07"}).verdict, desk.heard()) == ("fail", ["failure"])


def test_a_row_that_leaves_a_moving_window_is_not_announced_as_fixed(open_desk):
    desk = open_desk(BETWEEN)
    desk.bad("id in (1, 2)")
    desk.run(vars={"start": "2026-01-01", "end": "2026-01-03"}), desk.accept(keys=("id=1",))
    later = desk.run(vars={"start": "2026-01-02", "end": "2026-01-04"})
    assert (later.rows.fixed, later.snapshot.written, desk.heard()) == (0, None, [])


def test_a_day_that_a_window_has_left_does_not_hold_up_later_recoveries(open_desk):
    desk, later = open_desk(BETWEEN), {"start": "2026-01-03", "end": "2026-01-05"}
    desk.bad("id in (1, 25)")
    desk.run(vars={"start": "2026-01-01", "end": "2026-01-03"}), desk.run(vars=later)
    desk.bad("id = 1")
    desk.run(vars=later)
    assert (desk.heard(), "1 other row may still be bad" in desk.told()) == (["recovery"], True)


@pytest.mark.parametrize("unloading", ["true", "id <= 200"], ids=["empty", "half loaded"])
class TestAnUnloadedTable:
    @pytest.fixture
    def desk(self, open_desk, unloading):
        desk = open_desk()
        desk.bad("id <= 250")
        desk.accept(rerun=True)
        desk.sql(f"create table whole as from orders; delete from orders where {unloading}")
        held = desk.run()
        assert (held.rows.fixed, held.snapshot.written, list(desk.notices)) == (0, None, ["shrink_held"])
        return desk

    def test_its_rows_come_back_known_with_one_notice(self, desk):
        desk.sql("create or replace table orders as from whole")
        assert (desk.run().verdict, list(desk.notices), desk.heard()) == ("forgiven", ["returned_from_hold"], [])
        assert (desk.run().verdict, desk.notices) == ("forgiven", {})

    def test_the_hold_ends_and_the_alert_says_that_the_rows_were_known(self, desk):
        desk.later = timedelta(days=6)
        assert desk.run().rows.fixed == 0
        desk.later = timedelta(days=7, minutes=1)
        assert desk.run().rows.fixed >= 200
        desk.sql("create or replace table orders as from whole")
        assert desk.run().verdict == "fail"
        assert "of these rows were known until" in desk.told()
        assert "known restore check --version 1" in desk.told()


def test_many_rows_whose_records_are_still_there_are_fixed(open_desk):
    desk = open_desk()
    desk.bad("id <= 250")
    desk.accept(rerun=True)
    desk.bad("id = 250")
    assert (desk.run().rows.fixed, desk.notices) == (249, {})


def test_a_recovery_waits_for_an_empty_table_until_the_hold_ends(open_desk):
    desk = open_desk()
    desk.bad("id = 1")
    desk.run()
    desk.sql("delete from orders")
    assert (desk.run().verdict, desk.heard()) == ("pass", [])
    desk.later = timedelta(days=8)
    assert (desk.run().verdict, desk.heard()) == ("pass", ["recovery"])


class TestAWindowOnTheClockWithoutExtraSql:
    @pytest.fixture
    def desk(self, open_desk):
        sql = "select * from {orders} where amount is null and day >= current_date - 7"
        desk = open_desk(sql, meta={"extra_sql": False})
        desk.sql("update orders set amount = null, day = current_date where id = 1")
        desk.run()
        return desk

    def test_a_told_row_that_leaves_it_is_not_announced_as_resolved(self, desk):
        desk.later = timedelta(days=8)
        desk.run()
        assert "1 earlier alert no longer seen" in desk.told() and "resolved" not in desk.told()

    def test_a_known_row_that_leaves_it_is_not_counted_as_fixed(self, desk):
        desk.accept()
        desk.later = timedelta(days=8)
        test = desk.run()
        assert (test.rows.fixed, test.snapshot.written) == (0, 2)

    def test_the_relapse_of_a_row_that_was_fixed_inside_it_is_told(self, desk):
        desk.accept(), desk.bad("false"), desk.run(), desk.bad("id = 1")
        assert (desk.run().verdict, desk.heard()) == ("fail", ["failure"])
