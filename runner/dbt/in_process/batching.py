"""Counts the rows of many tests in a few queries, so that dbt need not run those that have none.

    dbt submits:  not_null_id, not_null_amount, unique_id, has_header
    one batch:    not_null_id 0 rows, not_null_amount 3 rows, unique_id 0 rows
    dbt's threads then run only not_null_amount and has_header

Tables with known rows or a `changed_at` get a scan instead, which fetches the failing records (`runner.dbt.scans`).
`runner.sql.batch` writes the queries. This file decides which tests may be in one, and runs them.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dbt.adapters.factory import get_adapter_package_names
from dbt_common.events.contextvars import log_contextvars
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note
from polars.exceptions import PanicException

from runner.dbt.batch_rules import overridden_wrapper, special_config
from runner.dbt.execution import CompiledSql
from runner.dbt.in_process import speedups
from runner.dbt.in_process.compiled_test import BatchResult
from runner.dbt.in_process.connection import DbtConnection, on_connection_use
from runner.dbt.in_process.execution import TaskExecution
from runner.evidence.examine import import_sql_readers

if TYPE_CHECKING:
    from runner.dbt.scans import Scan
    from runner.sql.batch.query import Batch

# The parts of a batch's response that each of its tests gets. Bytes billed would be counted once for each test.
_SHARED_FIELDS = ("_message", "code", "query_id", "job_id", "location", "project_id")
_READ_ANYWAY = "its rows are read in any case"


class BatchingTask:
    """A mixin for dbt's task. It holds the data tests that dbt submits, until no more are ready."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._held = dict[str, _HeldTest]()
        dbt_packages = get_adapter_package_names(self.config.credentials.type)
        self._why_all_alone = (
            "the test materialization is not dbt's own"
            if self._materializations.is_custom
            else overridden_wrapper(self.manifest.macros.values(), dbt_packages)
        )

    def _submit(self: Any, pool: Any, args: list[Any], callback: Any) -> None:
        runner, submit = args[0], partial(_super(self)._submit, pool, args, callback)
        if runner.node.resource_type != "test" or runner.skip:
            submit()
            return
        node, execution = runner.node, self.execution
        why_alone = self._why_all_alone or special_config(execution.tests[node.unique_id], node)
        runner.may_skip_materialization = why_alone is None
        if not why_alone and execution.writes_own_table(node):
            why_alone = _READ_ANYWAY
        self._held[node.unique_id] = _HeldTest(runner, submit, why_alone)

    def handle_job_queue(self: Any, pool: Any, callback: Any) -> None:
        """Takes one node from dbt's queue. If that empties it, the next call would block, so the held tests start."""
        _super(self).handle_job_queue(pool, callback)
        if self._held and self.job_queue.inner.empty():
            tests, self._held = self._held, {}
            idle = max(1, self.config.threads - (len(self.job_queue.in_progress) - len(tests)))
            spawn = (lambda work: work()) if self.config.args.single_threaded else pool.apply_async
            _Batcher(self.execution, self.manifest, tests, spawn, idle).start()


def _super(task: BatchingTask) -> Any:
    return super(BatchingTask, task)


class _SendsStatement(BaseException):
    """Stops a test's Jinja before it reaches the warehouse. Not an Exception, which an adapter may swallow."""


def _refuse_statement() -> None:
    raise _SendsStatement


@dataclass(frozen=True)
class _HeldTest:
    runner: Any
    submit: Callable[[], None]  # gives the test to one of dbt's threads
    why_alone: str | None


