"""Which version of a snapshot runs use, and how one version is made from the last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import eq

import polars as pl

from runner.model.project import DataTest
from runner.model.snapshot import KNOWN_ROW, Change, Draft, Revision, Snapshot
from runner.model.tracking import ROW_ID
from runner.triage.coverage import coverages_in, found_in, is_same_data
from runner.triage.known_rows import rows_under


def pin_of(test: DataTest | None, env: str) -> int | None:
    """The version that the test is pinned to in this environment, if any."""
    return test.meta.pins.get(env) if test else None


def version_in_force(test: DataTest | None, env: str, latest: int | None) -> int:
    """The pinned version, else the latest. 0, which no version is, if there is neither."""
    return pin_of(test, env) or latest or 0


def same_content(latest: Snapshot | None, draft: Draft, columns: Sequence[str] = tuple(KNOWN_ROW)) -> bool:
    """Whether writing the draft would change nothing."""
    rows = draft.rows.select(columns).sort("row_key").collect()
    if latest is None or not latest.size:
        return not rows.height
    return latest.header == draft.header and rows.equals(latest.rows.select(columns).sort("row_key").collect())


def count_changes(latest: Snapshot | None, draft: Draft) -> tuple[int, int, int]:
    """Keys that are added or gain copies, keys that are removed, and keys in all."""
    if latest is None or not latest.size:
        size = draft.rows.select(pl.len()).collect().item()
        return size, 0, size
    # By hash, for memory: a clash could only miscount by one.
    after, columns = draft.rows.select(pl.col("row_key").hash(), "copies").collect(), draft.header.identity.columns
    comparable = set(columns) <= set(latest.header.identity.columns)
    before = (
        (rows_under(latest, columns) if comparable else latest.rows)
        .select(pl.col("row_key").hash(), had="copies")
        .collect()
    )
    kept = after.join(before.group_by("row_key").max(), on="row_key")
    unchanged = kept.filter(pl.col("copies") <= pl.col("had")).height
    return after.height - unchanged, before.join(after, on="row_key", how="anti").height, after.height


def as_version(draft: Draft, version: int, change: Change) -> Snapshot:
    """A draft as it would be read back, for a run that does not store it."""
    rows = draft.rows.collect()
    return Snapshot(version, draft.header, change, rows.height, rows.lazy(), coverages_in(rows.lazy()))


def merged(latest: Snapshot | None, draft: Draft) -> Draft | None:
    """The rows of both, under the draft's header. None if their keys are not made in the same way."""
    if latest is None or not latest.size:
        return draft
    ours, theirs, identity = draft.header, latest.header, draft.header.identity
    is_alike = theirs.hashed_watched == ours.hashed_watched and ours.old_key in (None, theirs.old_key)
    is_alike &= replace(theirs.identity, source=identity.source, value_columns=identity.value_columns) == identity
    if not is_alike:
        return None
    # Where both have a key, the row with more copies stays. Tenants, and a measure's windows, each keep their own.
    rows = pl.concat([latest.rows, draft.rows]).sort("copies", maintain_order=True)
    every = coverages_in(rows)
    data = (pl.when(found_in(every, partial(is_same_data, identity, each))).then(n) for n, each in enumerate(every))
    rows = rows.with_columns(data=pl.coalesce(data)).unique(["row_key", "old_key", "data"], keep="last").drop("data")
    header = replace(ours, old_key=theirs.old_key, key_kinds={**theirs.key_kinds, **ours.key_kinds})
    return Draft(header, rows.collect().lazy())


def without_keys_of(draft: Draft, others: pl.LazyFrame) -> Draft:
    """The draft without the keys that `others` have for the same tenant and, of a measure, the same window."""
    ours, theirs, rows = coverages_in(draft.rows), coverages_in(others), draft.rows
    for each in ours if theirs else ():
        same = others.filter(found_in(theirs, partial(is_same_data, draft.header.identity, each)))
        keys = same.select("row_key").collect().to_series().implode()
        rows = rows.filter(~(found_in(ours, partial(eq, each)) & pl.col("row_key").is_in(keys)))
    return Draft(draft.header, rows)


def emptied(latest: Snapshot | None) -> Draft | None:
    """A version without rows. None if the latest has none already."""
    return Draft(latest.header, latest.rows.clear()) if latest and latest.size else None


def with_fewer_copies(rows: pl.LazyFrame, lowered: pl.LazyFrame) -> pl.LazyFrame:
    """Known rows without the copies that are fixed. A row that has been accepted again since is left alone."""
    joined = rows.join(lowered.group_by(ROW_ID).min(), on=ROW_ID, how="left", maintain_order="left")
    copies = pl.when(pl.col("copies") <= pl.col("had")).then(pl.min_horizontal("keep", "copies")).otherwise("copies")
    return joined.with_columns(copies=copies).filter(pl.col("copies") > 0).drop("had", "keep")


def revised(revision: Revision, compared: Snapshot, latest: Snapshot | None) -> Draft | None:
    """The version that a run writes, or None if nothing is left to change.

    If another writer has made a version since the run read `compared`, only the fixed rows are taken out of that.
    """
    header, identity = revision.base.header, revision.base.header.identity
    if latest is None:
        return None
    if latest.version == compared.version:
        return Draft(header, with_fewer_copies(revision.base.rows, revision.lowered))
    theirs = latest.header.identity
    if theirs not in (identity, compared.header.identity) or not set(identity.columns) <= set(theirs.columns):
        return None
    before = rows_under(latest, identity.columns)
    after = with_fewer_copies(before, revision.lowered)
    if len({rows.select(pl.col("copies").sum()).collect().item() for rows in (before, after)}) == 1:
        return None
    if identity.columns == theirs.columns:
        return Draft(latest.header, after)
    return Draft(replace(latest.header, identity=identity, key_kinds=header.key_kinds), after)
