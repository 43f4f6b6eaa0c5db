"""Decides which shape a test has, by its SQL alone."""

from __future__ import annotations

from dataclasses import replace

from runner.evidence.draft import Draft
from runner.evidence.measures import by_numbers, measure
from runner.evidence.records import identify, records
from runner.evidence.values import duplicates, values
from runner.evidence.watched import watch
from runner.model.findings import Finding
from runner.model.rows import FailingRows, Meaning, Shape
from runner.sql.comparisons import always_holds, counts_copies, has_rows
from runner.sql.expression_info import aggregates_rows, info_of
from runner.sql.fail_calc import shares_of
from runner.sql.tree import Unfollowable


def interpret(draft: Draft) -> tuple[FailingRows, tuple[Finding, ...]]:
    """The rows with their meaning, and with the columns that it needs."""
    outline, grain = draft.outline, draft.outline.grain
    comparisons, shares = outline.comparisons, shares_of(draft.inquiry.test.thresholds, outline)
    if not (outline.reads_a_table or comparisons):
        return draft.finish(draft.fetch(), Meaning()), ()
    if grain.set_operations:
        return _as_they_are(draft), ()
    groupings = [grouping for grouping in outline.own_groupings if grouping.terms]
    only = groupings[0] if len(outline.own_groupings) == len(groupings) == 1 and not grain.branches else None
    if only and not shares:
        comparisons = [each for each in comparisons if not always_holds(each, only.block)]
        counts = len(comparisons) == 1 and counts_copies(comparisons[0])
        if counts and (found := duplicates(draft, only, comparisons[0])):
            return found, ()
    # The groupings that make each row of many records, and are judged by what they group by.
    judged = {each.block for comparison in comparisons for each in info_of(*comparison.sides).aggregates}
    by_value = [
        each
        for each in groupings
        if each.merges_rows and each.block not in judged and not outline.has_window_above(each.block)
    ]
    if only and by_value and not comparisons and not shares:
        return values(draft, only)
    if grain.branches and draft.can_add:
        # Each branch of a union would need a select of its own to fetch its records, so their number is compared.
        comparisons = [*comparisons, *(has_rows(each.block) for each in by_value if aggregates_rows(each.block))]
    if (comparisons or shares) and draft.asked:
        raise Unfollowable("a measure belongs to its window")
    if comparisons or shares:
        return measure(draft, comparisons, shares), ()
    return records(draft) if grain.tables or grain.terms else _as_they_are(draft), ()


def _as_they_are(draft: Draft) -> FailingRows:
    """For rows that nothing can be added to: those of a set operation, or of a select that reads no rows itself."""
    outline = draft.outline
    if outline.numbers:
        key = tuple(name for name in outline.columns if name not in (*outline.numbers, *outline.unsteady))
        return by_numbers(draft, Meaning(Shape.MEASURE, key, table=outline.table_name))
    found = identify(draft, outline.grain)
    if found.names_records and not found.blind_spot and all(stack.is_union for stack in outline.grain.set_operations):
        return draft.finish(watch(draft, outline.grain)(draft.fetch()), replace(found, shape=Shape.RECORDS))
    says_something = any(outline.holds_a_value(name) for name in outline.columns if name not in outline.unsteady)
    return draft.finish(draft.fetch(), Meaning(Shape.ROWS if says_something else Shape.CONSTANT))
