"""Nothing that was accepted earlier, or for other data, makes room for a failure that nobody has accepted."""

import pytest

from runner.commands.known.revoke import revoke
from runner.commands.known.writer import Intent
from tests.pipeline.test_changes_over_time import HEADER

DUPLICATES = "select status, count(*) as n_records from {orders} %s group by status having count(*) > 1"


def duplicate(desk, where):
    desk.sql(f"update orders set status = if({where}, 'x', 's' || id)")


def except_eu(desk):
    (desk.folder / "exceptions.csv").write_text(f"{HEADER}temporary,singular,check,region,eu,,,Why,ann,2099-01-01\n")


def with_exceptions_file(open_desk, sql, **options):
    desk = open_desk(sql, exceptions="exceptions.csv", **options)
    (desk.folder / "exceptions.csv").write_text(HEADER)
    return desk


def test_each_region_has_its_own_copies_of_a_value(open_desk):
    desk = open_desk(DUPLICATES % "where region = '{region}'")

    def verdicts():
        return [desk.run(vars={"region": region}).verdict for region in ("eu", "us")]

    duplicate(desk, "id in (1, 2, 3)"), desk.run(vars={"region": "eu"}), desk.accept()
    duplicate(desk, "id in (1, 2, 3, 201, 202)")
    assert verdicts() == ["forgiven", "fail"]
    desk.accept()
    assert verdicts() == ["forgiven", "forgiven"]
    duplicate(desk, "id in (1, 2, 3, 201, 202, 203)")
    assert verdicts() == ["forgiven", "fail"]


@pytest.mark.parametrize("window", ["", " and day >= '{ds}'", " and day >= current_date - 3000"])
def test_an_old_alerts_command_leaves_out_a_row_that_was_fixed(open_desk, window):
    desk = open_desk("select * from {orders} where amount is null" + window)
    desk.bad("id in (205, 206)"), desk.run(vars={"ds": "2026-01-01"})
    alerted = desk.run_id
    desk.bad("id = 206"), desk.run(vars={"ds": "2026-01-02"})
    desk.accept(run_id=alerted), desk.bad("id in (205, 206)")
    rows = desk.run(vars={"ds": "2026-01-03"}).rows
    assert (rows.known, rows.new) == (1, 1)


def test_accepting_again_does_not_bring_back_copies_that_were_fixed(open_desk):
    desk = open_desk(DUPLICATES % "")
    duplicate(desk, "id <= 5"), desk.run()
    alerted = desk.run_id
    desk.accept(run_id=alerted), duplicate(desk, "id <= 2"), desk.run(), desk.accept(run_id=alerted)
    duplicate(desk, "id in (1, 2, 7)")
    assert desk.run().verdict == "fail"


@pytest.mark.parametrize("is_revoked", [True, False], ids=["revoked", "fixed"])
def test_a_renewal_does_not_bring_back_a_row(open_desk, is_revoked):
    desk = open_desk()
    desk.bad("id <= 2"), desk.run(), desk.accept(until="3d"), desk.run()
    known_in = desk.run_id
    if is_revoked:
        revoke(desk.location, "check", ["id=1"], None, Intent("Wrong", "bob"))
    else:
        desk.bad("id = 2"), desk.run(), desk.bad("id <= 2")
    desk.accept(until="30d", run_id=known_in)
    rows = desk.run().rows
    assert (rows.known, rows.new) == (1, 1)


@pytest.mark.parametrize(
    ("sql", "key"),
    [
        ("select status from {orders} where amount is null", ()),
        ("select status, count(*) as n_records from {orders} where amount is null group by status", ()),
        ("select * from {orders} where amount is null", ("status",)),
    ],
)
@pytest.mark.parametrize("comes_first", [False, True], ids=["a later exception", "an earlier one"])
def test_excepted_records_keep_no_place_for_others_with_their_key(open_desk, sql, key, comes_first):
    desk = with_exceptions_file(open_desk, sql, key=key)
    desk.sql("update orders set status = 'open'")
    if comes_first:
        except_eu(desk)
    desk.bad("id in (1, 2, 203, 204)" if comes_first else "id in (1, 2)"), desk.run(), desk.accept()
    assert desk.run().verdict == "forgiven"
    except_eu(desk), desk.bad("id in (1, 2)")
    assert desk.run().verdict == "forgiven"
    desk.bad("id in (1, 2, 201, 202)")
    assert desk.run().verdict == "fail"


def test_groups_that_share_a_declared_key_are_counted(open_desk):
    sql = "select region, day, count(amount) as n from {orders} group by region, day having count(*) > count(amount)"
    desk = open_desk(sql, meta={"primary_key": ("region",)})
    desk.bad("id = 1"), desk.run(), desk.accept()
    assert desk.run().verdict == "forgiven"
    desk.bad("id in (1, 11)")
    assert desk.run().verdict == "fail"


def test_an_exception_is_not_blamed_for_records_that_were_too_many_to_fetch(open_desk):
    desk = with_exceptions_file(open_desk, "select count(*) n from {orders} where amount is null having count(*) > 0")
    except_eu(desk)
    desk.sql("insert into orders select n, null, 'open', 'eu', date '2026-01-01' from range(1000, 101510) t (n)")
    assert (desk.run().verdict, list(desk.notices)) == ("fail", ["too_many_records"])
