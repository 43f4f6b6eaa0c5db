"""The one reader for files that people save from editors and spreadsheets."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from runner.errors import UnreadableFile

LARGEST_FILE_MB = 50
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30
_CELLS_OF_A_DATA_ROW = 5
_NARROW_ENCODINGS = ["utf_8", "cp1252"]
_WIDE_ENCODINGS = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_LINE_END = re.compile(r"\r\n|\r|\n")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\r|\n|$)', re.IGNORECASE)
_CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)
_PADDING = " \t\u00a0\u200b\ufeff\x1a"
_QUOTED = "\ud800"  # a lone surrogate, which no decoded text holds


@dataclass(frozen=True)
class SheetRow:
    """One row of a delimited file, with its line number."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """A delimited file's rows, and how it was written."""

    header: list[str]  # trimmed and in lower case
    header_line: int
    records: list[SheetRow]  # without the empty ones
    delimiter: str
    encoding: str
    newline: str
    ends_with_newline: bool

    def overflows(self, record: SheetRow) -> bool:
        """Whether the record has cells that no column heads, as after a stray delimiter."""
        named = max(position for position, name in enumerate(self.header) if name) + 1
        return len(record.cells) > len(self.header) or any(record.cells[named:])


def read_text(path: Path) -> tuple[str, str]:
    """The file's text, and the encoding that it was saved in."""
    try:
        if path.stat().st_size > LARGEST_FILE_MB * 1_000_000:
            raise UnreadableFile(f"The file is over the limit of {LARGEST_FILE_MB} MB. Split it.")
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableFile(f"The file can't be opened: {error.strerror}. Check its path.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UnreadableFile("This is a workbook or an archive, not text. Save it as CSV UTF-8.")
    from charset_normalizer import from_bytes

    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff")) or data[:200].count(0) > 1
    encodings = _WIDE_ENCODINGS if is_wide else _NARROW_ENCODINGS
    # Its own ranking goes by language, and misreads short lists of keys. A table's delimiters and line ends are ASCII.
    found = max(
        from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False, threshold=float("inf")),
        key=lambda each: ("\0" not in str(each), len(str(each).encode("ascii", "ignore")), each.encoding == "utf_8"),
        default=None,
    )
    if found is None or "\0" in str(found) or str(found).startswith("ï»¿"):  # the last is damaged UTF-8
        raise UnreadableFile("This is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(found).lstrip("\ufeff").rstrip("\x1a"), found.encoding.replace("_", "-")


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """Reads a delimited file. Its header is the first row that has the most `expected` names."""
    text, encoding = read_text(path)
    conflict = _CONFLICT.search(text)
    if conflict:
        line = len(_LINE_END.findall(text, 0, conflict.start())) + 1
        raise UnreadableFile("The file holds a merge conflict. Resolve it.", line)
    declared = _SEP_LINE.match(text)
    start = declared.end() if declared else 0
    delimiter, header = _find_header(text, start, declared[1] if declared else _DELIMITERS, expected)
    newline, records = _LINE_END.search(text), list(_records(text, start, delimiter))
    for title in records[:_TITLE_ROWS]:
        if title.line < header.line and sum(map(bool, title.cells)) >= _CELLS_OF_A_DATA_ROW:
            raise UnreadableFile("This row is above the header, as after a sort. Move the header up.", title.line)
    return Sheet(
        header=[_column_name(cell, expected) for cell in header.cells],
        header_line=header.line,
        records=[record for record in records if record.line > header.line],
        delimiter=delimiter,
        encoding=encoding,
        newline=newline.group() if newline else "\n",
        ends_with_newline=text.endswith(("\n", "\r")),
    )


def _find_header(text: str, start: int, delimiters: str, expected: Collection[str]) -> tuple[str, SheetRow]:
    candidates: list[tuple[str, SheetRow]] = []
    faults = []
    for delimiter in delimiters:
        try:
            candidates.extend((delimiter, row) for row in islice(_records(text, start, delimiter), _TITLE_ROWS))
        except UnreadableFile as fault:
            faults.append(fault)  # expected of a wrong delimiter; the right one raises it again later
    if not candidates:
        raise faults[0] if faults else UnreadableFile("The file is empty. It needs a header row.", 1)

    def fit(candidate: tuple[str, SheetRow]) -> tuple[int, int, int]:
        record = candidate[1]
        found = {_column_name(cell, expected) for cell in record.cells}.intersection(expected)
        return len(found), -record.line, len(record.cells)

    return max(candidates, key=fit)


def _column_name(cell: str, expected: Collection[str]) -> str:
    name = cell.strip(_PADDING).lower()
    joined = re.sub(r"[\s-]+", "_", name)
    return joined if name not in expected and joined in expected else name


def _records(text: str, start: int, delimiter: str) -> Iterator[SheetRow]:
    """Padding is part of a value only inside quotes. `csv` can't say which cells had any, so they are marked first."""
    split, pad = re.escape(delimiter), "[" + _PADDING.replace(delimiter, "") + "]*"
    quoted_cell = rf'(?<![^{split}\r\n]){pad}"([^"]*(?:""[^"]*)*)(?:("){pad}(?![^{split}\r\n]))?'
    marked = re.sub(quoted_cell, rf'"{_QUOTED}\1\2', text[start:])
    csv.field_size_limit(max(csv.field_size_limit(), len(marked)))
    reader, line = csv.reader(io.StringIO(marked, newline=""), delimiter=delimiter, strict=True), 1
    try:
        for row in reader:
            cells = [cell[1:] if cell.startswith(_QUOTED) else cell.strip(_PADDING) for cell in row]
            if any(cell.strip() for cell in cells):
                yield SheetRow(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        cause = 'A quote is not closed where its cell ends. Write a quote inside a cell as "".'
        raise UnreadableFile(cause, line) from None


def format_record(cells: list[str], delimiter: str) -> str:
    """One row as text, without a line end."""
    row, is_padded = io.StringIO(), any(cell != cell.strip(_PADDING) for cell in cells)
    csv.writer(row, delimiter=delimiter, quoting=csv.QUOTE_ALL if is_padded else csv.QUOTE_MINIMAL).writerow(cells)
    return row.getvalue().removesuffix("\r\n")
