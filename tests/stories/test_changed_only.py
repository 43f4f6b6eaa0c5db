"""`--changed-only`, and the scan that a table's row rules share, beside runs that test each rule alone on all rows."""

import os
import random
from datetime import datetime, timedelta

import pytest

import runner
from runner.errors import StorageError
from runner.pipeline.checkpoints import RunCheckpoints
from runner.state.storage.folder import Folder
from tests.support.shop import AMOUNT, PROJECT

SEED = int(os.environ.get("CHANGES_SEED", "0"))
START = datetime(2026, 1, 1)  # noqa: DTZ001
REGION = "accepted_values_orders_region__north__south"
UNIQUE, PARENT = "unique_orders_code", "relationships_orders_customer_id__id__ref_customers_"
ORDERS = "{{ ref('orders') }}"
META = {"primary_key": "id", "changed_at": "loaded_at"}


class Loads:
    """Changes `orders` as a loader would, `hours` after the start."""

    def __init__(self, shop, meta=None, marker_type="timestamp"):
        self.shop, self.hours = shop, 0
        shop.warehouse.sql(
            "drop table orders; create table customers as select 1 as id; create table orders "
            f"(id integer, amount integer, region text, code integer, customer_id integer, loaded_at {marker_type})"
        )
        shop.write("models/customers.sql", "select 1 as id")
        shop.columns(
            META if meta is None else meta,
            amount=["not_null"],
            region=[{"accepted_values": {"arguments": {"values": ["north", "south"]}}}],
            code=["unique"],
            customer_id=[{"relationships": {"arguments": {"to": "ref('customers')", "field": "id"}}}],
        )
        shop.config(changed_only=True)

    @property
    def now(self):
        return f"'{START + timedelta(hours=self.hours)}'"

    def insert(self, id, **values):
        row = {"amount": 1, "region": "'north'", "code": id, "customer_id": 1, "loaded_at": self.now, **values}
        self.shop.warehouse.sql(f"insert into orders values ({id}, {', '.join(map(str, row.values()))})")

    def update(self, id, change):
        self.shop.warehouse.sql(f"update orders set {change}, loaded_at = {self.now} where id = {id}")

    def later(self):
        """Loads a good row and runs, after which no earlier row is among the changed ones."""
        self.hours += 48
        self.insert(1000 + self.hours)
        return self.shop.run()


def in_part(result):
    return {test["name"] for test in result.json["tests"] if test["ran_in_part"]}


def marker_notices(result):
    return [code for code in result.notices if code.startswith("changed_at")]


def judged(result):
    return {
        test["name"]: [test[k] for k in ("dbt_status", "verdict", "rows", "records")] for test in result.json["tests"]
    }


def judged_as_whole(shop):
    """A run, which must judge as one does that tests each rule alone on all rows."""
    whole, result = shop.run("--dry-run", "--no-batch"), shop.run()
    assert (judged(result), result.exit_code) == (judged(whole), whole.exit_code)
    return result


def test_after_any_inserts_and_updates_it_judges_as_a_whole_run_does(each_shop):
    shop, chance = each_shop, random.Random(SEED)
    loads = Loads(shop, marker_type="timestamptz" if SEED % 2 else "timestamp")
    shop.singular("either", f"select id, amount from {ORDERS} where amount < 0 or region is null")
    shop.singular("both", f"select * from {ORDERS} where region = 'south' and amount > 5", severity="warn")
    shop.singular("computed", f"select id from {ORDERS} o where o.amount * 2 > o.code + 10")
    values = {
        "amount": [1, 1, 9, -1, -7, "null"],
        "region": ["'north'", "'south'", "'south'", "'east'", "'EAST'", "'west'", "null"],
        "code": [*range(8), "null"],
        "customer_id": [1, 1, 2, "null"],
    }
    partly, with_known = 0, 0
    for step in range(int(os.environ.get("CHANGES_STEPS", "6"))):
        loads.hours += chance.choice([0, 2, 30, 30])
        for id in chance.sample(range(12), 6 if step == 0 else 2):  # an id may come twice, although it is the key
            marker = chance.choice([loads.now] * 6 + ["null", "'2099-01-01'"])
            loads.insert(id, **{name: chance.choice(each) for name, each in values.items()}, loaded_at=marker)
        for name in chance.sample(list(values), 2):
            loads.update(chance.randrange(12), f"{name} = {chance.choice(values[name])}")
        result = judged_as_whole(shop)
        assert marker_notices(result) == []
        partly += len(in_part(result))
        with_known += sum(bool(result.rows(name).get("known")) for name in in_part(result))
        if step % 3 == 0:
            shop.run("known", "accept", "--all", "--reason", "Backlog")
    assert partly >= 15
    assert with_known >= 5


