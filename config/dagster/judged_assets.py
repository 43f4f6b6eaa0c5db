"""Keep your dagster-dbt assets, and give their checks the verdicts of run-data-tests.

dbt builds the selected assets and then tests them, and the tests' artifacts are judged. Known and excepted rows pass a
check. New rows fail it, which holds back the assets of later steps, but no model within this one.

Install run-data-tests in the code location. Set DBT_PROJECT_DIR, RUN_DATA_TESTS_CONFIG, the SNS_TOPIC_<NAME> variables
and a state on S3. Run `dbt parse` when you deploy.
"""

import os
from collections.abc import Iterator
from dataclasses import asdict

import dagster as dg
from dagster_dbt import DbtCliResource, DbtProject, dbt_assets

import runner

PROJECT = DbtProject(os.environ["DBT_PROJECT_DIR"], target="prod")


@dbt_assets(manifest=PROJECT.manifest_path)
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource) -> Iterator[object]:
    # With its data tests, `dbt build` would stop at known rows.
    yield from dbt.cli(["build", "--exclude-resource-type", "test"], context=context).stream()

    tests = dbt.cli(["test", "--exclude-resource-type", "unit_test"], context=context, raise_on_error=False)
    events = list(tests.stream())
    result = runner.run(env="prod", from_artifacts=tests.target_path, allow_empty=True)

    unshown = {test.unique_id: test for test in result.tests}
    for event in events:
        if isinstance(event, dg.AssetCheckResult) and (test := unshown.pop(event.metadata["unique_id"].value, None)):
            counts = test.records or test.rows
            event = dg.AssetCheckResult(
                asset_key=event.asset_key,
                check_name=event.check_name,
                passed=test.verdict in ("pass", "forgiven"),
                severity=dg.AssetCheckSeverity.WARN if test.verdict == "warn" else dg.AssetCheckSeverity.ERROR,
                description=test.message,
                metadata={**event.metadata, "verdict": test.verdict, **(asdict(counts) if counts else {})},
            )
        yield event

    # What no check shows must still fail the run, such as a test of several tables.
    causes = [f"{problem.code}: {problem.message}" for problem in result.problems]
    causes += [f"{test.name}: {test.verdict}" for test in unshown.values() if test.verdict in ("fail", "error")]
    if causes:
        raise dg.Failure("\n".join(causes))


defs = dg.Definitions(
    assets=[models],
    jobs=[dg.define_asset_job("dbt_job")],
    resources={"dbt": DbtCliResource(PROJECT)},
)
