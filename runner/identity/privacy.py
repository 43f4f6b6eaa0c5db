"""Which values of a failing row may be shown, and how."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from runner.identity.keys import WEIGHT
from runner.model.judgement import SortedRows
from runner.model.project import DataTest
from runner.model.rows import RowIdentity
from runner.model.waiver import Waiver
from runner.model.words import KeySource, RowStatus
from runner.phrases import MASK, one_line

_LONGEST_VALUE = 80
_MOST_COLUMNS = 30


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
    return {name: MASK if name in private else value for name, value in json.loads(row_key).items()}


def masked_error(test: DataTest, message: str) -> str:
    """A database quotes the value that it choked on, so a test that reads personal data has those hidden."""
    if not test.pii_columns or "syntax error at " in message:  # that one quotes SQL, not data
        return message

    def hidden(line: str) -> str:
        if re.match(r"\s*(\w+ Error: )?(relation|column|function|schema|Table|Referenced) .*(exist|found)", line):
            return line
        return re.sub(r"""["'].*["']|["'].*|(?<=[:=] )[^:]*\d[^:]*$""", MASK, line)

    # Past these lines come details and the rest of a quoted value that spans lines.
    return "\n".join(hidden(line) for line in _up_to_first_quote(message.splitlines()[:3]))


def _up_to_first_quote(lines: list[str]) -> list[str]:
    return next((lines[: n + 1] for n, line in enumerate(lines) if re.search("[\"']", line)), lines)


def sample_rows(
    rows: SortedRows, columns: Sequence[str], most: int, first: pl.Series | None = None
) -> list[dict[str, str | None]]:
    """A few new rows with personal data masked, those whose keys are in `first` before the others."""
    if not columns:
        return []
    later = ~pl.col("row_key").is_in(first.implode()) if first is not None else pl.lit(False)
    chosen = (
        rows.marks.lazy()
        .with_row_index("position")
        .filter(pl.col("row_status") == RowStatus.NEW.value)
        .with_columns(later=later, length=pl.col("row_key").str.len_bytes())
        .sort("later", "length", "row_key")  # by length first, so that 9 comes before 10
        .head(most * 100)
        .collect()["position"]
    )
    masked = [pl.lit(MASK).alias(name) for name in columns if name in rows.pii_columns]
    shown = rows.values[list(columns[:_MOST_COLUMNS])][chosen].with_columns(masked)
    return shown.unique(maintain_order=True).head(most).to_dicts()


def describe_row(row: Mapping[str, str | None]) -> str:
    def shown(value: str | None) -> str:
        if value is None:
            return "(no value)"
        text = one_line(value, _LONGEST_VALUE)
        return text if text and text == text.strip() else f'"{text}"'

    return ", ".join(f"{one_line(name, _LONGEST_VALUE)}={shown(value)}" for name, value in row.items())


def describe_scope(waiver: Waiver) -> str:
    """What a waiver covers, in words."""
    parts = []
    if waiver.keys_from:
        parts.append(f"{waiver.entity_column} in {waiver.keys_from}")
    elif waiver.entity_column:
        private = private_columns(waiver.test, [waiver.entity_column])
        parts.append(describe_row({waiver.entity_column: MASK if private else waiver.entity_keys[0]}))
    if waiver.day_from:
        parts.append(f"from {waiver.day_from}")
    if waiver.day_to:
        parts.append(f"to {waiver.day_to}")
    return " ".join(parts) or "the whole test"
