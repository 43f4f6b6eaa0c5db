import cProfile

import duckdb
import pytest

from runner.sql.batch.plan import MOST_CHARACTERS, MOST_TESTS, plan_batches
from runner.sql.batch.records import duplicates_sql
from runner.sql.batch.row_filter import Duplicates, RowFilter, row_filter
from runner.sql.batch.tokens import Span

T = '"db"."main"."t"'
ROOMY = 10**9


def filter_of(sql, dialect="postgres"):
    return row_filter(Span.of(sql.replace("@", T), dialect), dialect)


def planned(*tests, adapter="postgres", threads=1, most_bytes=ROOMY):
    return plan_batches({str(n): sql.replace("@", T) for n, sql in enumerate(tests)}, adapter, threads, most_bytes)


def parts_of(plan):
    return sorted([member.name for member in part] for batch in plan.batches for part in batch.parts)


FILTERS = {
    "not_null": ("select a from @ where a is null", (), "a is null"),
    "a where config": (
        "select * from (select * from @ where d > 1) dbt_subquery where a is null",
        ("d > 1",),
        "a is null",
    ),
    "accepted_values": (
        "with v as (select a as value_field, count(*) as n from @ group by a) "
        "select * from v where value_field not in ('value_field', 'b')",
        (),
        "(a) not in ('value_field', 'b')",
    ),
    "a condition as a column": (
        "with g as (select a > 0 and b > 0 as expression from @ where d = 1), "
        "v as (select * from g where not(expression = true)) select * from v",
        ("d = 1",),
        "not((a > 0 and b > 0) = true)",
    ),
    "an and, which may prune": ("select * from @ where d = 1 and a is null", ("d = 1 and a is null",), "1 = 1"),
    "not_accepted_values": (
        "with v as (select distinct a as value_field from @) select value_field from v where value_field in (1)",
        (),
        "(a) in (1)",
    ),
    "not_empty_string": ("with v as (select trim(a) as a from @) select * from v where a = ''", (), "(trim(a)) = ''"),
    "a select of no table": ("select * from @ where (select f(a)) > 0", (), "(select f(a)) > 0"),
    "columns that are passed on": ("select * from (select b, a from @) s where a > b", (), "(a) > (b)"),
    "the text as it was written": (
        "select 1 from @ where a::int -- why\n is not null -- end",
        (),
        "a::int -- why\n is not null",
    ),
}
NOT_FILTERS = {
    "an aggregate": "select max(a) from @ where a < 0",
    "an aggregate that nobody knows": "select my_total(a) from @ where a < 0",
    "a filter on a count": "select * from (select a, count(*) as n from @ group by a) s where n > 1",
    "groups of any size": "select a from @ where a > 0 group by a having count(*) > 0",
    "duplicates of some values": "select * from (select a from @ group by a having count(*) > 1) s where a > 0",
    "duplicates beside an aggregate": "select a, my_total(b) from @ group by a having count(*) > 1",
    "a rollup": "select * from (select a from @ group by rollup (a)) s where a is null",
    "a key that may fail": "select * from (select a, 1 / b as c from @ group by 1, 2) s where a is null",
    "a window": "select * from (select row_number() over () as n from @) s where n > 1",
    "a join": "select * from @ t join @ u on t.a = u.a where t.a is null",
    "a comma join": "select * from @, @ u where a is null",
    "a subquery": "select * from @ where a not in (select b from @)",
    "a union": "select a from @ where a is null union all select 1",
    "a union in brackets": "select * from ((select a from @) union all (select null)) s where a is null",
    "a limit": "select * from (select * from @ limit 1) s where a is null",
    "distinct on": "select * from (select distinct on (b) a from @) s where a is null",
    "a star beside a column": "select * from (select *, b as a from @) s where a is null",
    "an alias that hides a column": "select b as a from @ where a is null",
    "columns renamed by a cte": "with s (a, b) as (select b, a from @) select * from s where a is null",
    "columns renamed by an alias": "select * from @ s (b, a) where a is null",
    "a cte that hides another": (
        "with s as (select * from @) select * from (with S as (select null as a) select * from s) x where a is null"
    ),
    "a field of a struct": "select * from @ where s.a is null",
    "an alias that may be a keyword": "select * from (select a as user from @) s where user is null",
    "a name in other quotes": 'select * from (select "user" from @) s where user is null',
    "a qualifier of a subquery": "select * from (select * from @) s where s.user is null",
    "the whole row of a subquery": "select * from (select * from @) s where s is null",
    "the whole row of a cte": "with s as (select * from @) select * from s where s is null",
    "a literal as a column": "select * from (select a, 'eur' as value_field from @) s where a <> value_field",
    "a collation": 'select * from (select a collate "C" as value_field from @) s where value_field > b',
    "a name in a function": "select * from (select day, a from @) s where date_part(day, a) > 1",
    "a position": "select * from (select b, a from @) s where $1 is null",
    "selects nested too deep": "select * from (" * 20 + "select * from @" + ") s" * 20 + " where a is null",
    "calls nested too deep": f"select * from @ where {'date(' * 40}a{')' * 40} is null",
    "no condition": "select * from @",
    "no table": "select 1 where false",
}


