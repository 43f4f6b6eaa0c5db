"""The version that accepting a test's recorded rows makes of its latest one."""

from __future__ import annotations

import polars as pl

from runner.commands.known.recorded_rows import Recorded
from runner.commands.known.writer import Edit, same_content
from runner.config.settings import Settings
from runner.errors import bad_input
from runner.identity.keys import narrow_identity, narrowed_keys
from runner.model.moments import MOMENT
from runner.model.rows import RowIdentity
from runner.model.snapshot import Change, Draft, Header, Snapshot
from runner.model.statuses import DbtStatus, RowStatus
from runner.rules.known_rows import mismatch, rows_under
from runner.state.snapshots.format import ROW_SCHEMA


def adding(each: Recorded, change: Change, settings: Settings) -> Edit:
    def edit(latest: Snapshot | None) -> Draft | None:
        if latest is None or not latest.size:
            return _draft(each, each.identity, _accepted(each, each.identity, change, only_new=True))
        identity, cause = _fit(each, latest, settings)
        if cause:
            message = f"No row of {each.test.name} is accepted: {cause}. Start its snapshot again with --replace."
            raise bad_input("snapshot_mismatch", message, each.test.file)
        known = rows_under(latest, identity.columns).select(ROW_SCHEMA.names())
        added = (
            _accepted(each, identity, change, only_new=True)
            .join(known.select("row_key", had="copies", known_since="first_seen"), on="row_key", how="left")
            .filter(pl.col("copies") > pl.col("had").fill_null(0))
            .with_columns(first_seen=pl.coalesce("known_since", "first_seen"))
            .select(ROW_SCHEMA.names())
            .collect()
        )
        kept = known.join(added.lazy(), on="row_key", how="anti")
        return _draft(each, identity, pl.concat([kept, added.lazy()])) if added.height else None

    return edit


def replacing(each: Recorded, change: Change, settings: Settings) -> Edit:
    def edit(latest: Snapshot | None) -> Draft | None:
        # Whether a passing test's rows are fixed is for a run to say, which knows when absence is no fix.
        if latest and each.result["dbt_status"] == DbtStatus.PASS and not _fit(each, latest, settings)[1]:
            return None
        draft = _draft(each, each.identity, _accepted(each, each.identity, change, only_new=False))
        return None if latest and same_content(latest, draft, ("row_key", "copies")) else draft

    return edit


def _fit(each: Recorded, latest: Snapshot, settings: Settings) -> tuple[RowIdentity, str | None]:
    ignored = settings.ignored_columns(each.test)
    identity = narrow_identity(each.test, latest.header.identity, ignored)
    return identity, mismatch(each.test, latest.header, identity, each.key_kinds)


def _accepted(each: Recorded, identity: RowIdentity, change: Change, only_new: bool) -> pl.LazyFrame:
    """A key with a new row is accepted with all of its copies, the known ones too."""
    rows = each.rows.select("row_key", "copies", "first_seen", is_new=pl.col("row_status") == RowStatus.NEW.value)
    if identity.columns != each.identity.columns:
        rows = rows.with_columns(row_key=narrowed_keys(pl.col("row_key"), identity.columns))
    if rows["row_key"].hash().n_unique() < rows.height:
        rows = rows.group_by("row_key").agg(pl.col("copies").sum(), pl.col("first_seen").min(), pl.col("is_new").any())
    return (
        (rows.filter("is_new") if only_new else rows)
        .lazy()
        .with_columns(
            accepted_at=pl.lit(change.at, MOMENT),
            accepted_by=pl.lit(change.by),
            reason=pl.lit(change.reason),
            sql_hash=pl.lit(each.result["sql_hash"]),
            inputs_hash=pl.lit(each.result["inputs_hash"]),
        )
        .select(ROW_SCHEMA.names())
    )


def _draft(each: Recorded, identity: RowIdentity, rows: pl.LazyFrame) -> Draft:
    test, kinds = each.test, {name: kind for name, kind in each.kinds.items() if name in identity.columns}
    private = tuple(name for name in each.result["pii_columns"] if name in identity.columns)
    header = Header(test.package, test.name, identity, kinds, private, test.arguments_hash, test.generic, test.column)
    return Draft(header, rows)
