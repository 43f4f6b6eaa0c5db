"""The example's asset checks on Dagster."""

import json
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

WIND, PLANES = "wind_speed_is_plausible", "not_null_dim_planes_year_built"


@pytest.fixture
def run_job(flights):
    return lambda *checks, **more: flights.drive("dagster", "dagster_driver.py", *checks, **more)


def test_each_test_is_a_check_with_our_verdict_and_counts(run_job, flights):
    run = run_job()
    flights.ours("--json", flights.root / "ours.json")
    tests = json.loads((flights.root / "ours.json").read_text())["tests"]
    assert run["success"] and all(check["passed"] for check in run["checks"].values())
    assert {name: (check["verdict"], check.get("known")) for name, check in run["checks"].items()} == {
        test["name"]: (test["verdict"], (test["records"] or test["rows"] or {}).get("known")) for test in tests
    }
    assert (run["checks"][PLANES]["asset"], run["checks"][PLANES]["verdict"]) == ("dim_planes", "forgiven")


def test_a_new_row_fails_its_check_alone_without_a_retry(run_job, flights):
    flights.ours("known", "revoke", WIND, "--all", "--reason", "A fault")
    run = run_job()
    failed = {name: (check["severity"], check["new"]) for name, check in run["checks"].items() if not check["passed"]}
    assert (run["success"], run["retries"], failed) == (False, 0, {WIND: ("ERROR", 1)})
    assert len(run["checks"]) > 20


def test_one_check_can_be_run_alone(run_job):
    run = run_job(PLANES)
    assert (run["success"], list(run["checks"])) == (True, [PLANES])


def test_a_warehouse_that_is_away_is_tried_again(run_job, flights):
    run = run_job(FLIGHTS_DUCKDB=str(flights.root / "away" / "flights.duckdb"))
    assert (run["success"], run["retries"]) == (False, 2)
    assert not any(check["passed"] for check in run["checks"].values())


def test_a_failing_test_that_the_manifest_lacks_fails_the_run(run_job, flights):
    (flights.project / "tests" / "added_later.sql").write_text("select 1 as id")
    run = run_job()
    assert not run["success"] and "added_later" in run["failures"][0]


def test_a_sources_test_checks_the_source_not_the_table_that_it_refers_to(run_job, flights):
    test = {"relationships": {"name": "to_fleets", "arguments": {"to": "ref('dim_fleets')", "field": "carrier"}}}
    table = {"name": "carriers", "identifier": "dim_fleets", "columns": [{"name": "carrier", "data_tests": [test]}]}
    sources = {"sources": [{"name": "partner", "schema": "prod", "tables": [table]}]}
    (flights.project / "models" / "partner.yml").write_text(json.dumps(sources))
    flights.call(Path(sys.executable).with_name("dbt"), "parse", "--target", "prod")
    assert run_job("to_fleets")["checks"]["to_fleets"]["asset"] == "partner/carriers"