def test_old_failures_are_carried_forward_and_judged_afresh(shop):
    loads = Loads(shop)
    loads.insert(1, amount="null"), loads.insert(2, amount="null"), loads.insert(3, region="'east'", customer_id=7)
    assert in_part(loads.later()) == set()
    shop.accept("--all")
    result = loads.later()
    assert "4 of 4 tests ran in part" in result.output
    assert [result.rows(name) for name in (AMOUNT, REGION, PARENT)] == [{"known": 2}, {"known": 1}, {"known": 1}]
    # Nothing reads a known record again, so its deletion waits for a whole run.
    shop.warehouse.sql("delete from orders where id = 3")
    assert shop.run().rows(REGION) == {"known": 1}
    assert shop.run("known", "revoke", AMOUNT, "--key", "id=1", "--reason", "Wrong").exit_code == 0
    result = shop.run()
    assert (result.exit_code, result.rows(), AMOUNT in in_part(result)) == (1, {"known": 1, "new": 1}, True)
    shop.warehouse.sql("delete from orders where id = 1")
    result = shop.run()
    assert (result.exit_code, result.rows(), AMOUNT in in_part(result)) == (0, {"known": 1}, True)
    loads.update(2, "amount = 5")
    assert shop.run().rows() == {"fixed": 1}
    whole = runner.run("prod", changed_only=False)
    assert [(test.verdict, test.ran_in_part) for test in whole.tests] == [("pass", False)] * 4


def test_a_marker_that_misses_a_change_is_not_trusted_until_the_config_changes(shop):
    loads = Loads(shop)
    loads.insert(1), loads.later()
    shop.warehouse.sql("update orders set amount = null where id = 1")
    assert shop.run().exit_code == 0
    shop.config(changed_only=True, full_run_after="0m")
    result = shop.run()
    assert (result.rows(), marker_notices(result)) == ({"new": 1}, ["changed_at_untrusted"])
    shop.config(changed_only=True)
    shop.write("models/other.sql", "select 1 as id")
    assert shop.run("build", "--full-refresh", "--select", "other").exit_code == 0
    result = shop.run()
    assert (in_part(result), marker_notices(result)) == (set(), ["changed_at_untrusted"])
    shop.config(changed_only=True, changed_overlap="2h")
    result = shop.run()
    assert (len(in_part(result)), result.rows(), marker_notices(result)) == (4, {"new": 1}, [])


def test_what_makes_a_test_run_whole(shop):
    loads = Loads(shop)
    shop.singular("clock", f"select * from {ORDERS} where loaded_at > current_date + 7")
    shop.singular("total", f"select sum(amount) as total from {ORDERS} having sum(amount) < 0")
    loads.insert(1), loads.later()
    assert in_part(shop.run()) == {AMOUNT, REGION, UNIQUE, PARENT}
    # A run that leaves no checkpoint finds an orphan, which the next one must not call fixed.
    shop.warehouse.sql("update orders set customer_id = 7 where id = 1")
    assert shop.run("--no-batch", "--select", PARENT).exit_code == 1
    result = shop.run()
    assert (result.rows(PARENT), in_part(result)) == ({"new": 1}, {AMOUNT, REGION, UNIQUE})
    shop.write("models/customers.sql", "select 2 as id")
    assert in_part(shop.run()) == {AMOUNT, REGION, UNIQUE}
    assert in_part(shop.run("--vars", "{tenant: b}")) == set()
    shop.write("models/orders.sql", "select current_date - day as age from raw")
    assert (in_part(shop.run()), in_part(shop.run())) == (set(), set())


