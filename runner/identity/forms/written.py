"""Rows that Jinja wrote out, without a table.

    select * from (select 'amount' as missing_column) t

Clauses: any, since there are no records to hide. Key: the whole row. Query: none.
"""

from __future__ import annotations

from sqlglot import exp

from runner.identity.forms.clauses import NoGuarantee
from runner.model.rows import Meaning, Shape
from runner.sql.outline import Outline


def fits(outline: Outline, meaning: Meaning) -> bool:
    return not outline.reads_a_table and meaning.shape is not Shape.MEASURE


def blind_spot(outline: Outline, meaning: Meaning, is_declared: bool) -> str | None:
    select = outline.root.select
    if not any(each.is_string for each in select.find_all(exp.Literal)) and not select.find(exp.Values, exp.Table):
        raise NoGuarantee("Its row only says that something failed, and not what.")
    return None
