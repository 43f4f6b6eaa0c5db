"""Accept, fix and break on Spark in local mode. `make test-spark` runs it."""

import json
import subprocess
import sys

import pytest

from tests.support.shop import Shop
from tests.warehouse.released_keys import released_keys, todays_keys

pytestmark = pytest.mark.spark

ORDERS = """
{{ config(materialized='table', file_format='parquet') }}
select id, cast(null as decimal(10, 2)) as amount, 'a\\nb' as note, cast(1.5 as decimal(38, 10)) as price,
    array('a, b', 'c') as tags, timestamp '2026-01-31 23:00:00.5-05:00' as placed_at, true as paid
from (select explode(array({{ var('ids', [0]) | join(', ') }})) as id)
"""


class Spark:
    """Each process starts a Spark of its own on the same folder, so only dbt can write its tables."""

    kind = "spark"

    def __init__(self, zone):
        settings = {"spark.master": "local[2]", "spark.ui.enabled": "false", "spark.sql.session.timeZone": zone}
        settings |= {"spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": "2"}
        self.profile = {"type": "spark", "method": "session", "host": "NA", "schema": "main", "threads": 1}
        self.profile["server_side_parameters"] = settings

    def sql(self, statements):
        """The shop's own table is replaced by the model above."""


def test_accept_fix_and_break(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    shop = Shop(tmp_path / "shop", Spark("Asia/Kolkata"))
    shop.write("models/orders.sql", ORDERS)
    shop.columns(meta={}, amount=["not_null"])

    def load(*ids):
        dbt = [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "run", "-q", "--vars", f"ids: {list(ids)}"]
        subprocess.run(dbt, cwd=shop.root, check=True)

    load(1, 2, 3)
    assert shop.installed("known", "accept", "--all", "--reason", "Backlog").exit_code == 0
    assert json.loads(min(shop.known())) == {
        "amount": None,
        "id": "1",
        "note": "a\nb",
        "paid": "true",
        "placed_at": "2026-02-01T04:00:00.500000Z",
        "price": "1.5",
        "tags": '["a, b","c"]',
    }
    shop.warehouse = Spark("America/Los_Angeles")
    shop.profile()
    green = shop.installed()
    assert (green.exit_code, green.rows()) == (0, {"known": 3})

    load(2, 3, 4)
    broken = shop.installed()
    assert (broken.exit_code, broken.rows(), shop.known_ids()) == (1, {"known": 2, "new": 1, "fixed": 1}, {2, 3})
    load(1, 2, 3)
    assert shop.installed().rows() == {"known": 2, "new": 1}
    assert not list((shop.root / "spark-warehouse").rglob("run_data_tests_*"))


def test_a_value_that_a_cast_kept_whole_has_its_released_key(open_shop, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    assert todays_keys(open_shop(Spark("Asia/Kolkata"))) == released_keys("spark")


def test_doctor_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    result = Shop(tmp_path / "shop", Spark("Asia/Kolkata")).installed("doctor")
    assert [check["name"] for check in result.json["checks"] if check["result"] != "pass"] == ["topics"], result.output
