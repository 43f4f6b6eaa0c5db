"""Which columns are personal is tested against real databases, in tests/privacy."""

import sys

import pytest

from runner.model.connection import Query
from runner.model.project import Table
from runner.sql.lineage import Origin, trace_columns

TABLES = {"t": Table("t", primary_key=("id",)), "u": Table("u")}
LARGE = {
    "union": lambda n: " union all ".join(f"select id, a{i} as z from t" for i in range(n)),
    "columns": lambda n: f"select {', '.join(f'a{i} + 1 as b{i}' for i in range(n))}, a0 as z from t",
    "ctes": lambda n: (
        "with c0 as (select a0 as z from t)"
        + "".join(f", c{i + 1} as (select * from c{i})" for i in range(n))
        + f" select z from c{n}"
    ),
    "terms": lambda n: f"select {' or '.join(f'a{i} = 1' for i in range(n))} as z from t",
}


@pytest.mark.parametrize(
    ("sql", "origin"),
    [
        ("with c as (select a as b from t) select b as z from c", Origin("t", "a")),
        ("select * from t union all select * from t", Origin("t", "z")),
        ("select id as z from t, u", Origin("t", "id")),
        ("select a as z from t, u", None),
        ("select a as z from t, elsewhere", None),
        ("select a + 0 as z from t", None),
        ("select a as z from t union select a from u", None),
    ],
)
def test_a_column_has_an_origin_only_if_it_is_surely_one_column_unchanged(sql, origin):
    assert trace_columns(Query(sql, "postgres", TABLES)).origin("z") == origin


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_ten_times_the_sql_takes_ten_times_the_calls(make):
    def calls(size):
        count = [0]
        before = sys.getprofile()
        trace_columns(query := Query(make(size), "postgres", TABLES))  # so that the parse is not counted
        sys.setprofile(lambda *_: count.__setitem__(0, count[0] + 1))
        try:
            traced = trace_columns(query)
        finally:
            sys.setprofile(before)
        assert Origin("t", "a0") in traced.sources("z")
        return count[0]

    assert calls(600) < 11 * calls(60)


def test_columns_that_double_in_each_cte_come_to_an_end():
    ctes = "".join(f", c{i + 1} as (select * from c{i} l, c{i} r)" for i in range(60))
    traced = trace_columns(Query(f"with c0 as (select a from t){ctes} select a from c60", "duckdb", TABLES))
    assert Origin("t", "a") in traced.sources("a")
