"""The workbook: a summary, the progress, then the failing rows of each category.

Rows copied with their header are a keys file. Excel shows every cell as it is: no formula, no link, no lost digit.
"""

from __future__ import annotations

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from runner.model.enums import RowStatus, Verdict
from runner.model.rows import ValueKind
from runner.reports.backlog import Backlog, BacklogTest
from runner.reports.failing_rows import AFTER_COLUMNS, BEFORE_COLUMNS, sheet_header
from runner.text.phrases import listed, plural
from runner.text.rows import MASK
from runner.triage.origins import trace_lines

MOST_ROWS = 1_048_576
MOST_COLUMNS = 16_384
_KEY = "row_key"
_FIELDS = ("status", "first_seen", "copies", "exception", "row_key", "row")
_ROWS_MEASURED = 50
LONGEST_CELL = 32_767
_CUT = "… (cut)"
_LONGEST_SHEET_NAME = 31
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_DIGITS = 15
# Excel's calendar is a day out before this.
_FIRST_DAY = date(1900, 3, 1)
_SUMMARY_COLUMNS = {
    "Test": 46, "Table": 22, "Topics": 16, "Verdict": 11, "New": 10, "Known": 10, "Under threshold": 18,
    "Excepted": 12, "Oldest known": 16, "Guarantee": 13, "Sheet": 22, "What it checks": 60, "Blind spot": 60,
    "Remarks": 60,
}  # fmt: skip
_PROGRESS_COLUMNS = {
    "By": 14, "Name": 26, "Backlog": 11, "New": 9, "Known": 10, "Change": 11, "Since": 12, "Fixed": 9,
    "Median days to fix": 21, "Oldest row first seen": 23, "Its age in days": 17, "Its test": 46, "Its key": 40,
}  # fmt: skip


def write_workbook(backlog: Backlog, path: Path) -> list[str]:
    """Returns what Excel's limits did to the rows. The summary says it too."""
    rows = backlog.rows()
    categories: dict[str, list[BacklogTest]] = defaultdict(list)
    for test in backlog.tests:
        if test.id in rows:
            categories[test.latest["category"] or test.latest.table or "Other"].append(test)
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as scratch:
        # Each row goes to a scratch file as soon as it is written.
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        cells, names = Cells(book), SheetNames()
        summary = book.add_worksheet(names.claim("Summary"))
        _write_progress(book.add_worksheet(names.claim("Progress")), cells, backlog)
        sheets_of: dict[str, list[str]] = {}
        limits = []
        for category, tests in categories.items():
            sheets = RowSheets(book, cells, tests, rows)
            sheets.write(category, names)
            sheets_of |= sheets.sheets_of
            if sheets.sheet_count > 1:
                limits.append(f"The rows of {category} are too many for one sheet, and take {sheets.sheet_count}.")
            if sheets.columns_left_out:
                limits.append(f"A sheet has no room for {plural(sheets.columns_left_out, 'column')} of {category}.")
        if cells.cut:
            limits.append(f"Excel holds {LONGEST_CELL:,} characters in a cell, which cut {plural(cells.cut, 'value')}.")
        _write_summary(summary, cells, backlog, sheets_of, limits)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
    return limits


