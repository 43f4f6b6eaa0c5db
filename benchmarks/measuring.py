"""Times whole processes, and holds a figure beside its baseline."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DBT = str(Path(sys.executable).with_name("dbt"))
METER = Path(__file__).with_name("meter.py")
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
    done = subprocess.run([sys.executable, "-I", METER, *command], cwd=folder, capture_output=True)
    output = done.stderr.decode(errors="replace")
    code, seconds, megabytes = done.stdout.split() or (done.returncode, 0, 0)
    if done.returncode or int(code) != exit_code or says not in output:
        raise RuntimeError(f"{command} exited {int(code)}, and was to say {says!r}:\n{output[-3000:]}")
    return Usage(float(seconds), float(megabytes))


def side_by_side(rounds: int, **contenders: Callable[[], Usage]) -> dict[str, Usage]:
    """They take turns, so that a busy moment slows them all. The median time, and the highest memory."""
    taken = [{name: contender() for name, contender in contenders.items()} for _ in range(rounds)]
    return {
        name: Usage(statistics.median(r[name].seconds for r in taken), max(r[name].megabytes for r in taken))
        for name in contenders
    }
