"""What `examine` adds to dbt's rows, when it asks the warehouse, and what it does when that fails."""

from dataclasses import replace

import polars as pl
import pytest

from runner.errors import WarehouseError
from runner.evidence import values
from runner.model.rows import Shape
from tests.evidence.bench import TABLES, Bench, is_told
from tests.evidence.cases import CASES
from tests.evidence.shop_data import BASE, State

LOST = "select status, count(*) as n_records from {orders} where amount < 0 or id = 1 group by status"
VALUE_ONLY = "select status from {orders} where amount < 0"


@pytest.fixture(scope="module")
def shared():
    return Bench()


@pytest.fixture
def bench(shared):
    shared.asked.clear()
    return shared


class Broken:
    def read(self, sql, most_rows=None):
        raise WarehouseError("permission denied for 'ann@example.com'")


def codes(bench):
    return [notice.code for notice in bench.notices]


def test_no_sql_runs_for_rows_that_hold_their_key(bench):
    bench.examine("select * from {orders} where note is null", wanted=["id", "region"])
    assert bench.asked == []


def test_a_key_is_found_by_where_it_comes_from(bench):
    rows = bench.examine("select customer_id as id from {orders} where amount < 0")
    assert rows.meaning.record_key == (("id", "orders_id"),)
    assert rows.values.sort("orders_id").rows() == [("999", "4"), ("999", "6"), ("999", "8")]


def test_a_record_that_fails_another_rule_is_told(bench):
    sql = "select id from {{orders}} where id = {} union all select id from {{orders}} where id = {}"
    assert is_told(bench.examine(sql.format(1, 0)), bench.examine(sql.format(0, 1)))


def test_a_test_for_a_missing_key_takes_the_whole_record(bench):
    tables = {"main.orders": replace(TABLES["main.orders"], primary_key=("note",))}
    rows = bench.examine("select note from {orders} where note is null", tables=tables)
    assert (rows.meaning.key, rows.meaning.names_records, "amount" in rows.kinds) == (None, False, True)


def test_an_ephemeral_model_is_a_table_with_its_own_key(bench):
    sql = (
        "with __dbt__cte__sales as (select region, sum(amount) as total from {orders} group by 1) "
        "select total from __dbt__cte__sales where total > 0"
    )
    sales = replace(TABLES["main.orders"], name="sales", primary_key=("region",))
    rows = bench.examine(sql, test={"tables": (sales,)})
    assert (rows.meaning.shape, rows.meaning.key, rows.meaning.table) == (Shape.RECORDS, ("region",), "sales")


def test_wanted_columns_are_carried_unless_the_table_lacks_them(bench):
    rows = bench.examine(VALUE_ONLY, wanted=["region", "mistyped"])
    assert (rows.meaning.added, rows.meaning.key, codes(bench)) == (("id", "region"), ("id",), [])


@pytest.mark.parametrize("emptied", [False, True], ids=["with rows", "without"])
def test_a_wanted_name_that_a_whole_record_lacks_is_not_added(bench, emptied):
    rows = bench.examine("select * from {orders} where amount < 0", wanted=["mistyped"], emptied=emptied)
    assert (rows.meaning.added, bench.asked) == ((), [])


def test_a_wanted_column_that_a_star_leaves_out_is_carried(bench):
    assert bench.examine("select * exclude (region) from {orders}", wanted=["region"]).meaning.added == ("region",)


def test_a_wanted_column_gives_the_values_of_a_keyless_table_their_records(bench):
    rows = bench.examine("select distinct status from {events} where amount < 0", wanted=["id"])
    assert (sorted(rows.values["id"]), rows.meaning.weighted) == (["4", "6", "8"], False)


def test_each_record_of_a_value_keeps_dbts_count(bench):
    assert sorted(bench.examine(LOST).values.rows()) == [*(("lost", "3", id) for id in "468"), ("paid", "1", "1")]


