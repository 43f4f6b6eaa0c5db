from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import duckdb
import polars as pl
import pytest

from runner.errors import WarehouseError
from runner.evidence.look_up import TableCounter, resolve_window
from runner.model.connection import Query
from runner.model.project import Table
from runner.sql.filters import filters_of
from runner.warehouse.dialects import dialect_for
from runner.warehouse.reader import failing_rows
from tests.support.warehouses import Postgres


class Database:
    """A Reader on a connection of its own, which remembers what it was asked."""

    def __init__(self, adapter, cursor):
        self.adapter, self.cursor, self.asked = adapter, cursor, []

    def run(self, sql):
        self.cursor.execute(sql)

    def query(self, sql, *tables):
        """`{orders}` in the SQL stands for the relation."""
        relations = {table.name: f'"main"."{table.name}"' for table in tables}
        read = {relations[table.name]: table for table in tables if f"{{{table.name}}}" in sql}
        for name, relation in relations.items():
            sql = sql.replace(f"{{{name}}}", relation)
        return Query(sql, self.adapter, read)

    def read(self, sql, most_rows=None):
        self.asked.append(sql)
        try:
            self.run(f"drop table if exists answer; create temp table answer as {sql}")
        except Exception as error:
            raise WarehouseError(str(error)) from error
        self.run(
            "select column_name, data_type from information_schema.columns "
            "where table_name = 'answer' order by ordinal_position"
        )
        names, types = zip(*self.cursor.fetchall(), strict=True)
        quoted = [name.replace('"', '""') for name in names]
        self.run("select " + ", ".join(f'"{name}"::text' for name in quoted) + " from answer")
        rows = self.cursor.fetchall()
        texts = [pl.Series([row[at] for row in rows], dtype=pl.String) for at in range(len(names))]
        kinds = map(dialect_for(self.adapter).kind_of, types)
        return failing_rows([texts], dict(zip(map(str.lower, names), kinds, strict=True)))


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def connection(request):
    if request.param == "duckdb":
        with duckdb.connect() as opened:
            yield request.param, opened
        return
    warehouse = Postgres(request.getfixturevalue("postgres_server"))
    with closing(warehouse.server.connect(warehouse.database)) as opened:
        cursor = opened.cursor()
        cursor.execute("set search_path = main")
        yield request.param, cursor
    warehouse.drop()


@pytest.fixture
def database(connection):
    opened = Database(*connection)
    opened.run("set timezone = 'UTC'")
    yield opened
    opened.run("select table_name from information_schema.tables where table_schema = 'main'")
    for (name,) in opened.cursor.fetchall():
        opened.run(f'drop table "{name}" cascade')


ORDERS = Table("orders", unique_id="orders", primary_key=("id",))
LOOKUP, ABSENT = Table("lookup", unique_id="lookup"), Table("absent", unique_id="absent")
BAD = "select id from {orders} o where amount < 0"
LEFT = "select o.id from {orders} o left join {lookup} l on l.id = o.id"


@pytest.fixture
def shop(database):
    database.run("create table orders (id int, amount int); insert into orders values (1, -1), (2, 5)")
    database.run("create table lookup (id int, flag int)")
    return database


def named(cases):
    return pytest.mark.parametrize("sql", cases.values(), ids=cases)


@named(
    {
        "filtered": "select id from {lookup} where flag < 0",
        "inner join": "select o.id from {orders} o join {lookup} l on l.id = o.id",
        "in": BAD + " and id in (select id from {lookup})",
        "exists": BAD + " and exists (select 1 from {lookup} l where l.id = o.id)",
        "limit from a subquery": "select id from {orders} where amount > (select max(flag) from {lookup})",
        "left join that is compared": LEFT + " where o.amount <> l.flag",
        "left join that is compared later": "with j as (select o.id, l.flag from {orders} o left join {lookup} l "
        "on l.id = o.id) select id from j where flag > 0",
        "left join that leads to another": LEFT + " left join {orders} p on p.id = l.flag where p.amount < 0",
        "left join that must match": LEFT + " where l.id is not null",
        "filtered union branch": BAD + " union all select id from {lookup} where flag < 0",
        "left of except": "select id from {lookup} except select id from {orders}",
        "excluded from the excluded": BAD + " and id not in (select id from {orders} except select id from {lookup})",
        "excluded total": BAD + " and id not in (select max(id) from {lookup})",
        "grouped": "select id from {lookup} group by id having count(*) > 1",
        "total": "select sum(flag) as wrong from {lookup}",
        "through a cte": "with a as (select * from {lookup}) select id from a where flag < 0",
        "full join": "select o.id from {orders} o full join {lookup} l on l.id = o.id where o.id is null",
        "unreadable": "select id from {lookup} where (",
    }
)
def test_a_table_that_the_rule_needs_is_counted(shop, sql):
    assert TableCounter().counts(shop.query(sql, ORDERS, LOOKUP), shop)["lookup"] == 0


