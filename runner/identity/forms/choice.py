"""Finds the form of a test, and with it the guarantee."""

from __future__ import annotations

from dataclasses import replace

from runner.identity.forms import difference, duplicates, measure, records, values, written
from runner.identity.forms.clauses import NoGuarantee
from runner.identity.forms.conditions import check_clauses
from runner.model.project import DataTest
from runner.model.rows import FailingRows, Guarantee, Meaning, Shape
from runner.sql.fail_calc import fewer_rows_can_be_worse
from runner.sql.outline import Outline

# The first that fits is the test's form.
_FORMS = (written, measure, difference, duplicates, values, records)


def with_guarantee(test: DataTest, outline: Outline, rows: FailingRows) -> Meaning:
    """The rows' meaning with its guarantee, and in `blind_spot` what a guarantee below `exact` can miss."""
    meaning = rows.meaning
    if meaning.guarantee:  # fetching the rows has settled it
        return meaning
    is_declared = bool(test.meta.primary_key) and set(test.meta.primary_key) <= set(rows.kinds)
    if is_declared:
        meaning = replace(meaning, key=test.meta.primary_key)
    try:
        if fewer_rows_can_be_worse(test.thresholds, outline):
            raise NoGuarantee("Under its thresholds fewer rows can be worse, and would look like a fix.")
        if outline.reads_a_table:
            check_clauses(outline, outline.root)
        if meaning.shape is Shape.CONSTANT:
            raise NoGuarantee("Its rows would be the same whichever records failed. Select the records.")
        form = next(form for form in _FORMS if form.fits(outline, meaning))
        missed = form.blind_spot(outline, meaning, is_declared)
    except NoGuarantee as why:
        return replace(rows.meaning, guarantee=Guarantee.NONE, blind_spot=str(why))
    return replace(rows.meaning, guarantee=Guarantee.COUNTED if missed else Guarantee.EXACT, blind_spot=missed)
