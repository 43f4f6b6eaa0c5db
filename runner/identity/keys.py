"""Chooses the columns that identify a test's rows, and makes keys from them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from runner.identity.spelling import spell_documents
from runner.model.data_test import DataTest
from runner.model.rows import WEIGHT, FailingRows, KeySource, RowIdentity, ValueKind

_BUILT_IN_SHAPES = {
    "unique": ("unique_field", WEIGHT),
    "accepted_values": ("value_field", WEIGHT),
    "relationships": ("from_field",),
}


def name_built_in_columns(test: DataTest, rows: FailingRows) -> tuple[FailingRows, RowIdentity | None]:
    """Gives dbt's `unique_field` and its kin the tested column's name. The identity is that of the shape."""
    shape = _shape(test)
    if not shape or set(rows.values.columns) != set(shape):
        return rows, None
    name = _value_name(test)
    kinds = {name if column == shape[0] else column: kind for column, kind in rows.kinds.items()}
    return FailingRows(rows.values.rename({shape[0]: name}), kinds), built_in_identity(test, kinds)


def built_in_identity(test: DataTest, named_columns: Collection[str]) -> RowIdentity | None:
    shape = _shape(test)
    if not shape or set(named_columns) != {_value_name(test), *shape[1:]}:
        return None
    return RowIdentity((_value_name(test),), KeySource.BUILT_IN, weighted=WEIGHT in shape)


def _shape(test: DataTest) -> tuple[str, ...]:
    return _BUILT_IN_SHAPES.get((test.generic or "").removeprefix("dbt."), ()) if test.column else ()


def _value_name(test: DataTest) -> str:
    return test.column if test.column and test.column not in _shape(test) else _shape(test)[0]


def choose_identity(
    test: DataTest, columns: Collection[str], built_in: RowIdentity | None, ignored: Collection[str]
) -> RowIdentity:
    """The identity of a test without a snapshot. A declared key that the rows lack is passed over."""
    declared = test.meta.primary_key
    if declared and set(declared) <= set(columns):
        return RowIdentity(tuple(sorted(declared)), KeySource.DECLARED, bool(built_in and built_in.weighted))
    if built_in:
        return built_in
    inherited = test.table.primary_key if test.table else ()
    if inherited and set(inherited) <= set(columns):
        return RowIdentity(tuple(sorted(inherited)), KeySource.TABLE)
    return RowIdentity(tuple(sorted(set(columns) - set(ignored))), KeySource.WHOLE_ROW)


def narrow_identity(test: DataTest, stored: RowIdentity, ignored: Collection[str]) -> RowIdentity:
    """A snapshot's identity stays in force, but for what the project has since declared to narrow it."""
    declared = set(test.meta.primary_key)
    if declared:
        fits = declared <= set(stored.columns)
        return RowIdentity(tuple(sorted(declared)), KeySource.DECLARED, stored.weighted) if fits else stored
    if stored.source is not KeySource.WHOLE_ROW:
        return stored
    table = test.table
    if table and table.key_is_declared and set(table.primary_key) <= set(stored.columns):
        return RowIdentity(tuple(sorted(table.primary_key)), KeySource.TABLE)
    left = tuple(name for name in stored.columns if name not in ignored)
    return RowIdentity(left, KeySource.WHOLE_ROW) if left else stored  # no columns would make all keys one


def make_keys(values: pl.DataFrame, kinds: Mapping[str, ValueKind], columns: Sequence[str]) -> pl.Series:
    """Each row's key: a JSON object of text or null, with sorted names and no spaces."""
    if not columns:
        return pl.repeat("{}", values.height, dtype=pl.String, eager=True).alias("row_key")
    parts = pl.DataFrame([spell_documents(values[name], kinds[name]) for name in sorted(columns)])
    return parts.lazy().select(row_key=_encoded(pl.all())).collect(engine="streaming").to_series()


def null_key(columns: Sequence[str]) -> str:
    """The key that is null in every column. It identifies nothing."""
    nulls = pl.DataFrame([pl.Series(name, [None], pl.String) for name in columns])
    return str(make_keys(nulls, dict.fromkeys(columns, ValueKind.TEXT), columns)[0]) if columns else "{}"


def key_fields(keys: pl.Expr, columns: Sequence[str]) -> pl.Expr:
    """Keys as a struct of these of their columns."""
    return keys.str.json_decode(pl.Struct(dict.fromkeys(sorted(columns), pl.String)))


def narrowed_keys(keys: pl.Expr, columns: Sequence[str]) -> pl.Expr:
    return key_fields(keys, columns).struct.json_encode() if columns else pl.lit("{}")


def _encoded(columns: pl.Expr) -> pl.Expr:
    return pl.struct(columns).struct.json_encode()
