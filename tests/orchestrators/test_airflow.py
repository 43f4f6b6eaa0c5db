"""The example DAG on Airflow 2 and 3."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

DAGS = Path(__file__).parents[2] / "config" / "airflow"
WIND = "wind_speed_is_plausible"


@pytest.fixture(scope="module", params=["airflow2", "airflow3"])
def release(request, tmp_path_factory):
    return request.param, tmp_path_factory.mktemp(request.param)


@pytest.fixture
def run_dag(flights, release):
    name, home = release
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS), "SCARF_ANALYTICS": "false"}
    settings |= {"AIRFLOW__CORE__LOAD_EXAMPLES": "false", "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false"}
    if not (home / "airflow.db").exists():
        flights.call(DAGS.parents[1] / f".venv-{name}/bin/airflow", "db", "migrate", **settings)
    return lambda **more: flights.drive(name, "airflow_driver.py", **settings, **more)


def test_known_rows_let_the_task_succeed(run_dag, release):
    task = run_dag()
    assert (task["state"], task["tries"]) == ("success", 1)
    assert task["sqlalchemy"].startswith("1.4") == (release[0] == "airflow2")


def test_a_new_row_fails_the_task_without_a_retry(run_dag, flights):
    flights.ours("known", "revoke", WIND, "--all", "--reason", "A fault")
    task = run_dag()
    assert (task["state"], task["tries"], task["failures"]) == (
        "failed",
        1,
        [f"run-data-tests exited with 1\n{WIND}: fail"],
    )


def test_a_warehouse_that_is_away_is_tried_again(run_dag, flights):
    task = run_dag(FLIGHTS_DUCKDB=str(flights.root / "away" / "flights.duckdb"))
    assert (task["state"], task["tries"]) == ("failed", 3)
    assert task["failures"][-1].startswith("run-data-tests exited with 3")
