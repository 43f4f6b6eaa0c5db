"""Keep your Cosmos DAG, and let run-data-tests decide whether each model's tests pass.

Cosmos runs `dbt test` after each model as before, and its artifacts are judged. Known and excepted rows let the models
downstream run, and new rows stop them.

Install run-data-tests beside Cosmos. Set DBT_PROJECT_DIR, RUN_DATA_TESTS_CONFIG, the SNS_TOPIC_<NAME> variables and a
state on S3. The config needs a profiles.yml with the same target, and `dbt_executable` if dbt has its own virtualenv.
"""

import os
from datetime import datetime, timezone
from pathlib import Path

import yaml
from cosmos import DbtDag, DbtResourceType, ExecutionConfig, InvocationMode, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.operators.local import DbtTestLocalOperator

try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # Airflow 2, and early releases of 3
    from airflow.exceptions import AirflowFailException

PROJECT = Path(os.environ["DBT_PROJECT_DIR"])
PROFILE = yaml.safe_load((PROJECT / "dbt_project.yml").read_text(encoding="utf-8"))["profile"]


def judge(project_copy: str, **_: object) -> None:
    """Cosmos calls this after dbt, and then deletes the copy of the project that holds the artifacts."""
    import runner  # here, because Airflow parses this file far more often than it runs a task

    result = runner.run(env="prod", from_artifacts=Path(project_copy, "target"))
    causes = [f"{problem.code}: {problem.message}" for problem in result.problems]
    causes += [f"{test.name}: {test.verdict}" for test in result.tests if test.verdict in ("fail", "error")]
    message = "\n".join([f"run-data-tests exited with {result.exit_code}", *causes])
    if result.exit_code in (1, 2):  # new rows and bad input would be the same on a second try
        raise AirflowFailException(message)
    if result.exit_code:
        raise RuntimeError(message)


class JudgedTestOperator(DbtTestLocalOperator):
    def handle_exception(self, result: object) -> None:
        """dbt exits with 1 for known rows too. `judge` has raised already if the task is to fail."""


def judged_test(dag, task_group, task_id, task_args, node, test_indirect_selection, **_) -> JudgedTestOperator:
    """Stands in for the test task that Cosmos puts after a model, seed, snapshot or source."""
    selected = f"source:{node.resource_name}" if node.resource_type == DbtResourceType.SOURCE else node.resource_name
    own = {"select": [selected], "indirect_selection": test_indirect_selection.value, "callback": judge}
    return JudgedTestOperator(dag=dag, task_group=task_group, task_id=task_id, **{**task_args, **own})


dag = DbtDag(
    dag_id="dbt",
    schedule="17 11 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,  # Two runs at once could send the same alert twice.
    project_config=ProjectConfig(PROJECT),
    profile_config=ProfileConfig(PROFILE, "prod", profiles_yml_filepath=PROJECT / "profiles.yml"),
    render_config=RenderConfig(node_converters={DbtResourceType.TEST: judged_test}, emit_datasets=False),
    # In Airflow's own process, dbt would keep a DuckDB file locked while its rows are read.
    execution_config=ExecutionConfig(invocation_mode=InvocationMode.SUBPROCESS),
)
