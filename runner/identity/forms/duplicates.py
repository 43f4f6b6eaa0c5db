"""Values that are there more than once.

    select code from orders group by code having count(*) > 1

Clauses: those of `records.py`, then one `group by` whose only measure is that count.
Key: the value, with its number of copies. Query: the test, with the count added if it lacks it.
"""

from __future__ import annotations

from runner.identity.forms.records import check_one_row_each
from runner.identity.forms.totals import check_totals
from runner.model.rows import Meaning, Shape
from runner.sql.comparisons import counts_copies
from runner.sql.outline import Outline

BLIND_SPOT = "A value is known with its number of copies: a copy that takes the place of another is not seen."


def fits(outline: Outline, meaning: Meaning) -> bool:
    return meaning.shape is Shape.VALUES and meaning.weighted and any(map(counts_copies, outline.comparisons))


def blind_spot(outline: Outline, meaning: Meaning, is_declared: bool) -> str | None:
    check_totals(outline.root)
    if not any(each.merges_rows for grouping in outline.own_groupings for each in grouping.below.groupings):
        check_one_row_each(outline, outline.grain, is_counted=True)
    return BLIND_SPOT
