"""Runs the stories through a dbt executable: the one that STORIES_DBT names, as `make test-matrix` sets it."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import duckdb

from tests.support.warehouses import DuckDb

EXECUTABLE = os.environ.get("STORIES_DBT")
ANY_DBT = EXECUTABLE or str(Path(sys.executable).with_name("dbt"))

# The stories that are about the in-process engine alone, by a part of their node id, with why.
_IN_PROCESS = {
    "test_a_signal_drops_the_runs_tables": "It has no tables of its own.",
    "test_tables_that_cannot_be_dropped": "It has no tables of its own.",
    "test_a_dead_runs_tables_are_removed": "It has no tables of its own.",
    "test_leftovers_in_duckdb_are_removed": "It has no tables of its own.",
    "test_no_more_than_one_row_past_the_limit_is_stored": "It has no tables of its own.",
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
    "test_a_seed_that_stops_dbt_is_named": "Such a seed does not stop it.",
    "usage-state]": "It takes --defer without --state.",
    "test_tests_that_a_failed_hook_kept_from_running": "It records them as errors, and not as skipped.",
    "test_validate_needs_no_warehouse": "It has no Postgres adapter.",
    "test_a_stale_source_holds_back_its_models_until": "It does not check freshness.",
}


@cache
def is_v2():
    said = subprocess.run([EXECUTABLE, "--version"], capture_output=True, text=True).stdout if EXECUTABLE else ""
    return re.match(r"dbt\S* 2\.", said) is not None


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
