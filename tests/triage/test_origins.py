import json
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.model.project import DataTest, Exposure, Kind, Project, Table
from runner.model.rows import FailingRows, Meaning, Shape
from runner.model.trace import Link, Trace, Trait
from runner.triage.origins import Failure, record_hashes, subject_of, trace_lines, trace_origins

REVENUE = Exposure("revenue", "Revenue", "dashboard", "Finance")
PARENTS = {
    "stg_orders": ("raw_orders",),
    "orders": ("stg_orders", "currencies"),
    "late_orders": ("stg_orders",),
    "customers": ("orders",),
    "other_shop_orders": ("currencies",),
    "revenue": ("orders",),
}
TABLES = {name: Table(name, unique_id=name) for name in (*PARENTS, "raw_orders", "currencies")}
PROJECT = Project("shop", Path(), (), exposures=(REVENUE,), tables=TABLES, parents=PARENTS)


def failure(table, name=None, team="", **key):
    source = "shop" if table.startswith("raw") else None
    test = DataTest(
        name or table,
        "shop",
        name or table,
        Kind.GENERIC,
        table_name=table,
        source_name=source,
        tables=(TABLES[table],),
    )
    values = pl.DataFrame({column: pl.Series(list(each)).cast(pl.String) for column, each in key.items()})
    meaning = Meaning(Shape.RECORDS, tuple(key), True, tuple((column, column) for column in key), table)
    return Failure(test, values.height or 5, record_hashes(test, FailingRows(values, {}, meaning)), team=team)


def traced(*failures):
    return trace_origins(PROJECT, failures)


def bad_load():
    return traced(
        failure("orders", "a", order_id=range(3000)),
        failure("orders", "b", order_id=range(100)),
        failure("late_orders", order_id=[-1]),
        failure("stg_orders", order_id=range(3000)),
        failure("raw_orders", team="ingest", id=range(3000)),
    )


def test_upstream_comes_first_with_the_tests_that_it_explains():
    assert list(bad_load().traces) == ["raw_orders", "stg_orders", "a", "b", "late_orders"]


def test_each_trace_keeps_its_place_for_the_history():
    assert [trace.position for trace in bad_load().traces.values()] == [0, 1, 2, 3, 4]


def test_a_folded_test_names_where_it_began_and_whose_that_is():
    assert trace_lines(bad_load().traces["a"]) == [
        "The same 3,000 records fail raw_orders on shop.raw_orders (ingest). Start there.",
        "Affects Revenue (dashboard, Finance).",
    ]


def test_the_cause_lists_the_tests_that_follow_from_it():
    assert "The same records fail 3 more tests: stg_orders, a, b." in trace_lines(bad_load().traces["raw_orders"])


def test_only_exposures_downstream_are_affected():
    assert bad_load().traces["late_orders"].exposures == ()


@pytest.mark.parametrize(
    ("tests", "count"), [(None, 3001), (["a", "b"], 3000), (["b", "late_orders"], 101), ([], 0)], ids=str
)
def test_a_headline_counts_each_record_once(tests, count):
    assert bad_load().count(tests) == count


def test_records_are_counted_once_even_where_neither_test_is_the_others_cause():
    origins = traced(
        failure("orders", "a", id=range(9)), failure("orders", "b", id=range(7, 16)), failure("orders", "c")
    )
    assert (origins.count({"a", "b"}), origins.count({"a"})) == (16, 9)


def test_a_test_with_records_of_its_own_is_not_folded():
    trace = traced(failure("stg_orders", id=range(9)), failure("orders", id=range(10))).traces["orders"]
    assert not trace.folded
    assert trace_lines(trace)[0] == "9 of these 10 records also fail stg_orders on stg_orders. Start there."


def test_on_one_table_the_smaller_failure_is_folded_under_the_larger():
    traces = traced(failure("orders", "a", id=[1]), failure("orders", "b", id=[1, 2])).traces
    assert (traces["a"].cause.name, traces["b"].cause) == ("b", None)


@pytest.mark.parametrize(
    "pair",
    [
        pytest.param([("orders", {"id": [3]}), ("customers", {"id": [3]})], id="order 3 and customer 3"),
        pytest.param([("orders", {"order_id": [3]}), ("customers", {"customer_id": [3]})], id="named keys"),
        pytest.param([("orders", {"id": [3]}), ("other_shop_orders", {"id": [3]})], id="another shop's order 3"),
        pytest.param([("stg_orders", {"id": [None]}), ("orders", {"id": [None]})], id="no key"),
        pytest.param(
            [("stg_orders", {"id": [1], "line": [2]}), ("orders", {"id": [2], "line": [1]})], id="swapped parts"
        ),
    ],
)
def test_equal_numbers_are_not_always_one_record(pair):
    origins = traced(*(failure(table, **key) for table, key in pair))
    assert ([trace.cause for trace in origins.traces.values()], origins.count()) == ([None, None], 2)


