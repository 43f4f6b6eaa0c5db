"""The version that accepting a test's recorded rows makes of its latest one."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

import polars as pl

from runner.config.settings import Settings
from runner.errors import bad_input
from runner.identity.choice import narrow_identity
from runner.identity.keys import narrowed_keys
from runner.model.moments import MOMENT
from runner.model.rows import RowIdentity
from runner.model.snapshot import KNOWN_ROW, Change, Draft, Header, Snapshot
from runner.triage.accept_candidate import AcceptCandidate
from runner.triage.coverage import slice_columns, stored_in
from runner.triage.fit import mismatch, retyped
from runner.triage.gaps import is_wider
from runner.triage.known_rows import IS_NEW, about_other_data, rows_that_apply, rows_under
from runner.triage.versions import same_content


@dataclass(frozen=True)
class Terms:
    """Who accepts, why, and for how long."""

    change: Change
    until: date | None = None
    # The rows that are known already take the new `until` too.
    renews: bool = False


def adding(candidate: AcceptCandidate, terms: Terms, settings: Settings, latest: Snapshot | None) -> Draft | None:
    """The latest version with the offer's new rows. None if it has them all."""
    if latest is None or not latest.size:
        return _draft(candidate, candidate.identity, _accepted(candidate, candidate.identity, terms, only_new=True))
    identity, cause = _fit(candidate, latest, settings)
    if cause:
        message = f"No row of {candidate.test.name} is accepted: {cause}. Start its snapshot again with --replace."
        raise bad_input("snapshot_mismatch", message, candidate.test.file)
    before = rows_that_apply(latest, identity, candidate.slice).select(
        "row_key", had="copies", known_since="first_seen", had_until="until", had_gaps="gaps"
    )
    offered = (
        _accepted(candidate, identity, terms, only_new=not terms.renews)
        .join(before, on="row_key", how="left")
        .collect()
    )
    had_end = pl.col("had_until").is_not_null() | terms.renews
    changes = (pl.col("copies") > pl.col("had").fill_null(0)) | (
        had_end & pl.col("had_until").ne_missing(pl.col("until"))
    )
    if identity.measured:
        changes |= is_wider(offered["gaps"], offered["had_gaps"], candidate.test.meta)
    added = offered.filter(changes).with_columns(first_seen=pl.coalesce("known_since", "first_seen"))
    if not added.height:
        return None
    # Another tenant's row with the same key is another row, and stays.
    foreign = stored_in(latest.slices, about_other_data(identity, candidate.slice))
    kept = rows_under(latest, identity.columns).filter(foreign | ~pl.col("row_key").is_in(added["row_key"].implode()))
    return _draft(candidate, identity, pl.concat([rows.select(KNOWN_ROW.names()) for rows in (kept, added.lazy())]))


def replacing(candidate: AcceptCandidate, terms: Terms, settings: Settings, latest: Snapshot | None) -> Draft | None:
    """A version of the offer's rows alone. None if that is what the latest one holds."""
    # A passing test does not empty its snapshot here: its table may be empty, which only a run checks.
    if latest and candidate.passed and not _fit(candidate, latest, settings)[1]:
        return None
    draft = _draft(candidate, candidate.identity, _accepted(candidate, candidate.identity, terms, only_new=False))
    return None if latest and same_content(latest, draft, ("row_key", "copies", "gaps", "until", "places")) else draft


def _fit(candidate: AcceptCandidate, latest: Snapshot, settings: Settings) -> tuple[RowIdentity, str | None]:
    header, ignored = latest.header, settings.ignored_columns(candidate.test)
    identity = narrow_identity(candidate.test, header.identity, candidate.natural_identity(settings), ignored)
    cause = mismatch(candidate.test, header, identity, candidate.key_kinds if candidate.rows.height else ())
    cause = cause or (retyped(header, identity, candidate.kinds) if candidate.rows.height else None)
    unmeasured = identity.measured and candidate.rows["gaps"].has_nulls()
    if candidate.rows.height and (unmeasured or not set(identity.columns) <= set(candidate.identity.columns)):
        cause = cause or f"run {candidate.run_id} lacks what its snapshot is keyed by"
    return identity, cause


def _accepted(candidate: AcceptCandidate, identity: RowIdentity, terms: Terms, only_new: bool) -> pl.LazyFrame:
    """A key with a new row is accepted with all of its copies, the known ones too."""
    rows, change = candidate.rows.select("row_key", "copies", "gaps", "first_seen", is_new=IS_NEW), terms.change
    if identity.columns != candidate.identity.columns:
        rows = rows.with_columns(row_key=narrowed_keys(pl.col("row_key"), identity.columns))
    if rows["row_key"].hash().n_unique() < rows.height:
        merged = (pl.col("copies").sum(), pl.col("gaps").first(), pl.col("first_seen").min(), pl.col("is_new").any())
        rows = rows.group_by("row_key").agg(merged)
    return (
        (rows.filter("is_new") if only_new else rows)
        .lazy()
        .with_columns(
            accepted_at=pl.lit(change.at, MOMENT),
            accepted_by=pl.lit(change.by),
            reason=pl.lit(change.reason),
            until=pl.lit(terms.until, pl.Date),
            gaps=pl.when(identity.measured).then("gaps"),
            **slice_columns(candidate.slice),
        )
        .select(KNOWN_ROW.names())
    )


def _draft(candidate: AcceptCandidate, identity: RowIdentity, rows: pl.LazyFrame) -> Draft:
    test, key = candidate.test, identity.columns
    header = Header(
        test.package,
        test.name,
        identity,
        {name: kind for name, kind in candidate.kinds.items() if name in key},
        tuple(name for name in candidate.pii_columns if name in key),
        test.arguments_hash,
        test.generic,
        test.column,
        test.table_name,
        tuple(name for name in key if candidate.meaning and name in candidate.meaning.added),
    )
    return Draft(header, rows)
