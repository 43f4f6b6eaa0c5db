"""Runs an example's job, or the named checks, on a real Dagster, and writes what it recorded."""

import importlib
import json
import os
import sys
from pathlib import Path

import dagster as dg

sys.path.insert(0, str(Path(__file__).parents[2] / "config" / "dagster"))
definitions = importlib.import_module(os.environ.get("EXAMPLE", "definitions"))
definitions.RETRY_SECONDS = 0
dg.Definitions.validate_loadable(definitions.defs)
job = definitions.defs.resolve_job_def(definitions.defs.jobs[0].name)
if names := sys.argv[2:]:
    job = job.get_subset(asset_check_selection={c.key for c in definitions.CHECKS.values() if c.name in names})
run = job.execute_in_process(raise_on_error=False)
checks = {
    check.check_name: {
        "asset": check.asset_key.to_user_string(),
        "passed": check.passed,
        "severity": check.severity.value,
        **{name: entry.value for name, entry in check.metadata.items()},
    }
    for check in run.get_asset_check_evaluations()
}
answer = {
    "success": run.success,
    "checks": checks,
    "retries": sum(event.is_step_up_for_retry for event in run.all_events),
    "failures": [event.step_failure_data.error.to_string() for event in run.get_step_failure_events()],
}
Path(sys.argv[1]).write_text(json.dumps(answer))
