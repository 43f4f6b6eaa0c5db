import subprocess
import sys

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.model.connection import Query
from runner.sql.bounds import slides, window_of
from runner.sql.bounds_reach import Reach, compare

EARLY, LATE = "2026-01-09", "2026-01-10"
BAD = "select id from db.main.orders where amount is null and "


def reach(sql, then=EARLY, now=LATE, adapter="postgres"):
    return compare(*(window_of(Query(sql.replace("@", str(value)), adapter)) for value in (now, then)))


def named(cases):
    return pytest.mark.parametrize("sql", cases.values(), ids=cases)


WIDENS_AS_IT_GROWS = {
    "upper bound": BAD + "day <= '@'",
    "flipped sides": BAD + "'@' > day",
    "typed literal": BAD + "day < date '@'",
    "casts": BAD + "day::date <= cast('@' as timestamp)::date",
    "arithmetic": BAD + "day < '@'::date + interval '1 day'",
    "truncated": BAD + "day < date_trunc('day', date '@' - 3)",
    "parsed": BAD + "day < to_date('@', 'YYYY-MM-DD')",
    "negated lower bound": BAD + "not (day > '@' or id = 3)",
    "end of between": BAD + "day between '2020-01-01' and '@'",
    "start of not between": BAD + "day not between '@' and '2030-01-01'",
    "with a time and a zone": BAD + "at < '@T10:00:00+02:00'",
    "in a cte": "with a as (select * from orders where day <= '@') select id from a where amount is null",
    "under a group": "select id from (select * from orders where day <= '@') o group by id having count(*) > 1",
    "in an inner join": "select o.id from orders o join days d on d.day = o.day and d.day <= '@'",
    "in exists": BAD + "exists (select 1 from payments where day <= '@')",
    "lookup cut off at the same date": BAD + "day <= '@' and id not in (select id from payments where day <= '@')",
}


@named(WIDENS_AS_IT_GROWS)
def test_a_wider_bound_covers(sql):
    assert reach(sql) is Reach.COVERS


@named(WIDENS_AS_IT_GROWS)
def test_a_narrower_bound_has_moved(sql):
    assert reach(sql, then=LATE, now=EARLY) is Reach.MOVED


@named(
    {
        "moving window": BAD + "day >= '@' and day < '@'::date + 1",
        "one day": BAD + "day = '@'",
        "listed day": BAD + "day in ('@')",
        "date among the data": BAD + "date '@' - day < 7",
        "day of the month": BAD + "extract(day from day) <= extract(day from date '@')",
        "day before month": BAD + "day <= to_date('@', 'YYYY-DD-MM')",
        "inside case": BAD + "case when day <= '@' then false else true end",
        "compared with false": BAD + "(day <= '@') = false",
        "excluding lookup": BAD + "id not in (select id from orders where day <= '@')",
        "except": "select id from orders except select id from orders where day <= '@'",
        "left join": "select o.id from orders o left join p on p.id = o.id and p.day <= '@' where p.id is null",
        "limited": BAD + "day <= '@' order by day desc limit 10",
        "latest day by subquery": BAD + "day = (select max(day) from orders where day <= '@')",
        "latest day by join": "with l as (select max(day) d from t where day <= '@') select id from t, l where day = d",
        "cte that is also excluded": "with a as (select * from t where day <= '@') "
        "select id from a where id not in (select parent from a)",
    }
)
def test_a_doubtful_bound_never_covers_another(sql):
    assert (reach(sql), reach(sql, then=LATE, now=EARLY)) == (Reach.MOVED, Reach.MOVED)


@pytest.mark.parametrize(
    ("bound", "then", "now", "expected"),
    [
        pytest.param("id <= @", 9, 10, Reach.COVERS, id="numbers are not text"),
        pytest.param("id <= -@", 9, 10, Reach.MOVED, id="negative numbers"),
        pytest.param("id <= '@'", 9, 10, Reach.MOVED, id="quoted numbers may be text"),
        pytest.param("day <= '@'", 20260109, 20260110, Reach.COVERS, id="days without dashes"),
        pytest.param(
            "at <= '@'", "2026-01-01 10:00+00", "2026-01-01 11:00+05", Reach.MOVED, id="later but in the east"
        ),
        pytest.param("at <= '@'", "2026-01-01 10:00:00", "2026-01-01 10:00:00.5", Reach.COVERS, id="fraction"),
        pytest.param("day <= '@'", "2026-01-01", "2026-13-45", Reach.UNKNOWN, id="no such day"),
        pytest.param("region = '@'", "eu", "us", Reach.UNKNOWN, id="other text"),
        pytest.param("day > date '2026-01-01' - @", 7, 3, Reach.UNKNOWN, id="other arithmetic"),
        pytest.param("day @ '2026-01-01'", "<=", "<", Reach.UNKNOWN, id="other operator"),
        pytest.param("day = '@'", EARLY, EARLY, Reach.COVERS, id="nothing changed"),
    ],
)
def test_values_are_compared_as_the_warehouse_would(bound, then, now, expected):
    assert reach(BAD + bound, then, now) is expected


