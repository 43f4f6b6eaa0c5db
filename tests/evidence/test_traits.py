from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from runner.config.settings import Settings
from runner.evidence.traits import TraitFinder
from runner.model.meta import Meta
from runner.model.project import DataTest, Kind, Table
from runner.model.rows import Meaning, Shape
from runner.model.trace import Trace, Trait
from runner.triage.origins import trace_lines
from tests.evidence.test_absence import connection, database  # noqa: F401

SETTINGS = Settings("prod")
ORDERS = Table("orders", primary_key=("id",), pii_columns=frozenset({"email"}))
NO_AMOUNT = "select * from {orders} where amount is null"
BY_SHOP = Meaning(Shape.VALUES, ("shop",), weighted=True)
BAD_LOAD = {("day", "2018-04-11"), ("status", "placed")}


def fill(database, good=5_000, bad=300):  # noqa: F811
    """One day in 50 and one status in 10 are those of the bad load, whose rows have no amount."""
    database.run(
        f"""create table orders as
        select n as id, date '2018-04-11' - (n % 50)::int as day, 'EUR' as currency, 'c' || n as email, 5 as amount,
            case when n % 10 = 3 then 'placed' else 'sent' end as status, 'shop ' || n % 7 as shop,
            timestamp '2018-01-01' + n * interval '1 second' as loaded
        from generate_series(1, {good}) s(n)
        union all
        select -n, date '2018-04-11', 'EUR', 'secret', null, 'placed', 'shop ' || n % 7,
            timestamp '2018-01-01' + floor(n * {good} / {bad})::int * interval '1 second'
        from generate_series(1, {bad}) s(n)"""
    )
    return database


@pytest.fixture
def shop(database):  # noqa: F811
    return fill(database)


@pytest.fixture
def finder():
    return TraitFinder(SETTINGS)


def case(shop, sql, table=ORDERS, meaning=None, **test):
    """The arguments of `traits_of`."""
    query = shop.query(sql, table)
    rows = replace(shop.read(query.sql), meaning=meaning or Meaning())
    shop.asked.pop()
    test = {"tables": (table,), "pii_columns": table.pii_columns, **test}
    return DataTest("test.shop.t", "shop", "t", Kind.SINGULAR, **test), query, shop, rows


def shared(traits):
    return {(trait.column, trait.value) for trait in traits}


@pytest.mark.parametrize("counted", [5_300, 400_000], ids=["as counted", "shrunk since"])
def test_a_large_table_is_thinned_before_it_is_shuffled_and_gives_the_same_clues(shop, finder, monkeypatch, counted):
    monkeypatch.setattr("runner.evidence.traits._SAMPLE_ROWS", 500 if counted == 5_300 else 10_000)
    found = finder.traits_of(*case(shop, NO_AMOUNT), {ORDERS.unique_id: counted})
    assert shared(found) == BAD_LOAD
    assert "random() <" in shop.asked[0]


def test_a_bad_load_is_told_by_what_is_rare_elsewhere(shop, finder):
    assert trace_lines(Trace(traits=finder.traits_of(*case(shop, NO_AMOUNT)))) == [
        "What the new rows share: all 300 have day 2018-04-11, against 2% of the rest.",
        "Also, all 300 have status placed, against 10% of the rest.",
    ]


@pytest.mark.parametrize(
    ("sql", "table"),
    [
        ("select id from {orders} where amount is null", ORDERS),
        ("select id as order_id, 'x' as status from {orders} where amount is null", ORDERS),
        ("select id from {orders} where amount is null", replace(ORDERS, primary_key=())),
        (NO_AMOUNT, replace(ORDERS, primary_key=())),
        ("select id, shop from {orders} where amount is null", replace(ORDERS, primary_key=("id", "shop"))),
    ],
    ids=["key only", "renamed and computed", "undeclared key", "no key", "key of two columns"],
)
def test_records_are_found_by_whatever_names_them(shop, finder, sql, table):
    assert shared(finder.traits_of(*case(shop, sql, table))) == BAD_LOAD


def test_a_key_that_the_runner_carried_finds_the_records(shop, finder):
    meaning = Meaning(Shape.RECORDS, ("id_1",), True, (("id", "id_1"),), "orders", added=("id_1",))
    test, _, _, rows = case(shop, "select true as expression, id as id_1 from {orders} where id < 0", meaning=meaning)
    query = shop.query("select amount is null as expression from {orders}", ORDERS)
    assert shared(finder.traits_of(test, query, shop, rows)) == BAD_LOAD


def test_one_bad_value_stands_for_all_its_records(shop, finder):
    shop.run("update orders set shop = 'it''s' where id < 0")
    sql = "select shop, count(*) as n_records from {orders} where shop not like 'shop%' group by shop"
    found = finder.traits_of(*case(shop, sql, meaning=BY_SHOP, column="shop", generic="accepted_values"))
    assert shared(found) == {("day", "2018-04-11"), ("amount", None), ("shop", "it's")}


def test_a_value_that_good_records_have_too_does_not_stand_for_them(shop, finder):
    sql = "select shop, count(*) as n_records from {orders} where id < 0 and id % 7 = 0 group by shop"
    assert finder.traits_of(*case(shop, sql, meaning=BY_SHOP, column="shop", generic="custom")) == ()


