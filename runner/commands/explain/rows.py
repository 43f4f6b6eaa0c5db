"""`explain --key`: finds the rows that a key names, and what the state holds on each."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

import polars as pl

from runner.commands.explain.alerts import RowTelling, row_tellings
from runner.commands.explain.case import Case, Record
from runner.commands.explain.snapshots import Versions
from runner.errors import bad_input
from runner.identity.selectors import KeySelector, match_keys
from runner.model.enums import RowStatus
from runner.model.rows import ValueKind
from runner.state.history.records import coverage_in
from runner.text.phrases import listed
from runner.triage.known_rows import about_other_data

MOST_KEYS = 3  # so that the answer fits a screen
_STATUS = pl.col("row_status").cast(pl.Enum([status.value for status in RowStatus]))


@dataclass
class Trail:
    """One key's trail through the state."""

    row_key: str
    # In the run: row_status, exception_file, exception_line, copies, first_seen, gaps. Empty if it does not fail.
    failing: list[Record] = field(default_factory=list)
    # Its entry in each comparable version, newest first; None where a version lacks it.
    entries: dict[int, Record | None] = field(default_factory=dict)
    # Whether the compared version holds it only for other data, such as another tenant's table.
    accepted_elsewhere: bool = False
    since: datetime | None = None
    last_failed_in: str | None = None
    told: list[RowTelling] = field(default_factory=list)

    def copies(self, status: RowStatus) -> int:
        """How many of its failing copies have the status."""
        return sum(part["copies"] for part in self.failing if part["row_status"] == status)


@dataclass(frozen=True)
class Search:
    """Looks for keys in one test's runs and snapshots. Without a selector, it finds every key."""

    case: Case
    versions: Versions
    selector: KeySelector | None
    kinds: Mapping[str, ValueKind]
    zone: tzinfo

    def matching(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows whose `row_key` the selector names."""
        if self.selector is None:
            return rows
        return rows.filter(match_keys(rows["row_key"], self.kinds, [self.selector], self.zone)[0])

    def entries(self) -> dict[int, pl.DataFrame]:
        """The matching rows of each version that has comparable keys."""
        columns = tuple(sorted(self.kinds))
        comparable = ((number, self.versions.rows(number, columns)) for number in self.versions.searched)
        return {number: self.matching(rows.collect()) for number, rows in comparable if rows is not None}

    def applies(self, version: int, entry: Record) -> bool:
        """Whether an entry was accepted for the data that the run looked at."""
        snapshot = self.versions.get(version)
        assert snapshot is not None
        return not about_other_data(snapshot.header.identity, coverage_in(self.case.result))(coverage_in(entry))

    def last_failure(self) -> tuple[str | None, list[str]]:
        """The latest of the recent runs before this one in which such keys failed."""
        for record in self.case.others:
            if record["run_id"] < self.case.run_id and record["key_columns"] == sorted(self.kinds):
                rows = self.matching(self.case.failing_rows(record["run_id"]))
                if rows.height:
                    return record["run_id"], in_order(rows)
        return None, []


def key_kinds(case: Case, versions: Versions) -> dict[str, ValueKind] | None:
    """The key's columns: none for a test that can fail in only one way, and None if the state does not show them.

    A test that returned no rows has no recorded key, so its snapshot or another run supplies one.
    """

    def recorded(record: Record) -> dict[str, ValueKind]:
        kinds = json.loads(record["column_kinds"] or "{}")
        return {name: ValueKind(kinds.get(name, ValueKind.TEXT)) for name in record["key_columns"] or ()}

    if case.result["num_failing_rows"] and case.result["key_columns"] is not None:
        return recorded(case.result)
    if snapshot := versions.get(versions.compared) or versions.get(versions.series.latest):
        header = snapshot.header
        return {name: header.key_kinds.get(name, ValueKind.TEXT) for name in header.identity.columns}
    return next(filter(None, map(recorded, (case.result, *case.others))), None)


def key_trails(search: Search, has_private: bool) -> tuple[list[Trail], dict[str, int]]:
    """The first few keys, new ones first, and how many rows match in each status."""
    case = search.case
    if search.selector:
        _check_columns(search, set(search.selector.values), has_private)
    failing = search.matching(case.failing_rows(case.run_id))
    entries = search.entries()
    keys = in_order(failing)
    if search.versions.compared in entries:
        keys += _first(entries[search.versions.compared].join(failing, on="row_key", how="anti"))
    last_run, last_keys = (None, []) if failing.height else search.last_failure()
    keys = keys or last_keys or next(filter(None, map(_first, entries.values())), [])

    trails = [Trail(key, last_failed_in=last_run if key in last_keys else None) for key in keys[:MOST_KEYS]]
    for trail in trails:
        its = pl.col("row_key") == trail.row_key
        parts = failing.filter(its).group_by(_STATUS, "exception_file", "exception_line")
        summed = parts.agg(pl.col("copies").sum(), pl.col("first_seen").min(), pl.col("gaps").first())
        trail.failing = list(summed.sort("row_status", "exception_file", "exception_line").to_dicts())
        for number, rows in entries.items():
            held = rows.filter(its).sort("accepted_at", descending=True).to_dicts()
            trail.entries[number] = next((entry for entry in held if search.applies(number, entry)), None)
            trail.accepted_elsewhere |= number == search.versions.compared and bool(held) and not trail.entries[number]
    _add_dates(case, [trail for trail in trails if trail.failing])
    return trails, dict(failing["row_status"].value_counts().iter_rows())


def _check_columns(search: Search, named: set[str], has_private: bool) -> None:
    if not search.kinds:
        raise bad_input("invalid_key", "This test has no key, since it can fail in only one way. Leave --key out.")
    if has_private and not named <= search.kinds.keys():
        # A comma in a personal value makes its rest look like a column's name, so the name is not repeated.
        raise bad_input("invalid_key", f"--key may name only the key's columns: {listed(search.kinds)}.")
    if hashed := sorted(named.intersection(search.case.meaning.private)):
        message = f"Only a hash of {listed(hashed)} is stored, as it is personal data. Leave it out of --key."
        raise bad_input("invalid_key", message)


def in_order(rows: pl.DataFrame) -> list[str]:
    """The first few keys: new ones, then known, then excepted."""
    keys = rows.group_by("row_key").agg(_STATUS.min())
    return keys.sort("row_status", pl.col("row_key").str.len_bytes(), "row_key")["row_key"].head(MOST_KEYS).to_list()


def _first(rows: pl.DataFrame) -> list[str]:
    return rows.sort(pl.col("row_key").str.len_bytes(), "row_key")["row_key"].head(MOST_KEYS).to_list()


def _add_dates(case: Case, trails: list[Trail]) -> None:
    for trail in trails:
        trail.since = min(filter(None, (part["first_seen"] for part in trail.failing)), default=None)
    if undated := [trail for trail in trails if trail.since is None]:
        test = {name: pl.lit(case.result[name]) for name in ("package", "test_name")}
        keys = pl.DataFrame({"row_key": [trail.row_key for trail in undated]}).with_columns(**test)
        for trail, since in zip(undated, case.history.first_seen(case.run_id, keys)["first_seen"], strict=True):
            trail.since = since
    told = row_tellings(case, {t.row_key: t.since for t in trails if t.since and t.copies(RowStatus.NEW)})
    for trail in trails:
        trail.told = told.get(trail.row_key, [])
