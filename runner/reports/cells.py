"""Writes cells that Excel shows as they are: no formula, no link, no lost digit."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from runner.model.rows import ValueKind

LONGEST_CELL = 32_767
_CUT = "… (cut)"
_LONGEST_SHEET_NAME = 31
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_DIGITS = 15
# Excel's calendar is a day out before this.
_FIRST_DAY = date(1900, 3, 1)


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

    def own(self, sheet: Any, row: int, column: int, value: str | int | date | None, style: Any = None) -> None:
        """One of the report's own values."""
        if isinstance(value, date):
            sheet.write_datetime(row, column, value, self._day)
        elif isinstance(value, int):
            sheet.write_number(row, column, value, self._count)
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
