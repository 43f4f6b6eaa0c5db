"""A known row that stops failing is fixed only if the data says so."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from runner.errors import Fault
from tests.support.state import all_text

BAD = "select * from {orders} where amount is null"
LAST_DAYS = BAD + " and day >= date '{ds}' - {days}"
DAILY_COUNT = "select count(*) as n from {orders} where day = '{ds}' having count(*) < 5"
SPAN_COUNT = "select count(*) as n from {orders} where day between '{first}' and '{last}' having count(*) < 500"


def accepted(desk, where, **vars):
    desk.bad(where)
    desk.run(vars=vars), desk.accept(vars)
    assert desk.run(vars=vars).verdict == "forgiven"
    return desk


def seen(desk, **vars):
    """A run's known, new and fixed rows, and the messages that it sent."""
    rows = desk.run(vars=vars).rows
    return (rows.known, rows.new, rows.fixed, desk.heard()) if rows else (0, 0, 0, desk.heard())


def test_narrowing_a_where_and_putting_it_back_loses_nothing(open_desk):
    desk = open_desk()
    desk.where = "status = 'open'"
    accepted(desk, "id <= 30")
    desk.where = "status = 'open' and id <= 2"
    assert (seen(desk), "shrink_held" in desk.notices) == ((2, 0, 0, []), True)
    desk.where = "status = 'open'"
    assert seen(desk) == (30, 0, 0, [])


@pytest.mark.parametrize("left_out", ["true", "id = 1"], ids=["empty", "sample"])
def test_a_sampled_build_proves_nothing_fixed(open_desk, left_out):
    desk = open_desk()
    desk.bad("id = 1")
    desk.run(), desk.accept()
    desk.sql(f"create table whole as from orders; delete from orders where {left_out}")
    desk.sampled, desk.later = True, timedelta(days=30)
    assert seen(desk) == (0, 0, 0, [])
    desk.later = timedelta(days=60)
    assert seen(desk) == (0, 0, 0, [])
    desk.sql("create or replace table orders as from whole")
    desk.sampled = False
    assert desk.run().verdict == "forgiven"


def test_a_sampled_build_accepts_nothing(open_desk):
    desk = open_desk()
    desk.bad("id = 1")
    desk.sampled = True
    desk.run()
    desk.sampled = False
    with suppress(Fault):
        desk.accept(run_id=desk.run_id)
    assert desk.run().rows.new == 1


def test_a_row_that_ages_out_of_the_hourly_run_is_still_known_at_night(open_desk):
    desk = accepted(open_desk(LAST_DAYS), "id = 1", ds="2026-01-02", days=3)
    assert (seen(desk, ds="2026-01-09", days=3), "shrink_held" in desk.notices) == ((0, 0, 0, []), True)
    desk.later = timedelta(days=40)  # far past hold_for
    assert seen(desk, ds="2026-01-09", days=3) == (0, 0, 0, [])
    assert seen(desk, ds="2026-01-09", days=999) == (1, 0, 0, [])


def test_a_row_that_ages_out_of_a_window_on_the_clock_is_kept(open_desk):
    desk = open_desk(BAD + " and day >= current_date - {days}")
    desk.sql(f"update orders set day = '{desk.today}'")
    accepted(desk, "id = 1", days=3)
    desk.later = timedelta(days=5)
    assert seen(desk, days=3) == (0, 0, 0, [])
    assert seen(desk, days=99) == (1, 0, 0, [])


def test_a_half_load_that_takes_45_known_rows_loses_none(open_desk):
    desk = accepted(open_desk(), "id <= 50")
    desk.sql("create table whole as from orders; delete from orders where id <= 45 or id > 200")
    assert (seen(desk), "shrink_held" in desk.notices) == ((5, 0, 0, []), True)
    desk.sql("create or replace table orders as from whole")
    assert seen(desk) == (50, 0, 0, [])


@pytest.mark.parametrize("missing", ["true", "id <= 45"], ids=["empty", "half loaded"])
def test_a_second_bad_load_on_one_day_is_held_as_the_first_was(open_desk, missing):
    desk = accepted(open_desk(), "id <= 5")
    desk.sql("create table whole as from orders")
    for _ in range(2):
        desk.sql(f"delete from orders where {missing}")
        assert seen(desk) == (0, 0, 0, [])
        desk.sql("create or replace table orders as from whole")
        assert seen(desk) == (5, 0, 0, [])


