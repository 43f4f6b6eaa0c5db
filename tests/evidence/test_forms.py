"""The guarantee of each form of SQL, and the rows that are fetched from beneath a test's own."""

import polars as pl
import pytest

from runner.evidence import extra_query
from runner.model.meta import Meta
from runner.model.project import Table, Thresholds
from runner.model.rows import Shape
from runner.sql import parse
from tests.evidence.bench import Bench, is_told
from tests.evidence.shop_data import BASE, WORSE, State

BAD = "from {orders} where amount < 0"


@pytest.fixture(scope="module")
def bench():
    return Bench()


@pytest.fixture(scope="module")
def worse():
    return Bench(WORSE)


@pytest.mark.parametrize(
    ("sql", "guarantee", "dbt_rows"),
    [
        (f"select * {BAD} order by id limit 2", "exact", 2),
        (f"select distinct on (customer_id) id {BAD} order by customer_id, id", "exact", 1),
        (f"select id {BAD} qualify row_number() over (partition by region order by id) = 1", "exact", 1),
        (f"select * from (select id, rank() over (order by id) as place {BAD}) where place <= 2", "exact", 2),
        (f"select count(*) as n {BAD} having count(*) > 0", "exact", 1),
        (f"select * from (select count(distinct region) as n {BAD}) where n != 0", "exact", 1),
        (f"select distinct 'bad' as verdict {BAD}", "exact", 1),
        (f"select region {BAD} union select region from {{orders}} where id = 1", "exact", 2),
        ("select count(*) as n from {events} where amount < 0 having count(*) > 0", "counted", None),
        ("select customer_id from {orders} except select id from {customers}", "counted", None),
        ("select distinct customer_id from {orders} except select id from {customers}", "counted", None),
        (
            "with a as (select distinct status from {orders}) from a except select status from {shipped}",
            "counted",
            None,
        ),
        ("select cast(customer_id as text) from {orders} except select name from {customers}", "counted", None),
        ("select * from {orders} except select * from {shipped}", "exact", None),
        (f"select id from {{customers}} c where (select count(*) {BAD} and c.id < customer_id) > 0", "counted", None),
        ("select n.* from {notes} n join {lines} l on l.order_id = n.id where l.price = 0", "counted", None),
        (f"select id {BAD} and region in (select region from {{shipped}} where loss = 0)", "exact", None),
        ("select n from (select unnest(generate_series(1, 101)) as n) anti join {orders} on id = n", "exact", None),
        ("select count(*) as n from (from {orders} except from {shipped}) having count(*) > 0", "counted", None),
        ("select id from {orders} qualify row_number() over (partition by code) > 1", "counted", None),
        (
            "select * from {orders} where code in (select code from {orders} group by 1 having count(*) > 1)",
            "exact",
            None,
        ),
        (f"select id {BAD} and amount < (select avg(amount) from {{orders}})", "exact", None),
        (f"select id {BAD} and customer_id not in (select id from {{orders}})", "exact", None),
        (
            "select id from (select *, row_number() over (partition by id order by placed_at) as n from {orders}) "
            "where n = 1 and amount < 0",
            "exact",
            None,
        ),
    ],
)
def test_a_form_with_a_guarantee_tells_of_more_bad_records(bench, worse, sql, guarantee, dbt_rows):
    rows = bench.examine(sql)
    assert (rows.meaning.guarantee, rows.dbt_rows, bench.notices) == (guarantee, dbt_rows, ())
    assert (rows.meaning.blind_spot is None) == (guarantee == "exact")
    assert is_told(rows, worse.examine(sql))
    assert bench.examine(sql, emptied=True).meaning.key == rows.meaning.key


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        (f"select id {BAD} order by id offset 1", "`offset`"),
        (f"select id {BAD} using sample 100%", "`sample`"),
        ("select id from (select * from {orders} order by id limit 8) where amount < 0", "`limit`"),
        (f"select id {BAD} and random() < 2", "by chance"),
        (f"select id {BAD} and id = (select min(id) {BAD})", "their place"),
        (f"select id {BAD} qualify sum(id) over (order by id) < 5", "their place"),
        (f"select id {BAD} qualify id = first_value(id) over (order by id)", "their place"),
        (f"select id {BAD} qualify count(*) over (order by id) < 2", "their place"),
        ("select id from {orders} qualify row_number() over (partition by code order by id) = 2", "their place"),
        (f"select id from {{customers}} where exists (select 1 {BAD})", "a subquery finds"),
        ("select status from {orders} group by 1 qualify rank() over (order by count(*) desc) > 1", "its rank"),
        (f"select max(id) as example {BAD}", "need not change"),
        (f"select min(id) as example {BAD} having min(id) is not null", "not how many"),
        ("select count(*) as n from {orders} except select count(*) from {shipped}", "both numbers"),
        (f"select distinct region from (select distinct region, status {BAD})", "any number of records"),
        ("select 1 as bad from {orders} having not bool_and(amount > 0)", "whichever records"),
        (f"select o.id from (select id {BAD}) o, (select id {BAD}) x group by 1 having o.id = min(x.id)", "or last"),
        ("select 1 as failed", "not what"),
    ],
)
def test_anything_else_has_none_and_says_why(bench, sql, why):
    meaning = bench.examine(sql).meaning
    assert (meaning.guarantee, why in meaning.blind_spot) == ("none", True), meaning.blind_spot