@pytest.mark.parametrize(("sql", "scope", "condition"), FILTERS.values(), ids=FILTERS)
def test_a_row_filter_is_read_in_terms_of_its_table(sql, scope, condition):
    assert filter_of(sql) == RowFilter(T, scope, condition, is_grouped="group by" in sql or "distinct" in sql)


@pytest.mark.parametrize("sql", NOT_FILTERS.values(), ids=NOT_FILTERS)
def test_anything_more_is_no_row_filter(sql):
    assert filter_of(sql) is None


def test_the_table_keeps_its_alias():
    assert filter_of("select o.a from @ as o where o.user is null") == RowFilter(f"{T} as o", (), "o.user is null")


def test_sql_past_the_limit_is_not_read(monkeypatch):
    monkeypatch.setattr(Span, "of", lambda *_: pytest.fail("It was read."))
    assert planned("select 1".ljust(MOST_CHARACTERS + 1)).alone == {"0": "its SQL is too long to share a statement"}


LONG = {
    "columns": lambda n: f"select {', '.join(f'c{n}_{i}' for i in range(n))} from @ where a is null",
    "terms": lambda n: f"select * from (select a from @) s where {' or '.join(f'a = {i}' for i in range(n))}",
    "ctes": lambda n: (
        f"with c0 as (select * from @), {', '.join(f'c{i + 1} as (select * from c{i})' for i in range(n))} "
        f"select * from c{n} where a is null"
    ),
    "unions": lambda n: " union all ".join(f"select * from @ where a = {i}" for i in range(n)),
}


@pytest.mark.parametrize("sql_of", LONG.values(), ids=LONG)
def test_ten_times_the_sql_takes_about_ten_times_the_calls(sql_of):
    def calls(count):
        with cProfile.Profile() as profile:
            planned(sql_of(count), "select 1")
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 12 * calls(100)


def test_a_search_for_duplicates_is_read_in_terms_of_its_table():
    sql = "select a as k, b, count(*) as n from (select * from @ where d > 1) s group by a, 2 having count(*) > 1"
    assert filter_of(sql) == Duplicates(T, ("d > 1",), ("a", "b"))


EQUAL_KEYS = {
    "numbers of two scales": "1.0, 1.00",
    "the two zeros": "0::float8, '-0'",
    "intervals": "interval '1 day', '24 hours'",
    "padded text": "'a'::bpchar, 'a '",
    "documents": """'{"a": 1.0}'::jsonb, '{"a":1}'""",
    "nulls": "null::integer, null",
}


@pytest.mark.parametrize("pair", EQUAL_KEYS.values(), ids=EQUAL_KEYS)
def test_on_postgres_keys_that_are_equal_but_spelled_apart_are_duplicates(postgres, pair):
    postgres.sql(f"create table t as select unnest(array[{pair}]) as a")
    (batch,) = planned("select a from main.t group by a having count(*) > 1", "select 1 where false").batches
    assert "hash_array_extended" in batch.sql
    assert batch.tests_with_rows(postgres.sql(batch.sql)) == {"0": 1}


def test_a_scan_is_shared_only_by_tests_with_the_same_table_and_where():
    recent = "select * from (select * from @ where d > 1) dbt_subquery where {} is null"
    whole = "select * from @ where {} is null"
    other = "select * from main.other where a is null"
    plan = planned(whole.format("a"), recent.format("a"), whole.format("b"), recent.format("b"), other)
    assert parts_of(plan) == [["0", "2"], ["1", "3"], ["4"]]


