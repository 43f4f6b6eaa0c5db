"""Holds back the data tests that dbt's task submits, until no more are ready, and starts them as a wave."""

from __future__ import annotations

from functools import partial
from typing import Any

from dbt.adapters.factory import get_adapter_package_names

from runner.dbt.in_process.batch.obstacles import obstacle_in_macros, obstacle_in_test
from runner.dbt.in_process.batch.wave import Waiting, Wave


class BatchedTask:
    """What goes in front of the task of `hooks.py`. dbt calls both methods on its main thread."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._waiting = dict[str, Waiting]()
        self._common_obstacle = (
            "the test materialization is not dbt's own"
            if self._materializations.is_custom
            else obstacle_in_macros(
                self.manifest.macros.values(), get_adapter_package_names(self.config.credentials.type)
            )
        )

    def _submit(self: Any, pool: Any, args: list[Any], callback: Any) -> None:
        runner, submit = args[0], partial(_dbt(self)._submit, pool, args, callback)
        if runner.node.resource_type == "test" and not runner.skip:
            node, execution = runner.node, self.execution
            obstacle = self._common_obstacle or obstacle_in_test(execution.test_of(node), node)
            runner.fails_by_any_row = obstacle is None
            if not obstacle and execution.always_reads(node):
                obstacle = "its rows are read in any case"
            self._waiting[node.unique_id] = Waiting(runner, submit, obstacle)
        else:
            submit()

    def handle_job_queue(self: Any, pool: Any, callback: Any) -> None:
        """Takes one node from dbt's queue. The next call would block if the queue is empty."""
        _dbt(self).handle_job_queue(pool, callback)
        if self._waiting and self.job_queue.inner.empty():
            tests, self._waiting = self._waiting, {}
            idle = max(1, self.config.threads - (len(self.job_queue.in_progress) - len(tests)))
            spawn = _call if self.config.args.single_threaded else pool.apply_async
            Wave(self.execution, self.manifest, tests, spawn, idle).start()


def _dbt(task: BatchedTask) -> Any:
    return super(BatchedTask, task)


def _call(function: Any) -> None:
    function()
