"""A test's failing rows as the page holds them: a list for each column, which its scripts search and show."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass
from datetime import date

import polars as pl

from runner.model.enums import RowStatus
from runner.model.rows import ValueKind
from runner.reports.backlog import Standing
from runner.reports.row_sheets import sheet_header
from runner.text.phrases import one_line
from runner.text.shell import REASON_PLACEHOLDER

_SAMPLE_ROWS = 3
_SAMPLE_COLUMNS = 10
_LONGEST_SAMPLE = 60
_NUMBERS = (ValueKind.INTEGER, ValueKind.NUMBER)


@dataclass(frozen=True)
class NewRows:
    """What the top of the page says of a test's new rows."""

    first_day: date
    or_earlier: bool
    last_day: date
    columns: list[str]
    sample: list[list[str | None]]


def new_rows(test: Standing, rows: pl.DataFrame) -> NewRows | None:
    """The days on which they were first seen, and the start of a few."""
    new = rows.filter(status=RowStatus.NEW.value)
    if not new.height:
        return None
    columns = test.columns_by_weight[:_SAMPLE_COLUMNS]
    documents = map(json.loads, new["row"].head(_SAMPLE_ROWS))
    sample = [[row[name] and one_line(row[name], _LONGEST_SAMPLE) for name in columns] for row in documents]
    days = new["first_seen"].sort()
    return NewRows(days[0], new["or_earlier"].any(), days[-1], columns, sample)


def left_out(rows: pl.DataFrame) -> dict[str, int]:
    """How many rows of each status the page has no room for."""
    counts = rows.group_by("status", maintain_order=True).agg(pl.col("recorded").first() - pl.len())
    return {status: count for status, count in counts.iter_rows() if count}


def rows_as_json(test: Standing, rows: pl.DataFrame, filtered: bool) -> str:
    """Safe inside a script element. `filtered` says that `--where` chose the rows."""
    columns = test.columns_by_weight
    values = rows["row"].str.json_decode(pl.Struct(dict.fromkeys(columns, pl.String))).struct.unnest()
    about = {
        "columns": columns,
        "numeric": [test.columns[name] in _NUMBERS for name in columns],
        "keyColumns": sorted(test.key_columns),
        "header": sheet_header(columns),
        "accept": _around_reason(test.accept_command) if test.accept_command and not test.key_is_masked else None,
        "needsEnd": test.needs_end,
        "blindSpot": test.meaning.blind_spot,
        "holdsEveryNewRow": not filtered and RowStatus.NEW.value not in left_out(rows),
    }
    day = pl.col("first_seen").cast(pl.String)
    lists = {
        "values": f"[{','.join(_list(values[name]) for name in columns)}]",
        "keys": "null" if _keys_follow_from(values, rows["row_key"], test) else _list(rows["row_key"]),
        "status": _stretches(rows["status"]),
        "firstSeen": _stretches(rows.select(pl.when("or_earlier").then(day + " or earlier").otherwise(day))[:, 0]),
        "copies": _stretches(rows["copies"]),
        "exception": _stretches(rows["exception"]),
    }
    members = {name: json.dumps(value, ensure_ascii=False) for name, value in about.items()} | lists
    return ("{" + ",".join(f'"{name}":{text}' for name, text in members.items()) + "}").replace("<", "\\u003c")


def _keys_follow_from(values: pl.DataFrame, keys: pl.Series, test: Standing) -> bool:
    """Nearly always a key is just its columns' values, and the page need not hold them twice."""
    if not test.key_columns or not set(test.key_columns) <= set(values.columns):
        return False
    return (values[sorted(test.key_columns)].to_struct().struct.json_encode() == keys).all()


def _around_reason(command: str) -> tuple[str, str]:
    """The command up to its reason, and from there on. It is split by words, since a name may hold anything."""
    words = shlex.split(command)
    at = next(at for at in range(len(words)) if words[at : at + 2] == ["--reason", REASON_PLACEHOLDER])
    return shlex.join(words[:at]), shlex.join(words[at + 2 :])


def _list(values: pl.Series) -> str:
    return values.implode().to_frame("list").write_ndjson().strip().removeprefix('{"list":').removesuffix("}")


def _stretches(values: pl.Series) -> str:
    """[[lengths], [values]] of the stretches of equal values."""
    stretches = values.rle().struct.unnest()
    return f"[{_list(stretches['len'])},{_list(stretches['value'])}]"
