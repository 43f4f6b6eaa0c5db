"""Asking the rule about known rows that a run did not see."""

import polars as pl
import pytest

from runner.evidence import extra_query
from runner.model.rows import FailingRows, ValueKind
from tests.evidence.bench import Bench

OUT_OF_VIEW, IN_VIEW = "placed_at > '2021-01-01'", "placed_at > '2019-01-01'"
RECORDS = "select amount from {orders} where WINDOW and amount < 0"
IDS = {"id": ValueKind.INTEGER}


@pytest.fixture(scope="module")
def bench():
    return Bench()


def ask(bench, sql, keys, kinds=IDS, keep=None, **options):
    return bench.look_up(sql.replace("WINDOW", OUT_OF_VIEW), pl.DataFrame(keys), kinds, keep, **options)


@pytest.mark.parametrize("own", [None, FailingRows(pl.DataFrame(), {})], ids=["no rows", "no columns"])
@pytest.mark.parametrize(
    "sql",
    [
        RECORDS,
        "select * from {orders} where WINDOW and note is null",
        "select id, status from {events} where WINDOW and amount < 0",
        "select note is null as bad from {events} where WINDOW and note is null",
        "select status, count(*) as n_records from {orders} where WINDOW group by 1 having status = 'lost'",
        "select code from {orders} where WINDOW group by 1 having count(*) > 1",
        "select id from {orders} where WINDOW and amount < 0 "
        "union all select id from {orders} where WINDOW and loss > 0",
    ],
)
def test_it_gives_what_a_run_that_saw_them_gave(bench, sql, own):
    seen = bench.examine(sql.replace("WINDOW", IN_VIEW))
    key = list(seen.meaning.key or seen.kinds)
    found = ask(bench, sql, seen.values.select(key), seen.kinds, own=own)

    def facts(rows):
        parts = [*rows.values.select(key), *(rows.watched.values if rows.watched else ()), rows.times]
        return sorted(zip(*(part for part in parts if part is not None), strict=True), key=str)

    assert (found.meaning, facts(found)) == (seen.meaning, facts(seen))


def test_only_these_keys_are_read_and_a_fixed_one_does_not_come_back(bench):
    assert ask(bench, RECORDS, {"id": ["4", "5"]}).values["id"].to_list() == ["4"]


def test_many_keys_are_asked_in_parts_or_not_named(bench, monkeypatch):
    monkeypatch.setattr(extra_query, "_MOST_VALUES", 2)
    for count, selects in ((9, 5), (50, 1)):
        bench.asked.clear()
        found = ask(bench, RECORDS, {"id": [str(each) for each in range(count)]})
        assert (sorted(found.values["id"]), len(bench.asked)) == (["4", "6", "8"], selects)


@pytest.mark.parametrize(
    ("column", "kind", "value"),
    [("note", ValueKind.TEXT, None), ("status", ValueKind.TEXT, "a\\'b"), ("loss", ValueKind.NUMBER, "4.5")],
)
def test_no_row_is_missed_for_a_value_that_is_hard_to_write(bench, column, kind, value):
    sql = f"select {column} from {{events}} where WINDOW and amount < 0"
    assert ask(bench, sql, {column: pl.Series([value], dtype=pl.String)}, {column: kind}).values.height == 3


def test_without_key_columns_all_are_read(bench):
    assert ask(bench, RECORDS, {}).values.height == 3


def test_a_changed_where_config_is_left_out(bench):
    sql = "select id from (select * from {orders} where region = 'south') dbt_subquery where amount < 0"
    assert [ask(bench, sql, {"id": ["4"]}, keep=keep).values.height for keep in (None, ())] == [0, 1]


@pytest.mark.parametrize(
    ("sql", "options"),
    [(RECORDS, {"reader": None}), ("select count(*) as n from {orders} where WINDOW having count(*) < 5", {})],
)
def test_what_cannot_be_asked_proves_nothing(bench, sql, options):
    assert ask(bench, sql, {"id": ["4"]}, **options) is None
