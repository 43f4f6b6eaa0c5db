"""A digest's samples: a few new rows, each with the values that broke the rule.

For `where amount < 0 or note is null`:    id=7, amount=-5    id=9, note=(no value)
"""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from runner.model.evaluation import Evaluation, Sample, SortedRows
from runner.privacy.samples import sample_rows

_MOST_VALUES = 6
# In place of a value that broke nothing in its row.
_SOUND = "\0"


def digest_samples(evaluation: Evaluation, rows: SortedRows, first: pl.Series | None) -> list[Sample]:
    """With the shown columns, and then the values. Rows whose keys are in `first` come before the others."""
    values, layout = _broken_values(evaluation, rows), rows.layout
    if not values and first is None:
        return evaluation.shown_samples()
    shown = (*layout.shown_columns, *(each.name for each in values))
    frame = pl.DataFrame([*rows.rows.values.select(layout.shown_columns), *values])
    if not frame.width:
        return []
    narrow = replace(rows, rows=replace(rows.rows, values=frame), layout=replace(layout, shown_columns=shown))
    samples = ({name: value for name, value in row.items() if value != _SOUND} for row in sample_rows(narrow, first))
    return [row for row in samples if row]


def _broken_values(evaluation: Evaluation, rows: SortedRows) -> list[pl.Series]:
    """The columns that the rule reads, but for those that are personal or shown anyway."""
    test, watched, layout = evaluation.test, rows.rows.watched, rows.layout
    if watched is None or test.generic == "not_null":  # the check's own words say that there is no value
        return []
    hidden = {*layout.shown_columns, *layout.pii_columns, *watched.private, *layout.meaning.hashed_watched}
    found = []
    for name in sorted(set(watched.values.columns) - hidden, key=lambda name: (name != test.column, name)):
        broken = [pl.lit(each.gap).is_not_null() for each in watched.conditions if name in each.columns]
        value = pl.when(pl.any_horizontal(broken or [pl.lit(True)])).then(pl.col(name)).otherwise(pl.lit(_SOUND))
        if (column := watched.values.with_columns(value.alias(name))[name]).ne_missing(_SOUND).any():
            found.append(column)
        if len(found) == _MOST_VALUES:
            break
    return found
