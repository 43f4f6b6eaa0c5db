"""Jobs that look at different data don't forgive each other."""

import pytest

from runner.errors import Fault

BY_REGION = "select * from {orders} where amount is null and region = '{region}'"
EU, US, ACME, BETA = {"region": "eu"}, {"region": "us"}, {"tenant": "acme"}, {"tenant": "beta"}


def with_tenants(desk):
    for tenant, bad in (("acme", 5), ("beta", 1)):
        desk.bad(f"id <= {bad}")
        desk.sql(f"create schema {tenant}; create table {tenant}.orders as from orders")
    desk.run(vars=ACME), desk.accept(ACME)
    return desk


def test_another_tenants_rows_are_neither_forgiven_nor_dropped(open_desk):
    desk = with_tenants(open_desk())
    beta = desk.run(vars=BETA, shrink=True)
    assert (beta.rows.new, beta.rows.fixed, beta.snapshot.written, desk.heard()) == (1, 0, None, ["failure"])
    assert "{{ var('tenant') }}" in desk.notices["another_tenant"]
    assert desk.run(vars=ACME).rows.known == 5


def test_accepting_one_tenants_row_leaves_anothers_with_the_same_key(open_desk):
    desk = with_tenants(open_desk())
    desk.run(vars=BETA), desk.accept(BETA)
    assert [desk.run(vars=each).rows.known for each in (ACME, BETA)] == [5, 1]


def test_state_can_use_the_runs_vars(open_desk):
    desk = with_tenants(open_desk(state="state/{{ var('tenant') }}"))
    assert (desk.run(vars=BETA).rows.new, desk.notices) == (1, {})
    assert """--vars '{\\"tenant\\": \\"beta\\"}'""" in desk.told()
    assert sorted(path.name for path in (desk.folder / "state").iterdir()) == ["acme", "beta"]


def test_accept_takes_the_rows_of_a_run_with_its_vars(open_desk):
    desk = open_desk(BY_REGION)
    desk.bad("id in (1, 200)")
    desk.run(vars=EU), desk.run(vars=US)
    with pytest.raises(Fault, match="had other vars"):
        desk.accept(EU, run_id=desk.run_id)
    desk.accept(EU)
    assert [desk.run(vars=each).verdict for each in (EU, US)] == ["forgiven", "fail"]


def test_one_regions_fix_is_no_recovery_while_the_other_fails(open_desk):
    desk = open_desk(BY_REGION)
    desk.bad("id in (1, 200)")
    heard = [(desk.run(vars=each), desk.heard())[1] for each in (EU, US)]
    desk.bad("id = 1")
    heard += [(desk.run(vars=each), desk.heard())[1] for each in (US, EU)]
    desk.bad("false")
    heard += [(desk.run(vars=each), desk.heard())[1] for each in (US, EU)]
    assert heard == [["failure"], ["failure"], [], [], ["recovery"], []]  # either job can look the records up


def test_one_regions_count_does_not_forgive_or_silence_anothers(open_desk):
    desk = open_desk("select count(*) as n from {orders} where region = '{region}' having count(*) < 1000")
    desk.run(vars=EU), desk.accept(EU)
    assert (desk.run(vars=US).verdict, desk.heard()) == ("fail", ["failure"])
    desk.accept(US)
    assert [desk.run(vars=each).verdict for each in (EU, US)] == ["forgiven", "forgiven"]