def test_past_the_limit_dbts_own_rows_are_used(bench, monkeypatch):
    monkeypatch.setattr(extra_query, "MOST_RECORDS", 2)
    rows = bench.examine(f"select id {BAD} limit 1")
    assert (rows.values.height, rows.meaning.guarantee, bench.notices[0].code) == (1, "none", "too_many_records")


def test_a_table_function_is_a_table(bench, tmp_path):
    def rows(state):
        Bench(state).connection.execute(f"copy orders to '{tmp_path}/orders.parquet'")
        return bench.examine(f"select 'bad' as v from read_parquet('{tmp_path}/orders.parquet') having count(*) < 500")

    assert is_told(rows(BASE), rows(WORSE))


def test_a_declared_key_makes_a_keyless_test_exact(bench):
    sql, declared = "select status from {events} where amount < 0", {"meta": Meta(primary_key=("id",))}
    assert bench.examine(sql).meaning.guarantee == "counted"
    assert bench.examine(sql, wanted=["id"], test=declared).meaning.guarantee == "exact"


@pytest.mark.parametrize("selected", ["region", "region, count(*) as n", "region, count(*) as n_records"])
def test_a_group_by_a_key_that_is_not_unique_is_not_one_record(bench, selected):
    sql, tables = f"select {selected} {BAD} group by 1", {"main.orders": Table("orders", primary_key=("region",))}
    more = Bench(State(100, (*BASE.bad, 10)))
    assert is_told(bench.examine(sql, tables=tables), more.examine(sql, tables=tables))
    assert bench.notices == more.notices == ()


@pytest.mark.parametrize("test", [{}, {"meta": Meta(primary_key=("status",))}], ids=["no key", "the value as its key"])
def test_records_that_only_their_value_tells_apart_are_counted(bench, worse, test):
    sql, options = "select distinct status from {events} where amount < 0", {"wanted": ["id"], "test": test}
    rows = bench.examine(sql, **options)
    assert (rows.meaning.guarantee, is_told(rows, worse.examine(sql, **options))) == ("counted", True)


def test_a_count_that_falls_to_0_is_not_fewer_duplicates(bench):
    sql = "select id from {{orders}} join {{lines}} on order_id = id where id = 1 group by 1 having count({}) != 1"
    assert is_told(bench.examine(sql.format("price")), bench.examine(sql.format("nullif(price, 5)")))


