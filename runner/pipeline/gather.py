"""Gathers the evidence about one test from the warehouse and the state, while the test's connection is open.

`Gatherer.load` fetches the failing rows. Once they are matched, `look_up` asks about the rows that no longer fail.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from runner.alerts.bad_rows import alerted_rows
from runner.alerts.decision import NO_KEY, Memory
from runner.dbt.engine import ResultHandle
from runner.dbt.faults import status_only
from runner.errors import StorageError
from runner.evidence.context import QueryContext
from runner.evidence.examine import examine
from runner.evidence.look_up import TableCounter, look_up, resolve_window
from runner.identity.built_in import name_built_in_columns
from runner.identity.keys import key_fields
from runner.model.coverage import Coverage
from runner.model.findings import ExitCode, Finding, notice
from runner.model.outcome import Outcome
from runner.model.project import DataTest
from runner.model.rows import FailingRows, Hash, Shape, no_rows
from runner.model.stored_names import short_hash
from runner.model.tracking import Tracking
from runner.pipeline.history_lookups import EarlierCoverage, unsteady_key
from runner.pipeline.personal_data import (
    has_personal_count,
    has_personal_dates,
    has_personal_names,
    mark_personal,
    selects_personal,
)
from runner.privacy.hashing import Hasher
from runner.privacy.samples import layout_of
from runner.state.migrations.keys import StoredKeys, as_keyed, stored_keys_of
from runner.text.phrases import listed, plural
from runner.triage.absence import GONE, AbsentRows, explain_absence, lifts_holds, questions, still_bad
from runner.triage.coverage import belongs_to_window, coverages_in, is_another_tenant, without_varying_inputs
from runner.triage.evidence import Alerted, Evidence, LookUps, RunContext, Suppressions
from runner.triage.exceptions import covering_exception, fit_to_columns
from runner.triage.known_rows import IS_EXCEPTED, Hashing
from runner.triage.matching import Match
from runner.workspace import Workspace


@dataclass(frozen=True)
class Sources:
    """What the tests of a run share."""

    workspace: Workspace
    run: RunContext
    tracking_files: frozenset[str]
    earlier: EarlierCoverage
    tables: TableCounter = field(default_factory=TableCounter)


@dataclass
class Gatherer:
    """Gathers for one test. `handle` is None for a test that has no rows to fetch, such as a unit test."""

    sources: Sources
    outcome: Outcome
    handle: ResultHandle | None
    suppressions: Suppressions
    # What its topics have been told of its rows.
    memories: Sequence[Memory]
    findings: list[Finding] = field(default_factory=list)
    _context: QueryContext | None = None
    _dbts_rows: FailingRows = field(default_factory=no_rows)
    _stored_keys: StoredKeys = field(default_factory=StoredKeys)

    @property
    def test(self) -> DataTest:
        return self.outcome.test

    @cached_property
    def tracking_file(self) -> str | None:
        store = self.sources.workspace.tracking
        return store.file_of(self.test.key, self.outcome.coverage.places, self.sources.tracking_files)

    def load(self) -> Evidence:
        """The test's rows with what its SQL leaves out of them, and what is needed to compare them."""
        if self.handle and self.outcome.failures and has_personal_count(self.test, self.handle):
            self.outcome = replace(self.outcome, failures=1, hashed_count=self._hashed(str(self.outcome.failures)))
        rows = self._dbts_result()
        hasher = self._hasher(rows)
        is_partial = False
        if isinstance(rows, FailingRows):
            self._dbts_rows = rows
            self._context = self._context_of(hasher)
            rows, notices = examine(self._context, rows) if self._context else (rows, ())
            self.findings += (*notices, *_unwatched(self.test, rows))
            is_partial = bool(notices)
            self._stored_keys = stored_keys_of(
                self.suppressions.known, self.memories, self._context, self._dbts_rows, rows
            )
        self.outcome = replace(self.outcome, coverage=self._coverage(rows))
        older, hashing = self._stored_keys.for_known_rows, self._hashing(rows, hasher)
        return Evidence(self.outcome, rows, self.suppressions, is_partial, older, hashing, self._tracking())

    def alerted(self, evidence: Evidence, match: Match) -> tuple[Alerted, pl.DataFrame | None]:
        """The rows that topics were told of, under this run's key; and which had another key, for `Observed`."""
        rekeyed = self._stored_keys.rekeyed(self.memories, match, evidence)
        alerted = alerted_rows(self.memories, rekeyed)
        return (alerted if rekeyed is None else replace(alerted, identity=match.key.identity)), rekeyed

    def look_up(
        self, evidence: Evidence, match: Match, absent: AbsentRows | None
    ) -> tuple[pl.DataFrame | None, LookUps]:
        """The absent rows with why each is absent; and the tables' counts, if any seems fixed or a day has passed."""
        run, handle, found = self.sources.run, self.handle, LookUps()
        explained, answers = None, {}
        if absent:
            asked = questions(absent, evidence, run).items()
            replies = ((kept, self._still_bad(evidence, absent, keys, kept)) for kept, keys in asked)
            answers = {kept: rows for kept, rows in replies if rows is not None}
            explained = explain_absence(absent, answers, evidence, run)
        if handle is None or self.outcome.sampled:
            return explained, found
        is_failing = match.marks.select((~IS_EXCEPTED).any()).item() and self.test.can_have_snapshot
        # Rows that are out of view need a recent count too, or a half load of a table that has grown looks whole.
        counts_daily = answers or (is_failing and run.run_id and run.settings.allows_extra_sql(self.test))
        must_count = bool(counts_daily) and evidence.tracking.counted_on != run.now.date()
        if explained is not None and not lifts_holds(evidence, run):
            gone = explained.filter(pl.col("absence").is_in(GONE))
            must_count |= gone.height > 0
            if unsteady := unsteady_key(self.sources.workspace.history, self.test, match, gone):
                self.findings.append(unsteady[0])
                found = LookUps(key_changed=unsteady[1])
        if must_count:
            names = {table.unique_id: table.name for table in handle.query.tables.values()}
            found = replace(
                found, table_rows=self.sources.tables.counts(handle.query, handle.reader), table_names=names
            )
        return explained, found

    def _dbts_result(self) -> FailingRows | Finding | None:
        test, handle = self.test, self.handle
        rows = handle.load() if handle else None
        if handle is None or not isinstance(rows, FailingRows) or not rows.values.width:
            return rows
        if rows.values.height != handle.row_count:  # a missing row would hide a new failure, or drop a known one
            message = (
                f"{test.name} is judged by its status only: dbt counted {plural(handle.row_count, 'row')}, and "
                f"{rows.values.height:,} were read. Run it again."
            )
            return Finding("rows_not_loaded", message, test.file, None, ExitCode.NOT_JUDGED, test.key)
        if has_personal_names(test, handle, rows.values.columns):
            cause = "its columns may be named after personal values. Select those values as rows."
            return status_only(test, "rows_not_stored", cause)
        named = name_built_in_columns(test, rows)
        names = dict(zip(rows.values.columns, named.values.columns, strict=True))
        test, self.handle, notices = mark_personal(
            test, handle, names, self.sources.run.settings.allows_extra_sql(test)
        )
        self.outcome = replace(self.outcome, test=test)
        self.findings += notices
        return named

    def _hasher(self, rows: FailingRows | Finding | None) -> Hasher | None:
        """With the secret of the test's stored keys, or else the environment's. None if nothing is personal."""
        known, store = self.suppressions.known, self.sources.workspace.secrets
        needed = known.header.identity.secret_id if known else None
        for memory in self.memories if not needed else ():
            with suppress(StorageError):  # without it, the topic is told again
                if memory.identity.secret_id:
                    return store.by_id(memory.identity.secret_id)
        has_personal_rows = self.test.pii_columns and isinstance(rows, FailingRows) and rows.values.height
        if not (needed or has_personal_rows or (known and known.header.pii_columns)):
            return None
        try:
            return store.by_id(needed) if needed else store.current()
        except StorageError as error:
            message = f"The personal values of {self.test.name} can't be compared, so no row counts as known. {error}"
            self.findings.append(
                Finding("unreadable_snapshot", message, exit_code=ExitCode.NOT_JUDGED, seen_by=self.test.key)
            )
            self.suppressions = Suppressions(self.suppressions.exceptions, snapshot_is_unreadable=bool(known))
            return Hasher(secrets.token_bytes(32))  # the rows are still recorded, and must not be plain

    def _hashed(self, text: str) -> str:
        """For a personal value that is in no row. Without the secret it equals no earlier one, and so is news."""
        with suppress(StorageError):
            return str(self.sources.workspace.secrets.current()(pl.Series([text]))[0])
        return secrets.token_hex(12)

    def _hashing(self, rows: FailingRows | Finding | None, hasher: Hasher | None) -> Hashing:
        if hasher is None or not isinstance(rows, FailingRows):
            return Hashing()
        known = self.suppressions.known
        watched = {*(rows.watched.private if rows.watched else ()), *(known.header.hashed_watched if known else ())}
        personal = layout_of(self.test, rows, NO_KEY, self.sources.run.settings).pii_columns
        return Hashing(hasher, hasher.id, personal, watched)

    def _context_of(self, hasher: Hash | None) -> QueryContext | None:
        test, handle, run, known = self.test, self.handle, self.sources.run, self.suppressions.known
        if handle is None:
            return None
        in_force = [exception for exception in self.suppressions.exceptions if not exception.expired(run.as_of)]

        def excepted(some: FailingRows) -> pl.Series:
            fitting = fit_to_columns(test, in_force, some.values.columns, run.as_of)[0]
            return covering_exception(some, fitting, run.settings.timezone).is_not_null()

        # The columns that keys and exceptions name, which the test need not select.
        wanted = (
            *test.meta.primary_key,
            *(exception.entity_column for exception in self.suppressions.exceptions),
            *((*test.meta.scope.entity_columns, test.meta.scope.day_column) if test.meta.scope else ()),
            *(known.header.carried if known else ()),
        )
        reader = handle.reader if run.settings.allows_extra_sql(test) else None
        records = handle.scanned.records if handle.scanned else None
        context = QueryContext(test, handle.query, reader, frozenset(filter(None, wanted)), excepted, records=records)
        return replace(context, hash=hasher) if hasher else context

    def _coverage(self, rows: FailingRows | Finding | None) -> Coverage:
        """With the SQL's filters. Parsing is skipped for a test that passes and has no known or alerted rows."""
        test, handle, run = self.test, self.handle, self.sources.run
        known, now = self.suppressions.known, self.outcome.coverage
        if handle is None or not (handle.row_count or self.outcome.failing or known or self.memories):
            return now
        from runner.sql.filters import filters_of  # sqlglot is slow to import

        filters = filters_of(handle.query)
        identities = [*([known.header.identity] if known else []), *(memory.identity for memory in self.memories)]
        has_records = isinstance(rows, FailingRows) and rows.gaps is None and rows.meaning.shape is not Shape.CONSTANT
        if not has_records or any(each.measured or belongs_to_window(each) for each in identities):
            if run.settings.allows_extra_sql(test):
                filters = resolve_window(handle.query, handle.reader, filters, self._hashed_if_personal)
            if filters.start and not filters.end:  # or `day >= ds` would overlap every later day's window
                filters = replace(filters, end=max(filters.start, f"{run.as_of}T23:59:59"))
        if (filters.start or filters.end) and has_personal_dates(test, handle):
            filters = replace(filters, start=None, end=None, is_resolved=False)
        if filters.rule and test.arguments_hash:  # a package's generic may have its bounds outside any `where`
            filters = replace(filters, rule=short_hash(f"{filters.rule} {test.arguments_hash}"))
        now = replace(now, window=filters.to_json())
        told = (then for memory in self.memories for then in coverages_in(memory.told.lazy()))
        if any(is_another_tenant(now, then) for then in (*(known.coverages if known else ()), *told)):
            return without_varying_inputs(now, self.sources.earlier.of(test))
        return now

    def _hashed_if_personal(self, sql: str, values: pl.DataFrame) -> str | None:
        is_personal = self.handle and selects_personal(self.test, self.handle, sql, values.columns)
        return self._hashed(repr(values.rows())) if is_personal else None

    def _tracking(self) -> Tracking:
        with suppress(StorageError):  # its holds start again, and the alert memory reports the same fault
            if file := self.tracking_file:
                return self.sources.workspace.tracking.read(file)
        return Tracking()

    def _still_bad(
        self, evidence: Evidence, absent: AbsentRows, keys: pl.Series, kept: frozenset[str]
    ) -> pl.DataFrame | None:
        identity, known = absent.identity, self.suppressions.known
        if self._context is None or (identity.hashed and evidence.hashing.hasher is None):
            return None
        # dbt logs each statement, so no personal value goes into one. An older key may not hold the value itself.
        personal = {*identity.hashed, *self.test.pii_columns, *(known.header.pii_columns if known else ())}
        named = [name for name in identity.columns if name not in personal and name in absent.key_kinds]
        parts = pl.select(key_fields(pl.lit(keys), named).struct.unnest()) if named else pl.DataFrame()
        context = replace(self._context, wanted=self._context.wanted | set(identity.columns))
        rows = look_up(context, self._dbts_rows, parts.unique(), absent.key_kinds, kept)
        if rows is None or (rows.values.height and not set(identity.columns) <= set(rows.kinds) - set(rows.unreadable)):
            return None
        return still_bad(absent, as_keyed(rows, identity, rows.meaning.private), kept, evidence)


def _unwatched(test: DataTest, rows: FailingRows) -> list[Finding]:
    """A notice if `meta.watch_columns` names a column that could not be had."""
    if rows.watched is None or rows.values.is_empty():
        return []
    lacking = [name for name in test.meta.watch_columns or () if name not in rows.watched.values.columns]
    message = (
        f"{test.name}: meta.watch_columns names {listed(lacking)}, which this run could not fetch. "
        "Correct the name, or select the column in the test."
    )
    return [notice("column_not_watched", message, test.file)] if lacking else []
