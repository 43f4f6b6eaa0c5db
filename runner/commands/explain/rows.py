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
from runner.model.rows import ValueKind
from runner.model.statuses import RowStatus
from runner.text.phrases import listed

MOST_KEYS = 3  # so that the answer fits a screen
_STATUS = pl.col("row_status").cast(pl.Enum([status.value for status in RowStatus]))


@dataclass
class Trace:
    """One key's trail through the state."""

    row_key: str
    # In the run: row_status, exception_file, exception_line, copies, first_seen. Empty if it does not fail.
    failing: list[Record] = field(default_factory=list)
    # Its entry in each comparable version, newest first; None where a version lacks it.
    entries: dict[int, Record | None] = field(default_factory=dict)
    since: datetime | None = None
    last_failed_in: str | None = None
    told: list[RowTelling] = field(default_factory=list)

    def copies(self, status: RowStatus) -> int:
        return sum(part["copies"] for part in self.failing if part["row_status"] == status)


@dataclass(frozen=True)
class Search:
    case: Case
    versions: Versions
    selector: KeySelector
    kinds: Mapping[str, ValueKind]
    zone: tzinfo

    def matching(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(match_keys(rows["row_key"], self.kinds, [self.selector], self.zone)[0])

    def entries(self) -> dict[int, pl.DataFrame]:
        columns = tuple(sorted(self.kinds))
        comparable = ((number, self.versions.rows(number, columns)) for number in self.versions.searched)
        return {number: self.matching(rows.collect()) for number, rows in comparable if rows is not None}

    def last_failure(self) -> tuple[str | None, list[str]]:
        """The latest of the recent runs before this one in which such keys failed."""
        for record in self.case.others:
            if record["run_id"] < self.case.run_id and record["key_columns"] == sorted(self.kinds):
                rows = self.matching(self.case.failing_rows(record["run_id"]))
                if rows.height:
                    return record["run_id"], in_order(rows)
        return None, []


def key_kinds(case: Case, versions: Versions) -> dict[str, ValueKind]:
    """A test that returned no rows has no recorded key, so its snapshot or another run supplies one."""

    def recorded(record: Record) -> dict[str, ValueKind]:
        kinds = json.loads(record["column_kinds"] or "{}")
        return {name: ValueKind(kinds.get(name, ValueKind.TEXT)) for name in record["key_columns"] or ()}

    if case.result["num_failing_rows"] and (own := recorded(case.result)):
        return own
    if snapshot := versions.get(versions.compared) or versions.get(versions.series.latest):
        header = snapshot.header
        return {name: header.key_kinds.get(name, ValueKind.TEXT) for name in header.identity.columns}
    return next(filter(None, map(recorded, (case.result, *case.others))), {})


def trace_keys(search: Search, has_private: bool) -> tuple[list[Trace], dict[str, int]]:
    """The first few keys, new ones first, and how many rows match in each status."""
    case = search.case
    if has_private and not search.selector.values.keys() <= search.kinds.keys():
        # What was read as a column's name may be a piece of a personal value, so it is not repeated.
        raise bad_input("invalid_key", f"--key may name only the key's columns: {listed(search.kinds)}.")
    failing = search.matching(case.failing_rows(case.run_id))
    entries = search.entries()
    keys = in_order(failing)
    if search.versions.compared in entries:
        keys += _first(entries[search.versions.compared].join(failing, on="row_key", how="anti"))
    last_run, last_keys = (None, []) if failing.height else search.last_failure()
    keys = keys or last_keys or next(filter(None, map(_first, entries.values())), [])

    traces = [Trace(key, last_failed_in=last_run if key in last_keys else None) for key in keys[:MOST_KEYS]]
    for trace in traces:
        its = pl.col("row_key") == trace.row_key
        parts = failing.filter(its).group_by(_STATUS, "exception_file", "exception_line")
        summed = parts.agg(pl.col("copies").sum(), pl.col("first_seen").min())
        trace.failing = list(summed.sort("row_status", "exception_file", "exception_line").to_dicts())
        trace.entries = {number: next(iter(rows.filter(its).to_dicts()), None) for number, rows in entries.items()}
    _add_dates(case, [trace for trace in traces if trace.failing])
    return traces, dict(failing["row_status"].value_counts().iter_rows())


def in_order(rows: pl.DataFrame) -> list[str]:
    """The first few keys: new ones, then known, then excepted."""
    keys = rows.group_by("row_key").agg(_STATUS.min())
    return keys.sort("row_status", pl.col("row_key").str.len_bytes(), "row_key")["row_key"].head(MOST_KEYS).to_list()


def _first(rows: pl.DataFrame) -> list[str]:
    return rows.sort(pl.col("row_key").str.len_bytes(), "row_key")["row_key"].head(MOST_KEYS).to_list()


def _add_dates(case: Case, traces: list[Trace]) -> None:
    for trace in traces:
        trace.since = min(filter(None, (part["first_seen"] for part in trace.failing)), default=None)
    if undated := [trace for trace in traces if trace.since is None]:
        test = {name: pl.lit(case.result[name]) for name in ("package", "test_name")}
        keys = pl.DataFrame({"row_key": [trace.row_key for trace in undated]}).with_columns(**test)
        for trace, since in zip(undated, case.history.first_seen(case.run_id, keys)["first_seen"], strict=True):
            trace.since = since
    told = row_tellings(case, {t.row_key: t.since for t in traces if t.since and t.copies(RowStatus.NEW)})
    for trace in traces:
        trace.told = told.get(trace.row_key, [])
