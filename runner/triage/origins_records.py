"""A test's failing records as hashes, which are equal for one record wherever in the project it fails."""

from __future__ import annotations

import re

import polars as pl

from runner.model.project import DataTest
from runner.model.rows import FailingRows, Shape

# Order 7 and customer 7 are two records, so a number this short is hashed with what it numbers.
_SMALL_NUMBER = r"^-?\d{1,9}$"
_SAYS_ONLY_KEY = re.compile(r"id|key|pk|sk|no|num|number|code|v?\d+")


def record_hashes(test: DataTest, rows: FailingRows) -> pl.Series | None:
    """A sorted UInt64 for each different record, or None if the rows name none. They last for one run: store none."""
    meaning, values = rows.meaning, rows.values
    # The values that fail `unique` on a table's own key are its records too.
    is_table_key = test.table is not None and set(meaning.key or ()) == set(test.table.primary_key)
    names_records = meaning.names_records or (is_table_key and meaning.shape is Shape.VALUES)
    key = meaning.record_key or [(name, name) for name in meaning.key or () if names_records]
    if not key or not {ours for _, ours in key} <= set(values.columns):
        return None
    table = meaning.table or test.table_name
    parts = [_hashed(pl.col(ours), subject_of(theirs) or subject_of(table)) for theirs, ours in key]
    # Sorted, as two tables may list the columns of one key in another order.
    record = parts[0] if len(parts) == 1 else pl.concat_list(parts).list.sort().hash()
    # A row with no key is no other test's record, and still counts.
    nameless = pl.format("{} {}", pl.lit(test.unique_id), pl.int_range(pl.len())).hash()
    has_key = pl.any_horizontal(pl.col(ours).is_not_null() for _, ours in key)
    return values.select(pl.when(has_key).then(record).otherwise(nameless).unique().sort().alias("record")).to_series()


def subject_of(name: str) -> str:
    """What a table or a key is about: `order` for `order_id`, `stg_orders` and `orders_enriched`. Empty for `id`."""
    words = [word for word in re.findall(r"[^\W_]+", name.lower()) if not _SAYS_ONLY_KEY.fullmatch(word)]
    plurals = [word for word in words if word.endswith("s")]
    word = re.sub(r"(?<=....)id$", "", (plurals or words or [""])[-1])
    # The stem that a singular and its plural share, as `compan` for `company` and `companies`.
    return re.sub(r"(ie|y|e)?s*(es)?$", "", word) or word


def _hashed(column: pl.Expr, subject: str) -> pl.Expr:
    return pl.when(column.str.contains(_SMALL_NUMBER)).then(pl.lit(f"{subject} ") + column).otherwise(column).hash()