def test_the_records_of_an_excepted_value_are_not_fetched(bench):
    rows = bench.examine(LOST, excepted=pl.col("status") == "lost")
    assert sorted(rows.values.rows()) == [("lost", "3", None), ("paid", "1", "1")]
    assert bench.read(bench.asked[-1]).values.height == 1


def test_past_the_limit_values_are_known_by_their_count(bench, monkeypatch):
    monkeypatch.setattr(values, "MOST_RECORDS", 3)
    rows = bench.examine(LOST)
    assert (rows.meaning.key, rows.meaning.weighted, rows.values.height) == (("status",), True, 2)
    assert (codes(bench), bench.asked) == (["too_many_records"], [])
    assert "is not seen" in rows.meaning.blind_spot


@pytest.mark.parametrize("value", ["lost\\'", "lo\nst"], ids=["backslash", "line break"])
def test_an_excepted_value_that_a_session_could_misread_goes_into_no_statement(value):
    bench = Bench()
    bench.connection.execute("update orders set status = ? where status = 'lost'", [value])
    rows = bench.examine(LOST, excepted=pl.col("status") == value)
    assert (sorted(rows.values.rows()), bench.notices) == ([(value, "3", None), ("paid", "1", "1")], ())
    assert [sql for sql in bench.asked if value[:-1] in sql] == []


def test_excepted_values_do_not_count_towards_the_limit(bench, monkeypatch):
    monkeypatch.setattr(values, "MOST_RECORDS", 1)
    assert bench.examine(LOST, excepted=pl.col("status") == "lost").meaning.key == ("status", "id")


def test_a_key_that_is_not_unique_keeps_its_copies(bench):
    tables = {"main.orders": replace(TABLES["main.orders"], primary_key=("code",))}
    assert bench.examine(LOST, tables=tables).values["code"].to_list().count("twice") == 3


def test_a_personal_key_that_the_test_did_not_select_is_marked(bench):
    rows = bench.examine("select 1 as bad from {people} where email = 'p4@example.com'")
    assert rows.meaning.private == rows.meaning.key == ("email",)
    assert rows.values["email"].to_list() == ["p4@example.com"]


def test_a_personal_column_outside_the_key_is_left_for_exceptions_to_match(bench):
    rows = bench.examine("select email from {people} where salary < 0", wanted=["salary"])
    assert (rows.meaning.private, set(rows.values["salary"])) == (("salary",), {"-5555"})


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("count(*) not between 1000 and 2000", "100 rows; at least 1,000 expected"),
        ("count(distinct status) >= 3", "3 distinct values of status; less than 3 expected"),
        ("avg(amount) / 3 != 1234567", "avg(amount) / 3 is 3.1833; 1,234,567 expected"),
        ("max(placed_at) > date '2019-01-01'", "max(placed_at) is 2020-01-20 00:00:00; 2019-01-01 or earlier expected"),
        ("max(amount + null) is null", "max(amount + null) is missing"),
        ("sum(case when note = 'a secret' then 0 else 1 end) > 0", "the measure of note is 100; at most 0 expected"),
    ],
)
def test_a_measure_is_said_in_words(bench, condition, words):
    assert bench.examine(f"select 1 as bad from {{orders}} having {condition}").values["measure"].to_list() == [words]


def test_a_measure_never_says_a_personal_value(bench):
    rows = bench.examine("select 1 as bad from {people} having min(salary) < 0 and count(salary) < 101")
    assert (
        rows.values["measure"][0]
        == "min(salary) is ***; at least 0 expected. 100 values of salary; at least 101 expected"
    )


