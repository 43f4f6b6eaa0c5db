"""Which known rows are fixed, and when their absence proves nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from runner.model.meta import ShrinkPolicy
from runner.model.outcome import Outcome
from runner.model.rows import RowIdentity
from runner.model.snapshot import Draft, Shrink, Snapshot
from runner.rules.known_rows import rows_under
from runner.rules.slices import from_another_slice
from runner.text.phrases import listed, plural


@dataclass(frozen=True)
class Shrinkage:
    shrink: Shrink | None = None
    fixed: int = 0
    held: str | None = None


def plan_shrink(
    outcome: Outcome, snapshot: Snapshot, identity: RowIdentity, known: pl.LazyFrame, marks: pl.DataFrame, forced: bool
) -> Shrinkage:
    """`known` are the rows that `marks` was made with, and `forced` is `--shrink`."""
    policy = outcome.test.meta.shrink
    if policy is ShrinkPolicy.NEVER:
        return Shrinkage()
    elsewhere = from_another_slice(outcome.slice)
    lowered = (
        _lowered(known, marks).select("row_key", "accepted_at", "keep", had="copies", elsewhere=elsewhere).collect()
    )
    held = None
    if not forced and policy is not ShrinkPolicy.ALWAYS and lowered.height:
        if outcome.empty_tables:
            held = _held(lowered.height, f"{listed(outcome.empty_tables)} had no rows")
            lowered = lowered.clear()
        elif lowered["elsewhere"].any():
            cause = "both the test's SQL and the run's vars or environment differ from those at acceptance"
            held = _held(int(lowered["elsewhere"].sum()), cause)
            lowered = lowered.filter(~pl.col("elsewhere"))
    restamp = forced and bool(lowered.height or known.select(elsewhere.any()).collect().item())
    if not lowered.height and not restamp:
        return Shrinkage(held=held)
    fixed = (lowered["keep"] == 0).sum() if identity.weighted else (lowered["had"] - lowered["keep"]).sum()
    stored = snapshot.header.identity.columns
    shrink = Shrink(stored, identity, lowered.drop("elsewhere"), outcome.slice if restamp else None)
    return Shrinkage(shrink, int(fixed), held)


def _lowered(known: pl.LazyFrame, marks: pl.DataFrame) -> pl.LazyFrame:
    """The known rows of which fewer copies fail, with that number. An excepted row is forgiven, not fixed."""
    had = known.select("copies").collect().to_series()
    failing = marks.select("position", "copies").drop_nulls()
    if failing["position"].n_unique() < failing.height:
        failing = failing.group_by("position").sum()
    keep = pl.zeros(len(had), pl.Int64, eager=True).scatter(failing["position"], failing["copies"])
    fewer = keep.to_frame("keep").with_row_index("position").filter(keep < had)
    numbered = (known if fewer.height else known.clear()).with_row_index("position")
    return numbered.filter(pl.col("position").is_in(fewer["position"].implode())).join(fewer.lazy(), on="position")


def _held(count: int, cause: str) -> str:
    return f"{plural(count, 'known key')} not seen and kept anyway, because {cause}"


def apply_shrink(shrink: Shrink, latest: Snapshot | None, compared: Snapshot) -> Draft | None:
    """The next version, or None if nothing is left to change.

    `latest` may be newer than the version that the run compared with. What was accepted since then stays.
    """
    if latest is None or latest.header.identity.columns not in (shrink.stored_columns, shrink.identity.columns):
        return None
    as_read = pl.col("copies") <= pl.col("had")
    rows = rows_under(latest, shrink.identity.columns).join(
        shrink.lowered.lazy(), on=["row_key", "accepted_at"], how="left"
    )
    changes = as_read & (pl.col("keep") < pl.col("copies"))
    updates = {"copies": pl.when(changes).then("keep").otherwise("copies")}
    if shrink.restamp is not None:
        newest = compared.rows.select(pl.col("accepted_at").max()).collect().item()
        was_read = pl.col("accepted_at") <= newest
        changes |= was_read & from_another_slice(shrink.restamp)
        for name, value in (("sql_hash", shrink.restamp.sql_hash), ("inputs_hash", shrink.restamp.inputs_hash)):
            updates[name] = pl.when(was_read).then(pl.lit(value)).otherwise(name)
    if latest.version != compared.version and not rows.select(changes.any()).collect().item():
        return None
    kinds = {name: kind for name, kind in latest.header.key_kinds.items() if name in shrink.identity.columns}
    header = replace(latest.header, identity=shrink.identity, key_kinds=kinds)
    return Draft(header, rows.with_columns(**updates).filter(pl.col("copies") > 0).drop("had", "keep"))
