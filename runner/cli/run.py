"""The run, from its start to its exit code."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from runner.cli.output import as_json, open_console, write_output
from runner.cli.progress import shown_progress
from runner.cli.summary import print_summary
from runner.config.settings import Settings
from runner.dbt.profile import adapter_type
from runner.errors import Fault, interrupted
from runner.evidence.examine import import_sql_readers
from runner.model.request import RunRequest
from runner.pipeline.run import Run
from runner.pipeline.steps import configure, execute
from runner.reports.github import step_summary, under_github, workflow_annotations
from runner.reports.junit import junit_xml


def run_command(request: RunRequest, settings: Settings | Exception, flags: dict[str, Any]) -> int:
    """Runs, and writes what `--json` and `--junit` ask for."""
    takes_stdout = "-" in (flags["json_file"], flags["junit"])
    console = open_console("-" if takes_stdout else None)
    run = Run.of(request, settings)
    try:
        with (
            redirect_stdout(sys.stderr) if takes_stdout else nullcontext(),
            shown_progress(console, request.verbose) as progress,
        ):
            run = configure(run, progress)
            if isinstance(settings, Settings) and settings.dbt_executable:  # there is nothing to do until dbt answers
                with suppress(Fault):
                    import_sql_readers(adapter_type(settings))
            run = execute(run, progress)
    except KeyboardInterrupt as signal:
        run = run.noting(interrupted(signal))

    if flags["junit"]:
        run = run.noting(write_output(flags["junit"], junit_xml(run.result(), run.evaluations)))
    if under_github() and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        run = run.noting(write_output(summary, step_summary(run.result(), run.evaluations, run.accept_command()), True))
    if flags["json_file"]:
        run = run.noting(write_output(flags["json_file"], as_json(run.result().to_dict())))
    result = run.result()
    print_summary(console, run, result)
    if under_github():
        root = run.workspace.settings.project_dir if run.workspace else Path()
        console.file.write(workflow_annotations([*result.problems, *result.notices], run.evaluations, root))
    return result.exit_code
