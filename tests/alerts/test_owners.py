"""`notify_by` through whole runs: each topic hears of its own rows, and no row goes unheard."""

import os
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from runner.errors import Fault
from runner.model.project import Project, Table
from tests.support.desk import ARN, Desk, _Engine

TEAMS = {"N": "north", "S": "south"}
NEGATIVE = "select id, amount from {orders} where amount < 0"


def topic(name):
    return {"arn": ARN + name, "format": "json"}


@pytest.fixture
def open_desk(tmp_path, monkeypatch):
    """Stores 1 and 4 are in the north, 2 is in the south, and 3 is in a region without a team."""

    def opened(sql=NEGATIVE, key=("id",), meta=None, grouping=None, **config):
        region = {
            "column": "region",
            "lookup": {"model": "stores", "match": {"store_id": "id"}},
            "notify": {value: topic(name) for value, name in TEAMS.items()},
        }
        meta = {"notify_by": "region", **(meta or {})}
        desk = Desk(tmp_path, monkeypatch, sql, key, meta, groupings={"region": grouping or region}, **config)
        desk.inbox |= {"north": [], "south": []}
        desk.lookups = {"main.stores": Table("stores", unique_id="model.shop.stores")}
        tables = lambda: {table.unique_id: table for table in desk.lookups.values()}  # noqa: E731
        monkeypatch.setattr(_Engine, "parse", lambda *_: Project("shop", tmp_path, (desk.test,), tables=tables()))
        desk.sql(
            "create or replace table stores as from (values (1, 'N'), (2, 'S'), (3, 'W'), (4, 'N')) t(id, region);"
            "create or replace table orders (id int, store_id int, amount int, note text);"
            "insert into orders select i, 1, 5, 'sound ' || i from range(100, 110) t(i)"
        )
        return desk

    return opened


def add(desk, *orders):
    for number, store in orders:
        desk.warehouse.connection.execute("insert into orders values (?, ?, ?, 'bad')", [number, store, -number])


def entry(desk, name):
    ((only,),) = [message["tests"] for message in desk.inbox[name]]
    return only


def ids(desk):
    """The rows in each topic's message."""
    teams = [name for name in ("north", "south", "finance") if desk.inbox[name]]
    return {name: sorted(int(row["id"]) for row in entry(desk, name)["samples"]) for name in teams}


def test_each_topic_has_its_own_rows_counts_reminders_and_recovery(open_desk):
    desk = open_desk()
    add(desk, (1, 1), (2, 4), (3, 2), (4, 3), (5, None), (6, 99))
    result = desk.run()
    assert (result.verdict, result.rows.new, sorted(result.topics)) == ("fail", 6, ["finance", "north", "south"])
    assert (ids(desk), desk.notices) == ({"north": [1, 2], "south": [3], "finance": [4, 5, 6]}, {})
    assert [entry(desk, name)["rows"]["new"] for name in ("north", "south", "finance")] == [2, 1, 3]
    assert "2 new bad rows" in desk.inbox["north"][0]["subject"]
    assert entry(desk, "north")["scope"] == "region N"

    desk.later = timedelta(hours=12)
    add(desk, (7, 2))
    desk.run()
    assert ids(desk) == {"south": [3, 7]}

    desk.later = timedelta(hours=24)
    desk.sql("update orders set amount = 1 where id in (1, 4, 5, 6)")
    desk.run()
    assert [desk.heard(name) for name in ("north", "south", "finance")] == [["reminder"], [], ["recovery"]]
    assert [entry(desk, "north")["rows"][name] for name in ("total", "new", "fixed")] == [1, 1, 1]
    assert entry(desk, "finance")["details"] == ["The rows were fixed."]

    desk.sql("update orders set amount = 1")
    desk.run()
    assert [desk.heard(name) for name in ("north", "south", "finance")] == [["recovery"], ["recovery"], []]


def test_a_row_that_changes_owner_is_told_to_the_new_one_and_has_moved_for_the_old(open_desk):
    desk = open_desk()
    add(desk, (1, 1), (2, 4))
    desk.run()
    desk.sql("update stores set region = 'S' where id = 4")
    desk.run()
    assert (desk.heard("north"), desk.heard("south"), ids(desk)) == (
        ["reminder"],
        ["failure"],
        {"north": [1], "south": [2]},
    )
    assert "1 moved to south, and not fixed" in desk.told("north")

    desk.sql("update orders set store_id = 2 where id = 1")
    with desk.failing("publish"):
        desk.run()
    desk.run()
    assert "moved to another team" in desk.inbox["north"][0]["subject"]
    assert entry(desk, "north")["details"] == ["Of the rows reported: 1 moved to south, and not fixed."]
    desk.run()
    assert ids(desk) == {}


