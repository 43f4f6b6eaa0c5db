"""Chooses the one key by which a run compares a test's rows, and brings its snapshot under that key.

no snapshot                                      the key that the test's SQL and `meta` give
a snapshot keyed by (id, status)                 that key, or a part of it that `meta` has since declared
… and the test would now get a better key        the better one: each known row that fails moves to it
… and the rows no longer have `status`           none: `snapshot_mismatch`
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from runner.identity.choice import choose_identity, is_outdated, narrow_identity
from runner.model.findings import ExitCode, Finding
from runner.model.project import DataTest
from runner.model.rows import (
    KEY_FORMAT,
    MOST_RECORDS,
    WEIGHT,
    FailingRows,
    Guarantee,
    KeySource,
    RowIdentity,
    ValueKind,
)
from runner.model.snapshot import Header, Snapshot
from runner.text.phrases import did_you_mean, listed
from runner.triage.evidence import Evidence, RunContext
from runner.triage.known_rows import rows_under
from runner.triage.rekey import move_to_new_key, with_hashes_of_personal_data, with_key

_NUMBERS = {ValueKind.INTEGER, ValueKind.NUMBER}


@dataclass(frozen=True)
class KeyChoice:
    """The key in force for one run of a test."""

    identity: RowIdentity
    # The known rows under that key. None if there are none, or if they can't be compared.
    snapshot: Snapshot | None = None
    # False if no row can be known, or be accepted.
    is_usable: bool = True
    # False if the key is coarser than the stored one, which must then not be rewritten by it.
    may_revise: bool = True
    # Whether `snapshot` has changes that are worth a version of their own.
    is_revised: bool = False
    # The old keys of this run's rows, while the snapshot has rows under an old key.
    old_keys_seen: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # Records that the test's SQL hid behind the known rows, and that are now known for a time.
    hidden_records: int = 0
    findings: tuple[Finding, ...] = ()


def choose_key(evidence: Evidence, rows: FailingRows, exception: pl.Series, run: RunContext) -> KeyChoice:
    """`exception` is null for each row that no exception covers."""
    test, stored, hashing = evidence.outcome.test, evidence.suppressions.known, evidence.hashing
    columns, ignored = rows.values.columns, run.settings.ignored_columns(test)
    own = choose_identity(test, columns, rows.meaning, rows.gaps is not None, ignored)
    own = replace(own, hashed=tuple(name for name in own.columns if name in hashing.columns))
    if own.hashed or hashing.watched or (own.measured and test.pii_columns):
        own = replace(own, secret_id=hashing.secret_id)
    if test.meta.unusable:
        return KeyChoice(own, is_usable=False)
    if stored is None:
        lacking = [name for name in test.meta.primary_key if columns and name not in columns]
        return KeyChoice(own, None, not lacking, findings=(_bad_key(test, lacking, columns),) if lacking else ())

    hashed = with_hashes_of_personal_data(stored, rows, hashing, own.secret_id)
    header, identity = hashed.header, narrow_identity(test, hashed.header.identity, own, ignored)
    is_older = identity.key_format < KEY_FORMAT
    as_stored = (evidence.older.reported or evidence.older.rows) if evidence.older and is_older else rows
    cause = mismatch(test, header, identity, as_stored.values.columns) or _unwatched_edit(test, header, rows)
    if cause:
        return KeyChoice(own, is_usable=False, findings=(mismatch_problem(test, cause, run),))
    if identity.value_columns and rows.meaning.weighted and _records(rows) > MOST_RECORDS:
        # There are too many records to fetch, so this run compares each value's count, and rewrites nothing.
        by_value = tuple(sorted(identity.value_columns))
        in_hashes = tuple(name for name in identity.hashed if name in by_value)
        identity = RowIdentity(by_value, KeySource.SHAPE, True, hashed=in_hashes, secret_id=identity.secret_id)
        return KeyChoice(identity, narrowed_snapshot(hashed, identity), may_revise=False)
    if cause := _missing_evidence(hashed, identity, as_stored, evidence.is_partial):
        problem = not_compared(test, f"{cause}. If that is to stay so, start again: {_restart(test, run)}")
        return KeyChoice(own, is_usable=False, findings=(problem,))

    narrowed = snapshot = narrowed_snapshot(hashed, identity)
    if not rows.values.height or evidence.is_partial:
        return KeyChoice(identity, narrowed, is_revised=hashed is not stored)
    if is_outdated(identity, own, rows.meaning):
        snapshot = with_key(narrowed, own, rows, is_same_text=False)
    elif is_older:
        snapshot = with_key(narrowed, replace(identity, key_format=KEY_FORMAT), rows, is_same_text=as_stored is rows)
    snapshot, seen, hidden = move_to_new_key(snapshot, evidence, rows, exception, run)
    is_revised = hashed is not stored or snapshot is not narrowed
    return KeyChoice(
        snapshot.header.identity, snapshot, is_revised=is_revised, old_keys_seen=seen, hidden_records=hidden
    )


def mismatch(test: DataTest, header: Header, identity: RowIdentity, columns: Collection[str]) -> str | None:
    """How the test has changed so that its snapshot is about something else. `columns` is empty if no row fails."""
    if header.generic and (_bare(header.generic), header.column) != (_bare(test.generic), test.column):
        return f"its rows were accepted when it was {_bare(header.generic)} on {header.column or 'the table'}"
    if header.generic and header.table not in (None, test.table_name):
        return f"its rows were accepted when it tested {header.table}"
    if extra := [name for name in test.meta.primary_key if name not in header.identity.columns]:
        return f"meta.primary_key has {listed(extra)}, and the known rows' key is {listed(header.identity.columns)}"
    if columns and (lacking := [name for name in identity.columns if name not in (*columns, *header.carried)]):
        return f"the rows no longer have {listed(lacking)}, which the known rows' key needs"
    return None


def outlives_arguments(test: DataTest, key_columns: Collection[str], measured: bool) -> bool:
    """Whether the key alone shows that rows are the same failures once the test's arguments are edited.

    It does if it holds the tested value: `status=lost` is the same fault whatever else `accepted_values` lists.
    `id=7` says nothing of the rule that it broke. Two different tests can have one generated name, as `id > 1` and
    `id < 1` do.
    """
    return test.column in key_columns and not measured and not test.name_is_generated


def retyped(header: Header, identity: RowIdentity, kinds: Mapping[str, ValueKind]) -> str | None:
    """A key column whose values may now be written another way, as when a date becomes a timestamp."""
    for name in identity.columns:
        before, now = header.key_kinds.get(name), kinds.get(name)
        if before and now and before is not now and {before, now} != _NUMBERS and name not in identity.hashed:
            return f"{name} was {before} when its rows were accepted, and is now {now}"
    return None


def mismatch_problem(test: DataTest, cause: str, run: RunContext) -> Finding:
    """The problem for a snapshot that no longer fits its test."""
    message = f"No row of {test.name} counts as known: {cause}. Undo that, or start again: {_restart(test, run)}"
    return Finding("snapshot_mismatch", message, test.file, seen_by=test.key)


def not_compared(test: DataTest, cause: str) -> Finding:
    """The problem for a run that lacks what it needs to compare a test's rows."""
    message = f"The rows of {test.name} could not be compared with the forgiven ones: {cause}"
    return Finding("rows_not_compared", message, test.file, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)


