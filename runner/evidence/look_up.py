"""Asks a test's rule about known rows that are absent: do they still fail, outside what this run looked at?

select * from orders where day >= current_date - 3 and amount < 0           -- the test
select * from (select *, … from orders where true and amount < 0) where id in (4, 6)
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import polars as pl

from runner.evidence.context import LookUp, QueryContext
from runner.identity.built_in import name_built_in_columns
from runner.model.rows import FailingRows, Guarantee, Shape, ValueKind


def look_up(
    context: QueryContext,
    rows: FailingRows,
    keys: pl.DataFrame,
    kinds: Mapping[str, ValueKind],
    keep: Collection[str] | None,
) -> FailingRows | None:
    """The rows with these keys, and maybe others, as `examine` would give them without the test's filters.

    `rows` is dbt's own result, and `keep` is as for `sql.filters.leave_out`. None where nothing can be proved.
    """
    if context.reader is None:
        return None
    from runner.evidence.extra_query import ExtraQuery  # sqlglot is slow to import
    from runner.evidence.shapes import interpret
    from runner.sql.outline import sql_for_no_rows

    try:
        if not rows.values.columns:
            rows = name_built_in_columns(context.test, context.reader.read(sql_for_no_rows(context.query)))
        found, notices = interpret(ExtraQuery(context, rows, asked=LookUp(keys, kinds, keep)))
    except Exception:  # whatever went wrong, nothing is proved
        return None
    meaning = found.meaning
    is_proof = meaning.shape not in (Shape.MEASURE, Shape.CONSTANT) and meaning.guarantee is not Guarantee.NONE
    return found if is_proof and not notices else None
