"""Run the data tests every day from Airflow 2 or 3.

List run-data-tests (a git URL or a wheel) and your dbt adapter in the workers' requirements file. In their
environment, set RUN_DATA_TESTS_CONFIG to the config file, the SNS_TOPIC_<NAME> variables, and a state on
S3 (FLIGHTS_STATE in the example config).
"""

import os
from collections import Counter
from datetime import datetime, timedelta, timezone

try:
    from airflow.sdk import dag, task
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # Airflow 2, and early releases of 3
    from airflow.decorators import dag, task
    from airflow.exceptions import AirflowFailException

CONFIG = os.environ.get("RUN_DATA_TESTS_CONFIG", "/opt/airflow/config/run-data-tests.yml")

# Failing rows (1) and bad input (2) would be the same on a second try. An unreachable warehouse (3) or a
# failed alert or state write (4) may not be.
FINAL_EXIT_CODES = {1, 2}


@dag(
    schedule="17 11 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,  # Two runs at once could send the same alert twice.
    tags=["dbt"],
)
def data_tests() -> None:
    @task(retries=2, retry_delay=timedelta(minutes=10), execution_timeout=timedelta(hours=1))
    def run_data_tests() -> dict[str, int]:
        # Imported here, because Airflow parses this file far more often than it runs the task.
        import runner

        result = runner.run(env="prod", config=CONFIG)
        if result.exit_code == 0:
            return dict(Counter(f"{test.verdict}" for test in result.tests))

        causes = [f"{problem.code}: {problem.message}" for problem in result.problems]
        causes += [f"{test.name}: {test.verdict}" for test in result.tests if test.verdict in ("fail", "error")]
        message = "\n".join([f"run-data-tests exited with {int(result.exit_code)}", *causes])
        if result.exit_code in FINAL_EXIT_CODES:
            raise AirflowFailException(message)
        raise RuntimeError(message)

    run_data_tests()


data_tests()