def _write_summary(
    sheet: Any, cells: Cells, backlog: Backlog, sheets_of: Mapping[str, list[str]], limits: Sequence[str]
) -> None:
    cells.text(sheet, 0, 0, backlog.title, cells.title)
    cells.text(sheet, 1, 0, f"As of {backlog.as_of}, run {backlog.run_id}")
    cells.text(sheet, 2, 0, "All tests", cells.strong)
    for column, count in enumerate(backlog.counts, 4):
        cells.own(sheet, 2, column, count)
    warnings = [*backlog.caveats, *limits]
    if backlog.problems:
        warnings.insert(0, f"The run had problems: {' '.join(backlog.problems)}")
    if masked := [t.name for t in backlog.tests if t.id in sheets_of and t.key_is_masked]:
        warnings.append(f"Keys that hold personal data are shown as {MASK}, and can't be copied: {listed(masked)}.")
    for row, warning in enumerate(warnings, 3):
        cells.text(sheet, row, 0, warning, cells.strong)
    top = len(warnings) + 4
    _write_header(sheet, cells, top, _SUMMARY_COLUMNS, len(backlog.tests))
    for row, test in enumerate(backlog.tests, top + 1):
        values = (
            test.name,
            test.latest.table,
            ", ".join(test.topics),
            test.verdict.value,
            *(test.counts or (None,) * 4),
            test.oldest_known,
            test.loaded.guarantee,
            ", ".join(sheets_of.get(test.id, ())),
            test.latest["description"],
            test.loaded.meaning.blind_spot,
            " ".join([*trace_lines(test.trace), *test.notes]),
        )
        alarm = test.needs_attention and test.verdict is not Verdict.WARN
        for column, value in enumerate(values):
            style = cells.alarm if alarm and column == 3 else None
            cells.own(sheet, row, column, None if value == "" else value, style)


def _write_progress(sheet: Any, cells: Cells, backlog: Backlog) -> None:
    names = {test.id: test.name for test in backlog.tests}
    kinds = [("", [backlog.overall]), ("topic", backlog.by_topic), *backlog.by_grouping.items()]
    standings = [(kind, each) for kind, of_kind in kinds for each in of_kind]
    _write_header(sheet, cells, 0, _PROGRESS_COLUMNS, len(standings))
    for row, (kind, each) in enumerate(standings, 1):
        now, since, oldest = each.series[-1], each.steps[0], each.oldest
        values = (
            *(kind or None, each.label, each.backlog, now.new, now.known, each.change),
            *(since.date() if isinstance(since, datetime) else since, each.fixed, each.median_days),
            *((oldest.first_seen, oldest.days, names[oldest.test], oldest.key) if oldest else ()),
        )
        for column, value in enumerate(values):
            cells.own(sheet, row, column, value)


def _write_header(sheet: Any, cells: Cells, row: int, widths: Mapping[str, int], height: int) -> None:
    for column, (title, width) in enumerate(widths.items()):
        sheet.set_column(column, column, width)
        cells.text(sheet, row, column, title, cells.header)
    sheet.freeze_panes(row + 1, 0)
    sheet.autofilter(row, 0, row + height, len(widths) - 1)


