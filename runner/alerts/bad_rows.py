"""A test's failing rows, as something to tell its topics of."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from runner.alerts.concerns import Concern, item_of_test, rows_key, urgency_of
from runner.alerts.decision import SEEN_ROW, Decision, Memory, Observation, Urgency, could_see, digests
from runner.alerts.items import Item
from runner.alerts.recovery import recovery_of
from runner.identity.keys import keyed
from runner.model.enums import AlertKind
from runner.model.evaluation import Evaluation, SortedRows
from runner.model.rows import WEIGHT, KeySource, RowIdentity
from runner.privacy.samples import sample_rows
from runner.text.phrases import plural
from runner.triage.known_rows import IS_EXCEPTED, IS_NEW


@dataclass(frozen=True)
class RowsOfTest(Concern):
    """A test's new rows: what is remembered of them, and how a digest tells of them."""

    evaluation: Evaluation
    rows: SortedRows | None = None
    in_doubt: bool = False
    holds_lifted: bool = False
    # Its SQL looks at a window that follows the clock, which rows leave whether or not they are fixed.
    slides: bool = False

    @property
    def key(self) -> str:
        return rows_key(self.evaluation.test.key)

    @property
    def urgency(self) -> Urgency:
        return urgency_of(self.evaluation)

    @cached_property
    def observation(self) -> Observation:
        evaluation, layout = self.evaluation, self.evaluation.layout
        return Observation(
            self.urgency,
            pl.DataFrame(schema=SEEN_ROW) if self.urgency is Urgency.CLEAR else self._new_keys,
            evaluation.outcome.slice,
            self.in_doubt,
            self.holds_lifted,
            names_records=bool(layout and layout.meaning.names_records),
            label=evaluation.test.name,
            key_columns=layout.identity.columns if layout else (),
            meta=evaluation.test.meta,
        )

    def recalled(self, memory: Memory) -> Memory:
        """Translates a memory in format 1 to the test's present key, so that an upgrade sends no rows again."""
        rows, old_key = self.rows, memory.key_columns
        if not memory.predates_shapes or rows is None or not set(old_key) <= set(rows.layout.kinds):
            return memory
        own = set(rows.layout.kinds) - set(rows.layout.meaning.added)
        old = RowIdentity(
            old_key, KeySource.WHOLE_ROW, weighted=WEIGHT in own and WEIGHT not in old_key, cuts_times=True
        )
        before = (
            keyed(rows.rows, old)
            .with_columns(new_key=rows.marks["row_key"])
            .filter(~rows.marks.select(IS_EXCEPTED).to_series())
        )
        was_told = (
            before.with_columns(digests(before["row_key"]), failing=pl.col("copies").sum().over("row_key"))
            .drop("copies", "gaps")
            .join(memory.told, on="digest")
            .filter(pl.col("failing") <= pl.col("copies"))
            .unique("new_key")
            .drop("digest", "copies", "gaps", "row_key")
        )
        told = was_told.join(self._new_keys, left_on="new_key", right_on="row_key").select(memory.told.columns)
        return replace(memory, told=told) if told.height else memory

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        evaluation, rows, counts = self.evaluation, self.rows, self.evaluation.counts
        item = replace(item_of_test(self.key, decision, evaluation), counts=counts, records=evaluation.records)
        if decision.kind is AlertKind.RECOVERY and memory:
            seen = memory.told.filter(could_see(self.observation, memory.told))
            slides = self.slides and not self.holds_lifted
            details, still_bad = recovery_of(evaluation, rows, replace(memory, told=seen), slides)
            if unseen := memory.told.height - seen.height:
                details.append(f"{plural(unseen, 'other row')} may still be bad: the check now looks at other days.")
            return replace(item, details=tuple(details), still_bad=still_bad, out_of_sight=slides)
        item = replace(item, details=evaluation.remarks, expired=evaluation.expired, is_measure=evaluation.is_measure)
        if rows is None or counts is None or not counts.total:
            failures = evaluation.outcome.failures
            found = f"It found {plural(failures, 'failure')}." if failures else "It expected rows, and found none."
            return replace(item, details=(*(evaluation.outcome.message.splitlines()[:3] or [found]), *item.details))
        if memory and memory.told.height:
            untold = self._new_keys.filter(pl.col("digest").is_in(decision.untold.implode()))["row_key"]
            weight = pl.col("copies") if evaluation.records and rows.layout.identity.weighted else pl.lit(1)
            count = rows.marks.select((weight * (IS_NEW & pl.col("row_key").is_in(untold.implode()))).sum()).item()
            item, evaluation = (
                replace(item, untold=count),
                replace(evaluation, samples=tuple(sample_rows(rows, untold))),
            )
        samples = evaluation.shown_samples()
        if not samples:
            found = f"It found {plural(counts.new, 'row')} with no key to show here. The report has them in full."
            item = replace(item, details=(found, *item.details))
        accepts = evaluation.acceptable and not evaluation.needs_end
        return replace(item, samples=samples, accept_as=evaluation.test.handle if accepts else None)

    @cached_property
    def _new_keys(self) -> pl.DataFrame:
        """Keys with a new row. Their known copies count too, so that one more is news after an accept."""
        rows, counts = self.rows, self.evaluation.counts
        if rows is None or counts is None or not counts.new:
            count = {"row_key": "count", "copies": max(self.evaluation.outcome.failures, 1)}
            keys = pl.DataFrame([count]).with_columns(gaps=pl.lit(None, pl.String))
        else:
            marks = rows.marks.lazy().filter(~IS_EXCEPTED)
            with_new = marks.join(marks.filter(IS_NEW), on="row_key", how="semi")
            keys = with_new.group_by("row_key").agg(pl.col("copies").sum(), pl.col("gaps").max()).collect()
        return keys.with_columns(digests(keys["row_key"]))
