"""Times whole processes, and holds a figure beside its baseline."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DBT = str(Path(sys.executable).with_name("dbt"))
OURS = str(Path(sys.executable).with_name("run-data-tests"))


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Figure:
    work: str
    ours: float
    unit: str = "s"
    baseline: str = ""
    theirs: float | None = None
    # The most that the ratio may be, or without a baseline the figure itself.
    target: float | None = None

    @property
    def met(self) -> bool:
        return self.target is None or self.ours / (self.theirs or 1) <= self.target

    def row(self) -> str:
        def shown(value: float) -> str:
            return f"{value:,.2f} s" if self.unit == "s" else f"{value:,.0f} {self.unit}"

        against = f"{self.baseline}: {shown(self.theirs)} | {self.ours / self.theirs:.2f}" if self.theirs else " | "
        most = "" if self.target is None else f"{self.target:g}" if self.theirs else shown(self.target)
        return f"| {self.work} | {shown(self.ours)} | {against} | {most}{'' if self.met else ' MISSED'} |"


HEADER = "| Work | Ours | Baseline | Ratio | At most |\n| --- | --- | --- | --- | --- |"


def run(folder: Path, *command: str, exit_code: int = 0, says: str = "") -> Usage:
    """A process that did not do the work must not count, so its exit code and output are checked."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if process.returncode != exit_code or says not in output:
        raise RuntimeError(f"{command} exited {process.returncode}, and was to say {says!r}:\n{output[-3000:]}")
    return Usage(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def side_by_side(rounds: int, **contenders: Callable[[], Usage]) -> dict[str, Usage]:
    """They take turns, so that a busy moment slows them all. The median time, and the highest memory."""
    taken = [{name: contender() for name, contender in contenders.items()} for _ in range(rounds)]
    return {
        name: Usage(statistics.median(r[name].seconds for r in taken), max(r[name].megabytes for r in taken))
        for name in contenders
    }
