"""Looks for a reason, other than a fix, why a test's rows have gone."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import polars as pl

from runner.dbt.engine import ResultHandle
from runner.evidence.absence import empty_tables, records_remain
from runner.identity.keys import key_fields
from runner.model.evaluation import Evaluation
from runner.model.findings import Finding, notice
from runner.model.hold import Hold
from runner.model.outcome import Outcome
from runner.model.rows import FailingRows, KeySource
from runner.model.snapshot import Snapshot
from runner.pipeline.history_lookups import empty_when_failing, rows_when_known
from runner.text.phrases import listed, plural
from runner.triage.holds import SUSPICIOUS_ABSENCE, may_hold, next_hold, returned_keys
from runner.triage.shrink import Absence, held_notice, left_window_notice
from runner.triage.unsteady import unsteady_columns
from runner.workspace import Workspace

_SAMPLE = 1000


@dataclass
class Doubts:
    """The checks for one test. They ask the warehouse only once rows have gone, while the test's connection is open."""

    workspace: Workspace
    outcome: Outcome
    handle: ResultHandle | None
    rows: FailingRows | None
    snapshot: Snapshot | None
    hold: Hold | None
    now: datetime
    # Whether its table was found to be empty or half loaded.
    looks_unloaded: bool = False

    def about_known_rows(self, absence: Absence) -> Finding | None:
        """The notice that says why these rows may not be fixed, if there is a reason."""
        from runner.sql.bounds import slides  # sqlglot is slow to import

        if held := self._reason_to_keep(absence):
            return held
        return left_window_notice(self.outcome) if self.handle and slides(self.handle.query) else None

    def _reason_to_keep(self, absence: Absence) -> Finding | None:
        if self._empty_tables:
            return self._held(absence, f"{listed(self._empty_tables)} had no rows")
        unsteady = self._unsteady(absence) if absence.is_total else None
        if not unsteady and len(absence.keys) < SUSPICIOUS_ABSENCE:
            return None
        remain = self._records_remain(absence)
        if unsteady and not remain:  # if the old keys are still in the table, their rows were fixed
            return unsteady
        half_loaded = remain is False and len(absence.keys) >= SUSPICIOUS_ABSENCE
        return (
            self._held(absence, "their records are not in the table, which may be half loaded") if half_loaded else None
        )

    def about_recovery(self) -> bool:
        """Whether it is too early to tell a topic that its rows are gone."""
        self.looks_unloaded |= bool(self._empty_tables)
        return self.looks_unloaded and may_hold(self.hold, self.now, self.workspace.settings.hold_for)

    def tables_empty_anyway(self) -> tuple[str, ...] | None:
        """Those that are empty while the test fails as usual, such as an unused lookup. None if that is not known."""
        if self.handle is None or not self.handle.row_count or self.looks_unloaded or not self._needs_several_tables:
            return None
        return empty_tables(self.handle.query, self.handle.reader)

    def hold_after(self, evaluation: Evaluation) -> tuple[Hold | None, Finding | None]:
        """The test's hold from now on, and a notice if held rows have come back."""
        counts, hold = evaluation.counts_for_people, self.hold
        if counts is None:
            return hold, None
        dropped = counts.fixed + evaluation.unseen
        if self.snapshot and self.snapshot.size and not counts.known + dropped and not self.looks_unloaded:
            return hold, None  # a run of another slice, which says nothing of the held rows
        back = returned_keys(hold, evaluation.held + dropped, counts.known)
        after = next_hold(hold, self.looks_unloaded, evaluation.held, self.now)
        if not back or hold is None:
            return after, None
        message = (
            f"{evaluation.test.name}: {plural(back, 'known row')} back, after being held since {hold.since:%Y-%m-%d} "
            "while the table looked empty or half loaded. If they had been fixed, this is a relapse: revoke them."
        )
        return after, notice("returned_from_hold", message)

    def _held(self, absence: Absence, cause: str) -> Finding | None:
        self.looks_unloaded, hold_for = True, self.workspace.settings.hold_for
        if not may_hold(self.hold, self.now, hold_for):
            return None
        ends = (self.hold.since if self.hold else self.now) + hold_for
        return held_notice(self.outcome, len(absence.keys), f"{cause} (until {ends:%Y-%m-%d %H:%M} UTC)")

    @cached_property
    def _empty_tables(self) -> tuple[str, ...]:
        if self.handle is None:
            return ()
        usual = empty_when_failing(self.workspace.history, self.outcome.test) if self._needs_several_tables else ()
        return empty_tables(self.handle.query, self.handle.reader, usual)

    @cached_property
    def _needs_several_tables(self) -> bool:
        from runner.sql.emptiness import needed_relations  # sqlglot is slow to import

        return self.handle is not None and len(needed_relations(self.handle.query)) > 1

    def _records_remain(self, absence: Absence) -> bool | None:
        if not (
            self.handle
            and self.snapshot
            and absence.identity.columns
            and self.workspace.settings.allows_extra_sql(self.outcome.test)
        ):
            return None
        keys, kinds = _fields(absence.keys, absence.identity.columns), self.snapshot.header.key_kinds
        return records_remain(self.outcome.test, self.handle.query, self.handle.reader, keys, kinds)

    def _unsteady(self, absence: Absence) -> Finding | None:
        rows, test, identity = self.rows, self.outcome.test, absence.identity
        if rows is None or self.snapshot is None or not rows.values.height or not identity.columns:
            return None
        if identity.source is KeySource.WHOLE_ROW:
            before = _fields(absence.keys, identity.columns)
        else:
            before = rows_when_known(self.workspace.history, test, self.snapshot, absence.keys.head(_SAMPLE))
        if not (changed := unsteady_columns(before, rows, identity.columns)):
            return None
        if identity.source is KeySource.WHOLE_ROW:
            step = f"Write meta: {{ignore_columns: [{', '.join(changed)}]}} on the test."
        else:
            steady = ", ".join([name for name in before.columns if name not in changed][:6])
            step = f"Write meta: {{primary_key: [{steady}]}} on the test, or fewer, and accept with --replace."
        message = (
            f"{test.name}: its known rows vanished and came back with another {listed(changed)}, so they count as new. "
            f"The snapshot is kept. {step}"
        )
        return notice("unsteady_key", message, test.file)


def _fields(keys: pl.Series, columns: tuple[str, ...]) -> pl.DataFrame:
    """A sample of the keys, spread over them all, with a column for each of their parts."""
    sample = keys.gather_every(len(keys) // _SAMPLE + 1).to_frame("key")
    return sample.select(key_fields(pl.col("key"), columns).struct.unnest())