@pytest.mark.parametrize(
    ("condition", "orders"),
    [
        pytest.param("count(*) not between 101 and 110", 111, id="the other bound"),
        pytest.param("not (count(*) > 100 and count(*) < 110)", 110, id="the other bound, exactly on it"),
        pytest.param("count(*) != 105", 110, id="as far off on the other side"),
        pytest.param("not (count(*) <= 50 and avg(amount) >= 10)", 110, id="a count that is a rule beside a mean"),
        pytest.param("count(*) not in (1, 2)", 99, id="a number with no gap"),
        pytest.param("max(note) != 'none'", 50, id="a text"),
        pytest.param("coalesce(min(id) filter (where id > 99), 0) < 500", 0, id="an emptied table"),
    ],
)
def test_a_measure_that_fails_in_another_way_is_told(bench, condition, orders):
    sql = f"select 1 as bad from {{orders}} having {condition}"
    assert is_told(bench.examine(sql), Bench(State(orders, BASE.bad)).examine(sql))


def test_a_mean_over_groups_that_is_itself_judged_has_its_gap_to_the_bound(bench):
    sql = "select region from {orders} group by 1 qualify avg(count(*)) over () < 60"
    assert bench.examine(sql).gaps.to_list() == [["10.0"], ["10.0"]]


def test_the_last_digits_of_a_sum_of_doubles_are_no_change(bench):
    sql = "select 1 as bad from {{orders}} having sum(cast(0 as double)) + {} > 1e6"
    assert bench.examine(sql.format("1000000.3000000001")).gaps.equals(
        bench.examine(sql.format("1000000.2999999998")).gaps
    )


@pytest.mark.parametrize(
    "condition",
    [
        "max(placed_at) < {now} - interval 1 day",
        "date_diff('day', max(placed_at), {now}) > 1",
        "min({now} - placed_at) > interval 1 day",
    ],
)
def test_a_gap_against_the_clock_does_not_move_with_it(bench, condition):
    sql = f"select 1 as bad from {{orders}} having {condition.format(now='cast(now() as timestamp)')}"
    first, second = bench.examine(sql), bench.examine(sql)
    assert first.meaning.by_clock
    assert first.gaps.equals(second.gaps)


def test_a_bound_that_jinja_took_from_the_clock_is_no_part_of_the_gap(bench):
    sql = "select 1 as bad from {{orders}} having max(placed_at) < '{}'"
    first, second = bench.examine(sql.format("2026-01-01")), bench.examine(sql.format("2026-01-02"))
    assert (first.meaning.by_clock, is_told(first, second)) == (True, False)


def test_a_group_that_brings_nothing_to_the_fail_calc_is_no_failure(bench):
    (case,) = [case for case in CASES if case.name == "counts_by_fail_calc"]
    assert bench.case(case).values["region"].to_list() == ["north"]


@pytest.mark.parametrize(
    "sql",
    [
        "select 1 as bad from {orders} where amount < 0 limit 1",
        "select 'bad' as problem where exists (select 1 from {orders} where amount < 0)",
        "select 1 as bad from {orders} having not bool_and(amount > 0)",
        "select 1 as bad from {orders} having max(case when amount < 0 then 1 else 0 end) = 1",
        "select true as bad from {orders} where amount < 0 union select true from {customers}",
    ],
)
def test_rows_that_identify_nothing_are_constant(bench, sql):
    assert bench.examine(sql, as_format_2=True).meaning.shape is Shape.CONSTANT


def test_without_a_table_the_row_is_the_finding(bench):
    meaning = bench.examine("select 'amount' as missing_column, now() as seen").meaning
    assert (meaning.shape, meaning.key, meaning.unsteady) == (Shape.ROWS, None, ("seen",))


def test_a_moment_that_jinja_wrote_is_no_label(bench):
    meaning = bench.examine("select id, '2026-01-01 10:00:00' as run_at from {orders} where amount < 0").meaning
    assert (meaning.key, meaning.unsteady) == (("id",), ("run_at",))


def test_without_extra_sql_a_limit_is_a_blind_spot(bench):
    assert "`limit`" in bench.examine("select id from {orders} order by id limit 2", reader=None).meaning.blind_spot