def test_a_range_of_time_leaves_out_strays(shop, finder):
    sql = "select id from {orders} where id between 1001 and 1095 or id in (1, 2, 4997, 4998, 4999)"
    (trait,) = finder.traits_of(*case(shop, sql))
    assert (trait.column, trait.rest_share < 0.01, trait.matching >= 90) == ("loaded", True, True)
    assert "2018-01-01T00:16:41" <= trait.value < trait.until <= "2018-01-01T00:18:15"


def test_the_day_is_among_the_three_however_many_values_are_rarer(shop, finder):
    shop.run("update orders set status = 'lost', currency = 'XXX', shop = 'gone' where id < 0")
    assert [trait.column for trait in finder.traits_of(*case(shop, NO_AMOUNT))] == ["day", "currency", "status"]


def test_a_missing_value_can_be_shared(shop, finder):
    assert ("amount", None) in shared(finder.traits_of(*case(shop, "select id from {orders} where id < 0")))


def test_what_the_test_itself_requires_is_not_news(shop, finder):
    assert shared(finder.traits_of(*case(shop, NO_AMOUNT + " and status = 'placed'"))) == {("day", "2018-04-11")}


def test_the_rest_are_those_within_the_tests_where(shop, finder):
    sql = "select * from (select * from {orders} where status = 'placed' or false) dbt_subquery where amount is null"
    assert finder.traits_of(*case(shop, sql)) == (Trait("day", "2018-04-11", 300, 300, 0.0),)


def test_a_sample_from_another_where_is_not_used(shop, finder):
    finder.traits_of(*case(shop, NO_AMOUNT))
    sql = "select * from (select * from {orders} where status = 'placed') dbt_subquery where amount is null"
    assert (finder.traits_of(*case(shop, sql)), len(shop.asked)) == ((), 1)


def test_tests_that_fail_on_different_rows_share_one_query(shop, finder):
    cases = [case(shop, NO_AMOUNT), case(shop, "select id from {orders} where id % 7 = 2 and id > 0")] * 4
    with ThreadPoolExecutor(8) as pool:
        found = [shared(traits) for traits in pool.map(lambda each: finder.traits_of(*each), cases)]
    assert (found, len(shop.asked)) == ([BAD_LOAD, {("shop", "shop 2")}] * 4, 1)


def test_in_a_large_table_the_first_test_is_counted_and_a_later_one_sampled(database, finder):  # noqa: F811
    shop = fill(database, good=40_000)
    first = finder.traits_of(*case(shop, "select id from {orders} where amount is null"))
    (later,) = finder.traits_of(*case(shop, "select id from {orders} where id % 7 = 2 or id < 0"))
    assert {(trait.matching, trait.sampled) for trait in first} == {(300, False)}
    assert (later.value, later.sampled, later.matching / later.examined > 0.9) == ("shop 2", True, True)


@pytest.mark.parametrize(
    "sql",
    [
        "select * from {orders} where id % 13 = 0 and id > 0",
        "select * from {orders}",
        "select shop from {orders} where id < 0",
    ],
    ids=["rows like any other", "every row", "rows that name no record"],
)
def test_nothing_is_made_up(shop, finder, sql):
    assert finder.traits_of(*case(shop, sql)) == ()


def test_a_handful_of_rows_costs_no_query(shop, finder):
    assert (finder.traits_of(*case(shop, NO_AMOUNT + " and id > -10")), shop.asked) == ((), [])


def test_a_column_that_only_the_test_marks_is_not_used(shop, finder):
    found = finder.traits_of(*case(shop, NO_AMOUNT, pii_columns=frozenset({"email", "status"})))
    assert shared(found) == {("day", "2018-04-11")}


def test_a_personal_key_goes_into_no_statement(shop, finder):
    finder.traits_of(
        *case(shop, "select email, id from {orders} where id < 0", replace(ORDERS, primary_key=("email",)))
    )
    assert "secret" not in shop.asked[0]


def test_a_table_that_refuses_is_asked_once(shop, finder):
    arguments = case(shop, NO_AMOUNT)
    shop.run("drop table orders")
    assert (finder.traits_of(*arguments), finder.traits_of(*arguments), len(shop.asked)) == ((), (), 1)


@pytest.mark.parametrize(
    ("adapter", "setting", "meta", "asks"),
    [
        pytest.param("postgres", False, None, False, id="turned off"),
        pytest.param("postgres", None, False, False, id="turned off for the test"),
        pytest.param("bigquery", None, None, False, id="bigquery"),
        pytest.param("athena", None, None, False, id="athena"),
        pytest.param("athena", True, None, True, id="asked for"),
        pytest.param("athena", None, True, True, id="asked for by the test"),
    ],
)
def test_extra_sql_says_whether_to_look(shop, adapter, setting, meta, asks):
    test, query, _, rows = case(shop, NO_AMOUNT, meta=Meta(extra_sql=meta))
    query = replace(query, sql=query.sql.replace('"', ""), adapter=adapter, tables={"main.orders": ORDERS})
    TraitFinder(replace(SETTINGS, extra_sql=setting)).traits_of(test, query, shop, rows)
    assert bool(shop.asked) is asks


def test_a_table_whose_rows_are_very_wide_is_not_sampled(shop, finder):
    shop.run("alter table orders add doc text")
    shop.run("update orders set doc = repeat('x', 20000) where amount is null")
    assert (finder.traits_of(*case(shop, NO_AMOUNT)), shop.asked) == ((), [])