def _unwatched_edit(test: DataTest, header: Header, rows: FailingRows) -> str | None:
    """Why an edit of the test's arguments makes its known rows unusable, if it does.

    With watched values or a measure, each row is checked against the edited rule. Without them, it can't be.
    """
    if header.arguments_hash in (None, test.arguments_hash) or not rows.values.height:
        return None
    identity, watches = header.identity, rows.watched is not None and bool(rows.watched.values.width)
    if header.guarantee and (watches or identity.measured or test.meta.watch_columns == ()):
        return None
    # Without a table in its header, a snapshot was made when a named test could change its arguments.
    if outlives_arguments(test, identity.columns, identity.measured) or not (header.table or test.name_is_generated):
        return None
    return "the test has other arguments than it had when its rows were accepted"


def _missing_evidence(snapshot: Snapshot, identity: RowIdentity, rows: FailingRows, is_partial: bool) -> str | None:
    """What the snapshot needs, and this run could not fetch or read."""
    if not rows.values.height:
        return None
    if lacking := [name for name in identity.columns if name not in rows.kinds]:
        return f"its known rows are keyed by {listed(lacking)}, which this run could not fetch"
    if unread := [name for name in identity.columns if name in rows.unreadable]:
        return f"{unread[0]} is in its key and could not be read ({rows.unreadable[unread[0]]})"
    if identity.measured and (rows.gaps is None or is_partial):  # dbt's rows alone give other gaps
        return "its known rows hold a measure, which this run could not fetch"
    if is_partial and rows.meaning.guarantee is Guarantee.NONE and snapshot.header.guarantee is not Guarantee.NONE:
        return "this run could not fetch the records behind its rows"
    if is_partial and rows.watched is None and snapshot.rows.select(pl.col("watched").count()).collect().item():
        return "this run could not fetch the values that its records were accepted with"
    return None


def narrowed_snapshot(snapshot: Snapshot, identity: RowIdentity) -> Snapshot:
    """The snapshot under a key that has some or all of its columns."""
    if identity == snapshot.header.identity:
        return snapshot
    kinds = {name: kind for name, kind in snapshot.header.key_kinds.items() if name in identity.columns}
    header = replace(snapshot.header, identity=identity, key_kinds=kinds)
    return replace(snapshot, header=header, rows=rows_under(snapshot, identity.columns))


def _restart(test: DataTest, run: RunContext) -> str:
    source = ("--run", run.run_id) if run.run_id else ("--rerun",)
    return run.settings.accept_command(test.handle, "--replace", *source)


def _records(rows: FailingRows) -> int:
    return int(rows.values[WEIGHT].cast(int, strict=False).sum())


def _bad_key(test: DataTest, lacking: list[str], columns: list[str]) -> Finding:
    step = did_you_mean(lacking[0], columns) or " Select it in the test, or correct the key."
    message = f"{test.name}: meta.primary_key names {listed(lacking)}, and its rows have {listed(columns)}.{step}"
    return Finding("invalid_meta", message, test.file, seen_by=test.key)


def _bare(generic: str | None) -> str | None:
    """Without its package, as a generic may move from one to another."""
    return generic and generic.rpartition(".")[2]
