"""Rules for the source that no linter holds."""

import re
from pathlib import Path

import runner


def test_polars_never_calls_python_from_its_own_threads():
    """They would wait for the GIL. Another test's thread may hold it while it waits for them, and the run hangs."""
    calls = re.compile(r"\.(map_batches|map_elements|map_groups|serialize)\(")
    assert [path.name for path in Path(runner.__file__).parent.rglob("*.py") if calls.search(path.read_text())] == []
