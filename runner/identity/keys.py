"""Makes each row's key, copies and gaps, as they are stored and compared."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache

import polars as pl

from runner.identity.canonical_text import spell_documents
from runner.model.rows import WEIGHT, FailingRows, Hash, RowIdentity, ValueKind


def make_keys(values: pl.DataFrame, kinds: Mapping[str, ValueKind], columns: Sequence[str]) -> pl.Series:
    """Each row's key: a JSON object of text or null, with sorted names and no spaces."""
    if not columns:
        return pl.repeat("{}", values.height, dtype=pl.String, eager=True).alias("row_key")
    parts = pl.DataFrame([spell_documents(values[name], kinds[name]) for name in sorted(columns)])
    return parts.lazy().select(row_key=pl.struct(pl.all()).struct.json_encode()).collect(engine="streaming").to_series()


def stored_keys(rows: FailingRows, columns: Sequence[str], hashed: Collection[str], hasher: Hash | None) -> pl.Series:
    """Each row's key as it is stored, with the `hashed` columns as keyed hashes."""
    values, kinds = rows.values, dict(rows.kinds)
    for name in set(columns).intersection(hashed):
        assert hasher is not None
        values = values.with_columns(hasher(spell_documents(values[name], kinds[name])).alias(name))
        kinds[name] = ValueKind.TEXT
    return make_keys(values, kinds, columns)


@cache
def null_key(columns: tuple[str, ...]) -> str:
    """The key that is null in every column. It identifies nothing."""
    nulls = pl.DataFrame([pl.Series(name, [None], pl.String) for name in columns])
    return str(make_keys(nulls, dict.fromkeys(columns, ValueKind.TEXT), columns)[0]) if columns else "{}"


def key_fields(keys: pl.Expr, columns: Sequence[str]) -> pl.Expr:
    """Keys as a struct of these of their columns."""
    return keys.str.json_decode(pl.Struct(dict.fromkeys(sorted(columns), pl.String)))


def narrowed_keys(keys: pl.Expr, columns: Sequence[str]) -> pl.Expr:
    """Keys with only these of their columns."""
    return key_fields(keys, columns).struct.json_encode() if columns else pl.lit("{}")


def keyed(rows: FailingRows, identity: RowIdentity, hasher: Hash | None = None) -> pl.DataFrame:
    """`row_key`, `copies` and `gaps` for each row."""
    if rows.unreadable.keys() & set(identity.columns):  # what is left of the key could be another row's too
        keys = pl.repeat(null_key(identity.columns), rows.values.height, eager=True).alias("row_key")
    else:
        keys = stored_keys(rows, identity.columns, identity.hashed, hasher)
    gaps = None if rows.gaps is None else gaps_as_text(rows.gaps)
    copies = _groups(rows, identity, keys) if identity.measured else _copies(rows, identity)
    return keys.to_frame().with_columns(copies=copies, gaps=pl.lit(gaps, pl.String))


def gaps_as_text(gaps: pl.Series) -> pl.Series:
    """Each row's gaps as they are stored: numbers with commas between."""
    return gaps.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null")).list.join(",")


def counts_values(rows: FailingRows, identity: RowIdentity) -> bool:
    """Whether each row is a record while the key names only its value."""
    return bool(rows.meaning.value_columns) and set(identity.columns).isdisjoint(rows.meaning.added)


def _groups(rows: FailingRows, identity: RowIdentity, keys: pl.Series) -> pl.Expr:
    """A measure counts once however many rows its group has. A declared key may be shared by several groups."""
    rest = [
        rows.values[name] for name in rows.meaning.key or () if name in rows.values and name not in identity.columns
    ]
    group = pl.DataFrame({str(at): column for at, column in enumerate((keys, *rest))})
    return pl.lit(group.select(pl.struct(pl.all()).is_first_distinct().cast(pl.Int64)).to_series())


def _copies(rows: FailingRows, identity: RowIdentity) -> pl.Expr:
    values, copies = rows.values, pl.lit(1, pl.Int64)
    if identity.weighted and WEIGHT in values.columns:
        copies = pl.lit(values[WEIGHT].cast(pl.Int64, strict=False).fill_null(1))
    if counts_values(rows, identity):  # a value's first record stands for dbt's row
        return copies * values.select(pl.struct(rows.meaning.value_columns).is_first_distinct()).to_series()
    return copies
