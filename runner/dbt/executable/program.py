"""Starts the dbt program, reads its log, and ends it when the run is stopped."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from runner.dbt.faults import cause_of
from runner.errors import Fault, not_judged

# How long dbt has to cancel its queries before it is killed.
_GRACE_SECONDS = 10
# After `kill -9` nothing of ours can stop dbt. So a shell is told its process id, and stops it when the pipe closes.
_WATCHDOG = f"""read -r dbt || exit; read -r never; kill -s INT -- -$dbt
for second in $(seq {_GRACE_SECONDS}); do sleep 1; kill -s 0 -- -$dbt || exit; done; kill -s KILL -- -$dbt"""
_MOST_LINES = 30
# One batch of a microbatch model may succeed and the model still fail.
_RESULT = re.compile(r"Log(?!Batch)\w+Result|LogHookEndLine")
_NEXT_STEP = "Give the path of a working dbt to --dbt-executable, or to dbt_executable in the config."


@dataclass(frozen=True)
class Event:
    """One line of dbt's JSON log. A line that is not JSON, such as a crash's, is an error without a name."""

    name: str
    level: str
    message: str
    # The node that it is about, if any, and what has become of it so far.
    unique_id: str = ""
    status: str = ""
    failures: int = 0
    elapsed: float = 0.0

    @property
    def is_result(self) -> bool:
        """Whether it gives the result of a test, model or hook."""
        return bool(self.unique_id and _RESULT.fullmatch(self.name))


@dataclass(frozen=True)
class Exit:
    """How one start of dbt ended."""

    code: int
    problems: tuple[Event, ...]  # its warnings and errors
    # The line that gave the result of each test, model or hook, by unique id.
    finished: Mapping[str, Event]

    @property
    def errors(self) -> list[Event]:
        return [event for event in self.problems if event.level == "error"]

    @property
    def cause(self) -> str:
        """dbt's errors, but for those about a single node."""
        said = "\n".join(dict.fromkeys(event.message for event in self.errors if not event.unique_id))
        lines = cause_of(said).splitlines()
        if len(lines) > _MOST_LINES:
            lines = [*lines[: _MOST_LINES - 5], "…", *lines[-4:]]
        return "\n".join(lines) or f"It exited with {self.code}, and gave no reason."


class Program:
    """A dbt executable, which is started in `folder`. `clean` takes the secrets out of what is shown of its log."""

    def __init__(self, name: str, folder: Path, clean: Callable[[str], str], verbose: bool) -> None:
        found = shutil.which(os.path.expanduser(name))  # noqa: PTH111
        if found is None:
            raise not_judged("dbt_executable_failed", f"There is no program '{name}' that can be run. {_NEXT_STEP}")
        self._path = Path(found).absolute()
        self._folder = folder
        self._clean = clean
        self._verbose = verbose
        self._lock = threading.Lock()
        self._one_at_a_time = threading.Lock()  # DuckDB's file takes only one process
        self._child: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def run(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        on_event: Callable[[Event], None],
        on_start: Callable[[], None] = lambda: None,
    ) -> Exit:
        """Runs dbt to its end. Raises Fault if it can't be started, or if it dies or is not dbt."""
        problems, finished, spoke = [], {}, False
        with self._one_at_a_time, self._watched(arguments, environment) as child:
            try:
                on_start()
                for line in child.stdout or ():
                    event = _event(line)
                    spoke = spoke or bool(event.name)
                    # The line before a stack trace has the error itself.
                    if event.level in ("warn", "error") and event.message and event.name != "MainStackTrace":
                        problems.append(event)
                    if event.is_result:
                        finished[event.unique_id] = event
                    if event.level != "debug" and event.name != "PrintEvent":
                        self.say(event.message)
                    on_event(event)
            except BaseException:
                self.stop()
                raise
        ended = Exit(child.returncode, tuple(problems), finished)
        # dbt exits with 0, 1 or 2, and only refuses its arguments before it has begun to log.
        if ended.code not in (0, 1, 2) or not (spoke or "--help" in ended.cause or "dbt " in ended.cause):
            raise self._crash(ended)
        return ended

    def say(self, line: str) -> None:
        """A line of the log, which `--verbose` shows."""
        if self._verbose:
            print(self._clean(line), flush=True)

    def stop(self) -> None:
        """Ends dbt as Ctrl-C would, so that it cancels its queries. Any thread may call it, and it is final."""
        with self._lock:
            self._stopped, child = True, self._child
        if child is None or child.poll() is not None:
            return
        try:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGINT)
                child.wait(_GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError):  # also whatever a wrapper script has left running
                os.killpg(child.pid, signal.SIGKILL)

    @contextmanager
    def _watched(self, arguments: Sequence[str], environment: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
        shell, pipe, quiet = ["/bin/sh", "-c", _WATCHDOG], subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(
            shell, stdin=pipe, stdout=quiet, stderr=quiet, text=True, start_new_session=True
        ) as watchdog:
            try:
                with self._start(arguments, environment) as child:
                    print(child.pid, file=watchdog.stdin, flush=True)
                    yield child
            finally:
                watchdog.kill()

    def _start(self, arguments: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._stopped:
                raise not_judged("dbt_failed", "The run was stopped.")
            try:
                self._child = subprocess.Popen(
                    [self._path, *arguments],
                    cwd=self._folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # so that it gets one signal, from `stop`
                )
            except OSError as error:
                message = f"{self._path} could not be started: {error.strerror}. {_NEXT_STEP}"
                raise not_judged("dbt_executable_failed", message) from None
            return self._child

    def _crash(self, ended: Exit) -> Fault:
        if ended.code < 0:
            how = f"was killed by {signal.Signals(-ended.code).name}. Check the machine's memory, and run it again."
        elif ended.code > 2:
            how = f"crashed with exit code {ended.code}. Check it with `dbt --version` and `dbt debug`."
        else:
            how = f"did not answer as dbt does. {_NEXT_STEP}"
        said = f"\n{self._clean(ended.cause)}" if any(not event.unique_id for event in ended.errors) else ""
        return not_judged("dbt_executable_failed", f"{self._path} {how}{said}")


def _event(line: bytes) -> Event:
    try:
        fields = json.loads(line)
        info, data = fields["info"], fields.get("data") or {}
        node = data.get("node_info") or {}
        about = node.get("unique_id") or "", node.get("node_status") or ""
        numbers = data.get("num_failures") or 0, data.get("execution_time") or 0.0
        return Event(info["name"], info["level"], info["msg"], *about, *numbers)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Event("", "error", line.decode(errors="replace").rstrip())
