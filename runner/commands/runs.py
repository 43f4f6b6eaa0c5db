"""The finished runs that a command can be asked about."""

from __future__ import annotations

from collections.abc import Sequence

from runner.errors import bad_input
from runner.state.history.store import History
from runner.text.phrases import did_you_mean, listed


def finished_runs(history: History, named: str | None) -> list[str]:
    """Their ids, oldest first. Raises Fault if there is none, or if `named` is not among them."""
    finished = history.run_ids()
    if not finished:
        raise bad_input("no_history", "This environment has no finished run. Check --env, or run the tests first.")
    if named is not None:
        check_run(finished, named)
    return finished


def check_run(finished: Sequence[str], named: str) -> None:
    """Raises Fault if the run is not among these."""
    if named not in finished:
        hint = did_you_mean(named, finished) or (f" The newest are {listed(finished[:-4:-1])}." if finished else "")
        raise bad_input("unknown_run", f"This environment has no finished run '{named}'. Check --env.{hint}")