@named(
    {
        "audit model": "select id from {lookup}",
        "audit model through a cte": "with a as (select * from {lookup}) select distinct id from a",
        "audit model with details": "select l.id, o.amount from {lookup} l left join {orders} o on o.id = l.id",
        "audit model under a where config": "select * from (select * from {lookup} where flag = 1) dbt_subquery",
        "audit model in a union": BAD + " union all select id from {lookup}",
        "left join": LEFT + " where o.amount < 0",
        "anti join": LEFT + " where l.id is null and o.amount < 0",
        "anti join or a mismatch": LEFT + " where l.id is null or l.flag <> o.amount",
        "right join": "select o.id from {lookup} l right join {orders} o on l.id = o.id where o.amount < 0",
        "not in": BAD + " and id not in (select id from {lookup})",
        "not exists": BAD + " and not exists (select 1 from {lookup} l where l.id = o.id)",
        "right of except": "select id from {orders} except select id from {lookup}",
        "relationships": "with child as (select id as f from {orders}), parent as (select id as t from {lookup}) "
        "select f from child left join parent on child.f = parent.t where parent.t is null",
        "cte that nothing reads": "with a as (select * from {lookup} where flag < 0) " + BAD,
        "only in a comment": "-- depends_on: {lookup}\n" + BAD,
    }
)
def test_a_table_whose_lost_rows_explain_nothing_is_not(shop, sql):
    assert "lookup" not in TableCounter().counts(shop.query(sql, ORDERS, LOOKUP), shop)


def test_a_table_that_refuses_is_left_out_and_hides_no_other(shop):
    assert TableCounter().counts(shop.query("select 1 from {absent}, {orders}", ABSENT, ORDERS), shop) == {"orders": 2}


def test_an_exceptions_seed_is_not_counted(shop):
    shop.run("create table orderstest_exceptions (id int)")
    seed = Table("orderstest_exceptions", unique_id="seed")
    query = shop.query("select 1 from {orderstest_exceptions}, {orders}", seed, ORDERS)
    assert TableCounter().counts(query, shop) == {"orders": 2}


def test_each_table_is_counted_once_however_many_threads_ask(shop):
    counter, query = TableCounter(), shop.query(BAD, ORDERS)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: counter.counts(query, shop), range(8))) == [{"orders": 2}] * 8
    assert len(shop.asked) == 1


def window(database, sql):
    database.run("create table orders as select 1 as id, -1 as amount, date '2026-01-09' as day")
    query = database.query(sql, ORDERS)
    return resolve_window(query, database, filters_of(query), lambda *_: None)


@pytest.mark.parametrize(
    ("sql", "start", "end"),
    [
        (BAD + " and day = (select max(day) from {orders})", "2026-01-09T00:00:00", "2026-01-09T23:59:59"),
        (BAD + " and day >= date '2026-02-09' - interval '1 month'", "2026-01-09T00:00:00", None),
        (BAD + " and day < date_trunc('month', timestamptz '2026-02-09 01:00:00+00')", None, "2026-01-31T23:59:59"),
        (
            "with l as (select max(day) as last from {orders}) select id from {orders}, l "
            "where amount < 0 and day > l.last - 2 and day <= '2026-01-20'",
            "2026-01-08T00:00:00",
            "2026-01-20T23:59:59",
        ),
        (
            "with o as (select * from {orders}) select id from o where amount < 0 and day >= (select max(day) from o)",
            "2026-01-09T00:00:00",
            None,
        ),
    ],
)
def test_the_warehouse_gives_the_ends_that_the_text_does_not(database, sql, start, end):
    found = window(database, sql)
    assert (found.start, found.end, found.is_resolved, len(database.asked)) == (start, end, True, 1)


def test_a_window_on_the_clock_starts_by_the_warehouses_day(database):
    database.run("select current_date")
    before = database.cursor.fetchone()[0]
    found = window(database, BAD + " and current_date - day <= 7")
    assert found.start in {f"{before - timedelta(days=days)}T00:00:00" for days in (7, 6)}  # 6 if midnight came between


@pytest.mark.parametrize(
    "bound", ["day >= (select max(day) from absent)", "day >= (select max(day) from {orders} where id = 0)"]
)
def test_a_window_stays_unresolved_without_an_answer(database, bound):
    assert not window(database, f"{BAD} and {bound}").is_resolved


def test_written_ends_need_no_query(database):
    assert (window(database, BAD + " and day >= '2026-01-09'").is_resolved, database.asked) == (True, [])
