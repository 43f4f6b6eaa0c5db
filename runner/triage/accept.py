"""Makes the next version of a snapshot from the rows that someone accepts.

latest 4, 5    the run's new rows 9    ->    `adding` 4, 5, 9
latest 4, 5    the run's rows 5, 9     ->    `replacing` 5, 9, where 5 keeps its reason and its end
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import polars as pl

from runner.config.settings import Settings
from runner.errors import Fault, bad_input
from runner.identity.choice import narrow_identity
from runner.identity.keys import narrowed_keys
from runner.model.moments import MOMENT
from runner.model.rows import Hash, KeySource, Meaning, RowIdentity
from runner.model.snapshot import KNOWN_ROW, Change, Draft, Header, Snapshot
from runner.text.phrases import plural
from runner.triage.accept_candidate import AcceptCandidate
from runner.triage.coverage import belongs_to_window, coverage_columns, found_in, is_another_tenant, is_same_data
from runner.triage.gaps import is_wider
from runner.triage.key_choice import mismatch, narrowed_snapshot, retyped
from runner.triage.known_rows import HAS_OLD_KEY, IS_NEW, rows_that_apply, under_old_key
from runner.triage.rekey import with_hashed_keys
from runner.triage.versions import same_content
from runner.triage.watched import one_for_each_key

_TERMS = ("first_seen", "accepted_at", "accepted_by", "reason", "until", "acceptances")
_FAULT = ("watched", "gaps")
_AGAINST_THE_CLOCK = timedelta(days=7)


@dataclass(frozen=True)
class Terms:
    """Who accepts, why, and for how long."""

    change: Change
    until: date | None = None
    # The rows that are known already take the new `until` too.
    renews: bool = False
    # `--yes`: a snapshot that is started again may hold more rows than it did.
    may_grow: bool = False
    # The run whose skipped tests may accept the same records, at their next run.
    downstream: str | None = None


def default_end(candidate: AcceptCandidate, settings: Settings, today: date) -> date | None:
    """A week, for a measure against the clock. A feed that has stopped has the same gap daily, and would be hidden."""
    filters = candidate.coverage.filters
    window_moves = filters and filters.moves and belongs_to_window(candidate.natural_identity(settings))
    return today + _AGAINST_THE_CLOCK if window_moves or (candidate.meaning and candidate.meaning.by_clock) else None


def adding(
    candidate: AcceptCandidate,
    terms: Terms,
    settings: Settings,
    hasher_of: Callable[[str], Hash],
    latest: Snapshot | None,
) -> Draft | None:
    """The latest version with the candidate's new rows. None if it has them all. `hasher_of` takes a secret's id."""
    if latest is None or not latest.size:
        return _first_draft(candidate, terms, only_new=True)
    ours, theirs, now, is_old = candidate.identity, latest.header.identity, candidate.coverage, False
    # If the run and the known rows have different key formats, the older side's rows are stored under `old_key`.
    if ours.key_format == theirs.key_format or (ours.columns, ours.hashed) == (theirs.columns, theirs.hashed):
        identity, cause = _fit(candidate, latest, settings)
        if cause:
            raise _mismatch(candidate, f"{cause}. Use --rerun, or start its known rows again with --replace")
        latest = narrowed_snapshot(latest, identity)
    elif ours.key_format > theirs.key_format:
        identity, header = ours, replace(_header(candidate, ours), old_key=theirs)
        latest = replace(latest, header=_merged(header, latest.header), rows=latest.rows.with_columns(old_key=True))
    else:
        candidate, is_old = _under_old_key(candidate, latest.header, hasher_of), True
        identity = candidate.identity
        latest = replace(latest, header=replace(latest.header, old_key=identity))

    known = rows_that_apply(under_old_key(latest) if is_old else latest, now)
    before = known.select("row_key", pl.exclude("row_key").name.prefix("had_"))
    joined = _accepted(candidate, identity, terms, not terms.renews).join(before, on="row_key", how="left")
    # A row that was known in the run is renewed as it is known now, since it may have been revoked or fixed since.
    as_known = (pl.when("is_new").then(name).otherwise(f"had_{name}").alias(name) for name in ("copies", "gaps"))
    offered = joined.with_columns(as_known).drop_nulls("copies").collect()
    had_end = pl.col("had_until").is_not_null() | terms.renews
    changes = pl.col("copies") > pl.col("had_copies").fill_null(0)
    changes |= had_end & pl.col("had_until").ne_missing(pl.col("until"))
    changes |= pl.col("downstream").is_not_null() & pl.col("downstream").ne_missing(pl.col("had_downstream"))
    if identity.measured:
        changes |= is_wider(offered["gaps"], offered["had_gaps"], candidate.test.meta)
    # A row that was accepted before the run, and that the run found with another fault, time or SQL.
    has_changed = pl.col("watched") != pl.col("had_watched")
    is_other = has_changed | (pl.col("record_time") != pl.col("had_record_time"))
    is_other |= (pl.col("sql_hash") != pl.col("had_sql_hash")) & (not terms.renews and candidate.was_compared)
    changes |= (is_other & (pl.col("had_accepted_at") < candidate.started_at)).fill_null(False)
    added = offered.filter(changes).with_columns(
        first_seen=pl.coalesce("had_first_seen", "first_seen"),
        acceptances=pl.col("had_acceptances").fill_null(1) + has_changed.fill_null(False),
        old_key=pl.lit(is_old or None, pl.Boolean),
    )
    if not added.height:
        return None
    # Another tenant's row with the same key, or a measure of another window, is another row, and stays.
    is_replaced = found_in(latest.coverages, partial(is_same_data, identity, now)) & HAS_OLD_KEY.eq(is_old)
    kept = latest.rows.filter(~(is_replaced & pl.col("row_key").is_in(added["row_key"].implode())))
    rows = pl.concat([part.select(KNOWN_ROW.names()) for part in (kept, added.lazy())])
    return Draft(_merged(latest.header, _header(candidate, identity)), rows)


def replacing(candidate: AcceptCandidate, terms: Terms, settings: Settings, latest: Snapshot | None) -> Draft | None:
    """A version of the candidate's rows alone, and other tenants'. None if that is what the latest one holds."""
    # A passing test does not empty its snapshot here: its table may be empty, which only a run checks.
    if latest and candidate.passed and not _fit(candidate, latest, settings)[1]:
        return None
    draft = _first_draft(candidate, terms, only_new=False)
    if latest is None or not latest.size:
        return None if latest and same_content(latest, draft) else draft
    is_foreign = found_in(latest.coverages, partial(is_another_tenant, candidate.coverage))
    own, foreign = latest.rows.filter(~is_foreign), latest.rows.filter(is_foreign)
    had, has, others = (rows.select(pl.sum("copies")).collect().item() for rows in (own, draft.rows, foreign))
    keeps_others = _form_of(latest.header) == _form_of(draft.header)
    name = candidate.test.name
    if has > had and not terms.may_grow:
        message = (
            f"{name} has {plural(had, 'known row')}, and --replace would make that {has:,}, so it would "
            "take in rows that nobody has accepted. Look at them with --dry-run or `report`, and add --yes."
        )
        raise bad_input("usage", message, candidate.test.file)
    if others and not keeps_others and not terms.may_grow:
        message = (
            f"{name} has {plural(others, 'known row')} of other tenants, which --replace would drop, as its key or its "
            "rule has changed. Add --yes, and then accept each tenant's rows."
        )
        raise bad_input("usage", message, candidate.test.file)
    rows = _with_earlier_terms(draft, replace(latest, rows=own), terms)
    draft = replace(draft, rows=pl.concat([rows, foreign]) if others and keeps_others else rows)
    compared = ("row_key", "copies", "gaps", "watched", "until", "places", "slice_window")
    return None if same_content(latest, draft, compared) else draft


def _with_earlier_terms(draft: Draft, latest: Snapshot, terms: Terms) -> pl.LazyFrame:
    """Rows keep their reason and end if their keys agree in the columns that the old key and the new one share."""
    ours, theirs = draft.header.identity.columns, latest.header.identity.columns
    if not (set(ours) <= set(theirs) or set(theirs) <= set(ours)):
        return draft.rows
    shared = narrowed_keys(pl.col("row_key"), sorted(set(ours) & set(theirs))).alias("shared")
    earlier = latest.rows.filter(~HAS_OLD_KEY).sort("until", nulls_last=True).select(shared, *_TERMS, *_FAULT)
    both = draft.rows.with_columns(shared).join(earlier.unique("shared", keep="first"), on="shared", how="left")
    is_matched = pl.col("accepted_at_right").is_not_null()
    both = both.with_columns(until_right=pl.col("until") if terms.renews else pl.coalesce("until_right", "until"))
    # Alerts tell acceptances apart by their time, so a row that is accepted with another fault needs a new one.
    is_same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(f"{name}_right")) for name in _FAULT)
    moment = pl.when(is_matched & ~is_same).then("accepted_at").otherwise("accepted_at_right")
    both = both.with_columns(accepted_at_right=moment)
    kept = (pl.when(is_matched).then(f"{name}_right").otherwise(name).alias(name) for name in _TERMS)
    return both.with_columns(kept).select(KNOWN_ROW.names())


def _form_of(header: Header) -> tuple[object, ...]:
    """What rows must have in common to be in one version."""
    rule = (header.generic, header.column, header.arguments_hash)
    return replace(header.identity, source=KeySource.SHAPE), header.old_key, header.hashed_watched, rule


def _under_old_key(candidate: AcceptCandidate, header: Header, hasher_of: Callable[[str], Hash]) -> AcceptCandidate:
    """An older release's run, with its personal values hashed as the snapshot's are."""
    rows, identity, secret_id = candidate.rows, candidate.identity, header.identity.secret_id
    old = header.old_key
    if old and old.columns != identity.columns:
        raise _mismatch(candidate, f"run {candidate.run_id} has another key. Use --rerun")
    if secret_id:
        personal = old.hashed if old else (*header.identity.hashed, *candidate.pii_columns)
        rows, identity = with_hashed_keys(rows, replace(identity, secret_id=secret_id), personal, hasher_of(secret_id))
    return replace(candidate, rows=rows, identity=old or identity)


def _merged(header: Header, other: Header) -> Header:
    """The first, with what both know of their keys' columns."""
    header = replace(header, pii_columns=tuple(sorted({*header.pii_columns, *other.pii_columns})))
    if header.old_key is None:
        return header
    carried = tuple(dict.fromkeys((*header.carried, *other.carried)))
    return replace(header, key_kinds={**other.key_kinds, **header.key_kinds}, carried=carried)


