"""The workbook: a summary, then the failing rows of each category."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from runner.model.enums import Verdict
from runner.reports.backlog import Backlog, Standing
from runner.reports.cells import LONGEST_CELL, Cells, SheetNames
from runner.reports.remarks import remarks_on
from runner.reports.row_sheets import RowSheets
from runner.text.phrases import listed, plural
from runner.text.rows import MASK
from runner.triage.origins_prose import trace_lines

_SUMMARY_COLUMNS = {
    "Test": 46, "Table": 22, "Topics": 16, "Verdict": 11, "New": 10, "Known": 10, "Under threshold": 18,
    "Excepted": 12, "Oldest known": 16, "Sheet": 22, "What it checks": 60, "Remarks": 60,
}  # fmt: skip


def write_workbook(backlog: Backlog, rows: Mapping[str, pl.DataFrame], path: Path) -> list[str]:
    """Returns what Excel's limits did to the rows. The summary says it too."""
    categories: dict[str, list[Standing]] = defaultdict(list)
    for test in backlog.tests:
        if test.id in rows:
            categories[test.category or test.table or "Other"].append(test)
    with tempfile.TemporaryDirectory(prefix="run-data-tests-") as scratch:
        # Each row goes to a scratch file as soon as it is written.
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        cells, names = Cells(book), SheetNames()
        summary = book.add_worksheet(names.claim("Summary"))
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
    for column, width in enumerate(_SUMMARY_COLUMNS.values()):
        sheet.set_column(column, column, width)
    cells.text(sheet, 0, 0, backlog.title, cells.title)
    cells.text(sheet, 1, 0, f"As of {backlog.as_of}, run {backlog.run_id}")
    cells.text(sheet, 2, 0, "All tests", cells.strong)
    for column, count in enumerate(backlog.overall[-1], 4):
        cells.own(sheet, 2, column, count)
    warnings = [*backlog.caveats, *limits]
    if backlog.problems:
        warnings.insert(0, f"The run had problems: {' '.join(backlog.problems)}")
    if masked := [t.name for t in backlog.tests if t.id in sheets_of and t.key_is_masked]:
        warnings.append(f"Keys that hold personal data are shown as {MASK}, and can't be copied: {listed(masked)}.")
    for row, warning in enumerate(warnings, 3):
        cells.text(sheet, row, 0, warning, cells.strong)
    top = len(warnings) + 4
    for column, title in enumerate(_SUMMARY_COLUMNS):
        cells.text(sheet, top, column, title, cells.header)
    for row, test in enumerate(backlog.tests, top + 1):
        values = (
            test.name,
            test.table,
            ", ".join(test.topics),
            test.verdict.value,
            *(test.counts or (None,) * 4),
            test.oldest_known,
            ", ".join(sheets_of.get(test.id, ())),
            test.description,
            " ".join([*trace_lines(test.trace), *remarks_on(test)]),
        )
        alarm = test.needs_attention and test.verdict is not Verdict.WARN
        for column, value in enumerate(values):
            cells.own(
                sheet, row, column, None if value == "" else value, cells.alarm if alarm and column == 3 else None
            )
    sheet.freeze_panes(top + 1, 0)
    sheet.autofilter(top, 0, top + len(backlog.tests), len(_SUMMARY_COLUMNS) - 1)
