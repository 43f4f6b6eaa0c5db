"""The examples in which Cosmos and dagster-dbt run dbt, and the runner judges its artifacts."""

import pytest

from tests.dbt.pipeline import load, mart, plain_dbt, with_pipeline
from tests.orchestrators.conftest import CHECKOUT, Flights
from tests.support.shop import AMOUNT

pytestmark = pytest.mark.slow


@pytest.fixture
def worker(shop, tmp_path):
    """The shop with order 1 accepted, where an orchestrator can run it."""
    load(with_pipeline(shop, name="landed"), 1)  # Dagster would take a source named `orders` for the model
    shop.write("models/orders.sql", "{{ config(materialized='table') }} select * from {{ source('raw', 'landed') }}")
    shop.run("build")
    shop.accept(AMOUNT)
    worker = Flights(tmp_path)
    worker.project = shop.root
    worker.environment |= {
        "DBT_PROJECT_DIR": str(shop.root),
        "RUN_DATA_TESTS_CONFIG": f"{shop.root}/run-data-tests.yml",
    }
    return worker


def test_cosmos_builds_past_known_rows_and_stops_at_a_new_one(shop, worker):
    settings = {"AIRFLOW__CORE__DAGS_FOLDER": str(CHECKOUT / "config/cosmos"), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    settings |= {"AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false", "AIRFLOW__COSMOS__ENABLE_CACHE": "false"}
    worker.call(CHECKOUT / ".venv-airflow3/bin/airflow", "db", "migrate", **settings)

    tasks = worker.drive("airflow3", "cosmos_driver.py", **settings)
    assert (tasks, mart(shop)) == (dict.fromkeys(("orders.run", "orders.test", "mart_run"), "success"), {1})
    load(shop, 1, 2)
    tasks = worker.drive("airflow3", "cosmos_driver.py", **settings)
    assert (tasks["orders.test"], tasks["mart_run"], mart(shop)) == ("failed", "upstream_failed", {1})


def test_dagster_dbts_checks_have_our_verdicts(shop, worker):
    shop.singular("of_no_table", "select 1 as id where {{ env_var('BROKEN', 'false') }}")
    assert plain_dbt(shop.root, "parse", "--target", "prod").returncode == 0

    def run(**environment):
        done = worker.drive("dagster", "dagster_driver.py", EXAMPLE="judged_assets", **environment)
        check = done["checks"][AMOUNT]
        return done["success"], check["passed"], check["known"], check["new"], "of_no_table" in str(done["failures"])

    assert run() == (True, True, 1, 0, False)
    load(shop, 1, 2)
    assert run(BROKEN="true") == (False, False, 1, 1, True)
