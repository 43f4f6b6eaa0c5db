import duckdb
import pytest

from runner.model.connection import Query
from runner.model.project import DataTest, Kind, Table
from runner.privacy.personal_data import PersonalData, TablesOnly
from tests.evidence.test_absence import connection, database  # noqa: F401

CUSTOMERS, ORDERS = Table("customers", pii_columns=frozenset({"email"})), Table("orders")
TEST = DataTest("test.shop.t", "shop", "t", Kind.SINGULAR, pii_columns=frozenset({"email"}))
JOINED = "from {orders} o join {customers} c on c.id = o.customer"

# In each, the masked columns are exactly those in which the database returns the secret.
EVERYWHERE = {
    "renamed": "select id, email as a, c.id as b from {customers} c where email like 'sec%'",
    "computed": 'select email || id as a, cast(email as text) as "B", id::text as c from {customers}',
    "unnamed": "select lower(email), count(*) from {customers} group by email",
    "unnamed cast": "select id, email::text from {customers}",
    "counted": "select count(email) as a, count(distinct email) as b, max(email) as c from {customers}",
    "ranked": "select id, row_number() over (partition by email) as a, lag(email, 0) over () as b from {customers}",
    "tested for null": "select id, email is null as missing from {customers}",
    "star": "select * from {customers}",
    "star and more": "select *, lower(email), upper(city) as a, trim(email) as b from {customers}",
    "whole row": "select id, to_json(c) as details from {customers} c",
    "whole row as text": "select id, c::text from {customers} c",
    "whole row by its table's name": "select id, customers as a from {customers}",
    "whole row of another table": "select to_json(o) as a, to_json(c) as b " + JOINED,
    "whole row of a subquery": "select to_json(a) as x, to_json(b) as y "
    "from (select id from {customers}) a, (select email as e from {customers}) b",
    "ctes": "with a as (select trim(email) as x, id from {customers}), b as (select * from a) "
    "select id, x as y, id as z from b",
    "name used again": "with a as (select email as x from {customers}), b as (select id as x from {orders}) "
    "select a.x as p, b.x as q from a, b",
    "scalar subquery": "select (select max(email) from {customers}) as a, 'email' as b -- email as c",
    "correlated subquery": "select id, (select to_json(c) from {orders}) as a from {customers} c",
    "union": "select id, note from {orders} union all select id, email from {customers}",
    "union of three": "select id, note as a, note as b from {orders} union select id, city, email from {customers} "
    "union (select id, city, city from {customers})",
    "union of one table": "select * from {customers} union all select * from {customers}",
    "except": "select id, note from {orders} except select id, email from {customers}",
    "column list": "select a, b from (select id, email from {customers}) t(a, b)",
    "cte column list": "with t(a, b) as (select id, email from {customers}) select * from t",
    "lateral": "select c.id, l.x from {customers} c, lateral (select c.email as x) l",
    "unnest": "select c.id, u.x from {customers} c, unnest(array[c.email]) u(x)",
    "values": "select c.id, v.x from {customers} c, lateral (values (c.email)) v(x)",
    "recursive": "with recursive r(n, a, b, c) as (select 1, email, city, city from {customers} "
    "union all select n + 1, a, a, b from r where n < 4) select * from r",
}
DUCKDB = {
    "struct": "select id, {'e': email} as a, struct_pack(c := city) as b from {customers}",
    "field of a struct": "select id, s.e as a from (select id, {'e': email} as s from {customers})",
    "alias used at once": "select id, email as a, a || '' as b from {customers}",
    "exclude": "select to_json(t) as a from (select * exclude (email) from {customers}) t",
    "replace": "select * replace (email as city) from {customers}",
    "rename": "select * rename (email as contact) from {customers}",
    "columns": "select id, columns('e.*l') as x from {customers}",
    "packed columns": "select id, concat(*columns(*)) as a from {customers}",
    "by number": "select id, #2 as a from {customers}",
    "union by name": "select id, note from {orders} union all by name select email as note, id from {customers}",
    "second of a name": "select * from (select * from {customers} a, {customers} b)",
    "from first": "from {customers}",
}
if not duckdb.__version__.startswith("1."):  # not every 1.x can run these
    DUCKDB["lambda"] = "select id, list_transform([1], lambda x: email) as a from {customers}"
    DUCKDB["method"] = "select id, email.lower() as a, c.to_json() as b from {customers} c"