def test_a_half_load_is_held_although_the_table_has_grown_since_the_rows_left_the_window(open_desk):
    desk = accepted(open_desk(LAST_DAYS), "id in (1, 2)", ds="2026-01-02", days=3)
    seen(desk, ds="2026-01-09", days=3)
    desk.sql("insert into orders select id + 300 * n, 1, status, region, day from orders, range(1, 5) t (n)")
    desk.later = timedelta(days=2)
    seen(desk, ds="2026-01-11", days=3)
    desk.sql("delete from orders where id < 700")
    desk.later = timedelta(days=4)
    assert seen(desk, ds="2026-01-13", days=3) == (0, 0, 0, [])


@pytest.mark.parametrize(("deleted", "fixed"), [(29, 29), (30, 0)])
def test_deleted_rows_are_fixed_unless_the_table_lost_a_tenth(open_desk, deleted, fixed):
    desk = accepted(open_desk(), "id <= 50")
    desk.sql(f"delete from orders where id <= {deleted}")
    assert desk.run().rows.fixed == fixed


@pytest.mark.parametrize(
    "sql",
    [
        BAD + " and day >= date '{ds}' - 30",
        "select id, '{ds} 06:00:00' as checked_at from {orders} where amount is null",
    ],
    ids=["a moving window", "a time stamp"],
)
def test_a_row_that_is_fixed_and_breaks_again_is_new_although_each_run_has_other_sql(open_desk, sql):
    desk = accepted(open_desk(sql), "id in (1, 2)", ds="2026-01-10")
    desk.bad("id = 2")
    assert seen(desk, ds="2026-01-11") == (1, 0, 1, [])
    desk.bad("id in (1, 2)")
    assert seen(desk, ds="2026-01-12") == (1, 1, 0, ["failure"])


def test_one_missed_load_does_not_forgive_the_next(open_desk):
    desk = open_desk(DAILY_COUNT)
    desk.sql("delete from orders where day in ('2026-01-05', '2026-01-06', '2026-01-09')")
    desk.run(vars={"ds": "2026-01-05"}), desk.accept()
    verdicts = [desk.run(vars={"ds": f"2026-01-0{day}"}).verdict for day in (5, 6, 7, 9, 5)]
    assert verdicts == ["forgiven", "fail", "pass", "fail", "forgiven"]


def test_a_missed_load_in_a_window_with_no_end_does_not_forgive_later_ones(open_desk):
    desk = open_desk("select count(*) as n from {orders} where day >= '{ds}' having count(*) < 5")
    desk.run(vars={"ds": desk.today.isoformat()}), desk.accept()
    desk.later = timedelta(days=3)
    assert desk.run(vars={"ds": desk.today.isoformat()}).verdict == "fail"


def test_one_tenants_acceptance_forgives_and_loses_nothing_in_another(open_desk):
    desk = open_desk()
    desk.bad("id <= 5")
    desk.sql("create schema acme; create table acme.orders as from orders")
    desk.bad("id = 1")
    desk.sql("create schema beta; create table beta.orders as from orders")
    desk.target = "acme"
    desk.run(), desk.accept()
    desk.target = "beta"
    assert (seen(desk), "another_tenant" in desk.notices) == ((0, 1, 0, ["failure"]), True)
    desk.target = "acme"
    assert seen(desk)[:3] == (5, 0, 0)


def test_a_model_that_the_code_moves_goes_on_matching_although_ds_differs(open_desk):
    desk = accepted(open_desk(), "id <= 5", ds="2026-01-01")
    desk.run(vars={"ds": "2026-01-02"})
    desk.sql("create schema marts; create table marts.orders as from orders")
    desk.schema = "marts"
    assert seen(desk, ds="2026-01-03") == (5, 0, 0, [])


