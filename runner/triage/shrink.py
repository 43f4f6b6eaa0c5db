"""Which known rows are fixed, and when their absence proves nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from runner.identity.keys import make_keys, narrowed_keys
from runner.model.findings import Finding, notice
from runner.model.meta import ShrinkPolicy
from runner.model.moments import MOMENT
from runner.model.outcome import Outcome
from runner.model.rows import FailingRows, RowIdentity
from runner.model.snapshot import SLICE_COLUMNS, Draft, Shrink, Snapshot
from runner.text.phrases import plural
from runner.triage.coverage import is_another_slice, slice_columns, stored_in
from runner.triage.known_rows import IS_EXCEPTED, about_other_data, rows_under

_LOWERED = {"row_key": pl.String(), "accepted_at": MOMENT, "keep": pl.Int64(), "had": pl.Int64()}


@dataclass(frozen=True)
class Absence:
    """The known keys that a run should have seen, and did not."""

    keys: pl.Series
    identity: RowIdentity
    # Whether no known key was seen at all.
    is_total: bool


# Looks for a reason, other than a fix, why these rows are absent, and gives it as a notice. Any notice but
# `left_window` keeps them in the snapshot.
Doubt = Callable[[Absence], Finding | None]


@dataclass(frozen=True)
class Shrinkage:
    """What a run makes of the known keys that have fewer failing copies."""

    shrink: Shrink | None = None
    fixed: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_LOWERED))
    held: int = 0
    unseen: int = 0
    notices: tuple[Finding, ...] = ()


def lifts_holds(outcome: Outcome, forced: bool) -> bool:
    """Whether someone has said that absent rows are fixed, whatever it looks like. `forced` is `--shrink`."""
    return forced or outcome.test.meta.shrink is ShrinkPolicy.ALWAYS


def with_fewer_copies(
    known: pl.LazyFrame, rows: FailingRows, identity: RowIdentity, marks: pl.DataFrame
) -> pl.DataFrame:
    """The known rows of which fewer copies fail, with that number as `keep`. An excepted row is not fixed."""
    had = known.select("copies").collect().to_series()
    failing = marks.select("position", "copies").drop_nulls()
    if failing["position"].n_unique() < failing.height:
        failing = failing.group_by("position").sum()
    keep = pl.zeros(len(had), pl.Int64, eager=True).scatter(failing["position"], failing["copies"])
    fewer = keep.to_frame("keep").with_row_index("position").filter(keep < had)
    numbered = (known if fewer.height else known.clear()).with_row_index("position")
    lowered = numbered.filter(pl.col("position").is_in(fewer["position"].implode())).join(fewer.lazy(), on="position")
    if identity.value_columns and marks.height:
        # The records of an excepted value are not fetched, so nothing is known of them.
        record = [name for name in identity.columns if name not in identity.value_columns]
        unfetched = rows.values.filter(
            marks.select(IS_EXCEPTED).to_series(), pl.all_horizontal(pl.col(record).is_null())
        )
        values = make_keys(unfetched, rows.kinds, identity.value_columns)
        lowered = lowered.filter(~narrowed_keys(pl.col("row_key"), identity.value_columns).is_in(values.implode()))
    return lowered.select("row_key", "accepted_at", "keep", *SLICE_COLUMNS, had="copies").collect()


def plan_shrink(
    outcome: Outcome, snapshot: Snapshot, identity: RowIdentity, lowered: pl.DataFrame, forced: bool, doubt: Doubt
) -> Shrinkage:
    """Which absent rows to drop, and which to hold. `lowered` is from `with_fewer_copies`; `forced` is `--shrink`."""
    notices, held, aged, elsewhere = [], 0, 0, partial(is_another_slice, outcome.slice)
    if not lifts_holds(outcome, forced):
        seen = lowered.filter(~stored_in(snapshot.slices, elsewhere))
        if in_other_slices := lowered.height - seen.height:
            cause = "both the test's SQL and the run's vars or environment differ from those at acceptance"
            notices.append(held_notice(outcome, in_other_slices, cause))
        lowered, gone = seen, seen.filter(pl.col("keep") == 0)["row_key"]
        if lowered.height and (why := doubt(Absence(gone, identity, len(gone) == snapshot.size))):
            notices.append(why)
            if why.code == "left_window":
                aged = lowered.height
            else:
                lowered, held = lowered.clear(), lowered.height
    foreign = about_other_data(identity, outcome.slice)
    restamp = forced and any(elsewhere(each) and not foreign(each) for each in snapshot.slices)
    lowered = lowered.select(list(_LOWERED))
    stored = snapshot.header.identity.columns
    shrink = Shrink(stored, identity, lowered.lazy(), outcome.slice if restamp else None)
    fixed = lowered.clear() if aged else lowered
    return Shrinkage(shrink if lowered.height or restamp else None, fixed, held, aged, tuple(notices))


def held_notice(outcome: Outcome, keys: int, cause: str) -> Finding:
    """Says why absent rows stay in the snapshot."""
    kept = f"{plural(keys, 'known key')} not seen and kept anyway, because {cause}"
    return notice("shrink_held", f"{outcome.test.name}: {kept}. If they are really fixed, run once with --shrink.")


def left_window_notice(outcome: Outcome) -> Finding:
    """Keeping such rows would hide the relapse of one that was really fixed, so they go without being called fixed."""
    message = (
        f"{outcome.test.name}: some known rows are no longer seen. The test looks only at recent data, so they may be "
        "fixed or just too old. They leave the snapshot, and are not counted as fixed."
    )
    return notice("left_window", message)


def apply_shrink(shrink: Shrink, latest: Snapshot | None, compared: Snapshot) -> Draft | None:
    """The next version, or None if nothing is left to change.

    `latest` may be newer than the version that the run compared with. What was accepted since then stays.
    """
    if latest is None or latest.header.identity.columns not in (shrink.stored_columns, shrink.identity.columns):
        return None
    rows = rows_under(latest, shrink.identity.columns).join(shrink.lowered, on=["row_key", "accepted_at"], how="left")
    changes = (pl.col("copies") <= pl.col("had")) & (pl.col("keep") < pl.col("copies"))
    updates = {"copies": pl.when(changes).then("keep").otherwise("copies")}
    if (now := shrink.restamp) is not None:
        newest, foreign = (
            compared.rows.select(pl.col("accepted_at").max()).collect().item(),
            about_other_data(shrink.identity, now),
        )
        moves = stored_in(latest.slices, lambda then: is_another_slice(now, then) and not foreign(then))
        moves &= pl.col("accepted_at") <= newest
        changes |= moves
        updates |= {name: pl.when(moves).then(value).otherwise(name) for name, value in slice_columns(now).items()}
    if latest.version != compared.version and not rows.select(changes.any()).collect().item():
        return None
    kinds = {name: kind for name, kind in latest.header.key_kinds.items() if name in shrink.identity.columns}
    header = replace(latest.header, identity=shrink.identity, key_kinds=kinds)
    return Draft(header, rows.with_columns(**updates).filter(pl.col("copies") > 0).drop("had", "keep"))
