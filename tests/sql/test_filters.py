import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlglot import exp

from runner.model.connection import Query
from runner.sql.filters import (
    CannotLeaveOut,
    filters_of,
    is_where_config,
    is_window,
    leave_out,
    mark_filters,
    window_columns,
)
from runner.sql.parse import parse

BAD = "select id from db.main.orders where amount is null and "
CONFIG = "select * from (select * from db.main.orders where {}) dbt_subquery where {}"


def marked(sql, adapter="postgres", var_values=()):
    query = Query(sql, adapter, var_values=frozenset(var_values))
    tree = parse(query)
    mark_filters(tree, query)
    return tree


def filters(sql, adapter="postgres", var_values=()):
    return filters_of(Query(sql, adapter, var_values=frozenset(var_values)))


def without(sql, keep=None, var_values=(), adapter="postgres"):
    tree = marked(sql, adapter, var_values)
    leave_out(tree, keep)
    return tree.sql(adapter).lower()


def named(cases):
    return pytest.mark.parametrize("sql", cases.values(), ids=cases)


@pytest.mark.parametrize(
    ("condition", "start", "end"),
    [
        ("day = '2026-01-09'", "09T00:00:00", "09T23:59:59"),
        ("day in ('2026-01-09', '2026-01-07')", "07T00:00:00", "09T23:59:59"),
        ("'2026-01-09' > day", None, "08T23:59:59"),
        ("day > '2026-01-08' and day <= '2026-01-09'", "09T00:00:00", "09T23:59:59"),
        ("day::date >= cast('2026-01-09' as timestamp)::date", "09T00:00:00", None),
        ("day >= date '2026-01-31' - 30", "01T00:00:00", None),
        ("day < '2026-01-09'::date + interval '1 day'", None, "09T23:59:59"),
        ("day >= '2026-01-09'::date + ((interval '1 day') * (-2))", "07T00:00:00", None),
        ("not (day < to_date('2026-01-09', 'YYYY-MM-DD'))", "09T00:00:00", None),
        ("at between '2026-01-09 10:00:00' and '2026-01-09 11:00:00'", "09T10:00:00", "09T10:59:59"),
        ("at >= '2026-01-09T10:00:00.5+02:00'", "09T08:00:00", None),
        ("date_trunc('day', at) = '2026-01-09'", "09T00:00:00", "09T23:59:59"),
        ("(('2026-01-09')::date - (day)::date) <= 2", "07T00:00:00", None),
        ("day + 2 >= date '2026-01-09'", "07T00:00:00", None),
        ("date_key >= 20260109", "09T00:00:00", None),
        ("coalesce(updated, created) >= '2026-01-09'", "09T00:00:00", None),
        ("(updated >= '2026-01-09' or created >= '2026-01-09')", "09T00:00:00", None),
        ("(day >= '2026-01-09' or day is null)", "09T00:00:00", None),
        ("'2026-01-09' between valid_from and valid_to", "09T00:00:00", "09T23:59:59"),
    ],
)
def test_literals_give_a_windows_ends(condition, start, end):
    found = filters(BAD + condition)
    assert (found.has_window, found.is_resolved, found.moves) == (True, True, False)
    assert (found.start, found.end) == tuple(each and f"2026-01-{each}" for each in (start, end))
    assert found.rule == filters(BAD + "1 = 1").rule


