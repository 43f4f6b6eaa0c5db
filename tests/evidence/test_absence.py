from contextlib import closing

import duckdb
import polars as pl
import pytest

from runner.errors import WarehouseError
from runner.evidence.absence import empty_tables, records_remain
from runner.model.connection import Query
from runner.model.project import DataTest, Kind, Table
from runner.model.rows import ValueKind
from runner.warehouse.dialects import dialect_for
from runner.warehouse.rows import failing_rows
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


ORDERS, LOOKUP, ABSENT = Table("orders", primary_key=("id",)), Table("lookup"), Table("absent")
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
        "unreadable": "select id from {lookup} where (",
    }
)
def test_an_empty_table_that_the_rows_depend_on_is_named(shop, sql):
    assert empty_tables(shop.query(sql, ORDERS, LOOKUP), shop) == ("lookup",)


@named(
    {
        "audit model": "select id from {lookup}",
        "audit model through a cte": "with a as (select * from {lookup}) select distinct id from a",
        "audit model with details": "select l.id, o.amount from {lookup} l left join {orders} o on o.id = l.id",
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
def test_an_empty_table_that_explains_nothing_is_not(shop, sql):
    assert empty_tables(shop.query(sql, ORDERS, LOOKUP), shop) == ()


def test_a_table_that_was_empty_while_the_rows_failed_explains_nothing(shop):
    query = shop.query(BAD + " union all select id from {lookup} where flag < 0", ORDERS, LOOKUP)
    assert empty_tables(query, shop, known_empty=["lookup"]) == ()


def test_one_statement_looks_at_every_table(shop):
    empty_tables(shop.query("select 1 from {orders}, {lookup}", ORDERS, LOOKUP), shop)
    assert len(shop.asked) == 1


def test_a_table_that_refuses_is_not_empty_and_hides_no_other(shop):
    assert empty_tables(shop.query("select 1 from {absent}, {lookup}", ABSENT, LOOKUP), shop) == ("lookup",)


def remain(database, sql, keys, table=ORDERS, kinds=None, **test):
    frame = pl.DataFrame({name: [None if v is None else str(v) for v in values] for name, values in keys.items()})
    test = DataTest("test.shop.t", "shop", "t", Kind.SINGULAR, tables=(table,), **test)
    kinds = kinds or dict.fromkeys(keys, ValueKind.INTEGER)
    return records_remain(test, database.query(sql, table, LOOKUP), database, frame, kinds)


@pytest.fixture
def loaded(database):
    database.run("create table orders as select n as id, 5 as amount, n % 2 as shop from generate_series(1, 500) s(n)")
    return database


UNIQUE = "select id as unique_field, count(*) as n_records from {orders} where id is not null group by id"


@pytest.mark.parametrize(
    ("sql", "column", "options"),
    [
        pytest.param(BAD, "id", {}, id="primary key"),
        pytest.param("select o.id as order_id from {orders} o join {lookup} l on true", "order_id", {}, id="renamed"),
        pytest.param("select amount < 0 as expression from {orders}", "id", {}, id="key that the runner added"),
        pytest.param(UNIQUE, "id", {"table": Table("orders"), "column": "id"}, id="unique with no primary key"),
    ],
)
@pytest.mark.parametrize(
    ("ids", "expected"),
    [(range(1, 401), True), (range(501, 901), False), (range(301, 701), False)],
    ids=["all there", "none there", "half there"],
)
def test_vanished_keys_are_looked_for_in_their_table(loaded, sql, column, options, ids, expected):
    assert remain(loaded, sql, {column: ids}, **options) is expected


def test_a_whole_row_is_looked_for_without_the_column_that_a_fix_changes(loaded):
    keys = {"id": range(1, 201), "amount": [-1] * 200}
    assert remain(loaded, "select * from {orders} where amount < 0", keys, Table("orders")) is True


@pytest.mark.parametrize(
    ("sql", "keys", "options"),
    [
        pytest.param("select amount from {orders} where amount < 0", {"amount": [-1, -2]}, {}, id="only bad values"),
        pytest.param("select id + 1 as id from {orders}", {"id": [1, 2]}, {}, id="computed"),
        pytest.param(
            "select shop, amount from {orders} where amount < 0",
            {"shop": [1, 1, 1], "amount": [-1, -2, -3]},
            {},
            id="shared by many records",
        ),
        pytest.param("select gone from {orders}", {"gone": [1]}, {}, id="refused"),
        pytest.param(BAD, {"id": [1]}, {"pii_columns": frozenset({"id"})}, id="personal"),
        pytest.param(BAD, {"id": ["1) or (true"]}, {}, id="not a number"),
    ],
)
def test_keys_that_name_no_record_tell_nothing(loaded, sql, keys, options):
    assert remain(loaded, sql, keys, **options) is None


@pytest.mark.parametrize(
    ("stored", "kind", "text"),
    [
        ("'a'' or ''%s {{ x }} é'", ValueKind.TEXT, "a' or '%s {{ x }} é"),
        ("date '2026-01-02'", ValueKind.DATE, "2026-01-02"),
        ("timestamp '2026-01-02 03:04:05.5'", ValueKind.TIMESTAMP, "2026-01-02T03:04:05.500000"),
        ("timestamptz '2026-01-02 03:00:00+01'", ValueKind.INSTANT, "2026-01-02T02:00:00Z"),
        ("-1.50", ValueKind.NUMBER, "-1.5"),
        ("true", ValueKind.BOOLEAN, "true"),
        (f"'{'a' * 32}'::uuid", ValueKind.UUID, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
    ],
    ids=["text", "date", "timestamp", "instant", "number", "boolean", "uuid"],
)
def test_each_kind_of_key_finds_its_record(database, stored, kind, text):
    database.run(f'create table orders as select 1 as id, {stored} as "order"')
    table, kinds = Table("orders", primary_key=("id", "order")), {"id": ValueKind.INTEGER, "order": kind}
    assert remain(database, "select * from {orders}", {"id": [1], "order": [text]}, table, kinds) is True


def test_a_value_cannot_widen_the_search(database):
    database.run("create table orders as select 'a' as id")
    assert (
        remain(database, "select id from {orders}", {"id": ["x') or ('1'='1"]}, kinds={"id": ValueKind.TEXT}) is False
    )
