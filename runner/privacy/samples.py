"""What a message may show of rows, keys and exceptions: which columns, and with which values masked."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence

import polars as pl

from runner.config.settings import Settings
from runner.model.enums import RowStatus
from runner.model.evaluation import Layout, Sample, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.model.models import UNNAMED
from runner.model.project import Column, DataTest
from runner.model.rows import MEASURE, WEIGHT, FailingRows, KeySource, RowIdentity
from runner.text.rows import MASK, describe_row

MOST_SAMPLES = 10
_MOST_COLUMNS = 30
_LONGEST_VALUE = 1000


def layout_of(test: DataTest, rows: FailingRows, identity: RowIdentity, settings: Settings) -> Layout:
    """Which of these rows' columns are personal, and which a message may show."""
    meta, meaning, columns = test.meta, rows.meaning, rows.values.columns
    private = {*private_columns(test, [name for name in columns if name not in meaning.added]), *meaning.private}
    private |= test.pii_columns.intersection(meaning.added)
    measure = [MEASURE] if MEASURE in meaning.added else []
    extra = None if meta.show_all or settings.show_all else (*measure, *meta.show_columns, *settings.show_columns)
    shown = shown_columns(test, identity, columns, extra)
    return Layout(rows.kinds, identity, meaning, tuple(sorted(private)), shown)


def sample_rows(rows: SortedRows, first: pl.Series | None = None) -> list[Sample]:
    """A few new rows that differ in what is shown, those whose keys are in `first` before the others."""
    layout, values = rows.layout, rows.rows.values
    later = ~pl.col("row_key").is_in(first.implode()) if first is not None else pl.lit(False)
    chosen = (
        rows.marks.lazy()
        .select("row_key", "row_status")
        .with_row_index("at")
        .filter(row_status=RowStatus.NEW.value)
        .with_columns(later=later, length=pl.col("row_key").str.len_bytes())
        .with_columns(pl.col("row_key").str.head(_LONGEST_VALUE))  # a sort copies its keys, which may be megabytes
        .sort("later", "length", "row_key")  # by length first, so that 9 comes before 10
        .head(MOST_SAMPLES * 100)
        .collect()["at"]
    )
    columns = list(dict.fromkeys((*layout.shown_columns, *values.columns)))[:_MOST_COLUMNS]
    masks = [pl.lit(MASK).alias(name) for name in columns if name in layout.pii_columns]
    masked = values[columns][chosen].with_columns(pl.all().str.head(_LONGEST_VALUE)).with_columns(masks)
    shown = [name for name in columns if name in layout.shown_columns]
    return list(masked.unique(shown or None, keep="first", maintain_order=True).head(MOST_SAMPLES).to_dicts())


def describe_scope(exception: ExceptionRule) -> str:
    """What an exception covers, in words."""
    parts = []
    if exception.keys_from:
        parts.append(f"{exception.entity_column} in {exception.keys_from}")
    elif exception.entity_column:
        test, column = exception.test, exception.entity_column
        # No SQL is read here, since the history is matched by this text even when the test has not run.
        is_public = test.table and test.table.columns.get(column, Column()).is_public
        private = private_columns(test, [column]) or (UNNAMED in test.pii_columns and not is_public)
        parts.append(describe_row({exception.entity_column: MASK if private else exception.entity_keys[0]}))
    if exception.day_from:
        parts.append(f"from {exception.day_from}")
    if exception.day_to:
        parts.append(f"to {exception.day_to}")
    return " ".join(parts) or "the whole test"


def masked_scope(scope: str, private: Collection[str]) -> str:
    """What `describe_scope` once gave, without the value of a column that has since been marked as personal."""
    column, equals, value = scope.partition("=")
    days = re.search(r"( from \d{4}-\d\d-\d\d)?( to \d{4}-\d\d-\d\d)?$", value)
    return f"{column}={MASK}{days.group() if days else ''}" if equals and column in private else scope


def private_columns(test: DataTest, columns: Collection[str]) -> tuple[str, ...]:
    """The columns of a test's rows that hold, or may hold, personal data."""
    private = {name for name in columns if _mentions(name, test.pii_columns)}
    if test.generic != "not_null" and _mentions(test.column or "", test.pii_columns):
        # A generic test may return the tested value under any name, so only the table's own are trusted.
        table = test.table
        trusted = {WEIGHT, *test.meta.primary_key, *((*table.columns, *table.primary_key) if table else ())}
        private |= set(columns) - trusted
    return tuple(sorted(private))


def _mentions(expression: str, names: Collection[str]) -> bool:
    return expression in names or any(word in names for word in re.findall(r"\w+", expression))


def shown_columns(
    test: DataTest, identity: RowIdentity, columns: Sequence[str], extra: Collection[str] | None
) -> tuple[str, ...]:
    """What a message may show: the key, unless it is the whole row, and `extra` (None for all)."""
    key = (test.column,) if identity.source is KeySource.WHOLE_ROW else identity.columns
    wanted = (*key, *([WEIGHT] if identity.weighted else []), *(columns if extra is None else extra))
    return tuple(name for name in dict.fromkeys(wanted) if name in columns)


def masked_key(row_key: str, private: Collection[str]) -> dict[str, str | None]:
    """A stored key as its columns, with the personal values hidden."""
    return {name: MASK if name in private else value for name, value in json.loads(row_key).items()}
