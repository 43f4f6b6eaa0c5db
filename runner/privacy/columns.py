"""Which columns of a test's rows are personal, and which a message may show."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence

from runner.model.project import DataTest
from runner.model.rows import WEIGHT, KeySource, RowIdentity
from runner.text.rows import MASK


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
