"""Runs the example DAG once on a real Airflow, and writes what became of its task."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import sqlalchemy
from airflow.models.dagbag import DagBag

dag = DagBag().dags["data_tests"]
dag.tasks[0].retry_delay = timedelta(0)
failures = []
dag.tasks[0].on_failure_callback = [lambda context: failures.append(str(context.get("exception")))]
(task,) = dag.test().get_task_instances()
answer = {"state": task.state, "tries": task.try_number, "failures": failures, "sqlalchemy": sqlalchemy.__version__}
Path(sys.argv[1]).write_text(json.dumps(answer))
