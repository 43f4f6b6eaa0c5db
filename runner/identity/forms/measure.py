"""A number that is out of bounds, for the whole table or for each group.

    select region from orders group by region having avg(amount) < 10

Clauses: those of `clauses.py`, with aggregates that are compared, or added up by the `fail_calc`.
Key: the group, with the gap of each comparison. Query: the test, with the group and both sides added.
"""

from __future__ import annotations

from runner.identity.forms.clauses import NoGuarantee
from runner.identity.forms.difference import check_set_operations
from runner.identity.forms.totals import check_totals
from runner.model.rows import Meaning, Shape
from runner.sql.expression_info import info_of
from runner.sql.outline import Outline


def fits(outline: Outline, meaning: Meaning) -> bool:
    return meaning.shape is Shape.MEASURE


def blind_spot(outline: Outline, meaning: Meaning, is_declared: bool) -> str | None:
    if outline.grain.set_operations and not outline.is_two_way_difference:
        raise NoGuarantee("Its rows do not hold both numbers that it compares. Use `except` both ways, or a join.")
    if outline.grain.tables and not meaning.key:
        raise NoGuarantee(meaning.blind_spot or "Its rows do not say which record each is of.")
    check_totals(outline.root, *outline.comparisons)
    for grouping in outline.own_groupings:
        check_set_operations(outline, grouping.below)
    for comparison in outline.comparisons:
        if comparison.is_yes_or_no and any(info_of(each).columns for each in info_of(*comparison.sides).aggregates):
            raise NoGuarantee("It only asks whether any record is bad, so more of them are not seen. Count them.")
    return meaning.blind_spot or "Only its numbers are compared: a change that leaves them no worse is not seen."
