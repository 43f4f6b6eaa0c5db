"""The tests that dbt finds ready at one moment: all of them in `dbt test`, a model's in `dbt build`."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dbt_common.events.contextvars import log_contextvars
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note

from runner.dbt.in_process import speedups
from runner.dbt.in_process.batch.proof import Proof

if TYPE_CHECKING:
    from runner.dbt.in_process.execution import Execution
    from runner.sql.batch.query import Batch


@dataclass(frozen=True)
class Waiting:
    """A test that dbt was about to give to a thread."""

    runner: Any
    # Gives it to a thread after all.
    submit: Callable[[], None]
    obstacle: str | None  # why it must run alone


@dataclass
class Wave:
    """Compiles its tests and runs their batches on dbt's threads, none of which ever waits for another.

    Every test is submitted exactly once, whatever goes wrong, since dbt waits for a result from each.
    """

    execution: Execution
    manifest: Any
    tests: Mapping[str, Waiting]  # by unique id
    # Calls a function on one of dbt's threads, in its turn.
    spawn: Callable[[Callable[[], None]], object]
    threads: int  # those that have nothing else to do

    def __post_init__(self) -> None:
        self._uncompiled: deque[str] = deque()
        self._compiled: dict[str, str] = {}
        self._compilers = self.threads
        self._lock = threading.Lock()
        self._is_lost = False

    def start(self) -> None:
        """Returns at once."""
        self._uncompiled += [name for name, test in self.tests.items() if not test.obstacle]
        # Compiling holds Python's lock, so one thread starts on it while the others wait on the warehouse.
        self.spawn(self._compile_all)
        self._run_alone({name: test.obstacle for name, test in self.tests.items() if test.obstacle})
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
        runner = self.tests[name].runner
        node = runner.node
        try:
            with (
                log_contextvars(node_info=node.node_info),
                speedups.for_node(node),
                runner.adapter.connection_named(name, node),
            ):
                runner.compile(self.manifest)
            self._compiled[name] = runner.job.sql
        except Exception:  # dbt meets the same fault again, and reports it in its own way
            self._run_alone({name: "it did not compile"})

    def _plan(self) -> None:
        tests, adapter = dict(sorted(self._compiled.items())), self.execution.adapter.type()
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
            with_rows, said = batch.tests_with_rows(table.rows), response.to_dict(omit_none=True)
        except Exception as error:
            self._is_lost |= self.execution.store.dialect(adapter.type()).is_lost(error)
            # Not the message, which may quote any of the tests' data.
            self._run_alone(dict.fromkeys(names, f"its batch of {len(names)} tests errored"))
            return
        seconds = time.monotonic() - started
        for name in names:
            self.tests[name].runner.job.proof = Proof(with_rows.get(name, 0), seconds / len(names), said)
        self._submit(sorted(names, key=lambda name: name not in with_rows))  # those with work left go first
        _say(f"A batch of {len(names)} tests took {seconds:.2f} s, and found rows for {len(with_rows)}.")

    def _run_alone(self, reasons: Mapping[str, str]) -> None:
        self._submit(reasons)
        for name, reason in reasons.items():
            _say(f"{self.tests[name].runner.node.name} runs alone: {reason}.")

    def _submit(self, names: Iterable[str]) -> None:
        for name in names:
            self.tests[name].submit()


def _say(line: str) -> None:
    """A line of dbt's log, which `--verbose` shows."""
    with suppress(Exception):  # a closed terminal must not leave tests unsubmitted
        fire_event(Note(msg=line))
