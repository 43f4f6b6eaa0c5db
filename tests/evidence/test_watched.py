"""What is stored with a record's key: the values that the rule reads, and the conditions that it breaks."""

import pytest

from runner.errors import WarehouseError
from runner.model.meta import Meta
from tests.evidence.bench import Bench

ORPHANS = "select o.id from {orders} o left join {customers} c on c.id = o.customer_id where c.id is null"


@pytest.fixture(scope="module")
def bench():
    return Bench()


def watched(bench, sql, **options):
    bench.asked.clear()
    rows = bench.examine(sql, **options)
    assert bench.notices == ()
    return rows.watched


def broken(found):
    """The gap of each condition that the first row breaks."""
    return {each.name: each.gap[0] for each in found.conditions if each.gap[0] is not None}


@pytest.mark.parametrize(
    ("sql", "columns", "compared"),
    [
        ("select * from {orders} where note is null", "note", "note"),
        ("select id, region from {orders} where amount < 0", "amount", "amount"),
        ("select id from {orders} where status = 'lost' or amount < 0", "amount status", "amount"),
        ("select id from {orders} where code not like 'code%' and status is not null", "code status", ""),
        ("select id from {orders} where code != 'x'", "code", ""),
        ("select * from (select amount * 2 >= loss as fine from {orders}) t where not fine", "amount loss", None),
        (ORPHANS, "customer_id", ""),
        ("select id from {orders} o anti join {customers} c on c.id = o.customer_id", "customer_id", ""),
        ("select id from {orders} where customer_id not in (select id from {customers})", "customer_id", ""),
        (
            "select id from {orders} o where not exists (from {customers} c where c.id = o.customer_id)",
            "customer_id",
            "",
        ),
        ("select o.id from {orders} o join {customers} c on c.id = o.customer_id where c.name > 'a'", "name", ""),
        ("select a.id from {orders} a join {events} b using (id) where a.loss > b.loss - 1", "events.loss loss", None),
        ("select id from {orders}, (select avg(loss) as mean from {orders}) m where amount < mean", "amount", None),
        (
            "select id from {orders} where amount < 0 union all select id from {orders} where loss > 0",
            "amount loss",
            None,
        ),
        (
            "select id from (select * from {orders} where region = 'north') dbt_subquery where amount < 0",
            "amount",
            None,
        ),
        ("select id from {orders} where placed_at > '2019-01-01' and amount < 0", "amount", None),
        ("select status from {orders} where amount < 0 group by 1", "amount", None),
        ("select distinct price from {lines} l join {orders} o on o.id = l.order_id where loss > 0", "loss", None),
        ("select status from {events} where amount < 0", "amount", None),
        ("select distinct o.id from {orders} o join {lines} l on l.order_id = o.id where l.price = 0", "price", ""),
    ],
)
def test_the_columns_that_the_rule_reads(bench, sql, columns, compared):
    found = watched(bench, sql)
    assert found.values.columns == columns.split()
    assert found.compared == set((columns if compared is None else compared).split())


@pytest.mark.parametrize("rule", ["note is null", "amount < 0 or note is null", "status not in ('open', 'paid')"])
def test_no_select_is_needed_for_what_the_rows_hold(bench, rule):
    assert broken(watched(bench, f"select * from {{orders}} where {rule}"))
    assert bench.asked == []


@pytest.mark.parametrize(
    "sql",
    [
        "select o.id -- a comment\nfrom {orders} as o where 0 > o.amount",
        "select id from {orders} where amount <= 0 and 1 = 1",
        "select id from {orders} where not (amount between 0 and 100)",
        "with t as (select id, amount as total from {orders}) select id from t where total < 0",
        "select id from {orders} where amount != 0 and amount < 0",
    ],
)
def test_a_condition_has_one_name_however_it_is_written(bench, sql):
    assert broken(watched(bench, sql)) == {"amount|<|": 5}


def test_each_side_has_a_name_of_its_own(bench):
    low, high = (broken(watched(bench, f"select id from {{orders}} where id = 4 and loss != {n}")) for n in (5, 4))
    assert (sorted(low.values()), len(low.keys() & high.keys())) == ([0, 0.5], 1)


def test_a_look_into_another_table_is_another_condition(bench):
    sql = "select id from {{orders}} where customer_id not in (select id from {{{}}})"
    assert broken(watched(bench, sql.format("customers"))) != broken(watched(bench, sql.format("notes")))


def test_times_are_compared_in_seconds(bench):
    found = watched(bench, "select id from {orders} where placed_at + interval 1 hour > placed_at")
    assert list(broken(found).values()) == [3600]


def test_a_branch_of_a_union_says_nothing_of_the_others_rows(bench):
    sql = "select id, loss from {orders} where loss > 8 union all select id, amount from {orders} where amount < 0"
    assert [each.gap.drop_nulls().len() for each in watched(bench, sql).conditions] == [1, 3]


def test_a_row_that_fails_by_a_null_breaks_another_condition(bench):
    sql = "select id from {{orders}} where not coalesce(nullif(amount, {}) >= 0, false)"
    assert broken(watched(bench, sql.format(-5))).keys() - broken(watched(bench, sql.format(1))).keys()


@pytest.mark.parametrize(("listed", "conditions"), [((), 0), (("region",), 0), (("amount", "region"), 1)])
def test_watch_columns_overrides_the_list(bench, listed, conditions):
    found = watched(bench, "select id from {orders} where amount < 0", test={"meta": Meta(watch_columns=listed)})
    assert (tuple(found.values.columns), len(found.conditions)) == (listed, conditions)


def test_without_extra_sql_what_the_rows_hold_is_watched(bench):
    found = watched(bench, "select id, loss from {orders} where loss > 0 and amount < 0", reader=None)
    assert (found.values.columns, len(found.conditions)) == (["loss"], 1)


def test_a_personal_value_is_plain_and_marked(bench):
    found = watched(bench, "select 1 as bad from {people} where salary < 0")
    assert (found.private, found.values["salary"][0]) == ({"salary"}, "-5555")


def test_if_the_values_are_refused_the_key_is_still_fetched(bench):
    class Picky:
        def read(self, sql, most_rows=None):
            if '"amount"' in sql or "amount AS" in sql:
                raise WarehouseError("no")
            return bench.read(sql, most_rows)

    rows = bench.examine("select status from {orders} where amount < 0", reader=Picky())
    assert (rows.meaning.key, rows.watched, len(bench.notices)) == (("id",), None, 1)


def test_a_record_has_the_time_that_its_window_looks_at(bench):
    rows = bench.examine("select id from {orders} where placed_at > '2019-01-01' and amount < 0")
    assert set(rows.times) == {"2020-01-20T00:00:00"}
    assert bench.examine("select id from {orders} where amount < 0").times is None
