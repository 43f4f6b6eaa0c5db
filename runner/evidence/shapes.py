"""Decides which shape a test has, by its SQL alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from runner.errors import TooManyRows, WarehouseError
from runner.evidence.extra_query import ExtraQuery
from runner.evidence.measures import by_numbers, by_row_count, measure
from runner.evidence.records import each_copy, identify, once_for_each_record, records
from runner.evidence.values import duplicates, too_many_records, values
from runner.evidence.watched import watch
from runner.identity.forms import difference, examples, record_count
from runner.identity.forms.choice import with_guarantee
from runner.model.findings import Finding
from runner.model.rows import WEIGHT, FailingRows, Guarantee, Meaning, Shape
from runner.sql.comparisons import always_holds, counts_copies, has_rows
from runner.sql.expression_info import info_of
from runner.sql.fail_calc import Worse, contributions_of, direction_of
from runner.sql.outline import Outline
from runner.sql.tree import Unfollowable

Examined = tuple[FailingRows, tuple[Finding, ...]]


def interpret(extra: ExtraQuery) -> Examined:
    """The rows with their meaning and guarantee, and with the columns that these need."""
    thresholds, context = extra.context.test.thresholds, extra.context
    counts_rows = thresholds.counts_rows and not context.as_format_2
    if counts_rows and (worse := direction_of(thresholds)) in (Worse.SMALLER, Worse.ANY):
        return by_row_count(extra, worse), ()
    if counts_rows and context.reader and (beneath := _beneath(extra)):
        try:
            rows, notices = _judged(beneath)
            if not rows.values.width:
                raise Unfollowable("nothing tells the rows beneath apart")
            return replace(rows, dbt_rows=extra.rows.values.height), notices
        except TooManyRows:
            rows, _ = _judged(ExtraQuery(context, extra.rows, extra.asked, extra.watches))
            return rows, (too_many_records(context.test, "fail, so only dbt's own rows are used. Fix some."),)
    return _judged(extra)


def _beneath(extra: ExtraQuery) -> ExtraQuery | None:
    """The query for the rows beneath a `limit` or a count, if there is one. It changes the SQL of `extra`."""
    test, query = extra.context.test, extra.context.query
    outline, found = extra.outline, None
    for form in (examples, record_count, examples):
        if tree := form.query(outline):
            names = [] if form is record_count else list(outline.columns)
            below = Outline(test, query, names, tree)
            if form is record_count and not record_count.is_worth_reading(below):
                break
            outline = found = below
    return ExtraQuery(extra.context, extra.rows, extra.asked, extra.watches, found) if found else None


def _judged(extra: ExtraQuery) -> Examined:
    unchanged = extra.outline.copy()
    rows, notices = _by_shape(extra)
    meaning = with_guarantee(extra.context.test, unchanged, rows)
    return replace(rows, meaning=meaning), notices


def _by_shape(extra: ExtraQuery) -> Examined:
    outline, grain = extra.outline, extra.outline.grain
    comparisons, shares = outline.comparisons, contributions_of(extra.context.test.thresholds, outline)
    if not (outline.reads_a_table or comparisons):
        return extra.finish(extra.fetch(), Meaning()), ()
    if grain.set_operations:
        return _as_they_are(extra), ()
    groupings = [grouping for grouping in outline.own_groupings if grouping.terms]
    only = groupings[0] if len(outline.own_groupings) == len(groupings) == 1 and not grain.branches else None
    if only and not shares:
        comparisons = [each for each in comparisons if not always_holds(each, only.block)]
        counts = len(comparisons) == 1 and counts_copies(comparisons[0], outline.as_format_2)
        if counts and (found := duplicates(extra, only, comparisons[0])):
            return found, ()
    # The groupings that make each row of many records, and are judged by what they group by.
    judged = {each.block for comparison in comparisons for each in info_of(*comparison.sides).aggregates}
    by_value = [
        each
        for each in groupings
        if each.merges_rows and each.block not in judged and not outline.has_window_above(each.block)
    ]
    if only and by_value and not comparisons and not shares:
        return values(extra, only)
    if grain.branches and extra.can_add:
        # Each branch of a union would need a select of its own to fetch its records, so their number is compared.
        comparisons = [*comparisons, *(has_rows(each.block) for each in by_value if each.block.aggregates_rows)]
    if (comparisons or shares) and extra.asked:
        raise Unfollowable("a measure belongs to its window")
    if comparisons or shares:
        return measure(extra, comparisons, shares), ()
    return records(extra) if grain.tables or grain.terms else _as_they_are(extra), ()


def _with_counts(extra: ExtraQuery, trusts_keys: bool = True) -> FailingRows | None:
    """The rows of an `except`, each with the number of records that it stands for."""
    context, own = extra.context, extra.rows.values.columns
    if (tree := difference.query(extra.outline.copy(), trusts_keys)) is None:
        return None
    counts = ExtraQuery(context, extra.rows, extra.asked, beneath=Outline(context.test, context.query, own, tree))
    counts.add_carried(counts.outline.rewrite.count(counts.outline.own_groupings[0].block), WEIGHT)
    rows = counts.fetch()
    if not (extra.asked or extra.is_beneath) and rows.values.height != extra.rows.values.height:
        return None  # it stacks equal rows, or joins them to others
    key = tuple(name for name in own if name not in extra.outline.unsteady)
    return counts.finish(rows, Meaning(Shape.VALUES, key, table=extra.outline.table_name, weighted=True))


def _with_repeated_keys(extra: ExtraQuery) -> FailingRows:
    """The rows, each once for every record that a set operation has made it of: a declared key may not be unique."""
    rows, context = extra.fetch(), extra.context
    is_own = not (extra.asked or extra.is_beneath or context.as_format_2)
    if not (context.reader and is_own and rows.values.height and extra.outline.grain.set_operations):
        return rows
    counted = None
    with suppress(WarehouseError, Unfollowable):
        counted = _with_counts(extra, trusts_keys=False)
    if counted:
        values = each_copy(counted.values, WEIGHT).drop(WEIGHT)
    else:
        values = once_for_each_record(extra, context.reader, rows.values)
    return replace(rows, values=values, dbt_rows=rows.values.height) if values.height > rows.values.height else rows


def _as_they_are(extra: ExtraQuery) -> FailingRows:
    """For rows that nothing can be added to: those of a set operation, or of a select that reads no rows itself."""
    outline = extra.outline
    if outline.numbers:
        key = tuple(name for name in outline.columns if name not in (*outline.numbers, *outline.unsteady))
        meaning = Meaning(Shape.MEASURE, key, table=outline.table_name)
        if not (outline.grain.set_operations or any(outline.counts_rows_of(name) for name in outline.numbers)):
            why = "It returns a number that another bad record need not change. Select or count the records."
            meaning = replace(meaning, guarantee=Guarantee.NONE, blind_spot=why)
        return by_numbers(extra, meaning)
    found = identify(extra, outline.grain)
    if found.names_records and not found.blind_spot and all(stack.is_union for stack in outline.grain.set_operations):
        return extra.finish(
            watch(extra, outline.grain)(_with_repeated_keys(extra)), replace(found, shape=Shape.RECORDS)
        )
    if not extra.context.as_format_2 and extra.context.reader and (counted := _with_counts(extra)):
        return counted
    says_something = any(outline.holds_a_value(name) for name in outline.columns if name not in outline.unsteady)
    rows = watch(extra, outline.grain)(_with_repeated_keys(extra))
    return extra.finish(rows, Meaning(Shape.ROWS if says_something else Shape.CONSTANT))