@pytest.mark.parametrize(
    "pair",
    [
        pytest.param([("orders", {"ref": ["A-3"]}), ("customers", {"last_order": ["A-3"]})], id="text under any name"),
        pytest.param(
            [("stg_orders", {"id": [1], "line": [2]}), ("orders", {"line": [2], "order_id": [1]})], id="parts"
        ),
        pytest.param([("orders", {"id": [3]}), ("late_orders", {"id": [3]})], id="built from one table"),
    ],
)
def test_one_record_is_known_under_other_names(pair):
    assert traced(*(failure(table, **key) for table, key in pair)).count() == 1


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("stg_shop__orders", "order_id"),
        ("orders_enriched_v2", "orderid"),
        ("dim_companies", "company_key"),
        ("addresses", "address_id"),
        ("invoices", "invoice_no"),
        ("statuses", "status_id"),
        ("fct_order_items", "order_item_id"),
        ("bids", "bid_id"),
    ],
)
def test_a_table_and_its_key_are_about_one_thing(table, key):
    assert subject_of(table) == subject_of(key) != ""


@pytest.mark.parametrize(("column", "records"), [("id", [1]), ("email", [])], ids=["the table's key", "another column"])
def test_duplicates_are_records_only_by_the_tables_key(column, records):
    test = DataTest("t", "shop", "t", Kind.GENERIC, table_name="orders", tables=(Table("orders", primary_key=("id",)),))
    rows = FailingRows(pl.DataFrame({column: ["1"]}), {}, Meaning(Shape.VALUES, (column,), weighted=True))
    found = record_hashes(test, rows)
    assert ([] if found is None else found.to_list()) == failure("orders", id=records).records.to_list()


def test_rows_that_name_no_records_are_counted_as_they_are():
    origins = traced(failure("orders", "measure"), failure("stg_orders", id=[1]))
    assert (origins.traces["measure"].records, origins.count()) == (None, 6)


@given(
    st.lists(st.tuples(st.sampled_from(["raw_orders", "stg_orders", "orders"]), st.sets(st.integers(0, 6))), max_size=5)
)
def test_every_record_is_under_a_test_that_is_not_folded(tests):
    ids = {f"t{at}": each for at, (_, each) in enumerate(tests)}
    origins = traced(*(failure(table, f"t{at}", id=each) for at, (table, each) in enumerate(tests)))
    every = set().union(*ids.values())
    assert set(origins.traces) == set(ids)
    assert set().union(*(ids[name] for name, trace in origins.traces.items() if not trace.folded)) == every
    assert origins.count() == len(every)


TRAITS = (
    Trait("status", "lost\nin post", 90, 100, 0.0, sampled=True),
    Trait("at", "2026-01-01", 100, 100, 0.004, until="2026-01-03"),
    Trait("shop", None, 100, 100, 0.25),
)


def test_each_kind_of_trait_is_one_line():
    assert trace_lines(Trace(traits=TRAITS)) == [
        'What the new rows share: 90 of 100 sampled have status "lost\\nin post", against none of the rest.',
        "Also, all 100 have at from 2026-01-01 to 2026-01-03, against under 1% of the rest.",
        "Also, all 100 have no shop, against 25% of the rest.",
    ]


def test_a_message_names_the_column_and_not_a_value_that_it_may_not_show():
    trace = Trace(traits=TRAITS).showing(["id"])
    said = " ".join([*trace_lines(trace), trace.to_json()])
    assert ("the same status" in said, "at in one span" in said) == (True, True)
    assert ("lost" in said, "2026" in said) == (False, False)


def test_a_trace_comes_back_from_the_history_as_it_was():
    trace = Trace(3, Link("a", "b", "c", "d", 3), (Link("e", "f", "g"),), TRAITS, (REVENUE,), 2)
    assert Trace.from_json(trace.to_json()) == trace
    assert json.loads(trace.to_json()) == trace.to_dict()


@pytest.mark.parametrize("stored", [None, '{"later": 1}'], ids=["older run", "later version"])
def test_a_trace_from_another_version_is_read(stored):
    assert Trace.from_json(stored) == Trace()
