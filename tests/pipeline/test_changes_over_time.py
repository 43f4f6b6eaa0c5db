"""Known rows while their key, their marks, their tenant, their window or their test's name changes."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from runner.commands.known.move import move
from runner.commands.known.restore import restore
from runner.commands.known.views import diff
from runner.commands.known.writer import Intent
from runner.model.meta import ExceptionScope, Meta
from runner.model.moments import now
from runner.model.stored_names import short_hash
from runner.pipeline import recorded_rows
from runner.state.history.records import identity_in
from runner.state.parquet import encode
from runner.workspace import open_workspace
from tests.support.state import known_rows, versions

ANN = Intent("Why", "ann")
BAD_STATUS = "select status, count(*) as n_records from {orders} group by status having status <> 'open'"
HEADER = "exception_kind,target_kind,target_key,entity_column,entity_key,day_from,day_to,reason,owner,expires_on\n"
NEGATIVE = "select * from {orders} where amount < 0"
DAILY_COUNT = "select count(*) as n from {orders} where day = '{ds}' having count(*) < 50"


def codes(answer):
    return [finding.code for finding in answer.findings]


def lose(desk, where):
    desk.sql(f"update orders set status = if({where}, 'lost', 'open') where status <> 'gone'")


def mark(desk, *columns):
    desk.table = replace(desk.table, pii_columns=frozenset(columns))
    desk.test = replace(desk.test, tables=(desk.table,), pii_columns=desk.table.pii_columns)
    edit(desk, marks_hash=",".join(columns) or None)


def edit(desk, **fields):
    desk.test = replace(desk.test, **fields)


class TestRowsUnderAnOldKey:
    @pytest.fixture
    def desk(self, open_desk):
        """Two lost orders are known by their count. A third fails as the test gets a key, so none moves to it."""
        desk = open_desk(BAD_STATUS, meta={"extra_sql": False})
        lose(desk, "id <= 2"), desk.accept(rerun=True)
        lose(desk, "id <= 3"), desk.run()
        desk.older_run = desk.run_id
        edit(desk, meta=Meta())
        assert desk.run().verdict == "fail"
        return desk

    def test_they_forgive_no_other_record_once_their_records_are_accepted(self, desk):
        desk.accept()
        lose(desk, "id in (3, 4)")
        assert desk.run().records.new == 1

    def test_an_older_releases_run_adds_to_their_copies(self, desk, monkeypatch):
        monkeypatch.setattr(recorded_rows, "identity_in", lambda result: replace(identity_in(result), key_format=2))
        desk.accept(run_id=desk.older_run)
        assert desk.run().verdict == "forgiven"

    def test_they_are_hashed_once_their_column_is_marked(self, desk):
        mark(desk, "status")
        desk.run()
        assert "lost" not in known_rows(desk).write_json()
        lose(desk, "id <= 2")
        assert desk.run().verdict == "forgiven"

    def test_the_old_key_goes_with_its_last_row(self, desk):
        desk.sql("update orders set status = 'gone' where id = 9"), desk.accept(rerun=True, keys=("id=9",))
        lose(desk, "false"), desk.run()
        assert desk.run().verdict == "forgiven"
        store = open_workspace(desk.location).snapshots
        series = store.catalog()["check"]
        assert store.read(series, series.latest).header.old_key is None


class TestAColumnThatIsMarkedLater:
    @pytest.fixture
    def desk(self, open_desk):
        desk = open_desk(NEGATIVE)
        desk.sql("update orders set amount = -424242 where id = 1"), desk.accept(rerun=True)
        desk.sql("update orders set amount = -424242 where id <= 2")
        return desk

    def test_a_run_from_before_does_not_put_plain_values_back(self, desk):
        desk.run()
        before = desk.run_id
        mark(desk, "amount"), desk.run()
        assert codes(desk.accept(run_id=before)) == ["snapshot_mismatch"]
        assert "424242" not in known_rows(desk).write_json()

    def test_rows_accepted_under_a_pin_are_known_once_it_is_lifted(self, desk):
        mark(desk, "amount"), edit(desk, meta=Meta(pins={"prod": 1}))
        desk.run()
        assert codes(desk.accept()) == ["snapshot_mismatch"]
        desk.accept(replace=True, yes=True), edit(desk, meta=Meta())
        assert desk.run().verdict == "forgiven"

    def test_an_older_releases_run_is_accepted_in_hashes(self, open_desk, monkeypatch):
        desk = open_desk("select * from {orders} where amount is null", key=("status",))
        desk.sql("update orders set status = 'ssn-' || id"), desk.bad("id = 1"), desk.accept(rerun=True)
        desk.bad("id <= 2"), desk.run()
        before = desk.run_id
        mark(desk, "status"), desk.run(), mark(desk)  # the known rows stay hashed once the mark is gone
        monkeypatch.setattr(recorded_rows, "identity_in", lambda result: replace(identity_in(result), key_format=2))
        desk.accept(run_id=before)
        assert "ssn-" not in known_rows(desk).write_json()
        assert desk.run().verdict == "forgiven"

    def test_rows_that_are_out_of_view_stay_known(self, open_desk):
        desk = open_desk()
        desk.bad("id in (1, 200)"), desk.accept(rerun=True)
        desk.where = "region = 'eu'"
        desk.run(), mark(desk, "id"), desk.run(), desk.run()
        desk.where = None
        assert desk.run().verdict == "forgiven"


def test_restored_rows_that_are_out_of_view_stay_known(open_desk):
    desk = open_desk()
    desk.bad("id in (1, 200)"), desk.accept(rerun=True)
    desk.where = "region = 'eu'"
    desk.run(shrink=True), restore(desk.location, "check", 1, ANN), desk.run()
    desk.where = None
    assert desk.run().verdict == "forgiven"


class TestTwoTenantsInOneState:
    @pytest.fixture
    def desk(self, open_desk):
        desk = open_desk()
        desk.bad("id = 1"), desk.accept(rerun=True)
        desk.sql("create schema beta; create table beta.orders as from orders")
        desk.target = "beta"
        desk.accept(rerun=True)
        return desk

    def verdicts(self, desk):
        return [setattr(desk, "target", target) or desk.run().verdict for target in (None, "beta")]

    def test_replace_keeps_the_other_tenants_rows_and_does_not_count_them(self, desk):
        desk.sql("update beta.orders set amount = null where id = 2")
        assert codes(desk.accept(replace=True, rerun=True)) == ["usage"]
        desk.accept(replace=True, rerun=True, yes=True)
        assert self.verdicts(desk) == ["forgiven", "forgiven"]

    def test_a_move_to_a_test_with_known_rows_keeps_both(self, desk):
        edit(desk, name="renamed", unique_id="test.shop.renamed")
        desk.accept(tests=("renamed",), rerun=True)
        move(desk.location, "check", "renamed", False, ANN)
        assert self.verdicts(desk) == ["forgiven", "forgiven"]

    def test_a_copy_of_both_matches(self, desk):
        rows, footer = known_rows(desk), pl.read_parquet_metadata(versions(desk)[-1])
        footer.pop("ARROW:schema", None)
        rows.with_columns(places=pl.lit(None, pl.String)).write_parquet(versions(desk)[-1], metadata=footer)
        assert desk.run().verdict == "forgiven"

    def test_diff_counts_a_key_once(self, desk):
        assert diff(desk.location, "check", 1, 2, True).fields["changed"] == [
            {"key": {"id": "1"}, "before": 1, "after": 2}
        ]


class TestAMoveToARenamedTable:
    def rename(self, desk):
        edit(desk, name="renamed", unique_id="test.shop.renamed", table_name="sales")
        move(desk.location, "check", "renamed", True, ANN)

    def test_a_record_keeps_its_watched_values(self, open_desk):
        desk = open_desk(NEGATIVE)
        desk.sql("update orders set amount = -1 where id <= 2"), desk.accept(rerun=True), self.rename(desk)
        desk.sql("update orders set amount = -900 where id = 1")
        assert desk.run().rows.new == 1

    def test_a_measure_keeps_its_window(self, open_desk):
        desk = open_desk(DAILY_COUNT)
        desk.run(vars={"ds": "2026-01-05"}), desk.accept(), self.rename(desk)
        assert [desk.run(vars={"ds": ds}).verdict for ds in ("2026-01-06", "2026-01-05")] == ["fail", "forgiven"]


@pytest.mark.parametrize(
    ("condition", "accepted", "other"),
    [("e.day = '{v}'", "2026-01-05", "2026-01-06"), ("e.channel = '{v}'", "web", "shop")],
    ids=["window", "filter"],
)
def test_a_records_measure_forgives_no_other_part_of_the_data(open_desk, condition, accepted, other):
    desk = open_desk(
        "select o.id, count(*) as n from {orders} as o join main.events as e on e.order_id = o.id "
        f"where {condition} group by o.id having sum(e.refund) > 10"
    )
    desk.lookups = {"main.events": replace(desk.table, name="events", primary_key=(), unique_id="source.shop.events")}
    desk.sql(
        "create or replace table events as from (values (1, date '2026-01-05', 'web', 50), "
        "(1, date '2026-01-06', 'shop', 50)) t (order_id, day, channel, refund)"
    )
    desk.run(vars={"v": accepted}), desk.accept()
    assert desk.run(vars={"v": other}).verdict == "fail"
    desk.accept()
    assert [desk.run(vars={"v": each}).verdict for each in (accepted, other)] == ["forgiven", "forgiven"]


@pytest.mark.parametrize(
    ("before", "after", "meta"),
    [
        ("select id from {orders} where amount is null", "select id from {orders} where id = 1", {"extra_sql": False}),
        (
            "select region, count(*) as n from {orders} where amount is null group by region having count(*) > 0",
            "select region, count(*) as n from {orders} where id = 1 group by region having count(*) > 0",
            {"extra_sql": False},
        ),
        (
            "select status, count(*) as n from {orders} where id < 3 group by status having count(*) > 1",
            "select status, count(*) as n from {orders} where day < date '2030-01-01' and amount is null or id = 9 "
            "group by status having count(*) > 1",
            {},
        ),
    ],
    ids=["records", "counts", "duplicates"],
)
def test_an_edit_of_a_rule_without_watched_values_forgives_nothing(open_desk, before, after, meta):
    desk = open_desk(before, meta=meta)
    desk.bad("id = 1")
    assert not codes(desk.accept(rerun=True, until="9d"))
    desk.text = f"/* A comment */ {before}"
    assert desk.run().verdict == "forgiven"
    desk.text = after
    assert desk.run().verdict == "fail"
    desk.accept(until="9d")
    assert desk.run().verdict == "forgiven"


@pytest.mark.parametrize(("key", "refusals"), [("id", ["no_rows_to_accept"]), ("status", [])], ids=["masked", "hashed"])
def test_an_exception_on_a_personal_column_that_came_after_the_run_is_not_accepted(open_desk, key, refusals):
    desk = open_desk(key=(key,), exceptions="exceptions.csv")
    (desk.folder / "exceptions.csv").write_text(HEADER)
    desk.sql("update orders set status = 'ssn-' || id"), desk.bad("id <= 2"), mark(desk, "status"), desk.run()
    (desk.folder / "exceptions.csv").write_text(
        f"{HEADER}temporary,singular,check,status,ssn-1,,,Asked,ann,2099-01-01\n"
    )
    assert codes(desk.accept()) == refusals
    desk.accept(rerun=bool(refusals))
    assert known_rows(desk).height == 1


def test_a_hold_of_format_2_goes_on_until_it_would_have_ended(open_desk):
    desk = open_desk()
    desk.bad("id <= 200"), desk.accept(rerun=True)
    holds = desk.folder / "state/prod/alert_memory/holds"
    [file.unlink() for file in holds.iterdir()]
    with encode(pl.LazyFrame({"keys": [150]}), pl.Schema({"keys": pl.Int64}), 2, since=now().isoformat()) as data:
        (holds / f"{short_hash(desk.test.key, 24)}.parquet").write_bytes(data.read())
    desk.sql("delete from orders where id <= 150")
    for day in (0, 1):
        desk.later = timedelta(days=day)
        assert (desk.run().rows.fixed, list(desk.notices)) == (0, ["shrink_held"])
    desk.sql("delete from orders where id = 151")
    assert desk.run().rows.fixed == 1
    desk.later = timedelta(days=8)
    assert desk.run().rows.fixed == 150


def test_a_record_that_gets_worse_again_after_replace_is_told_again(open_desk):
    desk = open_desk(NEGATIVE)
    desk.sql("update orders set amount = -1 where id = 1"), desk.accept(rerun=True)
    desk.sql("update orders set amount = -100 where id = 1"), desk.run(), desk.accept(replace=True)
    desk.sql("update orders set amount = -9000 where id = 1")
    assert (desk.run().verdict, desk.heard()) == ("fail", ["failure"])


def test_a_run_that_passes_does_not_move_the_end_of_pinned_rows_without_a_guarantee(open_desk):
    desk = open_desk(meta={"watch_columns": ()})
    desk.bad("id = 1"), desk.accept(rerun=True), edit(desk, meta=Meta(pins={"prod": 1}, watch_columns=()))
    desk.text = "select id from {orders} where amount is null qualify sum(id) over (order by id) < 4"
    for day, bad, verdict in [(0, "id = 1", "forgiven"), (20, "false", "pass"), (31, "id = 1", "fail")]:
        desk.later = timedelta(days=day)
        desk.bad(bad)
        assert desk.run().verdict == verdict


@pytest.mark.parametrize(
    "sql",
    [
        "select * from {orders} where amount is null order by id limit 2",
        "select count(*) as n from {orders} where amount is null having count(*) > 0",
    ],
    ids=["limit", "count"],
)
def test_a_new_record_behind_excepted_and_known_ones_is_reported(open_desk, sql):
    desk = open_desk(sql, exceptions="exceptions.csv")
    (desk.folder / "exceptions.csv").write_text(f"{HEADER}temporary,singular,check,id,1,,,Asked,ann,2099-01-01\n")
    desk.bad("id <= 3"), desk.accept(rerun=True)
    assert (desk.run().verdict, known_rows(desk).height) == ("forgiven", 2)
    desk.bad("id in (1, 2, 9)")
    assert (desk.run().verdict, desk.heard(), known_rows(desk).height) == ("fail", ["failure"], 1)


def test_a_value_follows_its_renamed_column(open_desk):
    desk = open_desk(BAD_STATUS)
    edit(desk, generic="a_generic", column="status"), lose(desk, "id <= 2"), desk.accept(rerun=True)
    desk.sql("alter table orders rename status to state")
    desk.text = BAD_STATUS.replace("status", "state")
    edit(desk, name="renamed", unique_id="test.shop.renamed", column="state")
    move(desk.location, "check", "renamed", False, ANN)
    assert desk.run().verdict == "forgiven"


@pytest.mark.parametrize(
    ("cells", "scope", "is_late"),
    [("regoin,eu,,", None, False), (",,2026-01-01,2026-01-02", ExceptionScope((), True, "day"), True)],
    ids=["a mistyped column", "days that came after the run"],
)
def test_rows_that_an_exception_may_cover_are_not_accepted_for_good(open_desk, cells, scope, is_late):
    desk = open_desk("select id from {orders} where amount is null", exceptions="exceptions.csv")
    file, row = desk.folder / "exceptions.csv", f"temporary,singular,check,{cells},Asked,ann,2099-01-01\n"
    file.write_text(HEADER + ("" if is_late else row))
    desk.bad("id = 1"), desk.run(), desk.meta(scope=scope), file.write_text(HEADER + row)
    assert [finding.code for finding in desk.accept().findings if finding.is_problem] == ["no_rows_to_accept"]
    assert not list(desk.folder.glob("state/prod/test_known_failure/**/*.parquet"))