@pytest.mark.parametrize("marker", ["loaded", "amount"])
def test_a_marker_that_is_no_time_column_costs_no_failure(shop, marker):
    Loads(shop, {"primary_key": "id", "changed_at": marker}).insert(1, amount="null")
    result = shop.run()
    assert (result.rows(), marker_notices(result), in_part(result)) == ({"new": 1}, ["changed_at_unusable"], set())


def test_a_checkpoint_that_is_damaged_or_not_written_costs_a_whole_run(shop):
    loads = Loads(shop)
    loads.insert(1, amount="null"), loads.later()
    (file,) = (shop.state / "prod/alert_memory/checkpoints").rglob("*.parquet")
    file.write_bytes(file.read_bytes()[:100])
    assert in_part(shop.run()) == set()
    file.unlink(), file.mkdir()
    result = shop.run()
    assert (result.rows(), in_part(result), "checkpoint_not_written" in result.notices) == ({"new": 1}, set(), True)


def test_a_table_without_a_key_runs_in_part_until_a_row_fails(shop):
    loads = Loads(shop, {"changed_at": "loaded_at"}, marker_type="date")
    loads.insert(1), loads.later()
    loads.insert(2, amount="null")
    result = shop.run()
    assert (result.rows(), len(in_part(result))) == ({"new": 1}, 4)
    result = loads.later()
    assert (result.rows(), in_part(result)) == ({"new": 1}, {UNIQUE, PARENT})


def test_personal_values_are_not_stored_to_be_carried(shop):
    loads = Loads(shop)
    shop.write("models/orders.sql", "select id, amount, region, loaded_at from raw")
    personal = {"config": {"tags": ["pii"]}}
    shop.columns(META, amount=["not_null"], region=personal)
    loads.insert(1, amount="null", region="'ann@example.com'"), loads.later()
    shop.accept("--all")
    result = loads.later()
    assert (result.rows(), in_part(result)) == ({"known": 1}, {AMOUNT})
    assert shop.history("alert_memory/checkpoints")["record"].to_list() == [["1"]]


def test_a_build_is_gated_by_old_rows_and_a_full_refresh_tests_all(shop):
    loads = Loads(shop)
    loads.insert(1, amount="null"), loads.later()
    shop.write("models/mart.sql", f"select * from {ORDERS}")
    words = ("build", "--select", "mart test_type:generic")
    result = shop.run(*words)
    assert (result.test()["held_back"], result.rows()) == (["mart"], {"new": 1})
    assert (AMOUNT in in_part(result)) == (not shop.executable)
    assert in_part(shop.run(*words, "--full-refresh")) == set()


def test_a_checkpoint_that_outlives_a_full_refresh_is_a_problem(shop, monkeypatch):
    def refused(folder, key, deleted=Folder.delete):
        if "checkpoints/" in key:
            raise StorageError("As arranged.")
        deleted(folder, key)

    Loads(shop).insert(1)
    shop.run()
    shop.write("models/other.sql", "select 1 as id")
    monkeypatch.setattr(Folder, "delete", refused)
    result = shop.run("build", "--full-refresh", "--select", "other")
    assert (result.exit_code, "--no-changed-only" in result.message("state_write_failed")) == (4, True)


def test_changed_code_runs_whole_until_it_is_built_or_has_had_time_to_be(shop):
    def table(amount):
        select = f"select id, {amount} as amount, loaded_at from main.raw"
        shop.write("models/orders.sql", "{{ config(materialized='table') }}" + select)

    loads = Loads(shop)
    loads.insert(1), loads.later()
    shop.columns(META, amount=["not_null"])
    shop.warehouse.sql("create table raw as select * from orders")
    table("nullif(id, 1)")
    assert in_part(shop.run()) == set()
    shop.warehouse.sql("update orders set amount = null where id = 1")  # as a later `dbt run` would
    result = shop.run()
    assert (result.rows(), marker_notices(result)) == ({"new": 1}, [])
    shop.config(changed_only=True, full_run_after="0m")
    shop.run()
    shop.config(changed_only=True)
    assert in_part(shop.run()) == {AMOUNT}
    if not shop.executable:  # there a build leaves no checkpoint
        table("id"), shop.run(), shop.run("build", "--select", "orders")
        assert in_part(shop.run()) == {AMOUNT}