@pytest.mark.parametrize(
    ("adapter", "limit"),
    [
        ("bigquery", "date_sub(date('2026-01-09'), interval 2 day)"),
        ("bigquery", "datetime_add(cast('2026-01-09' as datetime), interval -2 day)"),
        ("snowflake", "dateadd(day, -2, to_date('2026-01-09'))"),
        ("redshift", "dateadd(day, -2, '2026-01-09')"),
        ("athena", "date_add('day', -2, date '2026-01-09')"),
        ("spark", "date_add(to_date('2026-01-09'), -2)"),
        ("duckdb", "timestamp '2026-01-09' - interval 2 day"),
        ("duckdb", "date_add(date '2026-01-09', interval (-2) day)"),
        ("duckdb", "(date '2026-01-09' + cast(-2 as bigint) * interval 1 day)"),
    ],
)
def test_each_warehouses_date_arithmetic_is_read(adapter, limit):
    assert filters(f"{BAD}day >= {limit}", adapter).start == "2026-01-07T00:00:00"


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("postgres", BAD + "now() - interval '1 day' < at"),
        ("postgres", BAD + "day = current_date"),
        ("postgres", "select * from (select *, current_date - day as age from t) a where age <= 7 and x < 0"),
        ("postgres", BAD + "day >= (select start_date from settings)"),
        ("postgres", BAD + "day = (select max(day) from loads where status = 'done')"),
        ("postgres", BAD + "current_date - day <= 7"),
        ("postgres", BAD + "age(at) < interval '7 days'"),
        ("postgres", BAD + "at >= date_trunc('month', localtimestamp)"),
        ("postgres", BAD + "day = (select max(day) from orders)"),
        ("postgres", "with p as (select current_date - 7 as s) select id from t, p where day >= p.s and x < 0"),
        ("postgres", "with l as (select max(day) as day from t) select id from t join l on t.day = l.day where x < 0"),
        ("postgres", "select count(*) from t where day > current_date - 7"),
        ("postgres", "select count(*) filter (where day = current_date) as n from t"),
        ("postgres", CONFIG.format("day >= current_date - 7", "true")),
        ("snowflake", BAD + "datediff(day, day, sysdate()) < 7"),
        ("bigquery", BAD + "day >= date_sub(current_date(), interval 7 day)"),
        ("redshift", BAD + "day > dateadd(day, -7, getdate())"),
        ("duckdb", BAD + "day >= today() - 7"),
        ("duckdb", BAD + "date_diff('day', day, now()) < 7"),
    ],
)
def test_a_window_on_the_clock_or_the_latest_load_moves(adapter, sql):
    found = filters(sql, adapter)
    assert (found.has_window, found.moves, found.is_resolved) == (True, True, False)


@named(
    {
        "the only condition": "select * from t where created_at < '2000-01-01'",
        "beside a null test": "select * from t where day is not null and day < '2000-01-01'",
        "beside a join's key": "select * from t join u on t.id = u.id where t.day < '2000-01-01'",
        "beside the where config": CONFIG.format("status = 'open'", "not (day >= '2000-01-01')"),
        "its branch's only condition": "select * from (select id from t where x < 0 "
        "union all select id from t where day < '2000-01-01') u",
        "the future": BAD + "created_at > current_date",
        "outside a range": BAD + "(day < '2000-01-01' or day > '2030-01-01')",
        "one of two rules": "select * from t where x < 0 or day < '2000-01-01'",
        "having": "select id from t group by id having max(day) < current_date - 1",
        "recency": "with r as (select max(day) as latest from t) select * from r where latest < current_date - 1",
        "recency by group": "with r as (select g, max(day) as d from t group by g) select * from r where d < now()",
        "two columns": BAD + "shipped_at > coalesce(delivered_at, current_date)",
        "a placeholder": BAD + "valid_to = '9999-12-31'",
        "the latest failures": "with bad as (select * from t where x < 0) "
        "select * from bad where day = (select max(day) from bad)",
        "days overdue": "select * from (select *, current_date - due as late from t) a where late > 30 and x < 0",
        "listed days": BAD + "day in (select day from holidays)",
        "the greatest id": BAD + "id = (select max(id) from orders)",
        "a number of eight digits": BAD + "id > 20260101",
        "a column called today": BAD + "x > today",
    }
)
def test_a_rule_about_time_is_no_window(sql):
    assert not filters(sql).has_window


