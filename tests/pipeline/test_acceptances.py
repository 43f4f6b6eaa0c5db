"""What an acceptance covers, and when it stops covering it."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from runner.dbt.engine import Ending
from runner.errors import Fault
from runner.model.enums import DbtStatus
from runner.model.meta import Meta
from runner.model.outcome import Outcome
from tests.support.state import known_rows

TOO_FEW = "select count(*) >= 1000 as expression from {orders} having not (count(*) >= 1000)"
BAD_STATUS = "select status, count(*) as n_records from {orders} group by status having status <> 'open'"


def codes(answer):
    return [finding.code for finding in answer.findings]


def lose(desk, where):
    desk.sql(f"update orders set status = if({where}, 'lost', 'open')")


def test_rows_are_new_again_after_their_last_day_and_the_alert_says_whose(open_desk):
    desk = open_desk()
    desk.bad("id <= 2")
    desk.accept(rerun=True, until="3d")
    desk.later = timedelta(days=3)
    assert desk.run().verdict == "forgiven"
    desk.later = timedelta(days=4)
    assert (desk.run().rows.new, list(desk.notices)) == (2, ["acceptance_expired"])
    assert "ann accepted 2 rows until" in desk.told()
    desk.accept()
    assert desk.run().verdict == "forgiven"


def test_known_rows_can_be_given_another_end(open_desk):
    desk = open_desk()
    desk.bad("id <= 2")
    desk.accept(rerun=True, until="1d"), desk.run(), desk.accept(keys=("id=1",), until="9d")
    desk.later = timedelta(days=2)
    assert (desk.run().rows.known, desk.exit_code) == (1, 1)


@pytest.mark.parametrize("until", ["2001-01-01", "soon", "03/04/2099"])
def test_an_end_that_has_passed_or_is_no_day_is_refused(open_desk, until):
    desk = open_desk()
    desk.bad("id = 1")
    with pytest.raises(Fault, match="--until"):
        desk.accept(until=until)


@pytest.mark.parametrize(
    ("meta", "left", "verdict"),
    [
        ({}, 300, "forgiven"),
        ({}, 299, "fail"),
        ({"tolerance": 5}, 295, "forgiven"),
        ({"tolerance": 5}, 294, "fail"),
        ({"tolerance_share": 0.1}, 230, "forgiven"),
        ({"tolerance_share": 0.1}, 229, "fail"),
    ],
)
def test_a_measure_is_new_once_its_gap_is_wider_than_its_tolerance(open_desk, meta, left, verdict):
    desk = open_desk(TOO_FEW, meta=meta)
    desk.accept(rerun=True)
    desk.sql(f"delete from orders where id > {left}")
    assert desk.run().verdict == verdict


class TestAMeasureThatIsOnePersonsValue:
    @pytest.fixture
    def desk(self, open_desk):
        sql = "select 1 as bad from {orders} having max(amount) > 100 or count(*) < 1000"
        desk = open_desk(sql, meta={"tolerance_share": 100})
        desk.test = replace(desk.test, pii_columns=frozenset({"amount"}))
        desk.sql("update orders set amount = 87754 where id = 1")
        desk.receipt = " ".join(desk.accept(rerun=True).parts)
        return desk

    def test_its_gap_is_nowhere_in_the_state(self, desk):
        stored = [pl.read_parquet(path, hive_partitioning=False) for path in desk.folder.rglob("*.parquet")]
        gaps = [gaps for rows in stored if "gaps" in rows.columns for gaps in rows["gaps"]]
        assert gaps and {"700.0"} == {gap for each in gaps for gap in each.split(",") if float(gap) < 1e12}

    def test_accept_says_that_any_change_is_new(self, desk):
        assert "any change" in desk.receipt

    @pytest.mark.parametrize(
        ("highest", "verdict"),
        [(87754, "forgiven"), (87755, "fail"), (87753, "fail"), (100, "forgiven")],
        ids=["the same", "worse, whatever the tolerance", "better", "passes"],
    )
    def test_any_other_failing_value_is_new(self, desk, highest, verdict):
        desk.sql(f"update orders set amount = {highest} where id = 1")
        assert desk.run().verdict == verdict


def test_a_mean_of_personal_values_may_get_better(open_desk):
    desk = open_desk("select 1 as bad from {orders} having avg(amount) < 100")
    desk.test = replace(desk.test, pii_columns=frozenset({"amount"}))
    desk.accept(rerun=True)
    desk.sql("update orders set amount = 2")
    assert desk.run().verdict == "forgiven"


def test_a_measure_that_was_told_is_told_again_only_when_it_is_worse(open_desk):
    desk, heard = open_desk(TOO_FEW), []
    for change in ("select 1", "insert into orders (id) values (301)", "delete from orders where id > 10"):
        desk.sql(change), desk.run()
        heard.append(desk.heard())
    assert (heard, "at least 1,000" in desk.told()) == ([["failure"], [], ["failure"]], True)


def test_a_measure_against_the_clock_is_accepted_for_a_week(open_desk):
    desk = open_desk("select max(day) as latest, now() as at from {orders} having max(day) < now() - interval 1 day")
    desk.sql("update orders set day = date '2020-01-01'")
    desk.accept(rerun=True)
    desk.later = timedelta(days=7)
    assert desk.run().verdict == "forgiven"
    desk.later = timedelta(days=8)
    assert desk.run().verdict == "fail"


def test_a_value_is_counted_as_dbt_does_and_told_by_its_records(open_desk):
    desk = open_desk(BAD_STATUS)
    lose(desk, "id <= 3")
    desk.accept(rerun=True, keys=("status=lost",))
    lose(desk, "id between 3 and 7")
    test = desk.run()
    assert (test.rows.total, test.rows.new, test.rows.fixed) == (1, 1, 0)
    assert (test.records.new, test.records.known, test.records.fixed) == (4, 1, 2)
    assert "4 new bad rows" in desk.told()


def test_past_the_limit_a_value_is_compared_by_its_count_and_keeps_its_records(open_desk):
    desk = open_desk(BAD_STATUS)
    lose(desk, "id <= 3")
    desk.accept(rerun=True)
    desk.sql("insert into orders (id, status) select n, 'gone' from range(1000, 101001) t (n)")
    test = desk.run()
    assert (test.rows.known, test.rows.new, test.records.new, test.snapshot.written) == (1, 1, 100_001, None)
    assert "too_many_records" in desk.notices


def test_without_its_extra_sql_a_snapshot_neither_forgives_nor_shrinks(open_desk):
    desk = open_desk(BAD_STATUS)
    lose(desk, "id <= 3")
    desk.accept(rerun=True)
    desk.sql("alter table orders rename id to order_id")
    test = desk.run()
    assert (test.verdict, test.snapshot.written, desk.exit_code) == ("fail", None, 3)
    assert set(desk.notices) == {"extra_sql_failed", "rows_not_compared"}


def test_known_rows_move_to_a_better_key_and_keep_their_terms(open_desk):
    desk = open_desk(BAD_STATUS, meta={"extra_sql": False})
    lose(desk, "id <= 3")
    assert any(line.startswith("  Guarantee: counted.") for line in desk.accept(rerun=True, until="9d").parts)
    desk.test = replace(desk.test, meta=Meta())
    test = desk.run()
    assert (test.verdict, test.snapshot.written, desk.heard(), desk.notices) == ("forgiven", 2, [], {})
    rows = known_rows(desk)
    assert sorted(rows["row_key"]) == [f'{{"id":"{n}","status":"lost"}}' for n in (1, 2, 3)]
    assert (rows["until"].null_count(), set(rows["reason"])) == (0, {"Backlog"})
    lose(desk, "id between 4 and 6")
    assert desk.run().verdict == "fail"


def test_rows_that_identify_nothing_are_accepted_only_by_count_and_for_a_time(open_desk):
    desk = open_desk("select 1 as found from {orders} where amount is null", meta={"extra_sql": False})
    desk.bad("id <= 2")
    desk.run()
    assert [[(f.code, f.is_problem) for f in desk.accept(tests=tests).findings] for tests in [("check",), ()]] == [
        [("no_row_identity", True)],
        [("no_row_identity", False)],
    ]
    desk.accept(until="3d")
    assert desk.run().verdict == "forgiven"
    desk.bad("id <= 3")
    assert desk.run().verdict == "fail"


def test_an_old_command_leaves_out_a_row_that_a_later_run_saw_fixed(open_desk):
    desk = open_desk()
    desk.bad("id <= 2")
    desk.run()
    first = desk.run_id
    desk.bad("id = 2"), desk.run(), desk.bad("id <= 2"), desk.run()
    assert codes(desk.accept(run_id=first)) == ["not_accepted"]
    assert (desk.run().rows.known, desk.exit_code) == (1, 1)


def test_keys_of_another_type_are_not_compared_and_not_dropped(open_desk):
    desk = open_desk(key=("day", "id"))
    desk.bad("id <= 3")
    desk.accept(rerun=True)
    desk.sql("alter table orders alter day type timestamp")
    test = desk.run()
    assert (test.rows.fixed, test.snapshot.written, list(desk.notices)) == (0, None, ["snapshot_mismatch"])


def test_a_named_test_that_moves_to_another_column_forgives_nothing(open_desk):
    desk = open_desk()
    desk.bad("id = 1")
    desk.test = replace(desk.test, generic="not_null", column="amount")
    desk.accept(rerun=True)
    desk.test = replace(desk.test, column="region")
    assert (desk.run().verdict, list(desk.notices)) == ("fail", ["snapshot_mismatch"])


class TestANamedTestWhoseArgumentsAreEdited:
    def edit(self, desk, arguments, column=None):
        desk.test = replace(desk.test, generic="a_generic", column=column, arguments_hash=arguments)

    @pytest.mark.parametrize(
        ("meta", "notices"), [({}, []), ({"extra_sql": False}, ["snapshot_mismatch"])], ids=["watched", "unwatched"]
    )
    def test_a_record_that_was_accepted_under_another_rule_is_not_forgiven(self, open_desk, meta, notices):
        desk = open_desk("select id from {orders} where amount is null", meta=meta)
        desk.bad("id = 1"), self.edit(desk, "amount is not null"), desk.accept(rerun=True)
        desk.text = "select id from {orders} where amount is null and region = 'eu'"
        self.edit(desk, "region <> 'eu'")
        assert (desk.run().verdict, list(desk.notices)) == ("fail", notices)
        desk.accept(replace=True)
        assert (desk.run().verdict, desk.notices) == ("forgiven", {})

    def test_a_bad_value_stays_known(self, open_desk):
        desk = open_desk(BAD_STATUS)
        lose(desk, "id = 1"), self.edit(desk, "open", "status"), desk.accept(rerun=True)
        self.edit(desk, "open, paid", "status")
        assert (desk.run().verdict, desk.notices) == ("forgiven", {})

    @pytest.mark.parametrize("sql", ["select * from {orders} where id = 1", TOO_FEW], ids=["records", "a measure"])
    def test_the_rows_of_a_run_before_the_edit_are_not_accepted(self, open_desk, sql):
        desk = open_desk(sql)
        self.edit(desk, "before"), desk.run(), self.edit(desk, "after")
        assert codes(desk.accept(run_id=desk.run_id)) == ["snapshot_mismatch"]


def test_replace_with_a_key_is_refused(open_desk):
    with pytest.raises(Fault, match="would drop all other known rows"):
        open_desk().accept(replace=True, keys=("id=4",))


@pytest.mark.parametrize(
    ("tests", "finding"),
    [((), ("not_accepted", False)), (("check",), ("test_not_completed", True))],
    ids=["--all passes over it", "naming it is a problem"],
)
def test_a_test_that_a_build_skipped_is_accepted_once_it_can_run(open_desk, monkeypatch, tests, finding):
    def skip(_engine, _request, _store, evaluator):
        evaluator.selected([desk.test])
        evaluator.judge(Outcome(desk.test, DbtStatus.SKIPPED))
        return Ending()

    desk = open_desk()
    desk.bad("id = 1"), desk.run()
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.desk._Engine.run", skip)
        desk.run()
        assert [(each.code, each.is_problem) for each in desk.accept(tests=tests).findings] == [finding]
    desk.accept(tests=tests)  # among all the tests, it is run now
    assert desk.run().verdict == ("fail" if tests else "forgiven")


def test_a_key_with_a_no_break_space_says_so(open_desk):
    desk = open_desk(BAD_STATUS)
    desk.sql("update orders set status = 'on hold' where id = 1")
    with pytest.raises(Fault, match="no-break space"):
        desk.accept(keys=("status=on\u00a0hold",))


def test_accept_shows_the_key_and_a_sample(open_desk):
    desk = open_desk()
    desk.bad("id = 7")
    assert desk.accept(rerun=True).parts[1:] == [
        "  Key: id",
        "  Such as: id=7",
        "  Guarantee: exact. Any other record that fails is reported.",
        f"The known rows are kept in {desk.folder}/state/prod.",
    ]


@pytest.mark.parametrize(
    ("key", "advice"),
    [((), "ignore_columns: [loaded]"), (("loaded",), "primary_key: [")],
    ids=["whole row", "table's key"],
)
def test_a_key_that_each_build_makes_anew_is_named(open_desk, key, advice):
    desk = open_desk(key=key)
    desk.bad("id <= 4")
    desk.sql("alter table orders add loaded uuid; update orders set loaded = uuid()")
    desk.accept(rerun=True)
    desk.sql("update orders set loaded = uuid()")
    # Only a whole row can be narrowed to a key that matches again, so only those are kept.
    for expected in [(4, 4, 2)] if key else [(4, 0, None)] * 2:
        test = desk.run()
        assert (test.rows.new, test.rows.fixed, test.snapshot.written) == expected
        assert advice in desk.notices["unsteady_key"]


def test_other_records_that_fail_alike_are_no_unsteady_key(open_desk):
    desk = open_desk()
    desk.bad("id <= 4")
    desk.accept(rerun=True)
    desk.bad("id between 5 and 8")
    assert (desk.run().rows.fixed, desk.notices) == (4, {})
