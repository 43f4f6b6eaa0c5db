"""Runs the Cosmos example once on a real Airflow, and writes what became of each task."""

import json
import sys
from pathlib import Path

from airflow.models.dagbag import DagBag

bag = DagBag()
assert not bag.import_errors, bag.import_errors
tasks = bag.dags["dbt"].test().get_task_instances()
Path(sys.argv[1]).write_text(json.dumps({task.task_id: task.state for task in tasks}))
