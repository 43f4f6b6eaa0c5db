"""`known_failures.adopt` and `block_above`: what a test's own `meta` may let through."""

from datetime import date, timedelta

import pytest

from runner.model.meta import Adoption

TERMS = Adoption("Old orders", 3, date(2999, 1, 1))
SECOND_OF_SEVERAL = "select * from {orders} where amount is null qualify row_number() over (order by id) = 2"


class TestAdopt:
    def test_the_first_run_accepts_the_backlog_and_tells_the_topic_once(self, open_desk):
        desk = open_desk(meta={"adopt": TERMS})
        desk.bad("id <= 3")
        assert desk.run(dry_run=True).verdict == "forgiven"
        assert not (desk.folder / "state").exists()
        first = desk.run()
        assert (first.verdict, first.rows.known, first.snapshot.written) == ("forgiven", 3, 1)
        assert desk.heard() == ["reminder"]
        assert "Old orders" in desk.told()
        assert "it adopted 3 rows" in desk.notices["adopted"]
        desk.later = timedelta(days=3)
        assert (desk.run().verdict, desk.heard()) == ("forgiven", [])
        desk.bad("id <= 4")
        assert (desk.run().rows.new, desk.heard()) == (1, ["failure"])

    def test_a_first_run_that_finds_nothing_uses_it_up(self, open_desk):
        desk = open_desk(meta={"adopt": TERMS})
        desk.run()
        desk.bad("id = 1")
        assert desk.run().verdict == "fail"
        assert "only its first run in prod" in desk.notices["not_adopted"]

    def test_a_sampled_run_neither_adopts_nor_uses_it_up(self, open_desk):
        desk = open_desk(meta={"adopt": TERMS})
        desk.bad("id = 1")
        desk.sampled = True
        assert desk.run().verdict == "fail"
        desk.sampled = False
        assert desk.run().verdict == "forgiven"

    @pytest.mark.parametrize(
        ("sql", "bad", "before", "cause"),
        [
            (None, "id <= 4", TERMS.before, "4 new rows, and at_most is 3"),
            (None, "id <= 3", date(2020, 1, 1), "2020-01-01, has passed"),
            (SECOND_OF_SEVERAL, "id <= 3", TERMS.before, "no guarantee"),
            ("select * from {orders} where amount is null limit 2", "id <= 9", TERMS.before, "9 new rows"),
        ],
    )
    def test_otherwise_the_rows_are_new(self, open_desk, sql, bad, before, cause):
        desk = open_desk(*filter(None, [sql]), meta={"adopt": Adoption("Old orders", 3, before)})
        desk.bad(bad)
        assert (desk.run().verdict, desk.heard()) == ("fail", ["failure"])
        assert cause in desk.notices["not_adopted"]

    @pytest.mark.parametrize("fault", ["create test_known_failure", "open test_run_result"])
    def test_nothing_is_adopted_unless_the_state_works(self, open_desk, fault):
        desk = open_desk()
        if fault.startswith("open"):
            desk.run()
        desk.meta(adopt=TERMS)
        desk.bad("id = 1")
        with desk.failing(fault):
            assert desk.run().verdict == "fail"

    def test_a_pull_request_may_bring_it_only_if_the_baseline_has_never_run_the_test(self, open_desk):
        desk = open_desk(meta={"adopt": TERMS})
        test, desk.test = desk.test, type(desk.test)(**vars(desk.test) | {"name": "older"})
        desk.run()
        desk.test = test
        desk.bad("id <= 3")
        for _ in range(2):
            assert desk.run("ci", baseline="prod").verdict == "forgiven"
        assert not list(desk.folder.glob("*/*/test_known_failure"))
        desk.bad("false")
        desk.run()
        desk.bad("id = 1")
        assert desk.run("ci", baseline="prod").verdict == "fail"


class TestBlockAbove:
    def test_a_few_new_records_warn_and_are_alerted_and_more_fail(self, open_desk):
        desk = open_desk(meta={"block_above": 2})
        desk.bad("id <= 50")
        desk.accept()
        desk.bad("id <= 52")
        assert (desk.run().verdict, desk.exit_code, desk.heard()) == ("warn", 0, ["failure"])
        desk.bad("id <= 53")
        assert (desk.run().verdict, desk.exit_code, desk.heard()) == ("fail", 1, ["failure"])

    @pytest.mark.parametrize(
        "sql",
        [
            "select count(*) as n from {orders} having count(amount) < 300",
            "select distinct region from {orders} where amount is null",
            "select * from {orders} where amount is null limit 1",
            "select status from {orders} group by 1 having count(*) > 1",
            SECOND_OF_SEVERAL,
        ],
    )
    def test_one_of_dbts_rows_may_stand_for_many_records(self, open_desk, sql):
        desk = open_desk(sql, meta={"block_above": 5})
        desk.bad("id <= 50")
        assert desk.run().verdict == "fail"