@pytest.mark.parametrize(
    ("model", "runs_in_part"),
    [("select {{ var('fixed') }} as due", True), ("select {{ var('moving') }} as due", False)],
)
def test_a_view_can_read_the_clock_through_a_var(shop, model, runs_in_part):
    Loads(shop).insert(1)
    shop.write("dbt_project.yml", {**PROJECT, "vars": {"fixed": "1", "moving": "current_timestamp"}})
    shop.write("models/orders.sql", model)
    shop.run()
    assert bool(in_part(shop.run())) == runs_in_part


def test_an_edit_of_spaces_in_a_string_is_an_edit(shop):
    loads = Loads(shop)
    shop.singular("rule", f"select id from {ORDERS} where region not in ('north', 'new  york')")
    loads.insert(1, region="'new  york'"), loads.later()
    shop.singular("rule", f"select id from {ORDERS} where region not in ('north', 'new york')")
    assert shop.run().verdicts["rule"] == "fail"


def test_a_row_that_only_the_tests_own_sql_found_goes_on_failing(shop):
    loads = Loads(shop)
    loads.insert(1, amount="null"), loads.insert(2), loads.later(), shop.accept("--all"), loads.later()
    shop.warehouse.sql("alter table orders add column note text; update orders set amount = null where id = 2")
    assert [shop.run().rows() for _ in range(2)] == [{"known": 1, "new": 1}] * 2


def test_a_duplicate_float_goes_on_failing(pg_shop):
    loads = Loads(pg_shop)
    pg_shop.warehouse.sql("alter table orders alter column code type real")
    loads.insert(1, code=123456789), loads.insert(2, code=123456789), loads.later()
    assert pg_shop.run().verdicts[UNIQUE] == "fail"


@pytest.mark.parametrize(
    ("before", "after"), [({"primary_key": "code"},) * 2, ({}, {"watch_columns": ["amount"]})], ids=["key", "edit"]
)
def test_a_deleted_known_record_makes_no_noise(shop, before, after):
    def rule(meta):
        shop.columns(META, region=[{"accepted_values": {"arguments": {"values": ["north"]}, "config": {"meta": meta}}}])

    loads = Loads(shop)
    rule(before)
    loads.insert(1, region="'east'", code=7), loads.later(), shop.accept("--all"), loads.later()
    shop.warehouse.sql("delete from orders where id = 1")
    loads.insert(2, region="'east'", code=7), rule(after)
    judged_as_whole(shop)


def test_an_overlapping_run_does_not_erase_what_a_whole_run_found(shop, monkeypatch):
    loads, read = Loads(shop), {}
    loads.insert(1), loads.later()
    shop.warehouse.sql("update orders set amount = null where id = 1")
    with monkeypatch.context() as overlap:  # the second run begins with the state that the first began with
        for name in ("_read", "_last_results"):
            real = getattr(RunCheckpoints, name)
            overlap.setattr(RunCheckpoints, name, lambda *given, real=real: read.setdefault(real, real(*given)))
        assert (shop.run("--no-changed-only").exit_code, shop.run().exit_code) == (1, 0)
    result = shop.run()
    assert (result.rows(), marker_notices(result)) == ({"new": 1}, ["changed_at_untrusted"])


def test_the_records_of_a_test_that_is_gone_are_not_kept(shop):
    Loads(shop).insert(1, amount="null")
    shop.run()
    assert shop.history("alert_memory/checkpoints").height == 1
    shop.columns(META, code=["unique"]), shop.config(full_run_after="0m"), shop.run()
    assert shop.history("alert_memory/checkpoints").height == 0