def _mismatch(candidate: AcceptCandidate, cause: str) -> Fault:
    return bad_input("snapshot_mismatch", f"No row of {candidate.test.name} is accepted: {cause}.", candidate.test.file)


def _fit(candidate: AcceptCandidate, latest: Snapshot, settings: Settings) -> tuple[RowIdentity, str | None]:
    """The key under which the candidate's rows join the latest version's, or why they can't."""
    test, header, has_rows = candidate.test, latest.header, candidate.rows.height > 0
    natural = candidate.natural_identity(settings)
    identity, ours = narrow_identity(test, header.identity, natural, settings.ignored_columns(test)), candidate.identity
    cause = mismatch(test, header, identity, candidate.key_kinds if has_rows else ())
    cause = cause or (retyped(header, identity, candidate.kinds) if has_rows else None)
    unmeasured = identity.measured and candidate.rows["gaps"].has_nulls()
    if has_rows and (unmeasured or not set(identity.columns) <= set(ours.columns)):
        cause = cause or f"run {candidate.run_id} lacks what its known rows are keyed by"
    is_hashed_alike = set(ours.hashed) & set(identity.columns) == set(identity.hashed)
    if candidate.meaning and candidate.rows["watched"].count():
        is_hashed_alike &= set(candidate.meaning.hashed_watched) == set(header.hashed_watched)
    if has_rows and not (is_hashed_alike and (ours.secret_id in (None, identity.secret_id) or not identity.secret_id)):
        cause = cause or f"run {candidate.run_id} and its known rows store personal values in different ways"
    return replace(identity, secret_id=identity.secret_id or ours.secret_id), cause