class TestTheRecordIsAsked:
    @pytest.fixture
    def desk(self, open_desk):
        desk = open_desk(LAST_DAYS)
        desk.where = "status = 'open'"
        return accepted(desk, "id in (1, 2)", ds="2026-01-02", days=3)

    @pytest.mark.parametrize(
        "change",
        [
            "update orders set amount = 1",
            "update orders set status = 'cancelled'",
            "update orders set day = '2020-01-01'",
            "delete from orders",
        ],
        ids=["corrected", "left an unchanged where", "its time was changed", "deleted"],
    )
    def test_it_is_fixed(self, desk, change):
        desk.sql(f"{change} where id = 1")
        assert seen(desk, ds="2026-01-03", days=3) == (1, 0, 1, [])

    def test_out_of_view_and_then_failing_with_another_time_is_new(self, desk):
        desk.run(vars={"ds": "2026-01-09", "days": 3})
        desk.sql("update orders set day = '2026-01-09' where id = 1")
        assert seen(desk, ds="2026-01-09", days=3) == (0, 1, 0, ["failure"])

    def test_rows_that_stay_out_of_view_are_asked_about_once_a_day(self, desk):
        def queries():
            desk.warehouse.asked.clear()
            desk.run(vars={"ds": "2026-01-09", "days": 3})
            return len(desk.warehouse.asked) - 1

        first, second = queries(), queries()
        desk.later = timedelta(hours=25)
        desk.bad("id = 2")
        assert (first > 0, second, seen(desk, ds="2026-01-09", days=3)[2]) == (True, 0, 1)

    def test_a_run_that_has_a_row_in_view_sees_its_fix_on_the_day_that_it_was_asked_about(self, desk):
        desk.run(vars={"ds": "2026-01-09", "days": 3})
        desk.bad("id = 2")
        assert seen(desk, ds="2026-01-09", days=99) == (1, 0, 1, [])
        desk.bad("id in (1, 2)")
        assert seen(desk, ds="2026-01-09", days=99) == (1, 1, 0, ["failure"])


def test_a_row_that_only_the_window_hid_is_asked_about_again_in_a_wider_one(open_desk):
    desk = accepted(open_desk(LAST_DAYS), "id = 1", ds="2026-01-03", days=3)
    desk.where = "id <> 99"
    seen(desk, ds="2026-01-03", days=1)
    desk.bad("false")
    assert seen(desk, ds="2026-01-03", days=3) == (0, 0, 1, [])
    desk.bad("id = 1")
    assert seen(desk, ds="2026-01-03", days=3) == (0, 1, 0, ["failure"])


def test_a_parent_that_arrives_is_a_fix(open_desk):
    desk = open_desk("select id from {orders} where day >= '{ds}' and id not in (select id from main.paid)")
    desk.sql("create table paid as select id from orders where id > 22")
    accepted(desk, "false", ds="2026-01-03")
    desk.sql("insert into paid values (20)")
    assert seen(desk, ds="2026-01-04") == (0, 0, 1, [])


def test_a_record_that_is_fixed_under_a_changed_limit_and_breaks_again_is_new(open_desk):
    desk = open_desk("select * from {orders} where amount > {most}")
    desk.sql("update orders set amount = 500 where id in (1, 2)")
    desk.run(vars={"most": 100}), desk.accept()
    desk.sql("update orders set amount = 1 where id = 1")
    desk.run(vars={"most": 200})
    desk.sql("update orders set amount = 500 where id = 1")
    assert seen(desk, most=200)[:2] == (1, 1)


def test_no_resolved_is_sent_for_a_record_that_is_still_bad(open_desk):
    desk = open_desk(LAST_DAYS)
    desk.bad("id = 1")
    assert seen(desk, ds="2026-01-02", days=3) == (0, 1, 0, ["failure"])
    assert seen(desk, ds="2026-01-09", days=3) == (0, 0, 0, [])
    desk.bad("false")
    assert seen(desk, ds="2026-01-09", days=99) == (0, 0, 0, ["recovery"])


class TestWithoutTheLookUp:
    @pytest.fixture
    def desk(self, open_desk):
        return accepted(open_desk(LAST_DAYS, extra_sql=False), "id in (1, 2)", ds="2026-01-02", days=3)

    def test_absence_is_a_fix_under_the_same_sql(self, desk):
        desk.bad("id = 2")
        assert seen(desk, ds="2026-01-02", days=3) == (1, 0, 1, [])

    def test_under_other_sql_a_row_is_held_and_then_forgives_only_under_its_own(self, desk):
        desk.bad("id = 2")
        assert seen(desk, ds="2026-01-03", days=3) == (1, 0, 0, [])
        desk.later = timedelta(days=8)
        assert seen(desk, ds="2026-01-03", days=3)[2] == 0
        desk.bad("id in (1, 2)")
        assert seen(desk, ds="2026-01-04", days=3)[:2] == (1, 1)
        assert seen(desk, ds="2026-01-02", days=3)[:2] == (2, 0)


