"""A run with a baseline fails only for the rows that the baseline neither knows nor has failing."""

from dataclasses import asdict
from datetime import timedelta

import pytest

from runner.commands.known.accept import Acceptance, accept
from runner.commands.known.writer import Intent
from runner.model.progress import Progress
from runner.model.request import Location


def counts(test):
    return {name: count for name, count in asdict(test.rows).items() if count and name != "total"}


def files(desk):
    return {path: path.read_bytes() for path in (desk.folder / "state").rglob("*") if path.is_file()}


@pytest.fixture
def pull_request():
    """Runs in `ci` on a copy of prod's table in another schema, after the given change to it."""

    def run(desk, change="select 1", source="main", **options):
        desk.sql(f"create schema if not exists pr; create or replace table pr.orders as from {source}.orders; {change}")
        desk.target = "pr"
        try:
            return desk.run("ci", baseline="prod", **options)
        finally:
            desk.target = None

    return run


def test_known_rows_are_known_failing_ones_inherited_and_others_new(open_desk, pull_request):
    desk = open_desk()
    desk.bad("id = 1")
    desk.accept()
    desk.bad("id in (1, 2)")
    desk.run()
    before = files(desk)

    same = pull_request(desk)
    assert (same.verdict, desk.exit_code, counts(same)) == ("forgiven", 0, {"known": 2, "inherited": 1})
    worse = pull_request(desk, "update pr.orders set amount = null where id = 3")
    assert (desk.exit_code, counts(worse)) == (1, {"known": 2, "inherited": 1, "new": 1})
    assert desk.heard() == []
    mended = pull_request(desk, "update pr.orders set amount = 1")
    assert (desk.exit_code, counts(mended)) == (0, {"fixed": 2})
    assert counts(pull_request(desk)) == {"known": 2, "inherited": 1}, "one pull request's fix is not the next one's"
    assert files(desk) == before
    assert not (desk.folder / "ci_state/ci/test_known_failure").exists()


def test_a_row_that_the_change_makes_worse_is_new(open_desk, pull_request):
    desk = open_desk("select * from {orders} where amount < 0")
    desk.sql("update orders set amount = -1 where id = 1")
    desk.run()
    assert counts(pull_request(desk, "update pr.orders set amount = -900 where id = 1")) == {"new": 1}


def test_a_row_that_the_baseline_has_since_fixed_is_new(open_desk, pull_request):
    desk = open_desk()
    desk.bad("id = 1")
    desk.run()
    desk.bad("false")
    desk.run()
    assert counts(pull_request(desk, "update pr.orders set amount = null where id = 1")) == {"new": 1}


def test_a_sampled_run_of_the_baseline_takes_nothing_away(open_desk, pull_request):
    desk = open_desk()
    desk.bad("id = 1")
    desk.run()
    desk.bad("false")
    desk.sampled = True
    desk.run()
    desk.sampled = False
    assert pull_request(desk, "update pr.orders set amount = null where id = 1").verdict == "forgiven"


def test_rows_of_the_nightly_run_are_inherited_after_a_narrower_one(open_desk, pull_request):
    desk = open_desk("select * from {orders} where amount is null and day >= date '{since}'")
    desk.bad("id in (1, 299)")
    desk.run(vars={"since": "2026-01-01"})
    desk.run(vars={"since": "2026-01-29"})
    assert counts(pull_request(desk, vars={"since": "2026-01-01"})) == {"known": 2, "inherited": 2}


def test_rows_without_a_guarantee_are_not_inherited(open_desk, pull_request):
    desk = open_desk("select * from {orders} where amount is null qualify row_number() over (order by id) = 2")
    desk.bad("id < 4")
    desk.run()
    assert pull_request(desk).verdict == "fail"
    assert "fails in prod too" in desk.notices["not_inherited"]


def test_an_acceptance_that_has_run_out_in_the_baseline_is_inherited(open_desk, pull_request):
    desk = open_desk()
    desk.bad("id = 1")
    desk.accept(until="1d")
    desk.later = timedelta(days=3)
    assert desk.run().verdict == "fail"
    assert counts(pull_request(desk)) == {"known": 1, "inherited": 1}


def test_of_several_tenants_only_the_runs_own_counts(open_desk, pull_request):
    desk = open_desk()
    for tenant, bad in (("acme", 1), ("beta", 2)):
        desk.bad(f"id = {bad}")
        desk.sql(f"create schema {tenant}; create table {tenant}.orders as from orders")
        desk.run(vars={"tenant": tenant})
    desk.sql("update beta.orders set amount = null where id = 1")
    assert counts(desk.run("ci", baseline="prod", vars={"tenant": "acme"})) == {"known": 1, "inherited": 1}
    assert counts(desk.run("ci", baseline="prod", vars={"tenant": "beta"})) == {"known": 1, "inherited": 1, "new": 1}


def test_personal_keys_match_by_the_baselines_secret(open_desk, pull_request):
    desk = open_desk(meta={"pii_columns": ("id",)})
    desk.test = type(desk.test)(**vars(desk.test) | {"pii_columns": frozenset({"id"})})
    desk.bad("id = 1")
    desk.accept()
    desk.bad("id < 3")
    desk.run()
    assert counts(pull_request(desk)) == {"known": 2, "inherited": 1}
    assert not (desk.folder / "ci_state/ci/secrets").exists()


def test_rows_accepted_in_the_runs_own_environment_are_known_too(open_desk, pull_request):
    desk = open_desk()
    desk.bad("id = 1")
    desk.run()
    desk.bad("id < 3")
    desk.run("ci")
    accept(Location("ci", desk.config), Acceptance(("check",), keys=("id=2",)), Intent("Mine", "ann"), Progress())
    assert counts(desk.run("ci", baseline="prod")) == {"known": 2, "inherited": 1}
    desk.bad("id = 1")
    desk.run("ci", baseline="prod")
    desk.bad("id < 3")
    assert counts(desk.run("ci", baseline="prod")) == {"known": 1, "inherited": 1, "new": 1}


@pytest.mark.parametrize(
    ("baseline", "fault", "code", "exit_code"),
    [("stage", "", "no_history", 2), ("ci", "", "usage", 2), ("prod", "open test_run_failing", "unreadable_state", 3)],
)
def test_a_baseline_that_cant_be_used_is_a_problem(open_desk, baseline, fault, code, exit_code):
    desk = open_desk()
    desk.bad("id = 1")
    desk.run()
    with desk.failing(*filter(None, [fault])):
        assert desk.run("ci", baseline=baseline).verdict == "fail"
    assert (desk.exit_code, code in desk.notices) == (exit_code, True)
