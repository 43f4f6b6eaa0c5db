"""The one reader for files that people save from editors and spreadsheets."""

from __future__ import annotations

import codecs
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
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LINE_END = re.compile(r"\r\n|\r|\n")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\r|\n|$)', re.IGNORECASE)
_CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)
_PADDING = " \t\u00a0\u200b\ufeff\x1a"


@dataclass(frozen=True)
class Record:
    """One row of a delimited file, with its line number."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """A delimited file's rows, and how it was written."""

    header: list[str]  # trimmed and in lower case
    header_line: int
    records: list[Record]  # without the empty ones
    delimiter: str
    encoding: str
    newline: str
    ends_with_newline: bool

    def overflows(self, record: Record) -> bool:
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
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a"), encoding
    raise UnreadableFile("This is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _likely_encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    if data[:200].count(0) > len(data[:200]) // 4:
        return ["utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be"]
    return ["utf-8", "cp1252"]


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


def _find_header(text: str, start: int, delimiters: str, expected: Collection[str]) -> tuple[str, Record]:
    candidates: list[tuple[str, Record]] = []
    faults = []
    for delimiter in delimiters:
        try:
            candidates.extend((delimiter, row) for row in islice(_records(text, start, delimiter), _TITLE_ROWS))
        except UnreadableFile as fault:
            faults.append(fault)  # expected of a wrong delimiter; the right one raises it again later
    if not candidates:
        raise faults[0] if faults else UnreadableFile("The file is empty. It needs a header row.", 1)

    def fit(candidate: tuple[str, Record]) -> tuple[int, int, int]:
        record = candidate[1]
        found = {_column_name(cell, expected) for cell in record.cells}.intersection(expected)
        return len(found), -record.line, len(record.cells)

    return max(candidates, key=fit)


def _column_name(cell: str, expected: Collection[str]) -> str:
    name = cell.strip(_PADDING).lower()
    joined = re.sub(r"[\s-]+", "_", name)
    return joined if name not in expected and joined in expected else name


def _records(text: str, start: int, delimiter: str) -> Iterator[Record]:
    """The `csv` module can't say whether a cell was quoted, and only quoted padding is part of a value."""
    split = re.escape(delimiter)
    pad = "[" + _PADDING.replace(delimiter, "") + "]*"
    cell = re.compile(rf'(?:{pad}"([^"]*(?:""[^"]*)*)"{pad}|(?!{pad}")([^{split}\r\n]*))({split}|\r\n|\r|\n|\Z)')
    plain_line = re.compile(r'([^"\r\n]*)(?:\r\n|\r|\n|\Z)')
    position, line = start, 1
    while position < len(text):
        first_line = line
        if found := plain_line.match(text, position):
            cells = [value.strip(_PADDING) for value in found[1].split(delimiter)]
            position = found.end()
        else:
            cells, ended = [], False
            while not ended:
                found = cell.match(text, position)
                if found is None:
                    cause = 'A quote is not closed where its cell ends. Write a quote inside a cell as "".'
                    raise UnreadableFile(cause, line)
                quoted, bare, end = found.groups()
                cells.append(bare.strip(_PADDING) if quoted is None else quoted.replace('""', '"'))
                line += len(_LINE_END.findall(quoted or ""))
                position, ended = found.end(), end != delimiter
        line += 1
        if any(value.strip() for value in cells):
            yield Record(first_line, cells)


def format_record(cells: list[str], delimiter: str) -> str:
    """One row as text, quoted only where it must be."""

    def written(value: str) -> str:
        plain = value == value.strip(_PADDING) and not re.search(f'["\r\n{re.escape(delimiter)}]', value)
        return value if plain else '"' + value.replace('"', '""') + '"'

    return delimiter.join(written(value) for value in cells)