POSTGRES = {
    "jsonb": "select id, to_jsonb(c) as a, row_to_json(c.*) as b, row(c.*)::text as d from {customers} c",
    "field of a row": "select id, (c).email as a from {customers} c",
    "table function": "select c.id, kv.value from {customers} c, jsonb_each_text(to_jsonb(c)) kv",
    "function's own name": "select c.id, e from {customers} c, unnest(array[email]) e",
    "case": "select *, case when id > 0 then email end from {customers}",
    "spread row": "select (c).* from (select row(email) as r, email as x from {customers}) s, lateral (select s.x) c",
}
# Here a value's column is not certain, so more are masked.
UNTRACED = {
    "union with a star": "select id, note, note as b from {orders} union all select * from {customers}",
    "star with a union": "select * from {orders} union all select id, id, email from {customers}",
    "column list over a star": "select * from {customers} t(a, b)",
    "join in brackets": "select to_json(c) as a from ({orders} o join {customers} c on true)",
}
UNTRACED_ON_DUCKDB = {
    "unpivot": "select * from {customers} unpivot (v for k in (email, city))",
    "unpivot statement": "select * from (unpivot {customers} on email, city)",
    "spread struct": "select unnest(c) from {customers} c",
    "table by its name in text": "select to_json(t) as a from query_table('customers') t -- {customers}",
}


def personal_columns(test, query, columns):
    return PersonalData(TablesOnly(query.tables)).in_rows(test, query, columns)


@pytest.fixture
def masked_and_secret(database, sql):  # noqa: F811
    database.run("create table customers as select 1 as id, 'secret' as email, 'Oslo' as city")
    database.run("create table orders as select 7 as id, 1 as customer, 'late' as note")
    query = database.query(sql, CUSTOMERS, ORDERS)
    values = database.read(query.sql).values
    secret = {name for name in values.columns if values[name].str.contains("secret").any()}
    return personal_columns(TEST, query, values.columns), secret


def on(adapter, cases):
    return [pytest.param(adapter, sql, id=f"{name}-{adapter}") for name, sql in cases.items()]


@pytest.mark.parametrize(
    ("connection", "sql"),
    [*on("duckdb", EVERYWHERE | DUCKDB), *on("postgres", EVERYWHERE | POSTGRES)],
    indirect=["connection"],
    scope="module",
)
def test_exactly_the_columns_that_hold_personal_data_are_masked(masked_and_secret):
    masked, secret = masked_and_secret
    assert masked == secret


@pytest.mark.parametrize(
    ("connection", "sql"),
    [*on("duckdb", UNTRACED | UNTRACED_ON_DUCKDB), *on("postgres", UNTRACED)],
    indirect=["connection"],
    scope="module",
)
def test_what_cannot_be_traced_is_masked(masked_and_secret):
    masked, secret = masked_and_secret
    assert masked >= secret > set()


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("bigquery", "select id, to_json_string(c) as a from customers c"),
        ("bigquery", "select id, (select as struct c.*) as a from customers c"),
        ("bigquery", "select c.id, e as a from customers c, c.email e"),
        ("snowflake", "select id, object_construct(*) as a from customers"),
        ("snowflake", "select c.id, f.value as a from customers c, lateral flatten(input => c.email) f"),
        ("snowflake", "select id, $2 as a from customers"),
        ("spark", "select id, to_json(struct(*)) as a from customers"),
        ("spark", "select c.id, a from customers c lateral view explode(array(email)) t as a"),
    ],
)
def test_other_warehouses_ways_to_a_whole_row_are_followed(adapter, sql):
    assert personal_columns(TEST, Query(sql, adapter, {"customers": CUSTOMERS}), ["id", "a"]) == {"a"}


def test_two_tables_of_one_name_are_both_followed():
    query = Query(
        "select crm.t.email as a, erp.t.id from crm.t, erp.t", "postgres", {"crm.t": CUSTOMERS, "erp.t": ORDERS}
    )
    assert personal_columns(TEST, query, ["id", "a"]) == {"a"}


def test_all_but_the_count_is_masked_where_the_sql_cannot_be_read():
    assert personal_columns(TEST, Query("select (", "postgres"), ["id", "n_records"]) == {"id"}
