"""Runs the stories through a dbt executable: the one that STORIES_DBT names, as `make test-matrix` sets it."""

import os
import re
import subprocess
from functools import cache

EXECUTABLE = os.environ.get("STORIES_DBT")

# The stories that are about the in-process engine alone, by the start of their node id, with why.
_IN_PROCESS = {}
# Those that the build of v2 under test can't take part in.
_NOT_ON_V2 = {}


@cache
def is_v2():
    said = subprocess.run([EXECUTABLE, "--version"], capture_output=True, text=True).stdout if EXECUTABLE else ""
    return re.match(r"dbt\S* 2\.", said) is not None


def reason_to_skip(node_id):
    """Why this story can't run through the executable, or None."""
    reasons = {**_IN_PROCESS, **(_NOT_ON_V2 if is_v2() else {})} if EXECUTABLE else {}
    return next((reason for start, reason in reasons.items() if node_id.startswith(f"tests/{start}")), None)
