"""A record is accepted with its bad values, and a measure's limit follows it down."""

from dataclasses import replace
from datetime import timedelta

import pytest

from runner.model.meta import Meta
from tests.support.state import all_text, known_rows

NEGATIVE = "select id from {orders} where amount < 0"
EITHER = "select id from {orders} where amount < 0 or status = 'lost'"
TOO_FEW = "select count(*) as n from {orders} where status = 'paid' having count(*) < 200"


def accepted(open_desk, sql, change="amount = -1", **options):
    desk = open_desk(sql, **options)
    desk.sql(f"update orders set {change} where id = 7")
    desk.accept(rerun=True)
    return desk


def after(desk, change):
    desk.sql(f"update orders set {change} where id = 7")
    return desk.run().verdict


@pytest.mark.parametrize(
    ("sql", "meta", "change", "verdict"),
    [
        (NEGATIVE, {}, "amount = -10", "forgiven"),
        (NEGATIVE, {}, "amount = -11", "fail"),
        (NEGATIVE, {}, "region = 'us', status = 'other'", "forgiven"),
        (NEGATIVE, {"has_tolerance": True}, "amount = -2", "fail"),
        (NEGATIVE, {"has_tolerance": True, "tolerance": 50}, "amount = -51", "forgiven"),
        (NEGATIVE, {"watch_columns": ()}, "amount = -1000000", "forgiven"),
        (NEGATIVE, {"watch_columns": ("amont",)}, "amount = -1000000", "fail"),
        (NEGATIVE, {"watch_columns": ("amont",)}, "amount = -2", "forgiven"),
        (NEGATIVE, {"watch_columns": ("region",)}, "region = 'us'", "fail"),
        ("select id from {orders} where amount <> 1", {}, "amount = 2", "fail"),  # the other side
        (EITHER, {}, "amount = 1, status = 'lost'", "fail"),
        (EITHER, {}, "status = 'lost'", "fail"),
        (EITHER, {}, "amount = -2", "forgiven"),
    ],
)
def test_a_known_record_is_new_when_its_fault_is_another(open_desk, sql, meta, change, verdict):
    assert after(accepted(open_desk, sql, meta=meta), change) == verdict


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        ("select id, region from {orders} /* why */ where amount < 0", "forgiven"),
        ("select id from {orders} where amount < 1", "forgiven"),
        ("select id from {orders} where amount % 2 = -1", "fail"),
        ("select id from {orders} where amount < 0 and status = 'open'", "fail"),
        ("select id from {orders} where status = 'open' and id = 7", "fail"),
    ],
)
def test_an_edit_makes_a_record_new_only_if_it_checks_another_rule(open_desk, edit, verdict):
    desk = accepted(open_desk, NEGATIVE)
    desk.text = edit
    assert (desk.run().verdict, "snapshot_mismatch" in desk.notices) == (verdict, False)


def test_the_digest_has_the_values_and_the_log_only_the_column(open_desk):
    desk = accepted(open_desk, NEGATIVE)
    desk.sql("update orders set amount = -1000000 where id = 7")
    message = desk.run().message
    assert "id=7: amount was -1 when accepted, and is -1,000,000" in desk.told()
    assert "amount" in message and "000" not in message


def test_a_record_that_gets_worse_between_its_alert_and_the_next_run_is_told_again(open_desk):
    desk = open_desk(NEGATIVE)
    assert (after(desk, "amount = -1"), desk.heard()) == ("fail", ["failure"])
    desk.accept()
    assert (after(desk, "amount = -900"), desk.heard()) == ("fail", ["failure"])
    assert (after(desk, "amount = -901"), desk.heard()) == ("fail", [])


def test_a_record_can_be_accepted_again_and_one_that_keeps_changing_gets_advice(open_desk):
    desk = accepted(open_desk, NEGATIVE)
    after(desk, "amount = -100")
    assert "watch_columns" not in desk.told()
    first_run = desk.run_id
    desk.accept()
    assert desk.run().verdict == "forgiven"
    assert (after(desk, "amount = -5000"), "meta.watch_columns" in desk.told()) == ("fail", True)
    desk.accept()
    assert not desk.accept(run_id=first_run).fields["changes"]  # an old command does not bring back the old values


def test_records_that_share_a_key_are_counted_and_each_keeps_its_values(open_desk):
    desk = open_desk("select * from {orders} where amount < 0", key=("region",))
    desk.sql("update orders set amount = if(id = 1, -1, -100) where id <= 2")
    assert any("Guarantee: counted" in line for line in desk.accept(rerun=True).parts)
    assert desk.run().verdict == "forgiven"
    desk.sql("update orders set amount = -2000 where id = 1")
    assert desk.run().rows.new == 1


class TestAMeasureThatGetsBetter:
    @pytest.fixture
    def desk(self, open_desk):
        desk = open_desk(TOO_FEW)
        self.paid(desk, 10, day=0)
        desk.accept()
        return desk

    def paid(self, desk, count, day, **options):
        desk.later = timedelta(days=day)
        desk.sql(f"update orders set status = if(id <= {count}, 'paid', 'open')")
        return desk.run(**options).verdict

    def test_after_seven_days_its_limit_is_twice_the_widest_gap(self, desk):
        assert {self.paid(desk, count, day) for day, count in ((1, 197), (4, 199), (8, 199))} == {"forgiven"}
        assert [self.paid(desk, count, 9) for count in (194, 193, 10)] == ["forgiven", "fail", "fail"]

    @pytest.mark.parametrize("steps", [((1, 199), (7, 199)), ((1, 199), (4, 50), (8, 199))], ids=["six days", "broken"])
    def test_a_shorter_streak_leaves_the_limit(self, desk, steps):
        for day, count in steps:
            self.paid(desk, count, day)
        assert self.paid(desk, 10, 8) == "forgiven"

    def test_sampled_and_pinned_runs_do_not_count(self, desk):
        desk.sampled = True
        self.paid(desk, 199, 1)
        desk.sampled, desk.test = False, replace(desk.test, meta=Meta(pins={"prod": 1}))
        self.paid(desk, 199, 2)
        desk.test = replace(desk.test, meta=Meta())
        self.paid(desk, 199, 10)
        assert (self.paid(desk, 10, 11), known_rows(desk)["gaps"].to_list()) == ("forgiven", ["190.0"])


@pytest.mark.parametrize(
    "sql",
    [
        "select id from {orders} where amount < 0 and amount < (select max(salary) from {orders})",
        "select id from {orders}, (select max(salary) as most from {orders}) m where amount < 0 and amount < most",
    ],
    ids=["subquery", "join"],
)
def test_the_gap_to_a_personal_bound_is_not_stored(open_desk, sql):
    desk = open_desk(sql)
    desk.table = replace(desk.table, pii_columns=frozenset({"salary"}))
    desk.test = replace(desk.test, tables=(desk.table,), pii_columns=frozenset({"salary"}))
    desk.sql("alter table orders add salary int default 7654321; update orders set amount = -1 where id = 7")
    desk.accept(rerun=True)
    assert desk.run().verdict == "forgiven"
    assert "765432" not in all_text(desk)
    assert after(desk, "amount = -2") == "fail"  # without a gap, any change is new


def test_a_listed_column_that_the_table_lacks_is_named(open_desk):
    desk = accepted(open_desk, NEGATIVE, meta={"watch_columns": ("amont", "region")})
    assert (after(desk, "region = 'us'"), "names amont, which" in desk.notices["column_not_watched"]) == ("fail", True)