def test_the_marks_are_on_the_conditions_and_survive_a_copy():
    tree = marked(CONFIG.format("status = 'open' and o.day >= (select max(day) from u)", "amount < 0")).copy()
    seen = {
        node.this.name: (is_window(node), is_where_config(node), [column.sql() for column in window_columns(node)])
        for node in tree.find_all(exp.Predicate)
    }
    assert seen == {"status": (False, True, []), "day": (True, True, ["o.day"]), "amount": (False, False, [])}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('select id from "a"."prod"."t" where x < 0 -- note', 'SELECT id, y\nFROM "b"."ci"."t" WHERE (X < 0)'),
        (BAD + "id in (select id from a.b.u where day > '2026-01-01')", BAD + "id in (select id from c.d.u)"),
        ("select '2026-01-01 10:00' as at from t where x < 0", "select '2026-01-02 11:00' as at from t where x < 0"),
        ("select 1 from t having max(day) < '2026-01-01'", "select 1 from t having max(day) < '2026-01-02'"),
        (CONFIG.format("day = '2026-01-01'", "x < 0"), "select * from orders where x < 0"),
        tuple(f"with t as (select {n} as found, 1 as wanted) select * from t where found != wanted" for n in (4, 3)),
        ("select from where ( '2026-01-01'", "select from where ( '2026-01-02'"),
    ],
)
def test_the_rule_is_the_same(one, other):
    assert filters(one).rule == filters(other).rule


@pytest.mark.parametrize(
    ("sql", "one", "other"),
    [
        (BAD + "region = '@'", "eu", "us"),
        (BAD + "region = '@'", "eu", "EU"),
        (BAD + "id < @", "10", "11"),
        (BAD + "id @ 10", "<", "<="),
        (BAD + "id is @ null", "", "not"),
        (CONFIG.format("region = '@'", "x < 0"), "eu", "us"),
        ("with g as (select count(*) >= @ as ok from t) select * from g where not ok", "10", "11"),
        ("select count(*) from t where concat(y, '-', m) = '@' having count(*) < 5", "2026-01", "2026-02"),
        ("select sum(case when region = '@' then 1 end) as n from t", "eu", "us"),
    ],
)
def test_the_rule_differs(sql, one, other):
    assert filters(sql.replace("@", one)).rule != filters(sql.replace("@", other)).rule


def test_stored_hashes_stay_as_they_are():
    found = filters(CONFIG.format("lower(status) in ('a', 'b') and x is not null", "amount < -1.5"))
    assert (found.rule, found.conditions) == ("d5610e391e5fc46d", ("2c3ab1397339e833", "f85c22c737a9e8b1"))


def test_unreadable_sql_with_a_date_has_a_window_that_is_not_resolved():
    found = filters("select from where ( '2026-01-01'")
    assert (found.has_window, found.is_resolved) == (True, False)


@pytest.mark.parametrize("limit", ["date '0001-01-01' - 5", "'9999-12-31'", "'2026-13-45'"])
def test_a_day_outside_the_calendar_is_not_resolved(limit):
    assert not filters(f"{BAD}day > {limit}").is_resolved


def test_only_the_conditions_that_changed_are_left_out():
    sql = CONFIG.format("status = 'open' and id < @", "region = 'eu' and day >= '2026-01-01' and amount < 0")
    then = filters(sql.replace("@", "9"), var_values=["us"]).conditions
    assert without(sql.replace("@", "5"), then, ["eu"]).endswith(
        "where status = 'open' and true) as dbt_subquery where true and true and amount < 0"
    )
    assert "id < 5" in without(sql.replace("@", "5"), None, ["eu"])


def test_with_nothing_to_leave_out_nothing_changes():
    sql = CONFIG.format("status = 'open'", "amount < 0")
    assert not leave_out(marked(sql), filters(sql).conditions)
    assert leave_out(marked(sql), ())


@pytest.mark.parametrize(
    ("condition", "value"),
    [("r = 'eu'", "eu"), ("r like 'eu-%'", "EU"), ("n > -5", "-5"), ("r = 'eu'", "r = 'eu'"), ("r in (1, 2)", "1, 2")],
)
def test_a_vars_value_is_found(condition, value):
    assert len(filters(BAD + condition, var_values=[value]).conditions) == 1
    assert not filters(BAD + condition, var_values=["e", "50"]).conditions


