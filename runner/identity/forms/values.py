"""Bad values, each returned once.

    select status from orders group by status having status not in ('open', 'paid')

Clauses: those of `records.py`, then one `group by` or `distinct` that is judged by its values alone.
Key: the value and the key of each record that has it, or else the value with its number of records.
Query: the test, grouped by the table's key as well.
"""

from __future__ import annotations

from runner.identity.forms.records import check_one_row_each
from runner.identity.forms.totals import check_totals
from runner.model.rows import Meaning, Shape
from runner.sql.outline import Outline


def fits(outline: Outline, meaning: Meaning) -> bool:
    return meaning.shape is Shape.VALUES


def blind_spot(outline: Outline, meaning: Meaning, is_declared: bool) -> str | None:
    check_totals(outline.root)
    check_one_row_each(outline, outline.grain, is_counted=True)
    if not meaning.value_columns:
        return meaning.blind_spot or "A record that gets the value of one that was fixed is not seen."
    if any(grouping.below.set_operations for grouping in outline.own_groupings):
        return "The values beneath its set operation can't be watched."
    return None if is_declared else meaning.blind_spot
