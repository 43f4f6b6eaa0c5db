"""The workbook's sheets of failing rows. Rows copied from one, with its header, are a keys file."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from runner.model.enums import RowStatus
from runner.model.rows import ValueKind
from runner.reports.backlog import Standing
from runner.reports.cells import Cells, SheetNames

MOST_ROWS = 1_048_576
MOST_COLUMNS = 16_384
_KEY = "row_key"
_BEFORE = ("Test", "Row status", "First seen")
_AFTER = ("Copies", "Exception")
_FIELDS = ("status", "first_seen", "copies", "exception", "row_key", "row")
_ROWS_MEASURED = 50


class RowSheets:
    """The rows of one category, on as many sheets as they need."""

    def __init__(self, book: Any, cells: Cells, tests: Sequence[Standing], rows: Mapping[str, pl.DataFrame]) -> None:
        self._book, self._cells, self._tests, self._rows = book, cells, tests, rows
        columns = list(dict.fromkeys(name for test in tests for name in test.columns_by_weight))
        room = MOST_COLUMNS - len(_BEFORE) - len(_AFTER) - 1
        self._columns = {name: len(_BEFORE) + at for at, name in enumerate(columns[:room])}
        self.columns_left_out = len(columns) - len(self._columns)
        self.sheets_of: dict[str, list[str]] = {}
        self.sheet_count = 0

    def write(self, category: str, names: SheetNames) -> None:
        remaining = sum(self._rows[test.id].height for test in self._tests)
        sheet: Any = None
        at = MOST_ROWS
        for test in self._tests:
            # A key stays text, as it is compared.
            kinds = {name: ValueKind.TEXT if name in test.key_columns else k for name, k in test.columns.items()}
            sheets = self.sheets_of[test.id] = []
            for row in self._rows[test.id].select(_FIELDS).iter_rows():
                if at == MOST_ROWS:
                    sheet, at = self._new_sheet(names.claim(category), min(remaining, MOST_ROWS - 1)), 1
                if sheet.name not in sheets:
                    sheets.append(sheet.name)
                self._write_row(sheet, at, test, kinds, row)
                at, remaining = at + 1, remaining - 1

    def _write_row(
        self, sheet: Any, at: int, test: Standing, kinds: Mapping[str, ValueKind], row: tuple[Any, ...]
    ) -> None:
        status, first_seen, copies, exception, row_key, document = row
        cells, values = self._cells, json.loads(document)
        cells.text(sheet, at, 0, test.name)
        cells.text(sheet, at, 1, status, cells.alarm if status == RowStatus.NEW.value else None)
        cells.own(sheet, at, 2, first_seen)
        for name, value in values.items():
            if value is not None and name in self._columns:
                cells.typed(sheet, at, self._columns[name], value, kinds[name])
        # For a test whose key has a column of that very name, a keys file holds that column there.
        key = values[_KEY] if _KEY in test.key_columns else row_key
        for column, value in enumerate((copies, exception, key), len(_BEFORE) + len(self._columns)):
            cells.own(sheet, at, column, value)

    def _new_sheet(self, name: str, height: int) -> Any:
        sheet, header = self._book.add_worksheet(name), sheet_header(self._columns)
        self.sheet_count += 1
        widths = [max(len(test.name) for test in self._tests), 14, 11, *self._widths(), 6, 28, 40]
        for column, (title, width) in enumerate(zip(header, widths, strict=True)):
            sheet.set_column(column, column, min(max(width + 2, len(title) + 4), 50))
            self._cells.text(sheet, 0, column, title, self._cells.header)
        sheet.freeze_panes(1, 1)
        sheet.autofilter(0, 0, height, len(header) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        return sheet

    def _widths(self) -> list[int]:
        widths = dict.fromkeys(self._columns, 0)
        for test in self._tests:
            for document in self._rows[test.id]["row"].head(_ROWS_MEASURED):
                for name, value in json.loads(document).items():
                    if name in widths:
                        widths[name] = max(widths[name], len(value or ""))
        return list(widths.values())


def sheet_header(columns: Collection[str]) -> list[str]:
    """A test's columns amid the report's. A keys file finds the test's by name, so ours give way, but for `row_key`."""
    taken = {_as_read(name) for name in columns}

    def free(title: str, suffix: str) -> str:
        return free(f"{title} {suffix}", suffix) if _as_read(title) in taken else title

    theirs = [free(name, "(data)") if name == _KEY else name for name in columns]
    before, after = ([free(title, "(report)") for title in ours] for ours in (_BEFORE, _AFTER))
    return [*before, *theirs, *after, _KEY]


def _as_read(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())