@pytest.mark.parametrize("fault", ["alter table stores rename to gone", "delete from stores"])
def test_a_failed_look_up_sends_every_row_to_the_usual_topic_and_clears_nothing(open_desk, fault):
    desk = open_desk()
    add(desk, (1, 1), (2, 2))
    desk.run()
    desk.sql(f"create table kept as from stores; {fault}; update orders set amount = 1 where id = 2")
    add(desk, (3, 1))
    result = desk.run()
    assert (result.verdict, result.rows.new, desk.exit_code) == ("fail", 2, 4)
    assert ids(desk) == {"finance": [1, 3]}
    assert "grouping_failed" in desk.told("engineers")

    desk.sql("create or replace table stores as from kept")
    desk.run()
    assert [desk.heard(name) for name in ("north", "south", "finance")] == [["failure"], ["recovery"], ["recovery"]]
    assert "1 new bad row" in desk.inbox["north"][0]["subject"]
    assert "2 moved to north" in desk.told("finance")


def test_a_run_without_the_rows_tells_the_usual_topic_and_leaves_the_owners_alone(open_desk):
    desk = open_desk()
    add(desk, (1, 1))
    desk.run()
    desk.in_place_of_rows = lambda rows: None
    desk.run()
    assert (desk.heard("north"), desk.heard("finance")) == ([], ["failure"])
    desk.in_place_of_rows = None
    desk.run()
    assert desk.heard("north") == []
    assert "still fails, on rows that are sent to other teams" in desk.told("finance")


def test_an_owner_gets_no_recovery_from_other_data_after_the_usual_topic_was_told_a_count(open_desk):
    desk = open_desk(NEGATIVE + " and note = '{note}'")
    add(desk, (1, 1))
    desk.run(vars={"note": "bad"})
    desk.later, desk.in_place_of_rows = timedelta(hours=1), lambda rows: None
    desk.run(vars={"note": "bad"})
    desk.in_place_of_rows = None
    desk.run(vars={"note": "other"})
    assert (desk.heard("north"), desk.heard("finance")) == ([], [])


def test_an_owner_is_told_the_relapse_of_a_row_that_was_fixed_while_the_look_up_failed(open_desk):
    desk = open_desk()
    add(desk, (1, 1), (2, 2))
    desk.run()
    desk.sql("alter table stores rename to gone; update orders set amount = 1 where id = 2")
    desk.run()
    desk.sql("alter table gone rename to stores; update orders set amount = -2 where id = 2")
    desk.run()
    assert (desk.heard("north"), desk.heard("south")) == ([], ["failure"])


@pytest.mark.parametrize(
    ("sql", "key", "north", "usual"),
    [
        ("select 1 as bad from {orders} where amount < 0", ("id",), 2, 0),
        ("select * from {orders} where amount < 0", (), 2, 0),
        ("select amount from {orders} where amount < 0", (), 2, 0),
        ("select note from {orders} where amount < 0", (), 0, 3),  # a note that several regions have
        ("select store_id, sum(amount) as total from {orders} group by 1 having min(amount) < 0", ("id",), 2, 0),
        ("select note, count(*) as n_records from {orders} group by 1 having count(*) > 1", ("id",), 0, 1),
        ("select note, count(*) as n_records from {orders} where amount < 0 group by 1", ("id",), 1, 0),
        ("select count(*) as bad from {orders} where amount < 0 having count(*) > 0", ("id",), 1, 0),
        ("select avg(amount) as mean from {orders} having avg(amount) < 5", ("id",), 0, 1),
    ],
)
def test_a_grouping_changes_no_key_count_or_verdict_whatever_the_test_selects(open_desk, sql, key, north, usual):
    desk = open_desk(sql, key)
    add(desk, (1, 1), (2, 4), (3, 2))
    grouped = desk.run()
    told = {name: entry(desk, name)["rows"]["new"] for name in ("north", "finance") if desk.inbox[name]}
    assert (bool(told.get("north")), told.get("finance", 0)) == (bool(north), usual)
    desk.accept(until="9d")
    desk.config.write_text(desk.config.read_text().partition("groupings:")[0])
    desk.test = replace(desk.test, meta=replace(desk.test.meta, notify_by=None))
    after = desk.run()
    assert (after.verdict, after.rows.known, after.rows.fixed) == ("forgiven", grouped.rows.new, 0)


def test_a_row_of_a_table_that_is_joined_to_itself_belongs_to_its_own_record(open_desk):
    desk = open_desk("select a.id, b.id as next from {orders} a join {orders} b on b.id = a.id + 1 where a.amount < 0")
    add(desk, (1, 1), (2, 2))
    desk.run()
    assert ids(desk) == {"north": [1]}


def test_a_topic_accepts_only_its_own_rows_and_alone_hears_that_their_end_is_near(open_desk):
    desk = open_desk(remind_after="never")
    add(desk, (1, 1), (2, 2))
    desk.run()
    with pytest.raises(Fault) as refused:
        desk.accept(topics=("nroth",))
    assert "Did you mean 'north'?" in refused.value.findings[0].message
    desk.accept(topics=("north",), until="4d")
    assert (desk.run().rows.new, entry(desk, "north")["section"], desk.heard("south")) == (1, "forgiven", [])
    desk.later = timedelta(days=1)
    desk.run()
    assert (entry(desk, "north")["section"], desk.heard("south"), desk.heard("finance")) == ("ending", [], [])


