"""Records that a filter or a join keeps.

    select amount from orders left join customers on … where customers.id is null

Clauses: those of `clauses.py`, with no `group by` or `distinct` that makes one row of several records.
Key: the tables' keys and the test's labels, or the values that it selects where a table has no key.
Query: the test, with the key and the watched values added.
"""

from __future__ import annotations

from sqlglot import exp

from runner.identity.forms.clauses import NUMBER_IS_HIDDEN, NoGuarantee, rule_conditions
from runner.identity.forms.conditions import finds_later_copies
from runner.identity.forms.difference import check_set_operations
from runner.model.rows import Meaning
from runner.sql.blocks import Term, blocks_in
from runner.sql.comparisons import split
from runner.sql.expression_info import PLACES
from runner.sql.grain import Grain
from runner.sql.outline import Outline


def fits(outline: Outline, meaning: Meaning) -> bool:
    return True


def blind_spot(outline: Outline, meaning: Meaning, is_declared: bool) -> str | None:
    if outline.comparisons:
        raise NoGuarantee(NUMBER_IS_HIDDEN)
    check_one_row_each(outline, outline.grain, is_counted=meaning.weighted)
    if meaning.weighted or copy_numbers(outline):
        return "Copies are known by their number: one that takes the place of another is not seen."
    if is_declared:
        return None
    keyed = {bool(outline.key_of(family[0])) for family in outline.grain.tables if family[0].is_table}
    if keyed == {True, False} and not meaning.names_records:
        return meaning.blind_spot or "One of its tables has no key, so rows that are alike can take each other's place."
    return meaning.blind_spot


def check_one_row_each(outline: Outline, grain: Grain, is_counted: bool = False) -> None:
    """Raises NoGuarantee if one of these rows can stand for several records, without a count of them."""
    check_set_operations(outline, grain)
    for grouping in (each for each in grain.groupings if not each.is_joined and not each.block.is_literal):
        has_totals = grouping.block.select.find(exp.Rollup, exp.Cube, exp.GroupingSets) is not None
        if (grouping.merges_rows or has_totals) and not is_counted:
            raise NoGuarantee(
                "One of its rows can stand for any number of records, so more of them are not seen. "
                "Select the records, or add `count(*) as n_records`."
            )
        check_one_row_each(outline, grouping.below)


def copy_numbers(outline: Outline) -> list[Term]:
    """The windows by which a test finds duplicates, as in `row_number() over (partition by code) > 1`."""
    conditions = (condition for block in blocks_in(outline.root) for condition in rule_conditions(block))
    parts = (part for condition in conditions for part in split(condition, lambda _: True))
    windows = (root for part in parts if finds_later_copies(part) for root in part.left.roots())
    return [window for window in windows if isinstance(window.node.this, PLACES)]
