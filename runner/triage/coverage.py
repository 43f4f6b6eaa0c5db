"""Whether a run could have seen a row that was found by a run with other vars."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import astuple

import polars as pl

from runner.model.coverage import Coverage
from runner.model.snapshot import SLICE_COLUMNS
from runner.sql.bounds_reach import Reach, compare


def is_another_place(now: Coverage, then: Coverage) -> bool:
    """Other inputs chose another table, as when a source's schema is `var('tenant')`. Equal keys mean nothing there."""
    here, there = (dict(pair.split("=") for pair in each.places.split(",") if pair) for each in (now, then))
    return now.inputs_hash != then.inputs_hash and any(here[table] != there[table] for table in here.keys() & there)


def is_another_slice(now: Coverage, then: Coverage) -> bool:
    """Whether a row that failed `then` could still be bad, and yet be missing `now`.

    That takes other SQL and other inputs, as from `region: eu` and `region: us`. If only the SQL differs, someone
    edited the test. If only the inputs do, this test does not use them. A later `ds` in `day <= ds` hides nothing.
    """
    if is_another_place(now, then):
        return True
    differs = now.sql_hash != then.sql_hash and now.inputs_hash != then.inputs_hash
    return differs and compare(now.window, then.window) is not Reach.COVERS


def is_moved_window(now: Coverage, then: Coverage) -> bool:
    """Another slice that is the same query over other days, such as the next run of a daily job."""
    return not is_another_place(now, then) and compare(now.window, then.window) is Reach.MOVED


def slices_in(rows: pl.LazyFrame) -> tuple[Coverage, ...]:
    """The distinct slices of stored rows."""
    distinct = rows.select(pl.col(SLICE_COLUMNS).fill_null("")).unique().collect(engine="streaming")
    return tuple(Coverage(*row) for row in distinct.iter_rows())


def stored_in(slices: Iterable[Coverage], chosen: Callable[[Coverage], bool]) -> pl.Expr:
    """True for the stored rows whose slice is `chosen`. `slices` must list every slice that the rows have."""
    every = list(slices)
    wanted = ["\n".join(astuple(each)[:4]) for each in every if chosen(each)]
    if len(wanted) in (0, len(every)):
        return pl.lit(bool(wanted))
    return pl.concat_str(pl.col(SLICE_COLUMNS).fill_null(""), separator="\n").is_in(wanted)


def slice_columns(where: Coverage) -> dict[str, pl.Expr]:
    """A slice as the columns that stored rows have for it."""
    return {name: pl.lit(value, pl.String) for name, value in zip(SLICE_COLUMNS, astuple(where)[:4], strict=True)}