class RowSheets:
    """The rows of one category, on as many sheets as they need."""

    def __init__(self, book: Any, cells: Cells, tests: Sequence[BacklogTest], rows: Mapping[str, pl.DataFrame]) -> None:
        self._book, self._cells, self._tests, self._rows = book, cells, tests, rows
        columns = list(dict.fromkeys(name for test in tests for name in test.columns))
        room = MOST_COLUMNS - len(BEFORE_COLUMNS) - len(AFTER_COLUMNS) - 1
        self._columns = {name: len(BEFORE_COLUMNS) + at for at, name in enumerate(columns[:room])}
        self.columns_left_out = len(columns) - len(self._columns)
        self.sheets_of: dict[str, list[str]] = {}
        self.sheet_count = 0

    def write(self, category: str, names: SheetNames) -> None:
        remaining = sum(self._rows[test.id].height for test in self._tests)
        sheet: Any = None
        at = MOST_ROWS
        for test in self._tests:
            # A key stays text, as it is compared.
            kinds = test.columns | dict.fromkeys(test.loaded.key_columns, ValueKind.TEXT)
            sheets = self.sheets_of[test.id] = []
            for row in self._rows[test.id].select(_FIELDS).iter_rows():
                if at == MOST_ROWS:
                    sheet, at = self._new_sheet(names.claim(category), min(remaining, MOST_ROWS - 1)), 1
                if sheet.name not in sheets:
                    sheets.append(sheet.name)
                self._write_row(sheet, at, test, kinds, row)
                at, remaining = at + 1, remaining - 1

    def _write_row(
        self, sheet: Any, at: int, test: BacklogTest, kinds: Mapping[str, ValueKind], row: tuple[Any, ...]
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
        key = values[_KEY] if _KEY in test.loaded.key_columns else row_key
        for column, value in enumerate((copies, exception, key), len(BEFORE_COLUMNS) + len(self._columns)):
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


class Cells:
    """Writes a workbook's cells so that text stays text, and counts those that had to be cut."""

    def __init__(self, book: Any) -> None:
        self.cut = 0
        # The text format keeps a cell text when somebody edits it.
        self.plain = book.add_format({"num_format": "@"})
        self.header = book.add_format({"num_format": "@", "bold": True, "bg_color": "#1F2A44", "font_color": "#FFFFFF"})
        self.title = book.add_format({"bold": True, "font_size": 15})
        self.strong = book.add_format({"num_format": "@", "bold": True})
        self.alarm = book.add_format({"num_format": "@", "bold": True, "bg_color": "#FDE7E4", "font_color": "#B42318"})
        self._count = book.add_format({"num_format": "#,##0"})
        self._day = book.add_format({"num_format": "yyyy-mm-dd", "align": "left"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss", "align": "left"})

    def text(self, sheet: Any, row: int, column: int, value: str, style: Any = None) -> None:
        if len(value) * 2 > LONGEST_CELL and len(units := value.encode("utf-16-le")) > LONGEST_CELL * 2:
            value = units[: (LONGEST_CELL - len(_CUT)) * 2].decode("utf-16-le", "ignore") + _CUT
            self.cut += 1
        if value.startswith("<r>") and value.endswith("</r>"):
            # XlsxWriter takes such a string for its own markup, and writes it unescaped. In pieces, it is escaped.
            sheet.write_rich_string(row, column, value[0], value[1], value[2:], style or self.plain)
        else:
            sheet.write_string(row, column, value, style or self.plain)

    def own(self, sheet: Any, row: int, column: int, value: str | float | date | None, style: Any = None) -> None:
        """One of the report's own values."""
        if isinstance(value, date):
            sheet.write_datetime(row, column, value, self._day)
        elif isinstance(value, int | float):
            sheet.write_number(row, column, value, self._count if isinstance(value, int) else None)
        elif value is not None:
            self.text(sheet, row, column, value, style)

    def typed(self, sheet: Any, row: int, column: int, value: str, kind: ValueKind) -> None:
        """A number or a date where Excel holds it exactly, so that it can be sorted and summed. Else text."""
        if kind in (ValueKind.INTEGER, ValueKind.NUMBER):
            if _NUMBER.fullmatch(value) and len(value.lstrip("-").replace(".", "")) <= _MOST_DIGITS:
                sheet.write_number(row, column, float(value))
                return
        elif kind in (ValueKind.DATE, ValueKind.TIMESTAMP) and len(value) in (10, 19):
            with suppress(ValueError):
                if (moment := datetime.fromisoformat(value)).date() >= _FIRST_DAY:
                    sheet.write_datetime(row, column, moment, self._day if kind is ValueKind.DATE else self._moment)
                    return
        self.text(sheet, row, column, value)


class SheetNames:
    """Valid names that differ whatever their case."""

    def __init__(self) -> None:
        self._taken = {"history"}  # Excel's own

    def claim(self, wanted: str) -> str:
        base = " ".join(re.sub("[\\[\\]:*?/\\\\\x00-\x1f\ufffe\uffff]", " ", wanted).split())
        number = 1
        while True:
            suffix = f" ({number})" if number > 1 else ""
            units = base.encode("utf-16-le")[: (_LONGEST_SHEET_NAME - len(suffix)) * 2]
            name = (units.decode("utf-16-le", "ignore").strip("' ") or "Other") + suffix
            if name.casefold() not in self._taken:
                self._taken.add(name.casefold())
                return name
            number += 1
