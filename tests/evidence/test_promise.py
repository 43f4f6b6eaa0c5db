"""Once accepted, a test is quiet on the same data, after a healthy load and when it gets better. Else it is told."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evidence.bench import Bench, is_told
from tests.evidence.cases import CASES
from tests.evidence.shop_data import BASE, BETTER, HEALTHY, SWAPPED, WORSE, State

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
bench_of = cache(Bench)


@cache
def rows_of(case, state):
    bench = bench_of(state)
    rows = bench.case(case)
    assert bench.notices == ()
    return rows


@each_case
def test_shape_and_key(case):
    meaning = rows_of(case, BASE).meaning
    assert (meaning.shape, meaning.guarantee in ("exact", "counted")) == (case.shape, True), meaning.blind_spot
    assert meaning.key is None if case.key is None else sorted(meaning.key) == sorted(case.key.split())


@each_case
def test_dbts_columns_keep_their_names_and_come_first(case):
    bench, rows = bench_of(BASE), rows_of(case, BASE)
    own = [name.lower() for name in bench.connection.sql(bench.compiled(case.sql)).columns]
    assert rows.values.columns == list(rows.kinds) == [*own, *rows.meaning.added]


@each_case
def test_without_rows_no_sql_runs_and_the_key_is_the_same(case):
    bench, key = bench_of(BASE), rows_of(case, BASE).meaning.key
    bench.asked.clear()
    rows = bench.case(case, emptied=True)
    assert (bench.asked, bench.notices, rows.values.height, rows.meaning.key) == ([], (), 0, key)


@each_case
def test_the_same_data_is_quiet(case):
    assert rows_of(case, BASE).values.height
    assert not is_told(rows_of(case, BASE), bench_of(BASE).case(case))


@each_case
@pytest.mark.parametrize("state", [HEALTHY, BETTER], ids=["healthy load", "better"])
def test_no_worse_is_quiet(case, state):
    assert not is_told(rows_of(case, BASE), rows_of(case, state))


@each_case
def test_worse_is_told(case):
    assert is_told(rows_of(case, BASE), rows_of(case, WORSE))


@pytest.mark.parametrize("case", [case for case in CASES if case.sees_swaps], ids=lambda case: case.name)
def test_a_swap_is_told(case):
    assert is_told(rows_of(case, BASE), rows_of(case, SWAPPED))


def two_benches(*states):
    benches = bench_of(State(1, ())), bench_of(State(2, ()))
    for bench, state in zip(benches, states, strict=True):
        bench.load(state)
    return benches


bad_orders = st.frozensets(st.integers(1, 15).map(lambda half: half * 2), min_size=1, max_size=6)


@settings(max_examples=15)
@given(accepted=bad_orders, now=bad_orders, load=st.integers(0, 30), cases=st.permutations(CASES))
def test_records_are_told_exactly_when_one_fails_that_was_not_accepted(accepted, now, load, cases):
    before, after = two_benches(State(40, tuple(accepted)), State(40 + load, tuple(now)))
    for case in [case for case in cases if case.sees_swaps and case.name != "sum_of_doubles"][:6]:
        assert is_told(before.case(case), after.case(case)) == (not now <= accepted), case.name


@settings(max_examples=15)
@given(bad=bad_orders, more=st.integers(16, 20), deeper=st.integers(1, 50), cases=st.permutations(CASES))
def test_worse_data_is_told_and_the_way_back_is_quiet(bad, more, deeper, cases):
    before, after = two_benches(State(44, tuple(bad)), State(40, (*bad, more * 2), 5 + deeper, last_day=19))
    for case in cases[:6]:
        was, now = before.case(case), after.case(case)
        assert (is_told(was, now), is_told(now, was)) == (True, False), case.name
