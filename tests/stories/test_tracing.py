"""One bad load of 3,000 orders fails nine tests, on four tables of two teams."""

from xml.etree import ElementTree

import pytest

from tests.dbt.executable.switch import duckdb_in
from tests.support.inboxes import web_inbox
from tests.support.shop import Shop

ORIGIN = "source_not_null_shop_raw_orders_amount"
_LOADED = []
LOAD = """
create table raw_orders as
select n as id, if(n > 10000, null, 5) as amount, if(n > 10000, null, n % 50) as customer_id,
    if(n > 10000, date '2018-04-11', date '2018-01-01' + (n % 100)::int) as order_date,
    if(n > 10000, 'lost', ['placed', 'paid'][n % 2 + 1]) as status
from range(1, 13001) numbers(n);
create view stg_orders as from raw_orders;
create or replace table orders as from raw_orders;
create table order_margins as select id as order_id, amount, customer_id from raw_orders
"""


def table(name, notify, key="id", **tests):
    columns = [{"name": column, "data_tests": each} for column, each in tests.items()]
    return {"name": name, "config": {"meta": {"primary_key": key, "notify": notify}}, "columns": columns}


@pytest.fixture
def bad_load(tmp_path, monkeypatch):
    """The first test to ask makes the runs, inside its own sealed environment."""
    if not _LOADED:
        _LOADED.append(load_badly(tmp_path, monkeypatch))
    return _LOADED[0]


def load_badly(folder, monkeypatch):
    shop = Shop(folder / "shop", duckdb_in(folder))
    monkeypatch.chdir(shop.root)
    shop.warehouse.sql(LOAD)
    both = {"amount": ["not_null"], "customer_id": ["not_null"]}
    status = [{"accepted_values": {"name": "order_status", "arguments": {"values": ["placed", "paid"]}}}]
    shop.write("models/stg_orders.sql", "select * from {{ source('shop', 'raw_orders') }}")
    shop.write("models/orders.sql", "select * from {{ ref('stg_orders') }}")
    shop.write("models/order_margins.sql", "select id as order_id, amount, customer_id from {{ ref('orders') }}")
    source = table("raw_orders", "ingest", amount=[{"not_null": {"config": {"meta": {"show_columns": "order_date"}}}}])
    revenue = {"name": "revenue", "label": "Revenue", "type": "dashboard", "owner": {"name": "Finance"}}
    project = {
        "sources": [{"name": "shop", "schema": "{{ target.schema }}", "tables": [source]}],
        "models": [
            table(
                "stg_orders",
                "ingest",
                **both,
                status=[{"accepted_values": {"arguments": {"values": ["paid", "placed"]}}}],
            ),
            table("orders", "finance", **both, status=status),
            table("order_margins", "finance", "order_id", **both),
        ],
        "exposures": [{**revenue, "depends_on": ["ref('order_margins')"]}],
    }
    shop.write("models/orders.yml", project)
    with web_inbox() as inbox:
        shop.config(prod={"topics": {name: {"url": f"{inbox.url}/{name}"} for name in ("ingest", "finance")}})
        shop.result_of_load = shop.installed("--junit", folder / "junit.xml")
        shop.warehouse.sql("insert into raw_orders select id + 3000, * exclude id from raw_orders where id > 12995")
        shop.result_of_more = shop.run("--select", "source:shop", "stg_orders")
    shop.junit = ElementTree.parse(folder / "junit.xml")
    return shop


def digest(result, topic):
    (sent,) = [each for each in result.json["notifications"] if (each["topic"], each["status"]) == (topic, "sent")]
    return sent


def test_the_subject_counts_each_order_once_and_names_the_source(bad_load):
    assert list(bad_load.result_of_load.verdicts.values()) == ["fail"] * 9
    subject = digest(bad_load.result_of_load, "ingest")["subject"]
    assert subject == "[prod] Data checks: 3,000 new bad rows in shop.raw_orders, failing 4 checks"


def test_the_orders_are_listed_once_and_the_tests_downstream_take_a_line_each(bad_load):
    text = digest(bad_load.result_of_load, "ingest")["message"]
    assert (text.count("Table: "), text.count("Orders to look at (10 shown)")) == (1, 1)
    assert text.count("\n  - stg_orders, 3,000 rows: ") == 3


def test_a_shared_value_is_shown_only_where_its_column_may_be(bad_load):
    text = digest(bad_load.result_of_load, "ingest")["message"]
    assert "all 3,000 have order_date 2018-04-11, against under 1% of the rest" in text
    assert "lost" not in text
    assert "2018-04-11" not in digest(bad_load.result_of_load, "finance")["message"]


def test_a_team_downstream_hears_of_all_its_own_tests_and_of_who_has_the_cause(bad_load):
    text = digest(bad_load.result_of_load, "finance")["message"]
    own = [test["name"] for test in bad_load.result_of_load.json["tests"] if test["topics"] == ["finance"]]
    assert (len(own), [name for name in own if name not in text.partition("WHAT TO DO")[0]]) == (5, [])
    assert f"already bad in shop.raw_orders, which this table is built from (check {ORIGIN}, team ingest)" in text
    assert text.count("This affects Revenue (dashboard, Finance).") == 1


def test_a_team_downstream_counts_each_order_once_too(bad_load):
    subject = digest(bad_load.result_of_load, "finance")["subject"]
    assert subject == "[prod] Data checks: 3,000 new bad rows in orders, failing 5 checks"


def test_that_teams_page_has_the_same_count_as_its_digest(bad_load, tmp_path):
    page, run_id = tmp_path / "page.html", bad_load.result_of_load.json["run_id"]
    config = bad_load.root / "run-data-tests.yml"
    bad_load.run("report", "--html", page, "--topic", "finance", "--run", run_id, "--config", config)
    assert "3,000 new failing records in 5 tests" in page.read_text(encoding="utf-8")


def test_five_more_orders_are_five_and_not_twenty(bad_load):
    assert ": 5 new bad rows in shop.raw_orders" in digest(bad_load.result_of_more, "ingest")["subject"]


def test_the_terminal_shows_the_origin_in_full_and_one_command_for_all(bad_load):
    output = bad_load.result_of_load.output
    (failure,) = [line for line in output.splitlines() if line.startswith("FAIL ")]
    (command,) = [line for line in output.splitlines() if "known accept" in line]
    assert failure.split()[1:4] == [ORIGIN, "on", "shop.raw_orders"]
    assert "Orders: 3,000 new" in output
    assert set(bad_load.result_of_load.verdicts) <= set(command.split())


def test_junit_points_each_test_downstream_to_the_origin(bad_load):
    notes = [failure.text for failure in bad_load.junit.iter("failure")]
    assert sum(f"The same 3,000 records fail {ORIGIN} on shop.raw_orders (ingest)" in note for note in notes) == 8
