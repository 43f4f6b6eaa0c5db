"""Small frames and columns that each test needs several of, made the quickest way."""

from __future__ import annotations

import polars as pl

# By the schema's id, since hashing its types would cost more than the clone. The schema is kept, so its id is too.
_made: dict[int, tuple[pl.Schema, pl.DataFrame]] = {}


def empty_frame(schema: pl.Schema) -> pl.DataFrame:
    """A clone, which costs a small part of what a new frame does. `schema` is a constant."""
    if id(schema) not in _made:
        _made[id(schema)] = schema, pl.DataFrame(schema=schema)
    return _made[id(schema)][1].clone()


def nulls(height: int, dtype: pl.DataType | type[pl.DataType], name: str = "") -> pl.Series:
    """A column of nulls. `pl.repeat` would run a query for it."""
    return pl.Series(name, [None], dtype).new_from_index(0, height)


def whole(rows: pl.LazyFrame) -> pl.DataFrame:
    """For a query that keeps all that it reads. Streaming would save no memory, and takes longer to start."""
    return rows.collect(engine="in-memory")
