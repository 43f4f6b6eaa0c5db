"""Runs the stories through a dbt executable: the one that STORIES_DBT names, as `make test-matrix` sets it."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pytest

from tests.support.warehouses import DuckDb

EXECUTABLE = os.environ.get("STORIES_DBT")
INSTALLED_DBT = str(Path(sys.executable).with_name("dbt"))
DBT_1_12 = Path(__file__).parents[3] / ".venv-dbt1.12/dbt"  # `make test` installs it
ANY_DBT = EXECUTABLE or (str(DBT_1_12) if DBT_1_12.exists() else INSTALLED_DBT)
in_the_matrix = pytest.mark.skipif(not EXECUTABLE, reason="`make test-matrix` runs it.")

# The stories that are about the in-process engine alone, by a part of their node id, with why.
_IN_PROCESS = {
    "test_a_signal_drops_the_runs_tables": "It has no tables of its own.",
    "test_tables_that_cannot_be_dropped": "It has no tables of its own.",
    "test_a_dead_runs_tables_are_removed": "It has no tables of its own.",
    "test_leftovers_in_duckdb_are_removed": "It has no tables of its own.",
    "test_no_more_than_one_row_past_the_limit_is_stored": "It has no tables of its own.",
    "test_a_large_backlog_on_postgres_needs_no_table": "It reads no rows by COPY.",
    "test_a_stored_test_never_replaces_a_model": "It ignores DBT_STORE_FAILURES.",
    "test_a_saved_parse_follows_variables": "It saves no parse.",
    "postgres without speed-ups": "It has no speed-ups.",
    "test_a_profiles_variable_is_an_input": "It patches the in-process engine to see the coverage.",
    "test_artifacts_hooks_and_packages_get_our_verdicts": "Hooks see dbt's own statuses.",
    "test_a_role_with_only_some_columns": "not_null's rows are read with all their columns.",
    "test_a_retry_runs_the_batches_that_failed": "It retries the whole model.",
    "test_all_passes_and_nothing_is_left_or_sent": "It has no check of storing rows.",
    "test_a_role_with_the_least_rights[nowhere]": "It has no check of storing rows.",
    "its_cause_and_no_traceback[reading rows]": "It reads no rows by COPY.",
    "test_postgres_stopping_in_the_middle_of_a_run": "dbt itself decides how long to go on trying.",
}
# Those that the build of v2 under test can't take part in.
_NOT_ON_V2 = {
    "test_tests_that_share_a_name": "It keeps only one of them, which is a problem of its own.",
    "test_a_named_test_keeps_the_rows_of_each_version": "It keeps only one of them, as above.",
    "test_a_seed_that_stops_dbt_is_named": "Such a seed does not stop it.",
    "usage-state]": "It takes --defer without --state.",
    "test_tests_that_a_failed_hook_kept_from_running": "It records them as errors, and not as skipped.",
    "test_validate_needs_no_warehouse": "It has no Postgres adapter.",
    "test_a_stale_source_holds_back_its_models_until": "It does not check freshness.",
}


@cache
def version():
    """That of STORIES_DBT, from its log. `--version` would look online for the latest."""
    if not EXECUTABLE:
        return ""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dbt_project.yml").write_text("name: none\nprofile: none")
        Path(folder, "profiles.yml").write_text("{}")
        words = [EXECUTABLE, "parse", "--log-format=json", "--no-send-anonymous-usage-stats"]
        said = subprocess.run(words, cwd=folder, capture_output=True, text=True).stdout
    return re.search(r'"version": ?"=?([^"]+)', said)[1]


def is_v2():
    return version().startswith("2.")


@contextmanager
def warm_dbt(python, *adapters, **environment):
    """The path of a program that is this Python's dbt, and starts at once."""
    environment = {**os.environ, "DO_NOT_TRACK": "1", **environment}
    with tempfile.TemporaryDirectory() as folder:
        command = [python, Path(__file__).with_name("warm_dbt.py"), folder, *adapters]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield server.stdout.readline().strip()
            finally:
                server.kill()


def readable_by_v2(warehouse):
    """Makes the DuckDB file in an older format. The driver that v2 is given can't open one of DuckDB 2.0."""
    with duckdb.connect() as connection:
        connection.execute(f"attach '{warehouse.path}' (storage_version 'v1.2.0')")
    return warehouse


def duckdb_in(folder):
    """A warehouse that the dbt under test can open."""
    return readable_by_v2(DuckDb(folder)) if is_v2() else DuckDb(folder)


def reason_to_skip(node_id):
    """Why this story can't run through the executable, or None."""
    reasons = {**_IN_PROCESS, **(_NOT_ON_V2 if is_v2() else {})} if EXECUTABLE else {}
    return next((reason for part, reason in reasons.items() if part in node_id), None)
