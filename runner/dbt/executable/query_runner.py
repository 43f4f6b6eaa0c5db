"""Lets many threads query the warehouse through a dbt program, with as few starts of dbt as possible."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl

from runner.dbt.executable.query_project import Answer, OnAnswer, QueryJob
from runner.errors import Fault, WarehouseError

# Each mostly waits for dbt.
_MOST_THREADS = 256
_SHORTEST_PAUSE = 0.25


class QueryRunner:
    """Collects the queries that threads ask for, and passes them to `run` together."""

    def __init__(
        self, adapter_type: str, run: Callable[[Sequence[QueryJob], OnAnswer, Callable[[], None]], None]
    ) -> None:
        self.adapter_type = adapter_type
        self._run = run
        self._runner, self._workers = ThreadPoolExecutor(1, "queries"), ThreadPoolExecutor(_MOST_THREADS, "judge")
        self._changed = threading.Condition()
        self._asked: dict[QueryJob, Future[Answer]] = {}
        self._started: list[Future[None]] = []
        self._for_meanwhile: list[Callable[[], object]] = []
        self._waiting = 0
        self._unfinished = 0
        self._pause = _SHORTEST_PAUSE
        self._clock = threading.local()

    @contextmanager
    def working(self) -> Iterator[None]:
        """The work that is started in the block shares its starts of dbt. The block ends when all of it is done."""
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)
        while self._started:
            self._started.pop(0).result()
        # dbt may have given every answer and still be ending. Closing the session would interrupt it.
        self._runner.submit(lambda: None).result()

    def start(self, work: Callable[[], None], is_awaited: bool = True) -> None:
        """Does it on another thread, which may start more. dbt waits for its queries only if it `is_awaited`."""

        def counted() -> None:
            try:
                work()
            finally:
                self._count(-is_awaited)

        self._count(is_awaited)
        self._started.append(self._workers.submit(counted))

    def meanwhile(self, work: Callable[[], object]) -> None:
        """Does it while dbt next starts, if it does. It is for filling a cache, so a fault in it is dropped."""
        self._for_meanwhile.append(work)

    def enqueue(self, job: QueryJob) -> Future[Answer]:
        """It runs no later than the query that this thread asks for next."""
        with self._changed:
            return self._asked.setdefault(job, Future())

    def ask(self, job: QueryJob) -> Answer:
        """Raises WarehouseError."""
        with self._changed:
            future = self.enqueue(job)
            self._waiting += 1
            self._changed.notify()
        self._runner.submit(self._serve)
        answer = future.result()
        self._clock.seconds = self.seconds() + answer.seconds
        return answer

    def seconds(self) -> float:
        """How long the warehouse has taken over this thread's queries."""
        return getattr(self._clock, "seconds", 0.0)

    def select(self, sql: str, header: str, schema: Mapping[str, type[pl.DataType]]) -> pl.DataFrame:
        """The rows of a select whose columns are text, or floats where `schema` says so."""
        floats = tuple(position for position, dtype in enumerate(schema.values()) if dtype is not pl.String)
        columns = self.ask(QueryJob("select", sql, header, floats)).columns or [[] for _ in schema]
        try:
            texts = pl.DataFrame(dict(zip(schema, columns, strict=True)), dict.fromkeys(schema, pl.String))
            return texts.cast(pl.Schema(schema)) if floats else texts
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            raise WarehouseError("dbt gave values that are not the text that was selected") from None

    def close(self) -> None:
        """Waits for the start of dbt that is under way, if any."""
        self._workers.shutdown(wait=False, cancel_futures=True)  # after a signal, the threads end when dbt is stopped
        self._runner.shutdown()

    def _count(self, more: int) -> None:
        with self._changed:
            self._unfinished += more
            self._changed.notify()

    def _on_start(self) -> None:
        """No sooner than dbt has started, or this work would slow the writing of its files."""
        while self._for_meanwhile:
            self._workers.submit(self._for_meanwhile.pop(0))

    def _serve(self) -> None:
        with self._changed:
            # A thread that is neither waiting nor done is about to ask, unless it stays silent for a while.
            while self._asked and self._waiting < min(self._unfinished, _MOST_THREADS):
                if not self._changed.wait(self._pause):
                    break
            asked, self._asked, self._waiting = self._asked, {}, 0
        if not asked:
            return

        def give(job: QueryJob, answer: Answer | Exception) -> None:
            if future := asked.pop(job, None):
                future.set_exception(answer) if isinstance(answer, Exception) else future.set_result(answer)

        started = time.monotonic()
        try:
            self._run(list(asked), give, self._on_start)
        except Exception as error:  # whatever it is, the threads that wait must get it
            for job in list(asked):
                give(job, WarehouseError(str(error)) if isinstance(error, Fault | OSError) else error)
        self._pause = max(_SHORTEST_PAUSE, (time.monotonic() - started) / 4)