@dataclass
class _Batcher:
    """Batches the tests that are ready together: all of them in `dbt test`, a model's in `dbt build`.

    It works on dbt's threads, and none of them waits for another. Every test is submitted exactly once, whatever goes
    wrong, since dbt waits for a result from each.
    """

    execution: TaskExecution
    manifest: Any
    tests: Mapping[str, _HeldTest]  # by unique id
    spawn: Callable[[Callable[[], None]], object]  # queues a function for dbt's threads
    threads: int  # those that are idle

    def __post_init__(self) -> None:
        self._uncompiled = deque(name for name, test in self.tests.items() if not test.why_alone)
        self._sql: dict[str, CompiledSql] = {}
        self._compilers = self.threads
        self._lock = threading.Lock()
        self._is_lost = False

    def start(self) -> None:
        """Returns at once."""
        # Compiling holds the GIL, so one thread starts on it while the others wait on the warehouse.
        self.spawn(self._compile_all)
        self._run_alone({name: test.why_alone for name, test in self.tests.items() if test.why_alone})
        for _ in range(self.threads - 1):
            self.spawn(self._compile_all)

    def _compile_all(self) -> None:
        with suppress(IndexError):  # another thread took the last one
            while not self.execution.stopped:
                self._compile(self._uncompiled.popleft())
        with self._lock:
            self._compilers -= 1
            is_last = self._compilers == 0
        if is_last and not self.execution.stopped:
            self._plan()

    def _compile(self, name: str) -> None:
        """Any statement, even a select, could change the session. So the test must be compiled where it will run."""
        runner = self.tests[name].runner
        try:
            with (
                log_contextvars(node_info=runner.node.node_info),
                speedups.for_node(runner.node),
                on_connection_use(_refuse_statement),
            ):
                runner.compile(self.manifest)
            self._sql[name] = CompiledSql(runner.compiled.sql, runner.compiled.rows_sql, runner.compiled.env_vars)
        except _SendsStatement:
            self._run_alone({name: "its Jinja sends a statement"})
        except Exception:  # dbt meets the same fault again, and reports it in its own way
            self._run_alone({name: "it did not compile"})

    def _plan(self) -> None:
        try:
            scans = self.execution.plan_scans(self._sql, self.execution.adapter.type())
        except Exception as error:
            scans = []
            _log(f"No scan could be planned ({type(error).__name__}).")
        for scan in scans:
            self.spawn(partial(self._scan, scan))
        self._batch(self._sql.keys() - {name for scan in scans for name in scan.names})
        if self.execution.plan.expected_rows:  # while the warehouse works on them
            import_sql_readers(self.execution.adapter.type())

    def _scan(self, scan: Scan) -> None:
        execution, names = self.execution, scan.names
        adapter = execution.adapter
        if self._is_lost:
            self._run_alone(dict.fromkeys(names, "an earlier batch lost the warehouse"))
            return
        try:
            with speedups.for_node(self.tests[names[0]].runner.node), adapter.connection_named("run_data_tests_batch"):
                _log(scan.run(lambda sql, most: execution.store.read(DbtConnection(adapter), sql, "", most)))
        except (Exception, PanicException) as error:
            self._is_lost |= execution.store.dialect(adapter.type()).is_lost(error)
            _log(f"A scan for {len(names)} tests did not work ({type(error).__name__}).")
            self._batch(names)
            return
        for name in names:
            scanned = execution.scanned[name]
            self.tests[name].runner.compiled.batch = BatchResult(scanned.failing, scanned.seconds, {})
        self._submit(names)

    def _batch(self, names: Collection[str]) -> None:
        execution, adapter = self.execution, self.execution.adapter.type()
        read = set(filter(execution.expects_rows, names))
        self._run_alone(dict.fromkeys(sorted(read), _READ_ANYWAY))
        tests = {name: self._sql[name].sql for name in sorted(names) if name not in read}
        if len(tests) < 2:  # which spares importing sqlglot
            self._run_alone(dict.fromkeys(tests, "no other test was there to share with"))
            return
        try:
            from runner.sql.batch.plan import plan_batches

            most_bytes = self.execution.store.dialect(adapter).most_statement_bytes
            planned = plan_batches(tests, adapter, self.threads, most_bytes)
        except Exception as error:
            self._run_alone(dict.fromkeys(tests, f"no batch could be planned ({type(error).__name__})"))
            return
        for batch in planned.batches:
            self.spawn(partial(self._run, batch))
        self._run_alone(planned.alone)

    def _run(self, batch: Batch) -> None:
        adapter, started, names = self.execution.adapter, time.monotonic(), batch.names
        if self._is_lost:  # tests that run alone give up after a few tries, where each batch would wait in turn
            self._run_alone(dict.fromkeys(names, "an earlier batch lost the warehouse"))
            return
        try:
            with speedups.for_node(self.tests[names[0]].runner.node), adapter.connection_named("run_data_tests_batch"):
                response, table = adapter.execute(batch.sql, auto_begin=True, fetch=True)
            with_rows = batch.tests_with_rows(table.rows)
            shared = {key: value for key, value in response.to_dict(omit_none=True).items() if key in _SHARED_FIELDS}
        except Exception as error:
            self._is_lost |= self.execution.store.dialect(adapter.type()).is_lost(error)
            # Not the message, which may quote any of the tests' data.
            self._run_alone(dict.fromkeys(names, f"its batch of {len(names)} tests errored"))
            return
        seconds = time.monotonic() - started
        for name in names:
            self.tests[name].runner.compiled.batch = BatchResult(with_rows.get(name, 0), seconds / len(names), shared)
        self._submit(sorted(names, key=lambda name: name not in with_rows))  # those with work left go first
        _log(f"A batch of {len(names)} tests took {seconds:.2f} s, and found rows for {len(with_rows)}.")

    def _run_alone(self, reasons: Mapping[str, str]) -> None:
        self._submit(reasons)
        for name, reason in reasons.items():
            _log(f"{self.tests[name].runner.node.name} runs alone: {reason}.")

    def _submit(self, names: Iterable[str]) -> None:
        for name in names:
            self.tests[name].submit()


def _log(line: str) -> None:
    """A line of dbt's log, which `--verbose` shows."""
    with suppress(Exception):  # a closed terminal must not leave tests unsubmitted
        fire_event(Note(msg=line))
