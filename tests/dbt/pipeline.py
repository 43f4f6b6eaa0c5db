"""The shop with something to build: the source `raw.orders`, then the models `orders` and `mart`."""

import json
import subprocess
import sys

MART = "model.shop.mart"


def with_pipeline(shop, **source):
    """`orders` keeps its test. `load` fills the source."""
    shop.warehouse.sql("drop table orders; create table raw_orders (id integer, amount integer, loaded_at timestamp)")
    table = {"name": "orders", "identifier": "raw_orders", **source}
    shop.write("models/raw.yml", {"sources": [{"name": "raw", "schema": "main", "tables": [table]}]})
    shop.write("models/orders.sql", "{{ config(materialized='table') }} select * from {{ source('raw', 'orders') }}")
    shop.write("models/mart.sql", "{{ config(materialized='table') }} select id from {{ ref('orders') }}")
    return shop


def load(shop, *failing, hours_ago=0):
    """These orders have no amount. Order 999 has one."""
    loaded = f"now() at time zone 'UTC' - interval '{hours_ago} hours'"
    values = ", ".join([f"(999, 1, {loaded})", *(f"({each}, null, {loaded})" for each in failing)])
    shop.warehouse.sql(f"delete from raw_orders; insert into raw_orders values {values}")


def mart(shop):
    return {each for (each,) in shop.warehouse.sql("select id from mart")} - {999}


def results(root):
    """`run_results.json`, by unique id."""
    return {each["unique_id"]: each for each in json.loads((root / "target/run_results.json").read_text())["results"]}


def statuses(root):
    """The same, by name."""
    by_id = results(root).items()
    return {key.split(".")[-1 if key.startswith("unit_test.") else 2]: each["status"] for key, each in by_id}


def plain_dbt(root, *words):
    """The dbt program itself."""
    command = [sys.executable, "-c", "from dbt.cli.main import cli; cli()", *words]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)
