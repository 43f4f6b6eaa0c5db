"""Moves known rows to a better key, as when a table gains a `primary_key` or an older release made the snapshot.

    known    {"status":"lost"} with 2 copies          failing  id=5 status=lost, id=9 status=lost
    becomes  {"id":"5","status":"lost"} and {"id":"9","status":"lost"}, with the same reason and end

A row moves only if it is known under its old key. One that the run does not see keeps the old key until a run does.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from runner.identity.keys import key_fields, stored_keys
from runner.model.frames import nulls
from runner.model.rows import KEY_FORMAT, FailingRows, Hash, RowIdentity, ValueKind
from runner.model.snapshot import KNOWN_ROW, Snapshot
from runner.model.tracking import ROW_ID
from runner.triage.coverage import coverages_in, restamped
from runner.triage.evidence import Evidence, OlderRows, RunContext
from runner.triage.known_rows import (
    HAS_OLD_KEY,
    IS_KNOWN,
    Hashing,
    describe_rows,
    is_nameless,
    mark_rows,
    positions_in,
    rows_that_apply,
    under_old_key,
)
from runner.triage.watched import one_for_each_key, with_hashes

# How long rows that were accepted for good stay known once it turns out that nothing guarantees them.
_GRACE = timedelta(days=30)
_TERMS = ("first_seen", "accepted_at", "accepted_by", "reason", "until", "acceptances", "downstream", "places")


def last_day_without_guarantee(evidence: Evidence, run: RunContext) -> date:
    return evidence.tracking.ends or run.as_of + _GRACE


def with_hashes_of_personal_data(
    snapshot: Snapshot, rows: FailingRows, hashing: Hashing, secret_id: str | None
) -> Snapshot:
    """With keyed hashes in place of the values that have been marked as personal since. Else the same object."""
    header, hasher = snapshot.header, hashing.hasher
    personal, watched = {*hashing.columns, *header.pii_columns}, set(hashing.watched) - set(header.hashed_watched)
    keys = [key for key in (header.identity, header.old_key) if key]
    is_plain = any(personal.intersection(key.columns) - set(key.hashed) for key in keys)
    if hasher is None or not (is_plain or watched or (secret_id and not header.identity.secret_id)):
        return snapshot
    stored, parts = snapshot.rows.collect(), []
    if watched:
        stored = stored.with_columns(with_hashes(stored["watched"], rows.watched, watched, hasher))
    for key, which in zip(keys, (~HAS_OLD_KEY, HAS_OLD_KEY), strict=False):
        parts.append(with_hashed_keys(stored.filter(which), key, personal, hasher))
    identity, *old_key = (replace(key, secret_id=hashing.secret_id) for _, key in parts)
    hashed_watched = tuple(sorted({*header.hashed_watched, *watched}))
    header = replace(header, identity=identity, old_key=next(iter(old_key), None), hashed_watched=hashed_watched)
    return replace(snapshot, header=header, rows=pl.concat(part for part, _ in parts).lazy())


def with_hashed_keys(
    rows: pl.DataFrame, identity: RowIdentity, personal: Collection[str], hasher: Hash
) -> tuple[pl.DataFrame, RowIdentity]:
    """Stored rows and their key, once those of its columns that are `personal` are hashed."""
    plain = [name for name in identity.columns if name in personal and name not in identity.hashed]
    if plain:
        parts = rows.select(key_fields(pl.col("row_key"), identity.columns).struct.unnest())
        as_text = FailingRows(parts, dict.fromkeys(identity.columns, ValueKind.TEXT))
        rows = rows.with_columns(stored_keys(as_text, identity.columns, plain, hasher))
    return rows, replace(identity, hashed=tuple(sorted((*identity.hashed, *plain))))


def with_key(snapshot: Snapshot, identity: RowIdentity, rows: FailingRows, is_same_text: bool) -> Snapshot:
    """The snapshot with another key. Unless its keys are the same text under that, all its rows now have an old key."""
    before = snapshot.header
    identity = replace(identity, secret_id=identity.secret_id or before.identity.secret_id)
    header = replace(
        before,
        identity=identity,
        key_kinds={**before.key_kinds, **{name: rows.kinds[name] for name in identity.columns if name in rows.kinds}},
        carried=tuple(dict.fromkeys((*before.carried, *(n for n in identity.columns if n in rows.meaning.added)))),
    )
    if is_same_text:
        return replace(snapshot, header=replace(header, key_kinds=before.key_kinds))
    stored = snapshot.rows.filter(~HAS_OLD_KEY).with_columns(old_key=True)
    return replace(snapshot, header=replace(header, old_key=before.identity), rows=stored)


def move_to_new_key(
    snapshot: Snapshot, evidence: Evidence, rows: FailingRows, exception: pl.Series, run: RunContext
) -> tuple[Snapshot, pl.Series, int]:
    """The snapshot, which is the same object if no row moves; the old keys that fail; and the hidden records."""
    header, old, now = snapshot.header, snapshot.header.old_key, evidence.outcome.coverage
    if old is None:
        return snapshot, pl.Series(dtype=pl.String), 0
    known = rows_that_apply(under_old_key(snapshot), now).collect()
    older = evidence.older if evidence.older and old.key_format < KEY_FORMAT else OlderRows(rows)
    position, was_hidden, seen = _positions(older, old, known, evidence)
    terms = known.select(*_TERMS, old_row_key="row_key", old_gaps="gaps")[position]
    ends = pl.min_horizontal("until", pl.lit(last_day_without_guarantee(evidence, run)))
    covered = (
        describe_rows(rows, header.identity, evidence.hashing)
        .hstack(terms)
        .with_columns(until=pl.when(was_hidden).then(ends).otherwise("until"), was_hidden=was_hidden)
        .filter(position.is_not_null(), exception.is_null(), ~is_nameless(header.identity))
    )
    if not covered.height and snapshot.rows.select(HAS_OLD_KEY.any()).collect().item():
        return snapshot, seen, 0
    # If someone has since accepted only some of an old row's records under the new key, the others don't move.
    accepted = rows_that_apply(snapshot, now).select("row_key", again_at="accepted_at").collect()
    is_superseded = (pl.col("again_at") > pl.col("accepted_at")).any().over("old_row_key")
    moving = covered.join(accepted, on="row_key", how="left").filter(pl.col("again_at").is_null(), ~is_superseded)
    # The accepted gaps stay the limits, if they are still measured in the same way.
    gaps = "old_gaps" if old.measured and older.reported is None else "gaps"
    moved = (
        moving.group_by("row_key")
        .agg(
            pl.col("copies").sum(),
            one_for_each_key(pl.col("watched")),
            pl.col("record_time").max(),
            pl.col(_TERMS).first(),
            gaps=pl.when(header.identity.measured).then(pl.col(gaps).first()),
        )
        .with_columns(**restamped(now), old_key=None)
    )
    used = covered.select("accepted_at", row_key="old_row_key", old_key=True)
    rest = snapshot.rows.collect().join(used, on=[*ROW_ID, "old_key"], how="anti")
    every = pl.concat([rest, moved.select(pl.col(name).cast(kind) for name, kind in KNOWN_ROW.items())])
    if not every["old_key"].any():
        columns = header.identity.columns
        header = replace(
            header,
            old_key=None,
            key_kinds={name: header.key_kinds[name] for name in columns},
            carried=tuple(name for name in header.carried if name in columns),
        )
    revised = replace(snapshot, header=header, rows=every.lazy(), coverages=coverages_in(every.lazy()))
    return revised, seen, int(moving["was_hidden"].sum())


def _positions(
    older: OlderRows, old: RowIdentity, known: pl.DataFrame, evidence: Evidence
) -> tuple[pl.Series, pl.Series, pl.Series]:
    """For each row, the known row that covers it and whether that one only hid it; and the old keys that fail."""
    height, hashing = older.rows.values.height, evidence.hashing

    def marks_of(rows: FailingRows) -> pl.DataFrame | None:
        if not set(old.columns) <= set(rows.kinds) or (old.measured and rows.gaps is None):
            return None
        no_exception = nulls(rows.values.height, pl.UInt32)
        # A row whose acceptance has run out moves too, so that the alert can still say whose it was.
        marks = mark_rows(rows, old, no_exception, known.lazy(), hashing, evidence.outcome.test.meta, date.min)[0]
        return marks.select("row_key", position=pl.when(IS_KNOWN).then("position"))

    # `direct` compares today's rows. `reported` compares those that an older release judged, if they were others.
    is_number = old.allows_null_key or old.weighted
    direct = None if older.reported and is_number else marks_of(older.rows)
    reported = marks_of(older.reported) if older.reported else None
    seen = [each["row_key"] for each in (direct, reported) if each is not None]
    position = nulls(height, pl.UInt32) if direct is None else direct["position"]
    was_hidden = pl.repeat(False, height, eager=True)
    if reported is not None and reported.height:
        if is_number and set(old.columns) <= set(older.rows.kinds):  # each record goes with the count of its group
            groups = reported.unique("row_key")
            keys = stored_keys(older.rows, old.columns, old.hashed, hashing.hasher)
            position = groups["position"].gather(positions_in(keys, groups["row_key"]))
        elif not reported["position"].has_nulls():
            # Every row that the test showed was known. Those that it left out, as behind a `limit`, were not accepted.
            position, was_hidden = position.fill_null(reported["position"][0]), position.is_null() & (not is_number)
    return position, was_hidden, pl.concat([pl.Series("row_key", dtype=pl.String), *seen])
