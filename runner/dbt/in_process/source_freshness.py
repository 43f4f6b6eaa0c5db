"""Checks the freshness of sources inside a test run or a build, so that hooks run once and one selection serves."""

from __future__ import annotations

import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from dbt.artifacts.schemas.freshness import FreshnessResult
from dbt.node_types import NodeType
from dbt.task.freshness import FreshnessRunner, FreshnessSelector
from dbt_common.utils import executor


def selected_sources(task: Any, only: frozenset[str] | None) -> list[str]:
    """Those that `dbt source freshness` would choose with the task's selection, or those among `only`."""
    selector = FreshnessSelector(task.graph, task.manifest, task.previous_state, [NodeType.Source])
    if only is not None:
        return sorted(selector.filter_selection(only & task.manifest.sources.keys()))
    return sorted(selector.get_selected(task.get_selection_spec()))


def check_sources(task: Any, adapter: Any, unique_ids: list[str]) -> list[Any]:
    """dbt's result for each. They go to `sources.json` if the task writes artifacts."""
    started = time.monotonic()
    runners = [
        FreshnessRunner(task.config, adapter, task.manifest.sources[unique_id], number, len(unique_ids))
        for number, unique_id in enumerate(unique_ids, 1)
    ]
    with executor(task.config) as pool:
        pending = [pool.submit(runner.run_with_hooks, task.manifest) for runner in runners]
        results = [future.result() for future in pending]
    if task.args.write_json:
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        document = FreshnessResult.from_node_results(results, time.monotonic() - started, now)
        document.write(str(Path(task.config.project_target_path, "sources.json")))
    return results


def built_from(task: Any, source: str) -> set[str]:
    """What a failing test on this source would hold back: every descendant but the source's own tests."""
    children = [child for child in task.graph.graph.successors(source) if not child.startswith("test.")]
    return {*children, *(node for child in children for node in task.graph.get_dependent_nodes(child))}
