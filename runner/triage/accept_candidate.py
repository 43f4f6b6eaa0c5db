"""A test's rows in a recorded run, brought up to date with what has happened since, before they are accepted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime

import polars as pl

from runner.config.settings import Settings
from runner.identity.canonical_text import read_typed
from runner.identity.choice import choose_identity
from runner.identity.keys import key_fields, keyed, narrowed_keys
from runner.model.coverage import Coverage
from runner.model.enums import RowStatus
from runner.model.exception_rule import ExceptionRule
from runner.model.project import DataTest
from runner.model.rows import WEIGHT, FailingRows, Hash, Meaning, RowIdentity, ValueKind
from runner.privacy.samples import describe_scope
from runner.triage.exceptions import covering_exception, fit_to_columns
from runner.triage.known_rows import IS_NEW, ROW_STATUS


@dataclass(frozen=True)
class AcceptCandidate:
    """One test in one run."""

    test: DataTest
    run_id: str
    as_of: date
    started_at: datetime
    coverage: Coverage
    passed: bool
    was_compared: bool  # with a snapshot
    # The key that the run used, which is its snapshot's if it had one.
    identity: RowIdentity
    meaning: Meaning | None  # None if the run did not record it
    kinds: Mapping[str, ValueKind]
    pii_columns: tuple[str, ...]
    shown_columns: tuple[str, ...]
    # row_key, copies, gaps, watched, record_time, row_status, first_seen, and `row` where it is needed
    rows: pl.DataFrame
    # What each exception that was in force covered, as `describe_scope` says it.
    exception_scopes: tuple[str, ...] = ()
    hasher: Hash | None = None  # of the key's hashed columns

    @property
    def has_new_rows(self) -> bool:
        return bool(self.rows.select(IS_NEW.any()).item())

    @property
    def key_kinds(self) -> dict[str, ValueKind]:
        return {name: kind for name, kind in self.kinds.items() if name in self.identity.columns}

    @property
    def readable_kinds(self) -> dict[str, ValueKind]:
        """Personal data is masked in the history, but for that in the key, which is hashed."""
        return {
            name: kind for name, kind in self.kinds.items() if name in self.key_kinds or name not in self.pii_columns
        }

    def values(self, columns: Sequence[str]) -> FailingRows:
        parts = {
            "row_key": [name for name in columns if name in self.key_kinds],
            "row": [name for name in columns if name not in self.key_kinds],
        }
        fields = [key_fields(pl.col(source), names).struct.unnest() for source, names in parts.items() if names]
        kinds = {**self.kinds, **dict.fromkeys(self.identity.hashed, ValueKind.TEXT)}
        return FailingRows(self.rows.select(fields or pl.col("row_key")), kinds, self.meaning or Meaning())

    def natural_identity(self, settings: Settings) -> RowIdentity:
        """The key that the test would get if it had no snapshot."""
        if self.meaning is None or not self.rows.height:
            return self.identity
        measured = self.rows["gaps"].null_count() < self.rows.height
        own = choose_identity(self.test, list(self.kinds), self.meaning, measured, settings.ignored_columns(self.test))
        hashed = tuple(name for name in self.identity.hashed if name in own.columns)
        return replace(own, hashed=hashed, secret_id=self.identity.secret_id, key_format=self.identity.key_format)


def unchecked_exception(
    candidate: AcceptCandidate, exceptions: Sequence[ExceptionRule]
) -> tuple[ExceptionRule, str] | None:
    """One whose rows can't be told, and why: the run lacked this column of it, or masked it and came before it."""
    applied, scope = Counter(candidate.exception_scopes), candidate.test.meta.scope
    for exception in (each for each in exceptions if candidate.rows.height and not each.expired(candidate.as_of)):
        needed = (exception.entity_column, scope.day_column if scope and exception.has_days else None)
        if unreadable := [name for name in needed if name and name not in candidate.readable_kinds]:
            applied[describe_scope(exception)] -= 1
            lacking = [name for name in unreadable if name not in candidate.kinds]
            if lacking or applied[describe_scope(exception)] < 0:
                return exception, (lacking or unreadable)[0]
    return None


def with_exceptions(
    candidate: AcceptCandidate, exceptions: Sequence[ExceptionRule], settings: Settings
) -> AcceptCandidate:
    """Applies today's exceptions. A row that was accepted under one would stay forgiven after that expires."""
    in_force = [exception for exception in exceptions if not exception.expired(candidate.as_of)]
    if not in_force or not candidate.rows.height:
        return candidate
    in_force = fit_to_columns(candidate.test, in_force, candidate.readable_kinds, candidate.as_of)[0]
    in_force = [_in_hashes(exception, candidate, settings) for exception in in_force]
    scope = candidate.test.meta.scope
    needed = {exception.entity_column for exception in in_force} | {scope.day_column if scope else None}
    values = candidate.values([name for name in candidate.readable_kinds if name in needed])
    covered = covering_exception(values, in_force, settings.timezone).is_not_null()
    status = pl.when(covered).then(pl.lit(RowStatus.EXCEPTED.value, ROW_STATUS)).otherwise("row_status")
    return replace(candidate, rows=candidate.rows.with_columns(row_status=status))


def _in_hashes(exception: ExceptionRule, candidate: AcceptCandidate, settings: Settings) -> ExceptionRule:
    """An exception that names a personal value, with that value as the run's keys hold it."""
    column = exception.entity_column
    if column not in candidate.identity.hashed or candidate.hasher is None:
        return exception
    typed = read_typed(pl.Series(exception.entity_keys, dtype=pl.String), candidate.kinds[column], settings.timezone)
    return replace(exception, entity_keys=tuple(candidate.hasher(typed)))


def with_own_key(candidate: AcceptCandidate, settings: Settings) -> AcceptCandidate | None:
    """Keyed as if the test had no snapshot. None if the history has only a masked value of that key."""
    identity = candidate.natural_identity(settings)
    if (identity.columns, identity.weighted) == (candidate.identity.columns, candidate.identity.weighted):
        return replace(candidate, identity=identity)
    if not set(identity.columns) <= candidate.readable_kinds.keys():
        return None
    needed = {*identity.columns, *(candidate.meaning.value_columns if candidate.meaning else ()), WEIGHT}
    values = candidate.values([name for name in candidate.readable_kinds if name in needed])
    keys = keyed(values, replace(identity, hashed=()))  # they are hashed already
    return replace(candidate, identity=identity, rows=candidate.rows.with_columns(keys["row_key"], keys["copies"]))


def fixed_by(candidate: AcceptCandidate, later_key: tuple[str, ...], later_keys: pl.Series) -> pl.Series:
    """Which of the candidate's new rows a later run no longer found. If one fails now, it is a relapse."""
    keys, own = candidate.rows["row_key"], candidate.identity.columns
    if len(later_keys) and later_key != own:
        shared = sorted(set(later_key) & set(own))
        keys, later_keys = (
            each.to_frame("key").select(narrowed_keys(pl.col("key"), shared)).to_series() for each in (keys, later_keys)
        )
    # By hash, for memory. A clash can only keep a row that the run did find.
    absent = ~keys.hash().is_in(later_keys.hash().implode())
    return absent & candidate.rows.select(IS_NEW).to_series()