@pytest.mark.parametrize(
    ("adapter", "limit"),
    [
        ("bigquery", "date_sub(date('@'), interval 1 day)"),
        ("snowflake", "dateadd(day, -1, to_date('@'))"),
        ("athena", "date_add('day', -1, date '@')"),
        ("spark", "date_add(to_date('@'), 1)"),
        ("duckdb", "strptime('@', '%Y-%m-%d')"),
    ],
)
def test_each_warehouses_date_arithmetic_is_read(adapter, limit):
    assert reach(f"{BAD}day <= {limit}", adapter=adapter) is Reach.COVERS


def test_schemas_comments_and_layout_are_no_part_of_a_window():
    assert window_of(Query('select id from "a"."prod"."t" -- x', "postgres")) == window_of(
        Query('SELECT id\nFROM "b"."ci"."t"', "postgres")
    )


def test_a_window_holds_no_text_of_the_sql():
    assert "secret" not in window_of(Query(BAD + "token >= 'secret'", "postgres"))


@pytest.mark.parametrize("sql", ["", "select from where (", "drop table t", "select " + "(" * 5000])
def test_unreadable_sql_has_no_window(sql):
    assert (window_of(Query(sql, "postgres")), slides(Query(sql, "postgres"))) == ("", False)


@pytest.mark.parametrize("then", ["", "[]", "{", '{"sql":1}'])
def test_a_missing_or_damaged_window_is_unknown(then):
    assert compare(window_of(Query("select 1", "postgres")), then) is Reach.UNKNOWN


def test_comparing_does_not_import_sqlglot():
    code = "import sys, runner.sql.bounds_reach; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


CONDITIONS = st.recursive(
    st.sampled_from(["n < @", "n >= @", "@ > n", "n <= -@", "n between 1 and @", "n not between @ and 7", "n = @"]),
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | st.builds("n {} (select n from t where {})".format, st.sampled_from(["in", "not in"]), inner)
    ),
    max_leaves=3,
)


@given(CONDITIONS, st.integers(0, 9), st.integers(0, 9))
def test_a_window_that_covers_returns_every_row_of_the_earlier_one(condition, then, now):
    sql = f"with t as (select range as n from range(-10, 10)) select n from t where {condition}"
    before, after = (set(duckdb.sql(sql.replace("@", str(value))).fetchall()) for value in (then, now))
    assert before <= after or reach(sql, then, now, "duckdb") is not Reach.COVERS


@named(
    {
        "last week": BAD + "day >= current_date - 7",
        "flipped": BAD + "now() - interval '1 day' < at",
        "negated": BAD + "not day < current_date - 7",
        "today": BAD + "day = current_date",
        "between": BAD + "day between current_date - 7 and current_date",
        "age": BAD + "current_date - day <= 7",
        "age function": BAD + "age(at) < interval '7 days'",
        "this month": BAD + "at >= date_trunc('month', localtimestamp)",
        "from a cte": "with p as (select current_date - 7 as start) select id from t, p where day >= p.start",
        "under a group": "select id from (select * from t where day > current_date - 7) t group by 1",
        "latest load": BAD + "day = (select max(day) from orders)",
    }
)
def test_rows_leave_a_window_that_follows_the_clock(sql):
    assert slides(Query(sql, "postgres"))


@pytest.mark.parametrize(
    ("adapter", "bound"),
    [
        ("snowflake", "datediff(day, day, sysdate()) < 7"),
        ("bigquery", "day >= date_sub(current_date(), interval 7 day)"),
        ("redshift", "day >= dateadd(day, -7, getdate())"),
        ("duckdb", "day >= today() - 7"),
        ("duckdb", "date_diff('day', day, now()) < 7"),
    ],
)
def test_each_warehouses_clock_is_known(adapter, bound):
    assert slides(Query(BAD + bound, adapter))


@named(
    {
        "overdue": BAD + "day < current_date - 7",
        "old enough": BAD + "current_date - day > 7",
        "fixed start": BAD + "day >= '2026-01-01'",
        "clock only shown": "select id, day > current_date as early from t",
        "recency": "select 1 from t having max(day) < current_date - 1",
        "excluding lookup": BAD + "id not in (select id from t where day >= current_date - 7)",
    }
)
def test_no_row_leaves_other_windows(sql):
    assert not slides(Query(sql, "postgres"))