@named(
    {
        "not in": BAD + "id not in (select id from p where day >= '2026-01-01')",
        "not exists": BAD + "not exists (select 1 from p where p.id = id and day >= '2026-01-01')",
        "except": "select id from t except select id from p where day >= '2026-01-01'",
        "anti join": "select t.id from t left join p on p.id = t.id and p.day >= '2026-01-01' where p.id is null",
    }
)
def test_a_window_on_the_rows_that_excuse_a_record_stays(sql):
    assert not leave_out(marked(sql), ())


@named(
    {
        "duplicates": "select v from t where day >= '2026-01-01' group by v having count(*) > 1",
        "named count": "with g as (select v, count(*) as n, min(id) as example from t "
        "where day >= '2026-01-01' group by v) select * from g where n > 1",
        "inside another window": BAD + "day = (select max(day) from t where day <= '2026-01-01')",
        "brackets": "with a as (select * from t where day >= '2026-01-01') (select * from a where x < 0)",
        "exists": BAD + "exists (select 1 from p where day >= '2026-01-01')",
    }
)
def test_these_windows_can_be_turned_off(sql):
    assert "2026" not in without(sql)


@named(
    {
        "too few": "select v from t where day >= '2026-01-01' group by v having count(*) < 2",
        "a sum": "with g as (select v, sum(x) as s from t where day >= '2026-01-01' group by v) "
        "select * from g where s > 1",
        "latest version": "select * from (select *, row_number() over (partition by id order by day desc) as n "
        "from t where day <= '2026-01-01') v where n = 1 and x < 0",
        "limited outside brackets": "select * from ((select * from t where day >= '2026-01-01') limit 5) v where x < 0",
        "limited": "select * from (select * from t where day >= '2026-01-01' limit 5) v where x < 0",
        "read both ways": "with a as (select * from t where day >= '2026-01-01') "
        "select id from a where id not in (select parent from a)",
        "outer join": "select t.id from t left join p on p.id = t.id and p.day = '2026-01-01' where p.x <> t.x",
    }
)
def test_a_window_is_not_turned_off_where_that_could_lose_a_record(sql):
    with pytest.raises(CannotLeaveOut):
        leave_out(marked(sql), None)


SELECTS = st.recursive(
    st.sampled_from(["select n, v from t where n % 2 = 0", "select n, v from t where v = @", "select n, v from t"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "select n, v from ({}) a where n not in (select n + 1 from ({}) b)",
                "select n, v from ({}) a where n > 9 or not exists (select 1 from ({}) b where b.n = a.n + 2)",
                "select n, v from ({}) a where n in (select n + 1 from ({}) b)",
                "select a.n, a.v from ({}) a left join ({}) b on a.n = b.n + 1 where b.n is null",
                "select a.n, a.v from ({}) a left join ({}) b on a.n = b.n + 1 and b.v = @ where b.n is null",
                "select a.n, a.v from ({}) a full join ({}) b on a.n = b.n where a.v is distinct from b.v",
                "select n, v from (({}) except ({})) e",
                "select n, v from (({}) union all ({})) u group by n, v having count(*) > 1",
                "select n, v from (({}) union all ({})) u group by n, v having count(*) = 1",
                "with c as ({}) select n, v from c where n not in (select n + 1 from c)",
                "select n, v from ({}) a qualify row_number() over (order by n) < 3",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@given(SELECTS, st.integers(5, 7))
def test_leaving_out_finds_every_record_that_failed_under_another_value(select, then):
    sql = f"with t as (select range as n, range % 3 + 5 as v from range(12)) select * from ({select}) s"
    try:
        look_up = without(sql.replace("@", "6"), (), ["6"], "duckdb")
    except CannotLeaveOut:
        return
    assert set(duckdb.sql(sql.replace("@", str(then))).fetchall()) <= set(duckdb.sql(look_up).fetchall())


def test_long_sql_is_read():
    steps = ", ".join(f"c{n + 1} as (select * from c{n} where id in (select id from c{n}))" for n in range(600))
    sql = f"with c0 as (select * from t where day >= '2026-01-01'), {steps} select * from c600 where "
    assert "2026" not in without(sql + " and ".join(f"x <> {n} and y > x" for n in range(600)))