class TestAMeasureBelongsToItsWindow:
    @pytest.fixture
    def desk(self, open_desk):
        desk = open_desk(SPAN_COUNT.replace("having", "and region = '{region}' having"))
        desk.sql(
            "update orders set region = 'eu'; insert into orders select id + 300, 1, status, 'us', day from orders"
        )
        self.verdict(desk, 5, 8), desk.accept()
        return desk

    def verdict(self, desk, first, last, region="eu"):
        return desk.run(vars={"first": f"2026-01-{first:02}", "last": f"2026-01-{last:02}", "region": region}).verdict

    def passes(self, desk, first, last, region="eu"):
        desk.sql(f"insert into orders select 0, 1, 'extra', '{region}', '2026-01-{last:02}' from range(500)")
        assert self.verdict(desk, first, last, region) == "pass"
        desk.sql("delete from orders where status = 'extra'")

    def test_it_forgives_only_windows_that_overlap_its_own(self, desk):
        assert [self.verdict(desk, first, first + 3) for first in (6, 8, 9, 5)] == [
            "forgiven",
            "forgiven",
            "fail",
            "forgiven",
        ]

    def test_it_ends_when_an_overlapping_window_as_long_passes(self, desk):
        self.passes(desk, 6, 9)
        assert self.verdict(desk, 5, 8) == "fail"

    @pytest.mark.parametrize("window", [(6, 7), (9, 20), (5, 8, "us")], ids=["shorter", "later", "another region"])
    def test_it_outlasts_another_pass(self, desk, window):
        self.passes(desk, *window)
        assert self.verdict(desk, 5, 8) == "forgiven"

    def test_it_forgives_nothing_under_another_value_of_a_filter(self, desk):
        assert self.verdict(desk, 5, 8, "us") == "fail"


OVERDUE = "select id from {orders} where id = 7 and status = 'open' and day < current_date"


def with_personal_day(open_desk, sql):
    desk = open_desk(sql)
    desk.table = replace(desk.table, pii_columns=frozenset({"day"}))
    desk.test = replace(desk.test, tables=(desk.table,), pii_columns=frozenset({"day"}))
    return desk


def test_a_record_whose_personal_time_is_corrected_is_fixed_and_its_relapse_is_new(open_desk):
    desk = with_personal_day(open_desk, OVERDUE)
    desk.sql("update orders set day = '1961-03-16' where id = 7")
    desk.run(), desk.accept(), desk.run()
    desk.sql("update orders set day = '2099-06-01' where id = 7")
    assert seen(desk)[:3] == (0, 0, 1)
    desk.sql("update orders set day = '1961-03-17' where id = 7")
    assert seen(desk) == (0, 1, 0, ["failure"])
    assert "1961-03" not in all_text(desk)


@pytest.mark.parametrize("marked_from", ["the start", "after the accept"])
def test_a_record_with_a_personal_time_stays_known_outside_the_window(open_desk, marked_from):
    desk = with_personal_day(open_desk, LAST_DAYS)
    marked = desk.table, desk.test
    if marked_from != "the start":
        desk.table = replace(desk.table, pii_columns=frozenset())
        desk.test = replace(desk.test, tables=(desk.table,), pii_columns=frozenset())
    accepted(desk, "id = 7", ds="2026-01-02", days=3)
    desk.table, desk.test = marked
    assert (seen(desk, ds="2026-01-20", days=3), "shrink_held" in desk.notices) == ((0, 0, 0, []), True)
    assert seen(desk, ds="2026-01-02", days=3) == (1, 0, 0, [])


@pytest.mark.parametrize("today", ["current_date", "date '{ds}'", "(select max(day) from {orders})"])
def test_a_duplicate_within_a_day_is_not_kept_for_the_copies_of_other_days(open_desk, today):
    desk = open_desk(f"select region from {{orders}} where day = {today} group by 1 having count(*) > 1")

    def day_with(copies):
        desk.later += timedelta(days=1)
        desk.sql(f"insert into orders select 0, 1, 'open', 'eu', date '{desk.today}' from range({copies})")
        return seen(desk, ds=str(desk.today))

    desk.sql("delete from orders where day > '2026-01-01'; update orders set day = '2000-01-01'")
    assert day_with(2) == (0, 1, 0, ["failure"])
    desk.accept(), desk.run(vars={"ds": str(desk.today)})
    assert day_with(1) == (0, 0, 0, [])
    assert day_with(2) == (0, 1, 0, ["failure"])


