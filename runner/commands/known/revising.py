"""Brings a recorded run's rows up to date with what has been decided since, before they are accepted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from runner.commands.known.recorded_rows import Recorded
from runner.config.settings import Settings
from runner.errors import DamagedFile
from runner.identity.keys import built_in_identity, choose_identity, key_fields, make_keys, narrowed_keys
from runner.model.rows import FailingRows
from runner.model.statuses import RowStatus
from runner.model.waiver import Waiver
from runner.rules.exceptions import covering_waiver, fit_to_columns
from runner.rules.known_rows import rows_under
from runner.state.history.tables import start_of
from runner.state.snapshots.store import Series, SnapshotStore

_STATUS = pl.col("row_status")


def with_exceptions(each: Recorded, waivers: Sequence[Waiver], settings: Settings) -> Recorded:
    """A row that was accepted while an exception covers it would stay forgiven after that expires."""
    in_force = [waiver for waiver in waivers if not waiver.expired(each.as_of)]
    if not in_force or not each.rows.height:
        return each
    in_force = fit_to_columns(each.test, in_force, _readable_columns(each), each.as_of)[0]
    scope = each.test.meta.scope
    needed = {waiver.entity_column for waiver in in_force} | {scope.day_column if scope else None}
    values = _values(each, [name for name in _readable_columns(each) if name in needed or name in each.key_kinds])
    covered = covering_waiver(values, in_force, settings.timezone).is_not_null()
    status = pl.when(covered).then(pl.lit(RowStatus.EXCEPTED.value)).otherwise(_STATUS)
    return replace(each, rows=each.rows.with_columns(row_status=status))


def with_own_key(each: Recorded, settings: Settings) -> Recorded:
    """The run used its snapshot's key. To start again, the rows take the key that the test would have without one."""
    test, columns = each.test, list(each.kinds)
    ignored = settings.ignored_columns(test)
    identity = choose_identity(test, columns, built_in_identity(test, columns), ignored)
    if not each.rows.height or identity == each.identity or not set(identity.columns) <= set(_readable_columns(each)):
        return each
    values = _values(each, identity.columns)
    keys = make_keys(values.values, values.kinds, identity.columns) if identity.columns else pl.lit("{}")
    described = {"key_columns": identity.columns, "key_source": identity.source, "weighted": identity.weighted}
    return replace(each, result={**each.result, **described}, rows=each.rows.with_columns(row_key=keys))


def fixed_since(each: Recorded, series: Series, snapshots: SnapshotStore) -> pl.Series:
    """Which rows a later run has seen fixed. If one fails now it is a relapse, which this run did not show."""
    fixed = pl.repeat(False, each.rows.height, eager=True)
    seen = max(each.result["snapshot_version"] or 0, each.result["snapshot_written"] or 0)
    for version in sorted((v for v in series.versions if v > seen and v - 1 in series.versions), reverse=True):
        try:
            after = snapshots.read(series, version)
            if after.change.at < start_of(each.result["run_id"]):
                break
            columns = after.header.identity.columns
            if after.change.operation != "shrink" or not set(columns) <= set(each.identity.columns):
                continue
            before = rows_under(snapshots.read(series, version - 1), columns).select("row_key", "copies")
        except DamagedFile:
            continue
        dropped = before.join(after.rows, on=["row_key", "copies"], how="anti").collect()["row_key"]
        fixed |= each.rows.select(narrowed_keys(pl.col("row_key"), columns).is_in(dropped.implode())).to_series()
    return fixed


def _readable_columns(each: Recorded) -> list[str]:
    """Personal data is masked in the history, but for that in the key."""
    return [name for name in each.kinds if name in each.key_kinds or name not in each.result["pii_columns"]]


def _values(each: Recorded, columns: Sequence[str]) -> FailingRows:
    parts = {
        "row_key": [name for name in columns if name in each.key_kinds],
        "row": [name for name in columns if name not in each.key_kinds],
    }
    fields = [key_fields(pl.col(source), names).struct.unnest() for source, names in parts.items() if names]
    return FailingRows(each.rows.select(fields or pl.col("row_key")), each.kinds)
