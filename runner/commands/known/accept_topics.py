"""`known accept --topic`: only the rows that a run sent to that topic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from runner.errors import bad_input
from runner.pipeline.recorded_rows import Result
from runner.text.phrases import did_you_mean, listed
from runner.triage.accept_candidate import AcceptCandidate


def of_topics(
    candidates: Sequence[AcceptCandidate], results: Mapping[str, Result], names: Sequence[str]
) -> list[AcceptCandidate]:
    """A row has topics of its own if its test has `notify_by`, and otherwise the test's. `results` is by unique id."""
    wanted = {name.lower() for name in names}
    theirs = {unique_id: {name.lower() for name in each["topics"] or ()} for unique_id, each in results.items()}
    found = set[str]().union(*theirs.values())
    if unknown := sorted(wanted - found):
        step = did_you_mean(unknown[0], found) or (f" Their topics are {listed(sorted(found))}." if found else "")
        raise bad_input("unknown_topic", f"No row of these tests went to '{unknown[0]}' in that run.{step}")
    is_wanted = pl.col("topics").list.eval(pl.element().str.to_lowercase().is_in(wanted)).list.any().fill_null(True)
    own = (each for each in candidates if wanted & theirs[each.test.unique_id])
    return [replace(each, rows=each.rows.filter(is_wanted)) for each in own]
