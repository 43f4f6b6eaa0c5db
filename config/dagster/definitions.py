"""Run the data tests every day from Dagster, with each test as a check of the table that it tests.

Install run-data-tests (a git URL or a wheel) and your dbt adapter in the code location. In its environment, set
RUN_DATA_TESTS_CONFIG to the config file, DBT_MANIFEST to the manifest.json that `dbt parse` wrote when you deployed,
the SNS_TOPIC_<NAME> variables, and a state on S3 (FLIGHTS_STATE in the example config).

Beside dagster-dbt, give its translator `enable_asset_checks=False` and build with `dbt run`, or the tests run twice.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import dagster as dg

import runner

CONFIG = os.environ["RUN_DATA_TESTS_CONFIG"]
MANIFEST = json.loads(Path(os.environ["DBT_MANIFEST"]).read_text(encoding="utf-8"))
TESTS = {
    unique_id: node
    for unique_id, node in (MANIFEST["nodes"] | MANIFEST["unit_tests"]).items()
    if node["resource_type"] in ("test", "unit_test") and node["config"]["enabled"]
}

# An unreachable warehouse (3) or a failed alert or state write (4) may be gone on a second try.
RETRIED_EXIT_CODES = {3, 4}
RETRIES = 2
RETRY_SECONDS = 600


def asset_of(test: dict) -> dg.AssetKey:
    """The key that dagster-dbt gives the tested table by default. A test of no table checks its package."""
    tested = test.get("attached_node")
    if not tested and test.get("test_metadata"):  # A source's generic test names it only in its arguments.
        return dg.AssetKey(re.findall(r"'([^']+)'", test["test_metadata"]["kwargs"]["model"]))
    tested = tested or next(iter(test["depends_on"]["nodes"]), None)
    if source := MANIFEST["sources"].get(tested):
        return dg.AssetKey([source["source_name"], source["name"]])
    if model := MANIFEST["nodes"].get(tested):
        parts = [model["alias"]] if model.get("version") else [model["config"].get("schema"), model["name"]]
        return dg.AssetKey([part for part in parts if part])
    return dg.AssetKey(test["package_name"])


CHECKS = {
    unique_id: dg.AssetCheckSpec(
        re.sub(r"\W", "_", test["name"], flags=re.ASCII),
        asset=asset_of(test),
        description=test.get("description"),
        blocking=True,  # New rows hold back the assets downstream. Known rows and warnings don't.
    )
    for unique_id, test in TESTS.items()
}


@dg.multi_asset_check(specs=list(CHECKS.values()), can_subset=True)
def data_tests(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
    asked = {unique_id: check for unique_id, check in CHECKS.items() if check.key in context.selected_asset_check_keys}
    select = None if len(asked) == len(CHECKS) else ["fqn:" + ".".join(TESTS[unique_id]["fqn"]) for unique_id in asked]
    result = runner.run(env="prod", config=CONFIG, select=select)
    if result.exit_code in RETRIED_EXIT_CODES and context.retry_number < RETRIES:
        raise dg.RetryRequested(max_retries=RETRIES, seconds_to_wait=RETRY_SECONDS)

    for test in result.tests:
        if check := asked.get(test.unique_id):
            about = {"verdict": test.verdict, "dbt_status": test.dbt_status, "run_id": result.run_id}
            counts = test.records or test.rows
            yield dg.AssetCheckResult(
                asset_key=check.asset_key,
                check_name=check.name,
                passed=test.verdict in ("pass", "forgiven"),
                severity=dg.AssetCheckSeverity.WARN if test.verdict == "warn" else dg.AssetCheckSeverity.ERROR,
                description=test.message,
                metadata=about | (asdict(counts) if counts else {}),
            )

    # What no check shows must still fail the run.
    causes = [f"{problem.code}: {problem.message}" for problem in result.problems]
    if result.tests and (differing := {test.unique_id for test in result.tests} ^ set(asked)):
        causes.append(f"DBT_MANIFEST is not the project's. They differ in {', '.join(sorted(differing))}.")
    if causes:
        raise dg.Failure("\n".join(causes), allow_retries=False)


# Allow one run of this job at a time: two at once could send the same alert twice.
job = dg.define_asset_job("data_tests_job", selection=dg.AssetSelection.checks(data_tests))

defs = dg.Definitions(
    asset_checks=[data_tests],
    jobs=[job],
    schedules=[dg.ScheduleDefinition(job=job, cron_schedule="17 11 * * *")],
)
