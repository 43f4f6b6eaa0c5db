"""Checks one row of an exceptions file, and reports all of its faults."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date

from runner.exceptions.key_lists import KeyLists
from runner.exceptions.targets import NoSingleTarget, Targets
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding, notice
from runner.model.project import DataTest, Kind
from runner.text.columns import column_name
from runner.text.dates import parse_day, parse_moment
from runner.text.phrases import did_you_mean, listed, one_line
from runner.text.rows import invisible_in

SCOPING_COLUMNS = ("entity_column", "entity_key", "day_from", "day_to")
COLUMNS = (
    "target_kind",
    "exception_kind",
    "target_key",
    *SCOPING_COLUMNS,
    "expires_on",
    "reason",
    "owner",
    "ticket",
    "created_on",
    "target_model",
    "target_column",
    "entity_keys_from",
)
_TARGET_KINDS = {kind.value: kind for kind in (Kind.SINGULAR, Kind.GENERIC, Kind.FRESHNESS)}
FORMULA = re.compile(r"\s*[=+@-]")
_ROUNDED_NUMBER = re.compile(r"-?\d([.,]\d+)?E\+\d+", re.IGNORECASE)


@dataclass(frozen=True)
class FileContext:
    """What every row of one exceptions file is checked against."""

    file: str
    package: str
    targets: Targets
    key_lists: KeyLists
    require_scope: bool


@dataclass
class RowCheck:
    """Call `exception`, then read `findings`, and `test` for the test that the row names."""

    context: FileContext
    line: int
    cells: Mapping[str, str]
    findings: list[Finding] = field(default_factory=list)
    test: DataTest | None = None

    def exception(self) -> ExceptionRule | None:
        """The row's exception, or None if it has a fault: a bad row covers nothing."""
        test = self.test = self._target()
        expires_on = self._expiry()
        for name, step in (("reason", "why these rows are fine"), ("owner", "who answers for this exception")):
            if not self._text(name):
                self._fault(f"missing_{name}", f"{name} is empty. Write {step}.")
        self._day("created_on", lambda text: parse_moment(text).date())
        column, keys = self._entity(test)
        day_from, day_to = self._days(test)
        if test is None or any(finding.is_problem for finding in self.findings):
            return None
        return ExceptionRule(
            file=self.context.file,
            line=self.line,
            test=test,
            reason=self._prose("reason"),
            owner=self._prose("owner"),
            ticket=self._prose("ticket"),
            expires_on=expires_on,
            entity_column=column or None,
            entity_keys=keys,
            keys_from=self._text("entity_keys_from") or None,
            day_from=day_from,
            day_to=day_to,
        )

    def _text(self, name: str) -> str:
        return self.cells.get(name, "").strip()

    def _prose(self, name: str) -> str:
        """Without the leading quote that keeps a spreadsheet from running it as a formula."""
        text = self._text(name)
        return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text

    def _quoted(self, name: str) -> str:
        return f"{name} '{one_line(self._text(name), 100)}'"

    def _fault(self, code: str, message: str) -> None:
        self.findings.append(Finding(code, message, self.context.file, self.line))

    def _renamed(self, name: str, now: str) -> None:
        message = f"{self._quoted(name)} works only while meta.renamed_from names it. Write {now}."
        self.findings.append(notice("former_name", message, self.context.file, self.line))

    def _target(self) -> DataTest | None:
        kind = _TARGET_KINDS.get(self._text("target_kind").lower())
        if kind is None:
            message = f"{self._quoted('target_kind')} is not supported. Write singular, generic or freshness."
            self._fault("unsupported_target_kind", message)
        key = self._text("target_key")
        try:
            test = self.context.targets.find(kind, key, self._text("target_model"), self._text("target_column"))
        except NoSingleTarget as error:
            self._fault(error.code, str(error))
            return None
        if key.removeprefix(f"{test.package}.") in test.former_names:
            self._renamed("target_key", test.handle)
        if test.renames.tables.get(self._text("target_model")) == test.table_name:
            self._renamed("target_model", test.table_name)
        if test.column and test.renames.columns.get(self._text("target_column").lower()) == test.column:
            self._renamed("target_column", test.column)
        scope = test.meta.scope
        if scope and scope.forbidden:
            message = f"'{key}' forbids exceptions. Delete the row, or change the test's meta.exception_scope."
        elif scope is None and self.context.require_scope and test.kind is not Kind.FRESHNESS:
            message = f"'{key}' declares no meta.exception_scope, and require_scope is on. Declare one."
        else:
            return test
        self._fault("unregistered_target_key", message)
        return None

    def _expiry(self) -> date | None:
        kind, given = self._text("exception_kind").lower(), self._text("expires_on")
        if kind not in ("temporary", "structural"):
            message = f"{self._quoted('exception_kind')} is not known. Write temporary or structural."
            self._fault("unknown_exception_kind", message)
        elif kind == "temporary" and not given:
            message = "expires_on is empty. Write the last day of this temporary exception, as YYYY-MM-DD."
            self._fault("missing_expires_on", message)
        elif kind == "structural" and given:
            message = f"A structural exception has {self._quoted('expires_on')}. Empty it, or write temporary."
            self._fault("structural_with_expires_on", message)
        return self._day("expires_on")

    def _day(self, name: str, parse: Callable[[str], date] = parse_day) -> date | None:
        try:
            return parse(self._text(name)) if self._text(name) else None
        except ValueError as error:
            self._fault("invalid_date", f"{self._quoted(name)} {error}. Write it as YYYY-MM-DD.")
            return None

    def _entity(self, test: DataTest | None) -> tuple[str, tuple[str, ...]]:
        column, source = column_name(self._text("entity_column")), self._text("entity_keys_from")
        keys: tuple[str, ...] = (self.cells["entity_key"],) if self._text("entity_key") else ()
        scope = test.meta.scope if test else None
        if test and column in test.renames.columns and not any(column in table.columns for table in test.tables):
            column = test.renames.columns[column]
            self._renamed("entity_column", column)
        if test and test.kind is Kind.FRESHNESS and (column or keys or source):
            message = "A source's freshness has no rows to choose among. Empty entity_column and the keys."
            self._fault("unknown_entity_column", message)
            return "", ()
        if column and not keys and not source:
            message = f"{self._quoted('entity_column')} has no entity_key. Write the value to cover."
            self._fault("entity_column_without_entity_key", message)
        if not column and (keys or source):
            message = "The row gives a key, and entity_column is empty. Write the column that holds the key."
            self._fault("unknown_entity_column", message)
        if column and scope and column not in scope.entity_columns:
            allowed = listed(scope.entity_columns) or "none"
            hint = did_you_mean(column, scope.entity_columns) or " Use one, or add it to meta.exception_scope."
            message = f"{self._quoted('entity_column')} is not one that the test declares ({allowed}).{hint}"
            self._fault("unknown_entity_column", message)
        if source:
            keys = self._listed_keys(test, has_key=bool(keys))
        if any(_ROUNDED_NUMBER.fullmatch(key) for key in keys):
            message = (
                "A key is written like 1.23E+15, as a spreadsheet shortens a long number. "
                "Format its column as text, and type the key again."
            )
            self.findings.append(notice("rounded_key", message, self.context.file, self.line))
        if found := next(filter(None, map(invisible_in, keys)), None):
            message = f"A key holds {found}, which is compared as it is. If it came with a paste, type the key again."
            self.findings.append(notice("invisible_in_key", message, self.context.file, self.line))
        return column, keys

    def _listed_keys(self, test: DataTest | None, has_key: bool) -> tuple[str, ...]:
        if has_key:
            self._fault("unknown_key_source", "The row has both entity_key and entity_keys_from. Keep one.")
        if test and test.reads_exceptions_seed:
            message = (
                f"'{test.name}' reads the exceptions seed in its own SQL, where this row's empty entity_key "
                "would cover the whole test. Take that filter out of the SQL, or write a row for each key."
            )
            self._fault("prefiltered_target", message)
        try:
            return self.context.key_lists.keys(self._text("entity_keys_from"), self.context.package)
        except ValueError as error:
            self._fault("unknown_key_source", f"{self._quoted('entity_keys_from')} {error}")
            return ()

    def _days(self, test: DataTest | None) -> tuple[date | None, date | None]:
        first, last = self._day("day_from"), self._day("day_to")
        if first and last and first > last:
            self._fault("day_range_inverted", f"day_from {first} is after day_to {last}. Swap them.")
        given = " and ".join(self._quoted(name) for name in ("day_from", "day_to") if self._text(name))
        if test and given:
            scope = test.meta.scope
            step = "Name its day_column in meta.exception_scope, or empty the days."
            if test.kind is Kind.FRESHNESS:
                step = "Empty the days; expires_on ends the exception."
            if scope is None or not scope.allows_days:
                self._fault("day_scope_not_supported", f"'{test.name}' does not allow {given}. {step}")
            elif scope.day_column is None:
                self._fault("day_column_missing", f"'{test.name}' has no column to compare with {given}. {step}")
        return first, last