@pytest.mark.parametrize(
    ("sql", "shape", "key"),
    [
        (VALUE_ONLY, Shape.RECORDS, None),
        ("select amount > 0 as fine from {orders} where amount < 0", Shape.CONSTANT, None),
        (LOST, Shape.VALUES, ("status",)),
        ("select count(*) > 1000 as fine from {orders}, {customers} having count(*) < 1000", Shape.CONSTANT, None),
        ("select region from {orders} group by 1 having count(*) < 1000", Shape.ROWS, ("region",)),
        ("select code from {orders} group by 1 having count(*) > 1", Shape.ROWS, ("code",)),
    ],
)
def test_without_extra_sql_the_rows_say_what_they_cannot_show(bench, sql, shape, key):
    rows = bench.examine(sql, reader=None)
    assert (rows.meaning.shape, rows.meaning.key, rows.meaning.added) == (shape, key, ())
    assert shape is Shape.CONSTANT or rows.meaning.blind_spot


def test_without_extra_sql_a_measure_that_the_rows_hold_keeps_its_gap(bench):
    rows = bench.examine("select count(*) as n from {orders} having count(*) < 1000", reader=None)
    assert rows.gaps.to_list() == [["900.0"]]


def test_when_the_extra_sql_fails_dbts_rows_are_used_and_no_personal_value_is_said(bench):
    rows = bench.examine(VALUE_ONLY, reader=Broken(), test={"pii_columns": frozenset(["email"])})
    assert (rows.values.columns, codes(bench)) == (["status"], ["extra_sql_failed"])
    assert "permission denied for ***" in bench.notices[0].message


@pytest.mark.parametrize("sql", [VALUE_ONLY, LOST], ids=["records", "values"])
def test_when_the_extra_sql_disagrees_dbts_rows_are_used(bench, sql):
    rows = bench.examine(sql, reader=Bench(State(100, (4, 6))))
    assert (rows.meaning.added, codes(bench)) == ((), ["extra_sql_failed"])


def test_sql_that_cannot_be_followed_is_a_blind_spot(bench):
    rows = bench.examine("select id from {orders} union all by name select name, id from {customers}")
    assert (rows.meaning.shape, rows.meaning.key, codes(bench)) == (Shape.ROWS, None, [])
    assert "could not be followed" in rows.meaning.blind_spot


@pytest.mark.parametrize(
    ("sql", "key"),
    [
        ("select * exclude (id) from {orders}", "id"),
        ("select * replace (id + 1 as id) from {orders}", "orders_id"),
        ("select distinct o.* from {orders} o join {lines} l on l.order_id = o.id", "id"),
        ("select a.status from {orders} a join {orders} b on a.code = b.code and a.id < b.id", "id orders_id"),
        ("select c.name from {customers} c join {orders} o on o.customer_id = c.id", "id"),
        ("select status from {orders} o anti join {customers} c on c.id = o.customer_id", "id"),
        ("select tag from {orders}, unnest([1, 2]) as tags (tag)", "id tag"),
        ("select status from {orders}, (select placed_at as last from {orders} order by 1 desc limit 1)", "id"),
        ("select status from {orders} qualify row_number() over (partition by code order by id) > 1", "id"),
        ("with t (a, b) as (select id, status from {orders}) select a from t", "a"),
        ("with t as (from {orders}), u as (with t as (select status from t) from t) select * from u", "id"),
        ("select status from {orders} union all select name from {customers}", "id customers_id rule"),
        ("select status from {orders} where amount < 0 group by all", "status id"),
        ("select region from {orders} group by rollup (region) having sum(loss) > 0", "region"),
        ("select status, count(*) as n, n * 2 as twice from {orders} group by 1 having twice < 10", "status"),
        ("select region from {orders} group by 1 having entropy(status) > 1", "region"),
        ("select code, sum(id) as n_records from {orders} group by 1 having count(*) > 1", "code"),
    ],
)
def test_the_key_of_less_usual_sql(bench, sql, key):
    assert (bench.examine(sql).meaning.key, codes(bench)) == (tuple(key.split()), [])