def test_where_fewer_rows_are_worse_their_number_is_the_measure(bench):
    def rows(count, **thresholds):
        return bench.examine(
            f"select id from {{orders}} where id <= {count}", test={"thresholds": Thresholds(**thresholds)}
        )

    four, one = rows(4, error_if="<5"), rows(1, error_if="<5")
    assert (four.meaning.shape, is_told(four, one), is_told(one, four)) == (Shape.MEASURE, True, False)
    assert rows(4, fail_calc="10 - count(*)").meaning.guarantee == "none"


@pytest.mark.parametrize("table", ["orders", "events"])
def test_copies_by_row_number_are_quiet_in_any_order(table):
    bench, sql = Bench(), f"select * from {{{table}}} qualify row_number() over (partition by code) > 1"
    accepted = bench.examine(sql)
    bench.connection.execute(f"create or replace table {table} as from {table} order by rowid desc")
    assert not is_told(accepted, bench.examine(sql))


@pytest.mark.parametrize(("bound", "start"), [("5000000000000", "5000000000000"), ("0", "5000000000000")])
def test_decimals_are_compared_exactly(bench, bound, start):
    sql = f"select 1 as bad from {{{{customers}}}} having max(id - id + {start}.{{}}) != {bound}"
    one, two = (bench.examine(sql.format(cents)) for cents in ("01", "02"))
    assert (is_told(one, two), is_told(two, one)) == (True, False)


def test_too_much_is_not_too_little_inside_an_abs(bench):
    sql = "select 1 as bad from {{orders}} having abs(count(*) - {}) > 1"
    assert is_told(bench.examine(sql.format(110)), bench.examine(sql.format(95)))


def test_a_count_of_values_beside_a_mean_is_a_minimum_size(bench):
    sql = "select region from {orders} group by 1 having count(amount) >= 5 and avg(amount) < 10"
    assert not is_told(bench.examine(sql), Bench(State(120, BASE.bad)).examine(sql))


@pytest.mark.parametrize(
    "bound", ["timestamp '{}' - interval 2 day", "date_add(cast('{}' as date), interval (-2) day)"]
)
def test_a_written_date_with_arithmetic_is_no_part_of_the_gap(bench, bound):
    first, second = (
        bench.examine("select 1 as bad from {orders} having max(placed_at) < " + bound.format(day))
        for day in ("2026-01-01", "2026-01-02")
    )
    assert (first.meaning.by_clock, is_told(first, second)) == (True, False)


def test_a_measure_over_a_window_on_the_clock_is_by_the_clock(bench):
    sql = "select count(*) as n from {orders} where placed_at > current_date - 3 having count(*) < 5"
    assert bench.examine(sql).meaning.by_clock


def test_only_a_distance_to_a_bound_can_be_tightened(bench):
    sql = "select 1 as bad from {orders} having count(*) != 5 and count(note) = 97 and max(placed_at) < now()"
    assert bench.examine(sql).distances == (True, True, False, False, False)


def test_a_long_union_of_counts_has_one_gap_for_all_its_selects(bench, worse):
    checks = (f"select 'rule {n}' as rule from {{orders}} having count(*) < {n}" for n in range(80, 110))
    rows = bench.examine(sql := " union all ".join(checks))
    assert rows.gaps.list.first().cast(pl.Float64).sort().to_list() == list(range(1, 10))
    assert rows.gaps.list.len().max() < 10
    assert is_told(rows, worse.examine(sql))


@pytest.mark.parametrize(
    "column", ["json(" * 9 + "id" + ")" * 9, f"'{'x' * parse.MOST_CHARACTERS}'"], ids=["deep", "long"]
)
def test_sql_that_would_take_too_long_is_not_read(bench, column):
    bench.asked.clear()
    assert (bench.examine(f"select id, {column} as x {BAD}").meaning.guarantee, bench.asked) == ("none", [])
