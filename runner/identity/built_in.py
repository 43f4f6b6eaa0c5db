"""The columns that dbt's own `unique`, `accepted_values` and `relationships` return."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from runner.model.project import DataTest
from runner.model.rows import WEIGHT, FailingRows, KeySource, RowIdentity

_COLUMNS = {
    "unique": ("unique_field", WEIGHT),
    "accepted_values": ("value_field", WEIGHT),
    "relationships": ("from_field",),
}


def name_built_in_columns(test: DataTest, rows: FailingRows) -> FailingRows:
    """Gives `unique_field` and its kin the tested column's name, which is what people know it by."""
    own = _columns(test)
    if not own or set(rows.values.columns) != set(own):
        return rows
    names = {own[0]: _value_name(test)}
    return replace(
        rows,
        values=rows.values.rename(names),
        kinds={names.get(column, column): kind for column, kind in rows.kinds.items()},
        types={names.get(column, column): name for column, name in rows.types.items()},
        unreadable={names.get(column, column): why for column, why in rows.unreadable.items()},
    )


def built_in_identity(test: DataTest, named_columns: Collection[str]) -> RowIdentity | None:
    """The tested value, if these are the columns of one of the three."""
    own = _columns(test)
    if not own or set(named_columns) != {_value_name(test), *own[1:]}:
        return None
    return RowIdentity((_value_name(test),), KeySource.BUILT_IN, weighted=WEIGHT in own)


def _columns(test: DataTest) -> tuple[str, ...]:
    return _COLUMNS.get((test.generic or "").removeprefix("dbt."), ()) if test.column else ()


def _value_name(test: DataTest) -> str:
    return test.column if test.column and test.column not in _columns(test) else _columns(test)[0]