def _first_draft(candidate: AcceptCandidate, terms: Terms, only_new: bool) -> Draft:
    rows = _accepted(candidate, candidate.identity, terms, only_new).drop("is_new")
    return Draft(_header(candidate, candidate.identity), rows)


def _accepted(candidate: AcceptCandidate, identity: RowIdentity, terms: Terms, only_new: bool) -> pl.LazyFrame:
    """A key with a new row is accepted with all of its copies, the known ones too. It adds `is_new` to `KNOWN_ROW`."""
    change = terms.change
    rows = candidate.rows.select("row_key", "copies", "gaps", "watched", "record_time", "first_seen", is_new=IS_NEW)
    if identity.columns != candidate.identity.columns:
        rows = rows.with_columns(row_key=narrowed_keys(pl.col("row_key"), identity.columns))
    if rows["row_key"].hash().n_unique() < rows.height:
        rows = rows.group_by("row_key").agg(
            pl.sum("copies"),
            pl.first("gaps"),
            one_for_each_key(pl.col("watched")),
            pl.max("record_time"),
            pl.min("first_seen"),
            pl.any("is_new"),
        )
    return (
        (rows.filter("is_new") if only_new else rows)
        .lazy()
        .with_columns(
            accepted_at=pl.lit(change.at, MOMENT),
            accepted_by=pl.lit(change.by),
            reason=pl.lit(change.reason),
            until=pl.lit(terms.until, pl.Date),
            gaps=pl.when(identity.measured).then("gaps"),
            acceptances=pl.lit(1, pl.Int64),
            old_key=pl.lit(None, pl.Boolean),
            downstream=pl.lit(terms.downstream, pl.String),
            **coverage_columns(candidate.coverage),
        )
        .select(*KNOWN_ROW.names(), "is_new")
    )


def _header(candidate: AcceptCandidate, identity: RowIdentity) -> Header:
    test, key, meaning = candidate.test, identity.columns, candidate.meaning or Meaning()
    return Header(
        test.package,
        test.name,
        identity,
        {name: kind for name, kind in candidate.kinds.items() if name in key},
        tuple(name for name in candidate.pii_columns if name in key),
        test.arguments_hash,
        test.generic,
        test.column,
        test.table_name,
        tuple(name for name in key if name in meaning.added),
        meaning.guarantee,
        meaning.blind_spot,
        meaning.hashed_watched,
    )
