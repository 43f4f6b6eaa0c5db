"""Whether a measure has got worse."""

from __future__ import annotations

import polars as pl

from runner.model.meta import Meta
from runner.model.rows import HASHED_GAP

# A sum of doubles changes in its last digits with the order in which it is added up.
_LAST_DIGITS = 1e-9
# Ends a stored gap that was worked out from decimals, and so has no such noise. With it, it still reads as a number.
EXACT_MARK = "e0"


def is_wider(now: pl.Series, then: pl.Series, meta: Meta) -> pl.Series:
    """For each pair of stored gaps, whether any one is wider now. Gaps that can't be compared count as wider."""
    pairs = pl.DataFrame({"now": now, "then": then}).select(pl.all().str.split(",")).with_row_index("row")
    comparable = pairs.filter(pl.col("now").list.len() == pl.col("then").list.len())
    each = comparable.explode("now", "then")
    gap, accepted = (pl.col(name).cast(pl.Float64, strict=False) for name in ("now", "then"))
    exact = [
        (x == x.round()) | pl.col(name).str.ends_with(EXACT_MARK) for name, x in (("now", gap), ("then", accepted))
    ]
    noise = pl.when(pl.all_horizontal(exact)).then(0).otherwise(_LAST_DIGITS * (1 + accepted.abs()))
    leeway = noise + meta.tolerance + meta.tolerance_share * accepted.abs()
    allowed = accepted + pl.when(accepted < HASHED_GAP).then(leeway).otherwise(0)
    # A measure that has become null, as the average of an emptied table does, is worse than any number.
    worse = pl.coalesce((gap > allowed) & (gap != accepted), gap.ne_missing(accepted) & gap.ne_missing(0))
    no_worse = each.group_by("row").agg(worse=worse.any()).filter(~pl.col("worse"))["row"]
    return ~pairs["row"].is_in(no_worse.implode())