def test_a_store_that_is_listed_in_two_regions_has_no_owner(open_desk):
    desk = open_desk()
    desk.sql("insert into stores values (1, 'S'), (2, 'S')")
    add(desk, (1, 1), (2, 2))
    assert desk.run().rows.new == 2
    assert ids(desk) == {"south": [2], "finance": [1]}


def test_a_test_without_rows_costs_no_query(open_desk):
    desk = open_desk()
    desk.run()
    assert len(desk.warehouse.asked) == 1


def test_a_large_look_up_table_is_asked_only_for_the_values_in_use(open_desk):
    desk = open_desk()
    desk.sql("insert into stores select i, 'S' from range(10, 20000) t(i)")
    add(desk, (1, 1), (2, 15000))
    desk.run()
    assert ids(desk) == {"north": [1], "south": [2]}
    assert any("IN (1, 15000)" in sql for sql in desk.warehouse.asked)


def test_a_personal_key_finds_its_owner_and_is_in_no_statement(open_desk):
    desk = open_desk("select note from {orders} where amount < 0", ("note",))
    desk.table = replace(desk.table, pii_columns=frozenset({"note"}))
    desk.test = replace(desk.test, tables=(desk.table,), pii_columns=desk.table.pii_columns)
    desk.sql("insert into orders values (1, 2, -1, 'ann@example.com')")
    desk.run()
    assert desk.heard("south") == ["failure"]
    assert "ann@" not in desk.told("south") + "".join(desk.warehouse.asked)


def test_a_personal_column_is_refused(open_desk):
    desk = open_desk()
    desk.lookups = {"main.stores": Table("stores", unique_id="model.shop.stores", pii_columns=frozenset({"region"}))}
    add(desk, (1, 1))
    desk.run()
    assert ids(desk) == {"finance": [1]}
    assert "stores.region is personal" in desk.notices["invalid_grouping"]


def test_a_value_is_read_from_the_config_as_it_is_written(open_desk):
    desk = open_desk(grouping={"column": "note", "notify": {"first": topic("north"), "second": topic("south")}})
    desk.config.write_text(desk.config.read_text().replace("first:", "NO:").replace("second:", "010:"))
    desk.sql("insert into orders values (1, 1, -1, 'NO'), (2, 1, -1, '010'), (3, 1, -1, '8')")
    desk.run()
    assert ids(desk) == {"north": [1], "south": [2], "finance": [3]}


def test_a_fault_in_dividing_the_rows_changes_no_verdict_and_the_usual_topic_hears(open_desk, monkeypatch):
    desk = open_desk()
    monkeypatch.setattr("runner.pipeline.owners.observe_shares", None)
    add(desk, (1, 1))
    assert (desk.run().rows.new, ids(desk), list(desk.notices)) == (1, {"finance": [1]}, ["grouping_failed"])


def test_a_mistyped_grouping_is_a_problem_and_the_rows_are_still_told(open_desk):
    desk = open_desk(meta={"notify_by": "regoin"})
    add(desk, (1, 1))
    desk.run()
    assert ids(desk) == {"finance": [1]}
    assert "Did you mean 'region'?" in desk.notices["invalid_grouping"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("OWNERS_SEEDS", "1"))))
def test_whatever_happens_each_bad_row_has_been_told_to_its_owner_and_none_is_called_fixed(open_desk, seed):
    desk, chance = open_desk(remind_after="never"), random.Random(seed)
    owner_of, bad, knows = (
        {1: "north", 2: "south", 3: "finance"},
        {},
        {"north": set(), "south": set(), "finance": set()},
    )
    for _ in range(14):
        for number in chance.sample(range(1, 6), 2):
            desk.sql(f"delete from orders where id = {number}")
            bad.pop(number, None)
            if store := chance.choice([0, 1, 2, 3]):
                add(desk, (number, store))
                bad[number] = owner_of[store]
        fault = chance.choice([None, None, None, "publish", "lookup"])
        desk.sql("alter table stores rename to gone" if fault == "lookup" else "select 1")
        with desk.failing(*[fault] * (fault == "publish")):
            desk.run()
        desk.sql("alter table gone rename to stores" if fault == "lookup" else "select 1")
        for name, told in ids(desk).items():
            if entry(desk, name)["details"] == ["The rows were fixed."]:
                assert not knows[name] & bad.keys()
            knows[name] = set(told)
        for name in knows if fault != "lookup" else ["finance"]:
            knows[name] &= bad.keys()
        for number, owner in bad.items() if fault != "publish" else ():
            assert number in knows["finance" if fault else owner]
