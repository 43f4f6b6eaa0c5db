"""Finds the exceptions files, reads them, and adds a row to one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import Fault, UnreadableFile, bad_input
from runner.exceptions.key_lists import KeyLists
from runner.exceptions.targets import Targets
from runner.exceptions.validation import COLUMNS, SCOPING_COLUMNS, FileContext, RowCheck
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding
from runner.model.project import Project, names_exceptions_seed
from runner.text.phrases import nearest
from runner.text.sheets import Sheet, SheetRow, format_record, read_sheet

_UNREADABLE = "unreadable_exceptions"
# Optional columns that narrow a row. If a typo in the header hid one, its rows would cover more than was meant.
_NARROWING_COLUMNS = ("expires_on", "target_model", "target_column", "entity_keys_from")


@dataclass
class ExceptionRules:
    """The valid rows of all the exceptions files, and what is wrong with the others."""

    valid: list[ExceptionRule] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # The unique ids of the tests that a bad row may have been meant for.
    tests_with_bad_rows: set[str] = field(default_factory=set)

    def by_test(self) -> dict[str, list[ExceptionRule]]:
        grouped: dict[str, list[ExceptionRule]] = {}
        for exception in self.valid:
            grouped.setdefault(exception.test.unique_id, []).append(exception)
        return grouped


def exception_files(project: Project, extra: Iterable[Path]) -> dict[Path, str]:
    """Each file, with the package whose tests it covers."""
    seeds = sorted(project.seeds, key=lambda seed: (seed.package != project.name, seed.path))
    files = {seed.path: seed.package for seed in seeds if names_exceptions_seed(seed.name)}
    for path in extra:
        if path.resolve() not in {known.resolve() for known in files}:
            files[path] = project.name
    return files


def read_exceptions(project: Project, extra: Iterable[Path], require_scope: bool) -> ExceptionRules:
    """Reads and checks the project's exceptions seeds and the `extra` files."""
    exceptions, key_lists = ExceptionRules(), KeyLists(project)
    for path, package in exception_files(project, extra).items():
        context = FileContext(_shown(path, project), package, Targets(project, package), key_lists, require_scope)
        try:
            sheet = _read(path)
        except UnreadableFile as error:
            exceptions.findings.append(Finding(_UNREADABLE, str(error), context.file, error.line))
            exceptions.tests_with_bad_rows |= {
                test.unique_id for test in project.tests if package in (project.name, test.package)
            }
            continue
        for record in sheet.records:
            if cause := _cell_count_fault(sheet, record):
                exceptions.findings.append(Finding(_UNREADABLE, cause, context.file, record.line))
                exceptions.tests_with_bad_rows |= context.targets.named_among(record.cells)
                continue
            check = RowCheck(context, record.line, dict(zip(sheet.header, record.cells, strict=False)))
            if exception := check.exception():
                exceptions.valid.append(exception)
            elif check.test:
                exceptions.tests_with_bad_rows.add(check.test.unique_id)
            else:
                exceptions.tests_with_bad_rows |= context.targets.named_among(record.cells)
            exceptions.findings += check.findings
    return exceptions


def append_exception(
    project: Project, path: Path, cells: Mapping[str, str], require_scope: bool, dry_run: bool
) -> tuple[ExceptionRule, list[Finding]]:
    """Appends a valid row in the file's own style, and leaves its other bytes alone."""
    file = _shown(path, project)
    try:
        sheet = _read(path)
    except UnreadableFile as error:
        raise bad_input(_UNREADABLE, str(error), file, error.line) from None
    lacking = [name for name, value in cells.items() if value and name not in (*sheet.header, "created_on")]
    if lacking:
        message = f"The file has no column {' or '.join(lacking)}. Add it to the header first."
        raise bad_input(_UNREADABLE, message, file, sheet.header_line)
    package = exception_files(project, [path]).get(path, project.name)
    context = FileContext(file, package, Targets(project, package), KeyLists(project), require_scope)
    lines = path.read_bytes().decode(sheet.encoding).rstrip("\x1a").encode().splitlines()
    check = RowCheck(context, len(lines) + 1, cells)
    exception = check.exception()
    if exception is None:
        raise Fault(*check.findings)
    row = format_record([cells.get(name, "") for name in sheet.header], sheet.delimiter)
    try:
        data = (("" if sheet.ends_with_newline else sheet.newline) + row + sheet.newline).encode(sheet.encoding)
        if not dry_run:
            with path.open("ab") as stream:
                stream.write(data)
    except UnicodeEncodeError:
        message = f"The file is saved as {sheet.encoding}, which can't hold this text. Save it as UTF-8."
        raise bad_input(_UNREADABLE, message, file) from None
    except OSError as error:
        raise bad_input(_UNREADABLE, f"The file can't be written: {error.strerror}.", file) from None
    return exception, check.findings


def _shown(path: Path, project: Project) -> str:
    return Path(os.path.relpath(path, project.root)).as_posix()


def _read(path: Path) -> Sheet:
    sheet = read_sheet(path, COLUMNS)
    others = [name for name in sheet.header if name not in COLUMNS]
    lacking = [
        name + (f" (it has '{typo}')" if (typo := nearest(name, others)) else "")
        for name in (*SCOPING_COLUMNS, "target_key")
        if name not in sheet.header
    ]
    if lacking:
        cause = (
            f"The header lacks {', '.join(lacking)}, so none of the file's rows is used: "
            "they could cover more than was meant. Add each column, even if it stays empty."
        )
        raise UnreadableFile(cause, sheet.header_line)
    for name in _NARROWING_COLUMNS:
        if name not in sheet.header and (typo := nearest(name, others, cutoff=0.8)):
            cause = f"The header has '{typo}', which is not read. Rename it to {name}, or to something unlike that."
            raise UnreadableFile(cause, sheet.header_line)
    for name in COLUMNS:
        if sheet.header.count(name) > 1:
            raise UnreadableFile(f"The header has {name} twice. Keep one.", sheet.header_line)
    return sheet


def _cell_count_fault(sheet: Sheet, record: SheetRow) -> str | None:
    if sheet.overflows(record):
        return (
            f"The row has {len(record.cells)} cells, more than the header names. "
            f"Put quotes around a value that holds {sheet.delimiter!r}."
        )
    if len(record.cells) < len(sheet.header):
        cut = [name for name in sheet.header[len(record.cells) :] if name in SCOPING_COLUMNS]
        if cut:
            return f"The row ends before {', '.join(cut)}. Give it a cell for every column, even an empty one."
    return None