ALONE = {
    "random": ("select * from @ where RANDOM () < 0.1", "its SQL is random or has side effects"),
    "a sample": ("select * from @ tablesample system (1)", "its SQL is random or has side effects"),
    "a setting": ("select set_config('timezone', 'UTC', true)", "its SQL is random or has side effects"),
    "two statements": ("select 1; select 2", "its SQL is not one select"),
    "a bracket that closes ours": ("select 1) a, (select 2", "its SQL is not one select"),
    "a string that never ends": ("select 'a", "its SQL could not be read"),
    "too long": (f"select '{'é' * 8000}'", "its SQL is too long to share a statement"),
}


@pytest.mark.parametrize(("sql", "reason"), ALONE.values(), ids=ALONE)
def test_a_test_is_left_alone_with_the_reason(sql, reason):
    assert planned(sql, "select 'random()' as random", "select 2", most_bytes=20_000).alone == {"0": reason}


def test_every_thread_gets_a_batch():
    assert [len(batch.names) for batch in planned(*["select 1"] * 12, threads=4).batches] == [3, 3, 3, 3]


def test_a_scan_is_not_split_to_occupy_threads():
    assert parts_of(planned(*["select * from @ where a is null"] * 3, threads=4)) == [["0", "1", "2"]]


@pytest.mark.parametrize("most_bytes", [12_000, 64_000, ROOMY])
def test_each_test_is_placed_once_and_no_batch_is_past_a_limit(most_bytes):
    tests = [f"select * from @ where a = '{'é' * n}'" if n % 2 else f"select {n}" for n in range(300)]
    plan = planned(*tests, threads=3, most_bytes=most_bytes)
    assert sorted(map(int, [*plan.alone, *(name for batch in plan.batches for name in batch.names)])) == [*range(300)]
    assert max(len(batch.sql.encode()) for batch in plan.batches) <= most_bytes
    assert max(len(batch.names) for batch in plan.batches) <= MOST_TESTS


def test_trino_gets_few_subqueries_at_a_time():
    assert max(len(batch.parts) for batch in planned(*["select 1"] * 100, adapter="trino").batches) <= 16


def test_a_shared_scan_errors_for_a_column_that_a_test_only_selects():
    tests = "select gone from main.t where a < 0", "select a from main.t where a is null"
    (batch,) = planned(*tests, adapter="duckdb").batches
    with duckdb.connect() as db, pytest.raises(duckdb.BinderException, match="gone"):
        db.execute("create table t as select 1 as a").execute(batch.sql)


def test_an_answer_that_lacks_a_test_proves_nothing():
    (batch,) = planned("select 1", "select 2").batches
    with pytest.raises(LookupError):
        batch.tests_with_rows([(0, 0)])


@pytest.mark.parametrize(
    ("sql", "reads_nulls"),
    [
        ("select a as unique_field, count(*) as n from @ where a is not null group by a having count(*) > 1", False),
        (
            "with t as (select a as unique_field from @ where a is not null) "
            "select unique_field, count(*) as n from t group by unique_field having count(*) > 1",
            False,
        ),
        ("select a, b from @ where b is not null group by a, b having count(*) > 1", True),
    ],
    ids=["unique", "unique on BigQuery", "a combination"],
)
def test_a_search_for_changed_duplicates_reads_null_keys_unless_the_test_leaves_them_out(sql, reads_nulls):
    narrowed = duplicates_sql(sql.replace("@", T), filter_of(sql), "at > 1")
    assert f"from {T} where at > 1)" in narrowed
    assert ("union all" in narrowed) == reads_nulls


@pytest.mark.parametrize(
    ("adapter", "batches"), [("snowflake", [["0", "1"], ["2", "3"]]), ("postgres", [list("0123")])]
)
def test_tests_that_would_spoil_a_result_cache_have_batches_of_their_own(adapter, batches):
    rules = ("a is null", "b < '2026-01-01'", "c > current_date", "d > '2026-01-01 10:11:12.131415'")
    plan = planned(*(f"select * from @ where {rule}" for rule in rules), adapter=adapter)
    assert [sorted(batch.names) for batch in plan.batches] == batches