def test_a_duplicate_that_only_leaves_the_window_stays_known(open_desk):
    desk = open_desk("select status from {orders} where day >= date '{ds}' group by 1 having count(*) > 1")
    desk.sql("update orders set status = if(id <= 2, 'twice', id::text)")
    desk.run(vars={"ds": "2026-01-01"}), desk.accept(), desk.run(vars={"ds": "2026-01-01"})
    assert (seen(desk, ds="2026-01-10"), "shrink_held" in desk.notices) == ((0, 0, 0, []), True)
    assert seen(desk, ds="2026-01-01") == (1, 0, 0, [])


class TestADuplicateThatHasLeftTheWindow:
    @pytest.fixture(params=[False, True], ids=["plain", "personal time"])
    def desk(self, request, open_desk):
        sql = "select status from {orders} where day >= date '{ds}' group by 1 having count(*) > 1"
        desk = with_personal_day(open_desk, sql) if request.param else open_desk(sql)
        desk.sql("update orders set status = if(id <= 2, 'twice', id::text)")
        desk.run(vars={"ds": "2026-01-01"}), desk.accept(), desk.run(vars={"ds": "2026-01-01"})
        assert seen(desk, ds="2026-01-10") == (0, 0, 0, [])
        return desk

    def test_is_new_when_it_fails_with_later_copies(self, desk):
        desk.sql("insert into orders select 0, 1, 'twice', 'eu', date '2026-01-11' from range(2)")
        assert seen(desk, ds="2026-01-10") == (0, 1, 0, ["failure"])

    def test_is_known_in_a_wider_window(self, desk):
        assert seen(desk, ds="2025-01-01") == (1, 0, 0, [])


def test_a_duplicate_with_older_copies_too_stays_known_outside_the_window_until_it_gains_one(open_desk):
    desk = open_desk("select status from {orders} where day >= date '{ds}' group by 1 having count(*) > 1")
    desk.sql("update orders set status = if(id <= 3, 'thrice', id::text), day = if(id = 1, '2020-01-01', day)")
    accepted(desk, "false", ds="2026-01-01")
    assert seen(desk, ds="2026-01-10") == (0, 0, 0, [])
    assert seen(desk, ds="2026-01-01") == (1, 0, 0, [])
    assert seen(desk, ds="2026-01-10") == (0, 0, 0, [])
    desk.sql("insert into orders select 0, 1, 'thrice', 'eu', date '2026-01-11' from range(2)")
    assert seen(desk, ds="2026-01-10") == (0, 1, 0, ["failure"])


def test_a_duplicate_that_loses_its_latest_copy_stays_known(open_desk):
    desk = open_desk("select status from {orders} where day >= date '{ds}' group by 1 having count(*) > 1")
    desk.sql("update orders set status = if(id in (1, 2, 40), 'thrice', id::text)")
    desk.sql("update orders set day = '2026-01-05' where id = 40")
    accepted(desk, "false", ds="2026-01-01")
    desk.sql("delete from orders where id = 40")
    assert seen(desk, ds="2026-01-10") == (0, 0, 0, [])
    assert seen(desk, ds="2026-01-01") == (1, 0, 0, [])


def test_a_record_that_still_has_a_copy_outside_the_window_does_not_forgive_a_new_copy(open_desk):
    desk = open_desk(
        "select id from (select id, count(*) over (partition by status) as n from {orders} where day >= date '{ds}') t "
        "where n > 1"
    )
    desk.sql("update orders set status = if(id <= 3, 'same', id::text), day = if(id = 1, '2020-01-01', day)")
    desk.run(vars={"ds": "2026-01-01"}), desk.accept()
    desk.sql("delete from orders where id = 3")
    desk.run(vars={"ds": "2026-01-01"})
    desk.sql("insert into orders values (3, 1, 'same', 'eu', date '2026-01-11')")
    known, new, _, heard = seen(desk, ds="2026-01-01")
    assert (known + new, new > 0, heard) == (2, True, ["failure"])


def test_the_personal_ends_of_a_measures_window_are_not_stored_and_still_tell_windows_apart(open_desk):
    sql = "select count(*) as n from {orders} where day >= (select max(day) from {orders}) having count(*) < 5"
    desk = with_personal_day(open_desk, sql)
    desk.sql("update orders set day = '2031-03-16' where id = 7")
    desk.run(), desk.accept()
    assert desk.run().verdict == "forgiven"
    desk.sql("update orders set day = '2031-03-17' where id = 8")
    assert desk.run().verdict == "fail"
    assert "2031-03" not in all_text(desk)
